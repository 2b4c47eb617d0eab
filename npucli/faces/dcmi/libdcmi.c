/* libdcmi.so over a simulated server.
 *
 * The library knows nothing of devices. It sends each call to a process of its own (service.py),
 * which answers from the server with the bytes of the result, and ends when this one does.
 *
 *   request: "NAME A B C\n"
 *   reply:   int32 code, uint32 delay in ms, uint32 length, then that many bytes
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

extern char **environ;

enum {
    INVALID_PARAMETER = -8001,
    INTERNAL_ERROR = -8005,
    TIMEOUT = -8006,
    NOT_SUPPORTED = -8255,
    POLL_MS = 100,
    MOST_BYTES = 4096,
    MOST_PROCESSES = 32,
    PROCESS_BYTES = 16,
    ADDRESS_BYTES = 20,
    HEALTH_UNKNOWN = 4,
};

struct reply {
    int32_t code;
    uint32_t delay_ms;
    uint32_t length;
    unsigned char bytes[MOST_BYTES];
};

/* The service */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int channel = -1;
static char service_path[PATH_MAX];

static void hang_up(void) {
    if (channel >= 0) close(channel);
    channel = -1;
}

/* A child that shared the channel would read its parent's replies. */
static void after_fork(void) {
    pthread_mutex_init(&lock, NULL);
    hang_up();
}

__attribute__((constructor)) static void on_load(void) {
    Dl_info self;
    char own_path[PATH_MAX];
    pthread_atfork(NULL, NULL, after_fork);
    if (dladdr((void *)&channel, &self) && realpath(self.dli_fname, own_path)) {
        *strrchr(own_path, '/') = '\0';
        snprintf(service_path, sizeof service_path, "%.*s/../../libexec/dcmi-service",
                 PATH_MAX - 32, own_path);
    }
}

static void start_service(void) {
    char *arguments[] = {service_path, NULL};
    posix_spawn_file_actions_t actions;
    int ends[2];
    pid_t pid;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    if (posix_spawn(&pid, service_path, &actions, NULL, arguments, environ) == 0) {
        /* It forks and leaves, so that the program never finds a child that it did not start. */
        while (waitpid(pid, NULL, 0) < 0 && errno == EINTR) {}
        channel = ends[0];
    } else {
        close(ends[0]);
    }
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
}

static int receive(void *into, size_t length) {
    for (size_t have = 0; have < length;) {
        ssize_t got = recv(channel, (char *)into + have, length - have, 0);
        if (got > 0) have += (size_t)got;
        else if (got == 0 || errno != EINTR) return 0;
    }
    return 1;
}

static int send_request(const char *request) {
    ssize_t sent;
    if (channel < 0) start_service();
    do sent = send(channel, request, strlen(request), MSG_NOSIGNAL);
    while (sent < 0 && errno == EINTR);
    if (sent != (ssize_t)strlen(request)) hang_up();
    return channel >= 0;
}

static void exchange(const char *request, struct reply *reply) {
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&lock);
    /* The second try replaces a service that was killed between two calls. */
    int sent = send_request(request) || send_request(request);
    if (!sent || !receive(reply, 3 * sizeof(uint32_t)) || reply->length > MOST_BYTES ||
        !receive(reply->bytes, reply->length)) {
        hang_up();
        reply->code = INTERNAL_ERROR;
        reply->delay_ms = reply->length = 0;
    }
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(cancel_state, NULL);
}

static long long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static void pause_briefly(void) {
    nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1000000L}, NULL);
}

/* A slow device keeps its own caller waiting, and no other thread. */
static int ask(const char *name, long long a, long long b, long long c, struct reply *reply) {
    char request[128];
    long long started_ms = now_ms();
    snprintf(request, sizeof request, "%s %lld %lld %lld\n", name, a, b, c);
    for (exchange(request, reply); now_ms() - started_ms < reply->delay_ms;
         exchange(request, reply))
        pause_briefly();
    return reply->code;
}

/* A result whose size the interface fixes. */
static int query(const char *name, long long a, long long b, long long c, void *out) {
    struct reply reply;
    if (!out) return INVALID_PARAMETER;
    if (ask(name, a, b, c, &reply) == 0) memcpy(out, reply.bytes, reply.length);
    return reply.code;
}

/* Items of one size, or with no `count` a string, for which the caller has room for `most`. */
static int query_list(const char *name, long long a, long long b, long long c, size_t item_bytes,
                      long long most, int *count, void *out) {
    struct reply reply;
    if (!out || most < 1) return INVALID_PARAMETER;
    if (ask(name, a, b, c, &reply)) return reply.code;
    if ((long long)(reply.length / item_bytes) > most) return INVALID_PARAMETER;
    memcpy(out, reply.bytes, reply.length);
    if (count) *count = (int)(reply.length / item_bytes);
    return 0;
}

/* Queries */

int dcmi_init(void) {
    struct reply reply;
    return ask("init", 0, 0, 0, &reply);
}

int dcmi_get_driver_version(char *version, unsigned length) {
    return query_list("driver_version", 0, 0, 0, 1, length, NULL, version);
}

/* The library is released with the driver, and has its version. */
int dcmi_get_dcmi_version(char *version, unsigned length) {
    return dcmi_get_driver_version(version, length);
}

int dcmi_get_card_elabel_v2(int card, void *label) {
    return query("label", card, 0, 0, label);
}

int dcmi_get_card_list(int *count, int *cards, int length) {
    if (!count) return INVALID_PARAMETER;
    return query_list("card_list", 0, 0, 0, sizeof(int), length, count, cards);
}

int dcmi_get_card_num_list(int *count, int *cards, int length) {
    return dcmi_get_card_list(count, cards, length);
}

int dcmi_get_device_num_in_card(int card, int *count) {
    return query("chip_count", card, 0, 0, count);
}

int dcmi_get_device_id_in_card(int card, int *id_max, int *mcu_id, int *cpu_id) {
    int ids[3];
    if (!id_max || !mcu_id || !cpu_id) return INVALID_PARAMETER;
    int code = query("ids_in_card", card, 0, 0, ids);
    if (code == 0) *id_max = ids[0], *mcu_id = ids[1], *cpu_id = ids[2];
    return code;
}

int dcmi_mcu_get_power_info(int card, int *power) {
    return query("card_power", card, 0, 0, power);
}

int dcmi_get_device_logic_id(int *logic_id, int card, int device) {
    return query("logic_id", card, device, 0, logic_id);
}

int dcmi_get_device_phyid_from_logicid(unsigned logic_id, unsigned *physical_id) {
    return query("physical_id", logic_id, 0, 0, physical_id);
}

int dcmi_get_device_logicid_from_phyid(unsigned physical_id, unsigned *logic_id) {
    return query("logic_id_of_physical", physical_id, 0, 0, logic_id);
}

static int query_place(const char *name, unsigned id, int *card, int *device) {
    int ids[2];
    if (!card || !device) return INVALID_PARAMETER;
    int code = query(name, id, 0, 0, ids);
    if (code == 0) *card = ids[0], *device = ids[1];
    return code;
}

int dcmi_get_card_id_device_id_from_logicid(int *card, int *device, unsigned logic_id) {
    return query_place("card_and_chip", logic_id, card, device);
}

int dcmi_get_card_id_device_id_from_phyid(int *card, int *device, unsigned physical_id) {
    return query_place("card_and_chip_of_physical", physical_id, card, device);
}

int dcmi_get_product_type(int card, int device, char *text, int size) {
    return query_list("product_type", card, device, 0, 1, size, NULL, text);
}

/* A chip has one port of a type. */
int dcmi_get_device_ip(int card, int device, int port_type, int port, void *address, void *mask) {
    unsigned char both[2][ADDRESS_BYTES];
    if (port || !address || !mask) return INVALID_PARAMETER;
    int code = query("address", card, device, port_type, both);
    if (code == 0) memcpy(address, both[0], ADDRESS_BYTES), memcpy(mask, both[1], ADDRESS_BYTES);
    return code;
}

int dcmi_get_device_gateway(int card, int device, int port_type, int port, void *address) {
    return port ? INVALID_PARAMETER : query("gateway", card, device, port_type, address);
}

#define QUERY(function, name) \
    int dcmi_##function(int card, int device, void *out) { return query(name, card, device, 0, out); }
#define TYPED_QUERY(function, name)                                  \
    int dcmi_##function(int card, int device, int type, void *out) { \
        return query(name, card, device, type, out);                 \
    }

QUERY(get_device_type, "type")
QUERY(get_device_chip_info, "chip_info")
QUERY(get_device_chip_info_v2, "chip_info_v2")
QUERY(get_device_pcie_info_v2, "pcie_info")
QUERY(get_device_board_info, "board_info")
QUERY(get_device_board_id, "board_id")
QUERY(get_device_temperature, "temperature")
QUERY(get_device_power_info, "power")
QUERY(get_device_voltage, "voltage")
QUERY(get_device_hbm_info, "hbm_info_mb")
QUERY(get_hbm_info, "hbm_info_kb")
QUERY(get_device_memory_info_v2, "ddr_info_v2")
QUERY(get_device_memory_info_v3, "ddr_info_v3")
QUERY(get_device_network_health, "network_health")
QUERY(get_device_boot_status, "boot_status")
QUERY(get_device_multi_utilization_rate, "all_utilization")
TYPED_QUERY(get_device_die_v2, "die_id")
TYPED_QUERY(get_device_frequency, "frequency")
TYPED_QUERY(get_device_utilization_rate, "utilization")
TYPED_QUERY(get_device_ecc_info, "ecc_info")

int dcmi_get_device_health(int card, int device, unsigned *health) {
    if (health) *health = HEALTH_UNKNOWN;
    return query("health", card, device, 0, health);
}

int dcmi_get_device_errorcode_v2(int card, int device, int *count, unsigned *codes,
                                 unsigned length) {
    if (!count) return INVALID_PARAMETER;
    return query_list("error_codes", card, device, 0, sizeof(unsigned), length, count, codes);
}

int dcmi_get_device_errorcode_string(int card, int device, unsigned code, unsigned char *text,
                                     int size) {
    struct reply reply;
    if (!text || size < 1) return INVALID_PARAMETER;
    if (ask("error_text", card, device, code, &reply)) return reply.code;
    snprintf((char *)text, (size_t)size, "%.*s", (int)reply.length, (char *)reply.bytes);
    return 0;
}

int dcmi_get_device_resource_info(int card, int device, void *processes, int *count) {
    if (!count) return INVALID_PARAMETER;
    return query_list("processes", card, device, 0, PROCESS_BYTES, MOST_PROCESSES, count,
                      processes);
}

int dcmi_set_device_reset(int card, int device, int channel_type) {
    struct reply reply;
    return ask("reset", card, device, channel_type, &reply);
}

/* Fault events */

struct event_filter {
    uint64_t flags;
    unsigned event_id;
    unsigned char severity, node_type, reserved[32];
};
enum { BY_ID = 1, BY_SEVERITY = 2, BY_NODE_TYPE = 4 };

struct event {
    int type;
    struct {
        unsigned event_id;
        unsigned short device;
        unsigned char node_type, node_id, sub_node_type, sub_node_id, severity, assertion;
        int event_serial, notify_serial;
        uint64_t time_ms;
        char name[256], info[32], reserved[32];
    } fault;
};
_Static_assert(sizeof(struct event) == 360 && sizeof(struct event_filter) == 48, "not LP64");

struct subscription {
    int card, device, after;
    struct event_filter filter;
    void (*handler)(struct event *);
};

/* A severity stands for that level and all that are worse. */
static int passes(const struct event_filter *filter, const struct event *event) {
    return (!(filter->flags & BY_ID) || filter->event_id == event->fault.event_id) &&
           (!(filter->flags & BY_SEVERITY) || filter->severity <= event->fault.severity) &&
           (!(filter->flags & BY_NODE_TYPE) || filter->node_type == event->fault.node_type);
}

/* The next event that passes the filter, or TIMEOUT if there is none yet. */
static int next_event(struct subscription *wanted, struct event *event) {
    int code;
    while ((code = query("event", wanted->card, wanted->device, wanted->after, event)) == 0) {
        wanted->after = event->fault.notify_serial;
        if (passes(&wanted->filter, event)) break;
    }
    return code;
}

int dcmi_get_fault_event(int card, int device, int timeout_ms, struct event_filter filter,
                         struct event *event) {
    /* Each thread reads on from the event that it was last given. */
    static _Thread_local int after = -1;
    long long started_ms = now_ms();
    int latest, code = event ? query("last_event", card, device, 0, &latest) : INVALID_PARAMETER;
    if (code) return code;
    struct subscription wanted = {card, device, after < 0 ? latest : after, filter, NULL};
    while ((code = next_event(&wanted, event)) == TIMEOUT &&
           (timeout_ms < 0 || now_ms() - started_ms < timeout_ms))
        pause_briefly();
    after = wanted.after;
    return code;
}

static void *deliver_events(void *argument) {
    struct subscription *wanted = argument;
    struct event event;
    for (;; pause_briefly())
        while (next_event(wanted, &event) == 0) wanted->handler(&event);
    return NULL;
}

int dcmi_subscribe_fault_event(int card, int device, struct event_filter filter,
                               void (*handler)(struct event *)) {
    int latest, code = handler ? query("last_event", card, device, 0, &latest) : INVALID_PARAMETER;
    struct subscription *wanted = code ? NULL : malloc(sizeof *wanted);
    sigset_t all, before;
    pthread_t thread;
    if (!wanted) return code ? code : INTERNAL_ERROR;
    *wanted = (struct subscription){card, device, latest, filter, handler};
    /* The program's signals are for its own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    code = pthread_create(&thread, NULL, deliver_events, wanted);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code) {
        free(wanted);
        return INTERNAL_ERROR;
    }
    pthread_detach(thread);
    return 0;
}

/* Symbols that consumers look up, and some fail without. */

#define UNSUPPORTED(function) \
    int function(void) { return NOT_SUPPORTED; }

UNSUPPORTED(dcmi_create_vdevice)
UNSUPPORTED(dcmi_get_affinity_cpu_info_by_device_id)
UNSUPPORTED(dcmi_get_device_aicore_info)
UNSUPPORTED(dcmi_get_device_aicpu_info)
UNSUPPORTED(dcmi_get_device_die)
UNSUPPORTED(dcmi_get_device_dvpp_ratio_info)
UNSUPPORTED(dcmi_get_device_fan_count)
UNSUPPORTED(dcmi_get_device_fan_speed)
UNSUPPORTED(dcmi_get_device_info)
UNSUPPORTED(dcmi_get_device_outband_channel_state)
UNSUPPORTED(dcmi_get_device_pcie_info)
UNSUPPORTED(dcmi_get_hccs_link_bandwidth_info)
UNSUPPORTED(dcmi_get_hccsping_mesh_info)
UNSUPPORTED(dcmi_get_hccsping_mesh_state)
UNSUPPORTED(dcmi_get_mainboard_id)
UNSUPPORTED(dcmi_get_netdev_brother_device)
UNSUPPORTED(dcmi_get_npu_work_mode)
UNSUPPORTED(dcmi_get_pcie_info)
UNSUPPORTED(dcmi_get_pcie_link_bandwidth_info)
UNSUPPORTED(dcmi_get_spod_node_status)
UNSUPPORTED(dcmi_get_topo_info_by_device_id)
UNSUPPORTED(dcmi_pre_reset_soc)
UNSUPPORTED(dcmi_rescan_soc)
UNSUPPORTED(dcmi_set_container_service_enable)
UNSUPPORTED(dcmi_set_destroy_vdevice)
UNSUPPORTED(dcmi_set_spod_node_status)
UNSUPPORTED(dcmi_start_hccsping_mesh)
UNSUPPORTED(dcmi_stop_hccsping_mesh)
UNSUPPORTED(dcmiv2_get_affinity_cpu_info_by_dev_id)
UNSUPPORTED(dcmiv2_get_chip_phy_id_by_dev_id)
UNSUPPORTED(dcmiv2_get_dcmi_version)
UNSUPPORTED(dcmiv2_get_device_chip_info)
UNSUPPORTED(dcmiv2_get_device_die_id)
UNSUPPORTED(dcmiv2_get_device_ecc_info)
UNSUPPORTED(dcmiv2_get_device_hbm_info)
UNSUPPORTED(dcmiv2_get_device_list)
UNSUPPORTED(dcmiv2_get_device_pcie_info)
UNSUPPORTED(dcmiv2_get_device_power_info)
UNSUPPORTED(dcmiv2_get_device_temperature)
UNSUPPORTED(dcmiv2_get_device_type)
UNSUPPORTED(dcmiv2_get_device_utilization_rate)
UNSUPPORTED(dcmiv2_init)

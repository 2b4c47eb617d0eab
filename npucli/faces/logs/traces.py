"""Which lines an event leaves, and in which log.

A fault shows only where the real one does: a memory error or a dead link is in the chip's own
logs, and not in the host's kernel. Where no capture has a line, its wording is ours.

A line may name `device` (the physical id), `bus`, `pci_id`, `message`, and each field of
its event. One that names a device is written for each device of the entry.
"""

from typing import Literal

from npucli.node import events as system
from npucli.server import events as commands
from npucli.sip import events as signs
from npucli.store.journal import Event

# `system` lines start with their sender. `sel` is the BMC's, and the last five are the chip's.
Log = Literal["kernel", "system", "plugin", "sel", "event", "device-os", "link", "history", "kbox"]
Traces = dict[Log, tuple[str, ...]]

_PCIE = "[ascend] [drv_pcie] [INFO] "
_STARTED, _STOPPED = "systemd[1]: Started {description}.", "systemd[1]: Stopped {description}."
_SHUTDOWN = "systemd-logind[1021]: System is {}.", "systemd[1]: Reached target System Shutdown."
_LINK = "present 1, mac_link {0}, pcs_link {0}, rf_lf {1}, pcs_err_cnt {2}, pcs_64_66b {3}"
_HARDWARE_ERROR = "{{6}}[Hardware Error]"

BOOT: Traces = {
    "kernel": (
        "Linux version {kernel} (gcc version 10.3.1) #1 SMP",
        "Command line: BOOT_IMAGE=/vmlinuz-5.10.0 root=/dev/mapper/openeuler-root ro",
        "PCI host bridge to bus 0000:00",
        "EXT4-fs (dm-0): mounted filesystem with ordered data mode. Opts: (null)",
        "hns3 0000:bd:00.0 enp189s0f0: link up",
    ),
    "system": ("systemd[1]: Reached target Multi-User System.",),
}
DRIVER: Traces = {"kernel": ("drv_pcie_host: loading out-of-tree module taints kernel.",)}
NO_DRIVER: Traces = {
    "system": (
        "modprobe: FATAL: Module drv_pcie_host not found in directory /lib/modules/{kernel}",
    )
}
FOUND: Traces = {
    "kernel": (
        _PCIE + "[devdrv_init_dev_num 2248] <systemd-udevd:4853:4853> Findout device."
        " (index={device}; device={pci_id}; dev_num=0)",
    ),
}

BY_TYPE: dict[type[Event], Traces] = {
    commands.Rebooted: {
        "system": (_SHUTDOWN[0].format("rebooting"), _SHUTDOWN[1]),
        "sel": ("System Boot Initiated SysRestart | System Restart",),
    },
    commands.PoweredOff: {
        "system": (_SHUTDOWN[0].format("powering down"), _SHUTDOWN[1]),
        "sel": ("System ACPI Power State ACPI State | S5/G2: soft-off",),
    },
    commands.PoweredOn: {"sel": ("System ACPI Power State ACPI State | S0/G0: working",)},
    system.PowerLost: {"sel": ("Power Supply PS1 Status | Power Supply AC lost",)},
    system.Booted: {"sel": ("System ACPI Power State ACPI State | S0/G0: working",)},
    system.KernelInstalled: {"system": ("dnf-automatic[3977]: Installed: kernel-{kernel}",)},
    system.PcieLimited: {
        "kernel": (
            "pci {bus}: available PCIe bandwidth limited by 16.0 GT/s PCIe x{lanes} link"
            " (capable of 252.048 Gb/s with 16.0 GT/s PCIe x16 link)",
        )
    },
    system.MemoryRanOut: {
        "kernel": (
            "python3 invoked oom-killer: gfp_mask=0x100cca(GFP_HIGHUSER_MOVABLE), order=0",
            "Out of memory: Killed process {pid} (python3) UID:0 oom_score_adj:1000",
        )
    },
    system.DiskFilled: {
        "system": ("rsyslogd[1154]: file '/var/log/messages' write error: No space left on device",)
    },
    system.StorageSilent: {"kernel": ("nfs: server storage-0 not responding, still trying",)},
    system.StorageAnswered: {"kernel": ("nfs: server storage-0 OK",)},
    commands.Reset: {
        "kernel": (
            _PCIE + "[devdrv_hot_reset_device 1316] <npu-smi:30211:30211> Hot reset begins."
            " (dev_id={device})",
        ),
    },
    commands.DriverUnloaded: {
        "kernel": (_PCIE + "[devdrv_remove 1874] <rmmod:30877:30877> Removed. (dev_id={device})",)
    },
    commands.ServiceStarted: {"system": (_STARTED,)},
    commands.ServiceStopped: {"system": (_STOPPED,)},
    commands.ServiceRestarted: {"system": (_STOPPED, _STARTED)},
    commands.Logged: {"system": ("{sender}: {message}",)},
    signs.Raised: {
        "event": (
            "event_id={event_id:#x}; device_id={device}; severity={severity}; assertion=1;"
            " count={count}",
        ),
        "plugin": (
            "receive devFaultInfo: {{EventID:{event_id} LogicID:{device} Severity:{severity}"
            " Assertion:1}}, hex code: {event_id:x}",
        ),
    },
    signs.Recovered: {
        "event": ("event_id={event_id:#x}; device_id={device}; severity={severity}; assertion=0",),
        "plugin": (
            "receive devFaultInfo: {{EventID:{event_id} LogicID:{device} Severity:{severity}"
            " Assertion:0}}, hex code: {event_id:x}",
        ),
    },
    signs.PageRetired: {"device-os": ("[ascend] [INFO] [drv_hbm] {message}",)},
    signs.FirmwareProgress: {"device-os": ("[ascend] [INFO] [drv_upgrade] {message}",)},
}

# By the state that a device enters.
BY_STATE: dict[str, Traces] = {
    "ready": FOUND,
    "lost": {
        "kernel": (
            "[ascend] [ERROR] [drv_soft_fault] [heart_beat_judge 318] <kworker/5:1H:39365>"
            " Heartbeat lost! (device={device}; old_count=1104; new_count=1104; lost_count=4;"
            " total_lost_count=4; total_10s_count=0; total_15s_count 0).",
            "devdrv_device_driver {bus}: AER: Uncorrected (Fatal) error received: {bus}",
            "devdrv_device_driver {bus}: PCIe Bus Error: severity=Uncorrected (Fatal),"
            " type=Transaction Layer, (Requester ID)",
            "devdrv_device_driver {bus}:   device [19e5:{pci_id}] error"
            " status/mask=00004020/00000000",
            "devdrv_device_driver {bus}:    [ 5] SDES",
            "devdrv_device_driver {bus}:    [14] CmpltTO                (First)",
        ),
        "sel": ("Slot / Connector NPU{device} | Fault Status",),
    },
}

_MULTI_BIT: Traces = {
    "kbox": tuple(
        _HARDWARE_ERROR + line
        for line in (
            " Hardware error from APEI Generic Hardware Error Source: 0",
            "event severity: recoverable",
            " Error 0, type: recoverable",
            "  section_type: memory error",
            "  error_type: 3, multi-bit ECC",
            "  DIMM location: not present. DMI handle: 0x0000",
        )
    ),
    "history": ("[0xA8028802]: ModuleName [DRIVER], ExceptionReason [DRIVER_EXCEPTION]",),
}
_SCHEDULER: Traces = {"history": ("[0xB4060007]: ModuleName [TS], ExceptionReason [TS_EXCEPTION]",)}
_HOT: Traces = {"sel": ("Temperature NPU{device} Temp | Upper Critical going high",)}
_NO_POWER: Traces = {"sel": ("Voltage NPU{device} Power | Lower Non-recoverable going low",)}

# By a catalogue event's name, besides what every event leaves.
WHEN_RAISED: dict[str, Traces] = {
    "HBM_MULTI_BIT_ECC": _MULTI_BIT,
    "HBM_SCRUB_MULTI_BIT_ECC": _MULTI_BIT,
    "DDR_MULTI_BIT_ECC": _MULTI_BIT,
    "FIRMWARE_HEARTBEAT_LOST": _SCHEDULER,
    "SCHEDULER_HEARTBEAT_LOST": _SCHEDULER,
    "SCHEDULER_QUEUE_STUCK": _SCHEDULER,
    "LINK_DOWN": {"link": (_LINK.format(0, 1, 5, 4681),)},
    "LINK_DEGRADED": {"link": (_LINK.format(1, 1, 5, 4681),)},
    "CHIP_OVER_TEMPERATURE": _HOT,
    "HBM_OVER_TEMPERATURE": _HOT,
    "THERMAL_SHUTDOWN": {
        "sel": ("Temperature NPU{device} Temp | Upper Non-recoverable going high",)
    },
    "POWER_SHUTDOWN": _NO_POWER,
    "PCIE_ERROR": {
        "kernel": (
            "devdrv_device_driver {bus}: PCIe Bus Error: severity=Corrected, type=Physical Layer,"
            " (Receiver ID)",
        ),
        "device-os": (
            "[ascend] [ERROR] [drv_pcie] [devdrv_record_sq_err_ptr 177]"
            " <kworker/32:0:29177:29177> the sq read err ptr is: 0",
        ),
    },
    # A chip that is off the bus writes nothing of its own.
    "CARD_DROPPED": {"event": ()},
}
WHEN_RECOVERED: dict[str, Traces] = {
    "LINK_DOWN": {"link": (_LINK.format(1, 0, 0, 0),)},
    "LINK_DEGRADED": {"link": (_LINK.format(1, 0, 0, 0),)},
}

# What a healthy node writes now and then. `n` is a number that differs each time.
NOISE: tuple[Traces, ...] = (
    {"system": ("CROND[{n}]: (root) CMD (/usr/lib64/sa/sa1 1 1)",)},
    {"system": ("systemd[1]: Started Session {n} of User root.",)},
    {"system": ("chronyd[19100]: Selected source 198.51.100.123",)},
    {"system": ("systemd[1]: run-containerd-runc-k8s.io-{n:x}.mount: Deactivated successfully.",)},
    {"system": ('kubelet[19105]: "Image garbage collection succeeded" freed={n}',)},
    {"kernel": ("IPv6: ADDRCONF(NETDEV_CHANGE): cali{n:x}: link becomes ready",)},
    {
        "kernel": (
            "audit: type=1131 audit({n}): pid=1 uid=0 msg='unit=sysstat-collect res=success'",
        )
    },
    {"plugin": ("update device info cache success, total {n} times",)},
    {"device-os": ("[ascend] [INFO] [devmng] time synchronised with the host. (seq={n})",)},
)

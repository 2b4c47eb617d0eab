"""A node's system programs: what they print, and what they do to the node."""

import base64
import json
import shlex
import shutil

import pytest

pytestmark = pytest.mark.slow


def commands(npu):
    return [(entry["name"], entry["message"]) for entry in npu.json("log")["entries"]]


def test_services_have_a_state_and_systemd_s_exit_codes(either):
    found = either.each(
        "systemctl is-active kubelet",
        "sudo systemctl stop kubelet.service",
        "systemctl is-active kubelet",
        "systemctl is-active no-such-unit",
        "systemctl restart no-such-unit",
        "systemctl status no-such-unit",
        "sudo test -e /nothing",
        "journalctl -u kubelet -n 1 -o cat",
    )
    assert [code for code, _ in found] == [0, 0, 3, 3, 5, 4, 1, 0]
    assert found[-1][1].startswith("Stopped kubelet")
    assert either.npu.fails(5, "job start train -i 0 --virtual")["code"] == "service_stopped"
    assert not either.npu.json("nodes")["nodes"][0]["schedulable"]


@pytest.mark.parametrize(
    "command", ["/sbin/reboot", "systemctl reboot", "shutdown -r now", "ipmitool power cycle"]
)
def test_a_reboot_brings_back_a_card_and_the_services(shell, command):
    shell.npu.ok("inject card-drop -i 3")
    count = "echo $(lspci -d 19e5:d802 | wc -l) $(ls /dev/davinci[0-9] | wc -l)"
    script = f"systemctl stop docker; {count}; {command} >/dev/null; {count}; uptime -p"
    assert shell(f"{script}; systemctl is-active docker") == "7 7\n8 8\nup 5 minutes\nactive\n"
    found = shell.each("dmesg | grep -c 0000:82:00.0", "journalctl -k -b -1 | grep -c 0000:82:00.0")
    assert [int(text) > 0 for _, text in found] == [False, True]


def test_a_node_that_is_off_takes_no_login(shell):
    assert shell("poweroff; ipmitool power status") == "Chassis Power is off\n"
    assert shell.run("true").returncode == 5


def test_the_driver_unloads_only_when_idle(shell):
    shell.npu.ok("job start train -i 0 --virtual")
    found = shell.each(
        "rmmod drv_pcie_host",
        "pkill train && modprobe -r drv_pcie_host",
        "lsmod | grep drv_davinci",
        "npu-smi info",
        "ls /dev/davinci0",
        "modprobe drv_pcie_host && npu-smi info && test -c /dev/davinci0",
    )
    assert [bool(code) for code, _ in found] == [True, False, True, True, True, False]


def test_a_webhook_is_recorded_and_all_else_fails_aloud(either):
    page = "curl -sf -o /dev/null -w '%{http_code}' -H 'A: b' -d @- https://u:pw@pager.invalid/x"
    found = either.each(
        f"echo help | {page}",
        "curl https://pager.invalid/",
        "kubectl drain node-0",
        "docker ps",
        "npu-smi info -t sensors -i 0",
    )
    assert found[0] == (0, "200")
    assert all(code == 1 and "not simulated" in text for code, text in found[1:])
    assert "--kubernetes" in found[2][1]
    logged = commands(either.npu)
    assert ("webhook", "called the webhook https://pager.invalid/x") in logged
    assert ("not-simulated", "not simulated: docker ps") in logged


def test_ssh_and_scp_reach_the_other_nodes(cluster):
    cluster.npu.ok("inject card-drop -i 3 --node node-1")
    found = cluster.each(
        "for n in 0 1 2; do ssh -o A=b root@node-$n 'hostname; lspci | grep -c d802'; done",
        "echo sent | ssh 10.0.0.3 'cat >/tmp/note; exit 7'",
        "cat /tmp/note",
        "scp node-2:/tmp/no* node-1:/tmp/copy && scp node-1:/tmp/copy . && cat copy",
        "scp node-2:/tmp/nothing .",
        "ipmitool -H node-2-bmc power off >/dev/null; ssh node-2 true",
        "ping -c 1 node-2",
    )
    assert found[0] == (0, "node-0\n8\nnode-1\n7\nnode-2\n8\n")
    assert [code for code, _ in found[1:]] == [7, 1, 0, 2, 255, 1]
    assert found[3][1] == "sent\n"


def test_hccl_test_shows_a_degraded_link_between_nodes(cluster):
    test = "/usr/local/Ascend/ascend-toolkit/latest/tools/hccl_test/bin/all_reduce_test"
    command = (
        f"printf 'node-0:8\\nnode-2:8\\n' >hosts; mpirun -f hosts -n 16 {test} -b 1G -e 1G -p 8"
    )

    def rate():
        return float(cluster(command).splitlines()[-1].split("|")[2])

    healthy = rate()
    cluster.npu.ok("inject link-degraded -i 4 --node node-2")
    assert rate() < 0.6 * healthy
    cluster.npu.ok("inject link-down -i 4 --node node-2")
    assert cluster.each(command)[0][0] == 1


def test_hccn_conf_follows_the_setters_and_is_applied_by_recovery(shell):
    script = """
        cp /etc/hccn.conf saved
        hccn_tool -i 2 -ip -s address 203.0.113.9 netmask 255.255.255.0 >/dev/null
        grep address_2 /etc/hccn.conf; hccn_tool -i 2 -net_health -g
        cp saved /etc/hccn.conf; hccn_tool -a -cfg recovery >/dev/null
        hccn_tool -i 2 -net_health -g
    """
    assert shell(script).splitlines() == [
        "address_2=203.0.113.9",
        "net health status: Unreachable",
        "net health status: Success",
    ]


def test_the_firmware_package_mends_a_mismatch(shell):
    shell.npu.ok("inject fw-mismatch -i 4")
    found = shell.each("ascend-dmi -c", "/opt/packages/*.run --upgrade", "ascend-dmi -c")
    assert [code for code, _ in found] == [1, 0, 0]


def test_a_tool_reads_files_with_the_script_s_rights(shell, tmp_path):
    image = shell("cat /opt/packages/*.img | base64")
    (tmp_path / "outside.img").write_bytes(base64.b64decode(image))
    found = shell.each(
        f"npu-smi upgrade -t mcu -i 0 -f {tmp_path}/outside.img",
        f"upgrade-tool --device_index 0 --path {tmp_path}/outside.img",
    )
    assert all(code and "No such file" in text for code, text in found)


def test_a_service_has_a_process_which_systemd_starts_again(shell):
    found = shell.each(
        "pgrep -x kubelet",
        "ps -C kubelet -o pid= | xargs",
        "systemctl show -p MainPID --value kubelet",
        "kill -9 $(pidof kubelet); systemctl is-active kubelet",
        "systemctl stop kubelet; ps -C kubelet",
    )
    assert found[0] == found[1] == found[2]
    assert [code for code, _ in found[2:]] == [0, 0, 1]
    assert ("service-restart", "systemctl restart kubelet") in commands(shell.npu)


def test_ages_and_uptime_follow_the_clock(shell):
    shell.npu.ok("clock advance 1h")
    shell.npu.ok("job start train -i 0 --virtual")
    found = shell.each(
        "sleep 1d 2h 3m 4s; ps -o etimes=,etime= -p $(pgrep train)",
        "ps axo comm,lstart | grep train",
        'echo $(($(date +%s) - $(cut -d. -f1 /proc/uptime) - $(date -d "$(uptime -s)" +%s)))',
        "touch -d '2 hours ago' old; find old -mmin +119 -mmin -121",
        "ps -o wchan,etime",
    )
    assert [text.split() for _, text in found[:4]] == [
        ["93784", "1-02:03:04"],
        ["train", "Thu", "Jan", "1", "01:00:00", "2026"],
        ["0"],
        ["old"],
    ]
    assert found[4][0] == 1 and "not simulated" in found[4][1]


def test_an_edit_in_etc_lasts_until_the_node_has_news_for_that_file(shell):
    shell(
        "sed -i s/^address_0=.*/address_0=192.0.2.99/ /etc/hccn.conf; echo 10.9.9.9 x >>/etc/hosts"
    )
    assert "ipaddr:192.0.2.99" in shell("hccn_tool -a -cfg recovery; hccn_tool -i 0 -ip -g")
    shell("hccn_tool -i 0 -ip -s address 192.0.2.98 netmask 255.255.255.0")
    assert (
        shell("head -n 1 /etc/hccn.conf; tail -n 1 /etc/hosts")
        == "address_0=192.0.2.98\n10.9.9.9 x\n"
    )


def test_what_health_checks_parse_has_the_real_programs_fields(shell):
    shell.npu.ok("inject card-drop -i 2")
    minors, root, user, pci, sensor, journal, pid = (
        text
        for _, text in shell.each(
            "stat -c %T /dev/davinci[0-9]",
            "df -P /tmp | awk 'END {print $NF}'",
            "su - HwHiAiUser -c 'cd; pwd'; sudo -u nosuch true",
            "lspci -Dmm -s c1:00.0",
            "ipmitool sensor | head -n 1",
            "journalctl _TRANSPORT=kernel -p err -o json",
            'journalctl -u kubelet -n 1 | grep -c "kubelet.$(pidof kubelet)"',
        )
    )
    assert (minors.split(), root, pid) == (list("0134567"), "/\n", "1\n")
    assert user == "/home/HwHiAiUser\nsudo: unknown user nosuch\n"
    assert shlex.split(pci)[:4:3] == ["0000:c1:00.0", "Device d802"]
    assert [cell.strip() for cell in sensor.split("|")][2:4] == ["degrees C", "ok"]
    assert sensor.count("|") == 9
    assert "0000:81:00.0" in json.loads(journal.splitlines()[-1])["MESSAGE"]


def test_a_cleared_ring_buffer_shows_only_what_comes_after(shell):
    assert "Linux version" in shell("dmesg -c")
    shell.npu.ok("inject card-drop -i 2")
    assert "0000:81:00.0" in (later := shell("dmesg")) and "Linux version" not in later
    assert shell("dmesg -C; dmesg") == ""
    assert "Linux version" in shell("reboot; dmesg")


def test_python_is_told_that_there_is_no_network(shell):
    done = shell.run("python", "-c", "import socket; socket.getaddrinfo('pager.invalid', 443)")
    assert "not simulated" in done.stderr
    assert ("not-simulated", "not simulated: resolve pager.invalid") in commands(shell.npu)


ODD_COMMANDS = r"""
sleep; sleep -1; sleep 1e3; sleep 999999999999d; timeout; timeout x true; timeout 0 true; date -d
date -s now; find . -mmin; find . -mmin ²; kill; kill -s; kill -²; kill ²; pkill; pkill '('; pgrep
fuser /dev/davinci99; lsof /dev/davinci99; sudo; sudo A=b; sudo ''; systemctl; systemctl stop
service; service kubelet; systemctl list-unit-files 'k*'; systemctl --failed; shutdown 25:00
dmesg -l nope; dmesg --since x; dmesg -xT --level=err,warn; dmesg --time-format iso; uptime -s
journalctl -xeu kubelet; journalctl -kb; journalctl -b -9 -n; journalctl -p 9; journalctl -g '('
journalctl -S yesterday -U '1 hour ago' -o short-iso -r; logger $'\xff\e[2J' '{x}'; lspci -nnD -d :
lspci -vvv -d x:y:z; modprobe; rmmod nvidia; ipmitool; ipmitool -H x power on; ipmitool sdr elist
ps -o etime -p x; ps -o etime,; ps etime; su x; su -c; sshpass; touch -d; lspci -mv; lspci -mn
ssh; ssh $'\xff'; scp a; ping -c ² node-0; curl; curl -d @nothing x; curl -d $'\xff' -o / x; wget x
mpirun -n 3 all_reduce_test -p 2; mpirun -n 2 -f none reduce_test; all_reduce_test -b 0; mpirun
mpirun -n 2 alltoall_test -b 1 -e 1M -i 1 -p 2; hccn_tool; hccn_tool -i 0; hccn_tool -i 0 -ip -s
hccn_tool -i 0 -ping -g address x; hccn_tool -i 0 -mtu -s size ²; hccn_tool -a -cfg recovery
ascend-dmi; ascend-dmi -i --detail; ascend-dmi -q --bw; ascend-dmi -q --bw -t p2p; ascend-dmi -c
ascend-dmi -q -f -t int8; ascend-dmi -q --bw -s 0; ascend-dmi --dg -q; ascend-dmi --dg -i ,
upgrade-tool --device_index 0 --path /etc/hosts; msnpureport -x; msnpureport; hostname $'\xff'
npu-smi info -t template-info; npu-smi info -t vnpu-mode; npu-smi set -t destroy-vnpu -i 0 -c 0
npu-smi info -t hccs -i 0 -c 1; npu-smi info -t pcie-err -i 0; npu-smi info -t info-vnpu -i 0 -c 1
"""


@pytest.mark.parametrize("preset", ["910b3", "310b1", "a3"])
def test_no_odd_command_ends_in_a_traceback(shell, preset):
    shell.npu.ok(f"init --yes --clock manual --busy --virtual --preset {preset}")
    done = shell.run("bash", "-c", f"enable -n kill\n{ODD_COMMANDS}", errors="replace")
    assert "not simulated" in done.stderr
    assert "Traceback" not in done.stderr
    assert "out of reach" not in done.stderr


def test_the_loopback_has_the_exporter_and_the_script_s_own_servers(shell):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    (shell.folder / "page").write_text("served")
    found = shell.each(
        "curl -s localhost:8082/metrics | grep -c ^npu_chip_info_health_status",
        "systemctl stop npu-exporter; curl -s localhost:8082/metrics",
        "curl -s -d x http://127.0.0.1:9093/hook",
        "python -m http.server 9094 -b 127.0.0.1 >/dev/null 2>&1 &\n"
        "until (: </dev/tcp/127.0.0.1/9094) 2>/dev/null; do :; done; curl -s 127.0.0.1:9094/page",
    )
    assert [code for code, _ in found] == [0, 7, 0, 0]
    assert (found[0][1], found[3][1]) == ("8\n", "served")
    assert ("webhook", "called the webhook http://127.0.0.1:9093/hook") in commands(shell.npu)


def test_the_kernels_files_agree_with_its_programs(shell):
    shell.npu.ok("inject host-oom")
    found = shell.each(
        "free -k | awk '/^Mem/ {print $2, $7}'",
        "awk '/^Mem(Total|Available)/ {print $2}' /proc/meminfo",
        "uname -r; uname -r",
        "cat /proc/sys/kernel/osrelease; cut -d' ' -f3 /proc/version",
    )
    free, meminfo, uname, version = (text.split() for _, text in found)
    assert (meminfo, version) == (free, uname)
    assert int(meminfo[1]) < int(meminfo[0]) / 100

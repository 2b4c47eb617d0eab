"""Every program that a node has in place of the host's, and where it has it."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from npucli.faces.console import not_simulated
from npucli.faces.programs import PROGRAMS as VENDOR_TOOLS

ASCEND = "/usr/local/Ascend"
TOOLKIT = f"{ASCEND}/ascend-toolkit/latest"
TOOLBOX = f"{ASCEND}/toolbox/6.0.0"

# By module, the programs that it has a function for.
_SYSTEM = {
    "bmc": ("ipmitool",),
    "clock": ("clock", "date", "find", "sleep", "stat", "timeout", "touch"),
    "holders": ("fuser", "lsof"),
    "logs": ("dmesg", "journalctl", "logger"),
    "modules": ("lsmod", "modprobe", "rmmod"),
    "mpi": ("mpirun",),
    "pci": ("lspci",),
    "power": ("halt", "poweroff", "reboot", "shutdown", "uptime"),
    "ps": ("ps",),
    "remote": ("hostname", "ping", "scp", "ssh"),
    "resources": ("df", "free", "uname"),
    "services": ("service", "systemctl"),
    "signals": ("kill", "killall", "pgrep", "pidof", "pkill"),
    "sudo": ("runuser", "sshpass", "su", "sudo"),
    "webhooks": ("curl", "wget"),
}
_COLLECTIVE_TESTS = (
    "all_gather_test", "all_reduce_test", "alltoall_test", "broadcast_test", "reduce_scatter_test",
    "reduce_test",
)  # fmt: skip
# The host's own would act on the host or on people, or fail as if the node were at fault.
_NOT_SIMULATED = (
    "chronyc", "crictl", "crontab", "ctr", "dmidecode", "dnf", "docker", "ethtool", "helm",
    "hostnamectl", "ifconfig", "init", "insmod", "ip", "iptables", "isula", "kexec", "kubectl",
    "last", "mail", "mailx", "modinfo", "nerdctl", "podman", "rpm", "scancel", "scontrol",
    "sendmail", "setpci", "sinfo", "squeue", "srun", "systemd-run", "telinit", "timedatectl", "yum",
)  # fmt: skip
_HINTS = {
    "kubectl": "Add --kubernetes to give the nodes a control plane.",
    "helm": "Add --kubernetes, and install helm beside kubectl.",
    "resolve": "Call a webhook with curl, or add --allow-network.",
}
_FUNCTIONS = {name: (module, name) for module, names in _SYSTEM.items() for name in names}
_FUNCTIONS |= dict.fromkeys(_COLLECTIVE_TESTS, ("mpi", "alone"))
_FUNCTIONS["py-spy"] = "resources", "py_spy"
# Besides the system's folders.
_PLACES = {
    "npu-smi": "/usr/local/bin",
    "ascend-dmi": f"{TOOLBOX}/Ascend-DMI/bin",
    **dict.fromkeys(("hccn_tool", "msnpureport", "upgrade-tool"), f"{ASCEND}/driver/tools"),
    **dict.fromkeys(_COLLECTIVE_TESTS, f"{TOOLKIT}/tools/hccl_test/bin"),
}

PROGRAMS = (*VENDOR_TOOLS, *_FUNCTIONS, *_NOT_SIMULATED)
# They leave the state alone, and must see the simulated time on a file that was just written.
TELL_TIME = ("clock", "date", "find", "stat", "touch")


def paths_of(name: str, on_path: str) -> list[str]:
    folders = (on_path, "/usr/bin", "/usr/sbin", _PLACES.get(name))
    return [f"{folder}/{name}" for folder in folders if folder]


def load(name: str) -> Callable[[Any], Any]:
    """The function that takes a `Call`, and gives an exit code or a `Become`."""
    if name in VENDOR_TOOLS:
        run = import_module(VENDOR_TOOLS[name]).run
        return lambda call: run(call.arguments, call.server, call)
    if name not in _FUNCTIONS:
        raise not_simulated("", _HINTS[name]) if name in _HINTS else not_simulated()
    module, function = _FUNCTIONS[name]
    return getattr(import_module(f"{__package__}.{module}"), function)

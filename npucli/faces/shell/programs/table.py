"""Every program that a node has in place of the host's, and where it has it."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from npucli.faces.console import not_simulated
from npucli.faces.programs import PROGRAMS as VENDOR_TOOLS

# By module, the names that it answers to. Each is its function's, with `_` for `-`.
_SYSTEM = {
    "clock": ("clock", "date", "find", "sleep", "stat", "timeout"),
    "holders": ("fuser", "lsof"),
    "power": ("reboot",),
    "signals": ("kill", "killall", "pgrep", "pidof", "pkill"),
    "sudo": ("sudo",),
}
# They would act on the host, or on people, or fail in a way that looks like the node's fault.
_NOT_SIMULATED = (
    "crictl", "ctr", "docker", "ethtool", "helm", "isula", "kubectl", "mail", "mailx", "nerdctl",
    "podman", "scancel", "scontrol", "sendmail", "setpci", "sinfo", "squeue",
)  # fmt: skip
_HINTS = {"kubectl": "Add --kubernetes to give the nodes a control plane."}
_MODULES = {name: module for module, names in _SYSTEM.items() for name in names}

PROGRAMS = (*VENDOR_TOOLS, *_MODULES, *_NOT_SIMULATED)
# They change nothing, and must see the simulated time on a file that has just been written.
TELL_TIME = ("clock", "date", "find", "stat")

ASCEND = "/usr/local/Ascend"
_DRIVER_TOOLS = ("hccn_tool", "msnpureport", "upgrade-tool")


def paths_of(name: str, on_path: str) -> list[str]:
    folders = [on_path, "/usr/bin", "/usr/sbin"]
    if name in VENDOR_TOOLS:
        folders.append(f"{ASCEND}/driver/tools" if name in _DRIVER_TOOLS else "/usr/local/bin")
    return [f"{folder}/{name}" for folder in folders]


def load(name: str) -> Callable[[Any], Any]:
    """The function that takes a `Call`, and gives an exit code or a `Become`."""
    if name in VENDOR_TOOLS:
        run = import_module(VENDOR_TOOLS[name]).run
        return lambda call: run(call.arguments, call.server, call)
    if name not in _MODULES:
        raise not_simulated("", _HINTS[name]) if name in _HINTS else not_simulated()
    module = import_module(f"{__package__}.{_MODULES[name]}")
    return getattr(module, name.replace("-", "_"))

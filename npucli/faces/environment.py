"""The environment in which real tools find our programs and library, and through them a server."""

import glob
import hashlib
import os
import shlex
import sys
from collections.abc import Callable, Sequence

from npucli.errors import BadInput, NotFound, StateError
from npucli.faces.programs import PROGRAMS
from npucli.faces.shell.inside.frames import SOCKET_PATH
from npucli.host.folders import cache_folder
from npucli.host.writing import install_program
from npucli.server import Server
from npucli.server.visible import CARDS_VARIABLE, in_reach, listed_cards
from npucli.version import __version__

MARK = "# A program of npu, the simulated Ascend server."
# What stands in for the vendor's Python packages. It is on no path but the one that we set.
MODULES_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "modules")
# The converter needs no server, and works on its caller's own files.
ATC_MODULE = "npucli.faces.acl.atc"
_DEVICE_NODES = "/dev/davinci*"
# Where the driver's installer puts npu-smi, on the PATH or not.
_USUAL_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/local/Ascend/driver/tools")


def real_host_sign() -> str | None:
    """A device node or an npu-smi of the vendor's, if this host has one."""
    if os.path.exists(SOCKET_PATH):
        # This is a simulated node, whose devices are ours.
        return None
    for folder in (*os.get_exec_path(), *_USUAL_FOLDERS):
        path = os.path.join(folder, "npu-smi")
        if os.path.isfile(path) and os.access(path, os.X_OK) and not _is_ours(path):
            return path
    return min(glob.glob(_DEVICE_NODES), default=None)


def _is_ours(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return MARK.encode() in file.read(256)
    except OSError:
        return False


def launcher(module: str, *arguments: str, first: Sequence[str] = ()) -> str:
    """A script that runs a module in this Python, whatever Python its caller is set up for."""
    paths = [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    paths = [path for path in paths if path != MODULES_FOLDER]
    lines = [
        "#!/bin/sh",
        MARK,
        *first,
        "unset PYTHONHOME PYTHONPATH",
        *([f"export PYTHONPATH={shlex.quote(os.pathsep.join(paths))}"] if paths else []),
        f'exec {shlex.join([sys.executable, "-P", "-m", module, *arguments])} "$@"',
    ]
    return "\n".join(lines) + "\n"


def tools_folder() -> str:
    """The folder, in the user's cache, whose `bin` has our programs. It is made on first use."""
    scripts = _programs() | {"bin/npu": launcher("npucli")}
    scripts["bin/atc"] = launcher(ATC_MODULE)
    scripts["libexec/dcmi-service"] = launcher("npucli.faces.dcmi.service")
    return cached_folder("tools", scripts)


def _programs(*first: str) -> dict[str, str]:
    return {f"bin/{n}": launcher("npucli.faces.programs", n, first=first) for n in PROGRAMS}


def _pinned_folder(variables: dict[str, str]) -> str:
    """The programs again, for one server.

    Some callers clear their environment but for the PATH, and would be shown the default server.
    A token is never written down.
    """
    known = os.environ | variables
    names = ("NPU_STATE", "NPU_SERVER", "NPU_NODE", CARDS_VARIABLE)
    exports = shlex.join(f"{name}={known[name]}" for name in names if known.get(name))
    return cached_folder("server", _programs(f'[ -n "$NPU_STATE$NPU_SERVER" ] || export {exports}'))


def cached_folder(kind: str, scripts: dict[str, str]) -> str:
    """A folder in the user's cache with these scripts, by their paths within it."""
    key = hashlib.sha256(ascii((__version__, scripts)).encode()).hexdigest()[:16]
    folder = os.path.join(cache_folder(), f"{kind}-{key}")
    hint = "Set XDG_CACHE_HOME to a folder that you can write, with no ':' or ';' in its path."
    if {":", ";"} & set(folder):
        raise StateError("cache_unusable", f"{folder} cannot be put on a search path.", hint)
    try:
        for name, text in scripts.items():
            if not os.path.exists(path := os.path.join(folder, name)):
                install_program(path, os.fsencode(text))
    except OSError as error:
        message = f"Cannot write the programs to {folder}: {error.strerror}."
        raise StateError("cache_unusable", message, hint) from None
    return folder


def tool_variables(
    server: Server,
    *,
    cards: Sequence[int] | None = None,
    shims: Sequence[str] = (),
    pinned: bool = False,
    allow_real_host: bool = False,
    note: Callable[[str], None] | None = None,
) -> dict[str, str]:
    """The variables to set, where "" is one to unset.

    `cards` are all that a container is given. Folders in `shims` come first on the PATH.
    Programs that are `pinned` find this server without the variables too.
    `note` is told if the library cannot be built, which stops nothing else.
    """
    from npucli.faces.dcmi.build import library_folder

    if not allow_real_host and (sign := real_host_sign()):
        message = f"This host seems to have real Ascend devices ({sign}), which ours would hide."
        raise BadInput("real_host", message, "Add --allow-real-host if that is what you want.")
    # Also fails now, and not in the tool, if the server cannot be used.
    server.devices.select()
    variables = server.environment() | ({} if cards is None else _container(server, cards))
    folder = tools_folder()
    ours = [f"{home}/bin" for home in ([_pinned_folder(variables), folder] if pinned else [folder])]
    variables["PATH"] = _prepend("PATH", [*map(os.path.abspath, shims), *ours])
    variables["PYTHONPATH"] = _prepend("PYTHONPATH", [MODULES_FOLDER])
    try:
        home = library_folder(folder)
    except NotFound as error:
        if note:
            note(f"{error.message} {error.hint}")
    else:
        variables["LD_LIBRARY_PATH"] = _prepend("LD_LIBRARY_PATH", [f"{home}/lib64"])
        # Some tools look here, and never on the loader's path.
        variables["ASCEND_DRIVER_HOME"] = home
    return variables


def tool_environment(variables: dict[str, str]) -> dict[str, str]:
    """This process's environment with `tool_variables` applied."""
    merged = os.environ | variables
    return {name: value for name, value in merged.items() if variables.get(name) != ""}


def _container(server: Server, cards: Sequence[int]) -> dict[str, str]:
    devices = in_reach(server.devices.survey().info.devices)
    known = list(dict.fromkeys(device.card for device in devices))
    for card in cards:
        if card not in known:
            hint = f"Give npu-smi's card ids: {', '.join(map(str, known))}."
            if os.environ.get(CARDS_VARIABLE):
                hint += f" This is a container's view already; `unset {CARDS_VARIABLE}` leaves it."
            raise NotFound("no_such_device", f"There is no card {card} to mount.", hint)
    return {
        CARDS_VARIABLE: listed_cards(cards),
        # As the vendor's container runtime leaves it.
        "ASCEND_VISIBLE_DEVICES": ",".join(str(d.physical_id) for d in devices if d.card in cards),
    }


def _prepend(name: str, folders: list[str]) -> str:
    before = os.environ.get(name, os.defpath if name == "PATH" else "")
    kept = [folder for folder in before.split(os.pathsep) if folder not in folders]
    return os.pathsep.join(folders + (kept if before else []))

"""Which of the host's files a sandbox shows, and which of those it masks."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from npucli.catalog.shipped import shipped
from npucli.errors import BadInput
from npucli.faces.shell.settings import Settings
from npucli.host.folders import scratch_pattern, state_folder

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# What programs need of /etc. The rest may hold keys and passwords, and is left out.
_CONFIGURATION = (
    "alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "ssl/certs", "ssl/openssl.cnf",
    "pki/tls/certs", "pki/ca-trust", "terminfo", "protocols", "services", "mime.types", "inputrc",
)  # fmt: skip
# The node has its own.
_NODES_OWN = ("/proc", "/dev", "/sys", "/run/npu", *SYSTEM)
_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|(python|pypy|perl|ruby|node|lua)[\d.]*")


class Shown(Struct, frozen=True):
    path: str
    # `system` and `layered` take writes into the layer. `direct` is the host's file itself.
    access: Literal["system", "layered", "read-only", "direct"]
    writable: bool = False


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _holds_home(folder: str) -> bool:
    return is_within(os.path.realpath(os.path.expanduser("~")), os.path.realpath(folder))


def working_folder(settings: Settings) -> str:
    try:
        folder = os.getcwd()
    except OSError:
        raise BadInput("bad_folder", "The working folder is gone.", "Change to another.") from None
    is_named = any(is_within(folder, os.path.realpath(mount.path)) for mount in settings.mounts)
    if settings.sandbox and _holds_home(folder) and not is_named:
        message = f"The working folder is {folder}, so the sandbox would show all your files."
        hint = f"Run this from the script's own folder, or add --mount {folder} if you mean it."
        raise BadInput("needs_mount", message, hint)
    return folder


def shown_for(
    command: Sequence[str], settings: Settings, variables: dict[str, str], ours: Iterable[str]
) -> list[Shown]:
    """In the order in which to mount them. `ours` are the folders that the session itself needs."""
    needed = [*own_python(), *_interpreters(command, variables["PATH"]), *settings.shims]
    needed += [f"/etc/{name}" for name in _CONFIGURATION]
    needed += ["/etc/resolv.conf"] if settings.allow_network else []
    return with_system(_asked_for(settings) | {p: Shown(p, "direct") for p in ours}, needed)


def _asked_for(settings: Settings) -> dict[str, Shown]:
    """The working folder and the mounts. One that may be written wins over the same path."""
    folder, chosen = working_folder(settings), {}
    for mount in sorted(settings.mounts, key=lambda mount: mount.writable):
        for path in (mount.path, os.path.realpath(mount.path)):
            chosen[path] = Shown(path, "direct" if mount.writable else "read-only", mount.writable)
    if not any(shown.writable and is_within(folder, path) for path, shown in chosen.items()):
        chosen[folder] = Shown(folder, "layered")
    if root := chosen.pop("/", None):
        return {path: Shown(path, root.access, root.writable) for path in _top_folders()} | chosen
    return chosen


def with_system(asked_for: dict[str, Shown], needed: Iterable[str]) -> list[Shown]:
    """Add the system's folders, and those paths of `needed` that nothing shows yet."""
    chosen = dict(asked_for)
    for path in sorted({os.path.abspath(path) for path in needed if os.path.exists(path)}):
        if not any(is_within(path, folder) for folder in (*chosen, *SYSTEM)):
            chosen[path] = Shown(path, "direct")
    for path in SYSTEM:
        if os.path.isdir(path) and not os.path.islink(path):
            chosen[path] = Shown(path, "system" if path == "/usr" else "direct")
    return [chosen[path] for path in sorted(chosen)]


def _top_folders() -> list[str]:
    """`/` is shown as what it holds, but for the folders that make the node what it is."""
    paths = (entry.path for entry in os.scandir("/") if entry.is_dir(follow_symlinks=False))
    return [path for path in paths if path not in (*_NODES_OWN, "/etc", "/run", "/var")]


def own_python() -> Iterator[str]:
    yield from (str(Path(__file__).parents[2]), shipped("state"), shipped("firmware"))
    yield from _installation(sys.executable)
    # The first entry is only the folder of whatever started us.
    yield from (path for path in (sys.base_prefix, *sys.path[1:]) if not _is_too_wide(path))


def _is_too_wide(folder: str) -> bool:
    import tempfile

    shared = (os.path.expanduser("~/.local"), tempfile.gettempdir(), "/opt", "/var", "/etc")
    return _holds_home(folder) or os.path.abspath(folder) in shared


def _interpreters(command: Sequence[str], search_path: str) -> Iterator[str]:
    """The command's program and script, what its first line names, and the PATH's Python."""
    names = ["python3"]
    if program := shutil.which(command[0], path=search_path):
        yield from (program, os.path.realpath(program))
        if _INTERPRETER.fullmatch(os.path.basename(program)):
            names.append(program)
            yield from [word for word in command[1:] if os.path.isfile(word)][:1]
        with suppress(OSError), open(program, "rb") as file:
            line = os.fsdecode(file.readline(256))
            names += line[2:].split() if line.startswith("#!") else []
    for name in names:
        if "\0" not in name and (found := shutil.which(name, path=search_path)):
            yield from _installation(found)


def _installation(program: str) -> Iterator[str]:
    """The folders above each `bin` on the way to the real file: a venv, and its Python."""
    for _ in range(16):
        program = os.path.abspath(program)
        prefix = os.path.dirname(folder := os.path.dirname(program))
        is_installed = os.path.basename(folder) in ("bin", "shims") and not _is_too_wide(prefix)
        yield from (prefix, os.path.realpath(prefix)) if is_installed else (program,)
        with suppress(OSError), open(f"{prefix}/pyvenv.cfg") as file:
            homes = re.findall(r"^home\s*=\s*(.+)/bin$", file.read(), re.MULTILINE)
            yield from (home for home in homes if not _is_too_wide(home))
        if not os.path.islink(program):
            return
        program = os.path.join(folder, os.readlink(program))


def masked(shown: Sequence[Shown], state: str | None, patterns: Iterable[str]) -> list[str]:
    """Where in the sandbox a hidden cause could be read: a state, its kin, and the drills."""
    found = [state_folder(), shipped("state", "drills")]
    for stem in {state, os.path.realpath(state)} if state else ():
        found += [stem, *glob.glob(f"{glob.escape(stem)}[-.]*")]
    for pattern in (*patterns, scratch_pattern()):
        found += [pattern] if os.path.exists(pattern) else glob.glob(pattern)
    places = [(os.path.realpath(item.path), item.path) for item in shown]
    return sorted(
        {
            inside + secret.removeprefix(source)
            for secret in map(os.path.realpath, found)
            if not (os.path.isdir(secret) and any(is_within(s, secret) for s, _ in places))
            for source, inside in places
            if is_within(secret, source)
        }
    )

"""What can be told of a script before it runs."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress

from npucli.errors import BadInput
from npucli.faces.shell.programs.table import PROGRAMS

_READ_SCRIPT_BYTES = 1 << 20
_NEW_PATH = re.compile(r"^\s*(?:export\s+)?PATH=(?![\"']?\$\{?PATH\b)")


def require_runnable(command: Sequence[str], shims: Sequence[str]) -> None:
    for folder in shims:
        _require_shims(folder)
    name = command[0]
    path = os.pathsep.join([*shims, *os.get_exec_path()])
    is_ours = os.path.basename(name) in (*PROGRAMS, "npu") and not name.startswith(".")
    if is_ours or shutil.which(name, path=path):
        return
    if os.path.isfile(name) and os.sep in name:
        problem, hint = "it is not executable", f"Run `chmod +x {shlex.quote(name)}`."
    elif os.path.isfile(name):
        problem, hint = "it is not on the PATH", f"Write ./{name}."
    else:
        problem, hint = "there is no such program", "Check its name and its folder."
    raise BadInput("cannot_run", f"Cannot run {name!r}: {problem}.", hint)


def _require_shims(folder: str) -> None:
    """The shell would pass over a shim that it cannot run, and find the site's real command."""
    if os.pathsep in os.path.abspath(folder):
        message = f"{folder} cannot be put on the PATH."
        raise BadInput("bad_shims", message, f"Choose a path with no {os.pathsep!r} in it.")
    for path in (entry.path for entry in os.scandir(folder) if "." not in entry.name):
        if os.path.isfile(path) and not os.access(path, os.X_OK):
            message = f"The shim {path} is not executable, so the real command would be run."
            raise BadInput("bad_shims", message, f"Run `chmod +x {shlex.quote(path)}`.")


def warnings(command: Sequence[str]) -> Iterator[str]:
    """Where a script with no sandbox would get past our programs, as far as its text shows."""
    names = "|".join(map(re.escape, PROGRAMS))
    absolute = re.compile(rf"(?<![\w.$}}/])(?:/[\w.-]+)*/(?:s?bin|tools)/(?:{names})\b(?!-)")
    sources = [(word, _text_of(word)) for word in (shutil.which(command[0]) or "", *command[1:])]
    for origin, text in [*sources, ("the command", " ".join(command))]:
        for number, line in enumerate(text.splitlines(), 1):
            if line.lstrip().startswith("#"):
                continue
            for path in absolute.findall(line):
                yield f"{origin}, line {number}: {path} is the real program, not the simulated one."
            if _NEW_PATH.match(line):
                yield f"{origin}, line {number}: this PATH may put real programs ahead of ours."


def _text_of(path: str) -> str:
    """A script's text, or nothing for anything else."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                data = file.read(_READ_SCRIPT_BYTES)
            return "" if b"\0" in data else data.decode(errors="replace")
    return ""

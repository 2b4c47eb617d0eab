"""The folder with a launcher for each program, at each path where a real node has it."""

import os
import shlex
import sys
from importlib.machinery import SourceFileLoader

from npucli.faces.environment import MARK, cached_folder, launcher
from npucli.faces.shell.programs.table import PROGRAMS, paths_of

# It holds every program, and comes first on the PATH.
ON_PATH = "/usr/local/sbin"
# It holds what a Python imports as it starts.
PYTHON_PATH = "/usr/local/lib/npu"
_HERE = os.path.dirname(__file__)

_SITECUSTOMIZE = f"""\
import sys
sys.path.append({_HERE!r})
from inside.python_hooks import install
sys.path.pop()
for name in [name for name in sys.modules if name.split(".")[0] == "inside"]:
    del sys.modules[name]
install()
"""


def inside_command(module: str) -> list[str]:
    """The quickest start of a module of `inside`: no site packages, and none of our others."""
    code = f"import sys; sys.path.append({_HERE!r}); from inside.{module} import main; main()"
    return [sys.executable, "-IS", "-c", code]


def programs_folder() -> str:
    """In the user's cache. Its `usr` is laid over the host's."""
    _cache_bytecode()
    client = shlex.join(inside_command("client"))
    scripts = {
        path[1:]: f'#!/bin/sh\n{MARK}\nexec {client} {name} "$@"\n'
        for name in PROGRAMS
        for path in paths_of(name, ON_PATH)
    }
    scripts[f"{ON_PATH[1:]}/npu"] = launcher("npucli")
    scripts[f"{PYTHON_PATH[1:]}/sitecustomize.py"] = _SITECUSTOMIZE
    return cached_folder("node", scripts)


def _cache_bytecode() -> None:
    """A sandbox cannot write beside the source, and would compile `inside` at each start."""
    for entry in os.scandir(os.path.join(_HERE, "inside")):
        if entry.name.endswith(".py"):
            SourceFileLoader(entry.name, entry.path).get_code(entry.name)

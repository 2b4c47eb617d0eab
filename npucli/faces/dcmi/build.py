"""Building the library with the system's compiler, once."""

import hashlib
import os
import shlex
import shutil

from npucli.errors import NotFound
from npucli.faces.environment import install
from npucli.host.folders import scratch_folder
from npucli.host.reading import decode_text

_SOURCE = os.path.join(os.path.dirname(__file__), "libdcmi.c")
_FLAGS = ("-shared", "-fPIC", "-O1", "-pthread", "-Wl,-soname,libdcmi.so", "-Wl,-z,nodelete")
_HINT = "All else works; for the library, install cc or name a compiler in CC."


def find_compiler() -> list[str] | None:
    try:
        named = shlex.split(os.environ.get("CC", ""))
    except ValueError:
        return None
    choices = [named] if named else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in choices if shutil.which(command[0])), None)


def library_folder(tools_folder: str) -> str:
    """The folder whose `lib64` has the library, two below the one whose `libexec` it runs."""
    with open(_SOURCE, "rb") as file:
        key = hashlib.sha256(file.read() + os.uname().machine.encode()).hexdigest()[:16]
    home = os.path.join(tools_folder, f"driver-{key}")
    if not os.path.exists(path := os.path.join(home, "lib64", "libdcmi.so")):
        compiler = find_compiler()
        if compiler is None:
            raise NotFound("no_compiler", "libdcmi.so is missing: there is no C compiler.", _HINT)
        try:
            install(path, _compile(compiler))
        except OSError as error:
            raise _failed(str(error.strerror)) from None
    return home


def _compile(compiler: list[str]) -> bytes:
    from npucli.host.children import PIPE, child

    with scratch_folder("dcmi") as folder:
        output = os.path.join(folder, "libdcmi.so")
        with child([*compiler, *_FLAGS, "-o", output, _SOURCE, "-ldl"], stderr=PIPE) as process:
            lines = decode_text(process.communicate()[1], compiler[0], lossy=True).splitlines()
        if process.returncode:
            reason = next((line for line in lines if "error" in line), f"exit {process.returncode}")
            raise _failed(f"{compiler[0]}: {reason}")
        with open(output, "rb") as file:
            return file.read()


def _failed(reason: str) -> NotFound:
    return NotFound("no_compiler", f"libdcmi.so could not be built ({reason}).", _HINT)

"""Building the library with the system's compiler, once."""

import hashlib
import os

from npucli.errors import NotFound
from npucli.host.compilers import C, build_library
from npucli.host.writing import install_program

_SOURCE = os.path.join(os.path.dirname(__file__), "libdcmi.c")
_ARGUMENTS = ("-pthread", "-Wl,-soname,libdcmi.so", "-Wl,-z,nodelete", _SOURCE, "-ldl")
_HINT = "All else works; for the library, install cc or name a compiler in CC."


def library_folder(tools_folder: str) -> str:
    """The folder whose `lib64` has the library, two below the one whose `libexec` it runs."""
    with open(_SOURCE, "rb") as file:
        key = hashlib.sha256(file.read() + os.uname().machine.encode()).hexdigest()[:16]
    home = os.path.join(tools_folder, f"driver-{key}")
    if not os.path.exists(path := os.path.join(home, "lib64", "libdcmi.so")):
        try:
            install_program(path, build_library("libdcmi.so", C, _ARGUMENTS, _HINT))
        except OSError as error:
            message = f"libdcmi.so could not be built ({error.strerror})."
            raise NotFound("no_compiler", message, _HINT) from None
    return home

"""Building `backend.cpp` for the installed PyTorch, once. This does not import PyTorch."""

import hashlib
import os
import sys
from importlib import metadata

from npucli.errors import NotFound
from npucli.host.compilers import CXX, build_library
from npucli.host.folders import cache_folder, locked
from npucli.host.writing import write_file

# The release that the `torch` extra installs. Its private interfaces change from one to the next.
TESTED_RELEASE = "2.13"
_SOURCE = os.path.join(os.path.dirname(__file__), "backend.cpp")
_NAME = "libtorch_npu.so"
_INSTALL_HINT = f"Run `pip install 'torch=={TESTED_RELEASE}.*'`, which is the extra npucli[torch]."
_COMPILER_HINT = "Install g++ (`apt install g++`), or name a C++20 compiler in CXX."


def installed_torch() -> metadata.Distribution:
    try:
        torch = metadata.distribution("torch")
    except metadata.PackageNotFoundError:
        raise NotFound("no_torch", "PyTorch is not installed.", _INSTALL_HINT) from None
    require_tested(torch.version)
    return torch


def require_tested(version: str) -> None:
    if not version.startswith(f"{TESTED_RELEASE}."):
        message = (
            f"The simulated torch_npu is tested with PyTorch {TESTED_RELEASE} only, "
            f"and this is {version}."
        )
        raise NotFound("untested_torch", message, _INSTALL_HINT)


def require_buildable() -> str:
    """Where the library is, or will be once it is built."""
    torch = installed_torch()
    with open(_SOURCE, "rb") as file:
        key = hashlib.sha256(file.read() + f"{torch.version} {os.uname().machine}".encode())
    path = os.path.join(cache_folder(), f"torch-{key.hexdigest()[:16]}", _NAME)
    if not os.path.exists(path) and not CXX.find_compiler():
        message = "The simulated torch_npu is built on first use, and there is no C++ compiler."
        raise NotFound("no_compiler", message, _COMPILER_HINT)
    return path


def library_path() -> str:
    if not os.path.exists(path := require_buildable()):
        # The ranks of a job all arrive here at once, and one builds.
        with locked(os.path.dirname(path), "Set XDG_CACHE_HOME to a folder that you can write."):
            if not os.path.exists(path):
                write_file(path, _build(str(installed_torch().locate_file("torch"))), mode=0o755)
    return path


def _build(home: str) -> bytes:
    if sys.stderr and sys.stderr.isatty():
        print("Building the simulated torch_npu. This happens once.", file=sys.stderr)
    libraries = [f"-L{home}/lib", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    arguments = ["-std=c++20", f"-I{home}/include", _SOURCE, *libraries]
    return build_library(_NAME, CXX, arguments, _COMPILER_HINT)

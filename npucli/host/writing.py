"""Writing a file whole or not at all."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from npucli.errors import BadInput
from npucli.host.folders import hold, sweep

_PARTIAL_SUFFIX = ".npu_partial"


@contextmanager
def writing(path: str, *, mode: int | None = None, sync: bool = False) -> Iterator[BinaryIO]:
    """A file that appears whole or not at all, and with `sync` through a power cut too.

    Without `mode`, an earlier file's is kept. A path that a user gave passes `check_output` first.
    """
    try:
        # A device or a pipe cannot be replaced, only written to.
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:
                yield file
            return
        with _replacing(os.path.realpath(path), mode) as descriptor:
            with open(descriptor, "wb", closefd=False) as file:
                yield file
            if sync:
                os.fsync(descriptor)
    except BrokenPipeError:
        raise
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}."
        raise BadInput("unwritable_file", message, "Check the folder and its free space.") from None


def write_file(path: str, data: bytes, *, mode: int | None = None) -> None:
    with writing(path, mode=mode) as file:
        file.write(data)


def install_program(path: str, program: bytes) -> None:
    """Put a program in place at once: others may be doing the same."""
    os.makedirs(os.path.dirname(path), mode=0o755, exist_ok=True)
    write_file(path, program, mode=0o755)


@contextmanager
def _replacing(target: str, mode: int | None) -> Iterator[int]:
    folder = os.path.dirname(target)
    sweep(folder, _PARTIAL_SUFFIX, os.remove)
    draft = os.path.join(folder, f".{os.urandom(8).hex()}")
    partial = draft + _PARTIAL_SUFFIX
    permissions = 0o666 if mode is None else mode
    nameless = _open_nameless(folder, permissions)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(draft, flags, permissions) if nameless is None else nameless
    try:
        hold(descriptor)
        if nameless is None:
            os.rename(draft, partial)
        if mode is None:
            with suppress(OSError):
                os.fchmod(descriptor, stat.S_IMODE(os.stat(target).st_mode) & 0o777)
        yield descriptor
        if nameless is not None:
            # Given any folder, os.link calls linkat, which alone follows this link.
            os.link(f"/proc/self/fd/{descriptor}", partial, src_dir_fd=descriptor)
        os.replace(partial, target)
    finally:
        with suppress(OSError):
            os.remove(partial)
        os.close(descriptor)


def _open_nameless(folder: str, permissions: int) -> int | None:
    """A file that vanishes if we are killed. Only Linux has them, and not on NFS."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_WRONLY | os.O_TMPFILE, permissions)
    return None

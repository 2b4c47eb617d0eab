"""Finding our own files, reading a user's file within a limit, and writing one whole."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import BinaryIO

from npucli.errors import BadInput, NotFound, suggest
from npucli.units import MIB, format_size

MAX_TEXT_BYTES = 4 * MIB
_PIECE_BYTES = 4 * MIB


def shipped(package: str, *parts: str) -> str:
    """The path of a file in `state/` or `firmware/`, wherever they are installed."""
    return os.path.join(import_module(f"npucli.{package}").__path__[0], *parts)


def state_folder() -> str:
    return _own_folder("XDG_STATE_HOME", "~/.local/state")


def cache_folder() -> str:
    return _own_folder("XDG_CACHE_HOME", "~/.cache")


def _own_folder(variable: str, default: str) -> str:
    # The XDG specification has a relative path ignored.
    named = os.environ.get(variable, "")
    return os.path.join(named if os.path.isabs(named) else os.path.expanduser(default), "npu")


def shipped_names(folder: str) -> list[str]:
    """The TOML files in a folder of `state/`. One that starts with `_` is only a base."""
    names = os.listdir(shipped("state", folder))
    return sorted(n[:-5] for n in names if n.endswith(".toml") and not n.startswith("_"))


def is_path(name: str) -> bool:
    return name.lower().endswith(".toml") or os.sep in name


def locate(folder: str, name: str, what: str) -> str:
    """The file behind a name: a user's own TOML file, or a shipped one in any letter case."""
    if is_path(name):
        return name
    names = shipped_names(folder)
    for known in names:
        if known.lower() == name.strip().lower():
            return shipped("state", folder, f"{known}.toml")
    hint = f"{suggest(name, names)}Known: {', '.join(names)}; or name a .toml file of your own."
    if os.path.isfile(f"{name}.toml"):
        hint = f"For your own file, write {name}.toml."
    raise NotFound(f"unknown_{what}", f"There is no {what} named {name!r}.", hint, layer="cli")


def read_stream(stream: BinaryIO, limit_bytes: int, origin: str) -> bytes:
    """In pieces, since one read of the limit would reserve all of it before reading anything."""
    data = io.BytesIO()
    while piece := stream.read(min(_PIECE_BYTES, limit_bytes + 1 - data.tell())):
        data.write(piece)
    if data.tell() > limit_bytes:
        raise _too_large(origin, limit_bytes)
    return data.getvalue()


def _too_large(origin: str, limit_bytes: int) -> BadInput:
    message = f"{origin} is larger than the limit of {format_size(limit_bytes)}."
    return BadInput("file_too_large", message, "Check that this is the file you meant.")


def read_bytes(path: str, limit_bytes: int) -> bytes:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > limit_bytes:
                raise _too_large(path, limit_bytes)
            return read_stream(file, limit_bytes, path)
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}."
        raise BadInput("unreadable_file", message, "Check the path and its permissions.") from None


def decode_text(data: bytes, origin: str) -> str:
    """Decode text as editors save it: UTF-8, or UTF-16 with its mark; any line ending."""
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        message = f"{origin}, line {line}: the text is not UTF-8."
        raise BadInput("bad_encoding", message, "Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str, limit_bytes: int = MAX_TEXT_BYTES) -> str:
    return decode_text(read_bytes(path, limit_bytes), path)


def _unwritable(path: str, reason: str | None) -> BadInput:
    message = f"Cannot write {path}: {reason}."
    return BadInput("unwritable_file", message, "Check the folder and its free space.")


def check_writable(path: str, *, keeping: Iterable[str] = ()) -> None:
    """Refuse before long work what `writing` would refuse after it."""
    target = os.path.realpath(path)
    if target in map(os.path.realpath, keeping):
        message = f"{path} is in use by this command, and would be overwritten."
        raise BadInput("bad_output", message, "Choose another name.")
    # SQLite keeps this beside an open file. A daemon's client does not know its state's path.
    if os.path.exists(f"{target}-shm"):
        message = f"{path} is a database that is open, and would be overwritten."
        raise BadInput("bad_output", message, "Choose another name.")
    if os.path.isdir(target):
        raise _unwritable(path, "Is a directory")
    if not os.path.isdir(os.path.dirname(target)):
        folder = os.path.dirname(path) or os.path.dirname(target)
        message = f"Cannot write {path}: there is no folder {folder}."
        raise BadInput("unwritable_file", message, "Make the folder first, or check its name.")


@contextmanager
def writing(
    path: str, *, keeping: Iterable[str] = (), mode: int = 0o666, sync: bool = False
) -> Iterator[BinaryIO]:
    """A file that appears whole or not at all, and never in place of one in `keeping`.

    With `sync` that holds through a power cut too.
    """
    check_writable(path, keeping=keeping)
    target = os.path.realpath(path)
    # A device or a pipe cannot be replaced, only written to.
    is_special = os.path.exists(path) and not os.path.isfile(path)
    partial = path if is_special else f"{target}.{os.getpid()}.partial"
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        if not is_special:
            os.replace(partial, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _unwritable(path, error.strerror) from None
    finally:
        if not is_special:
            with suppress(OSError):
                os.remove(partial)


def write_file(path: str, data: bytes, *, keeping: Iterable[str] = ()) -> None:
    with writing(path, keeping=keeping) as file:
        file.write(data)


@contextmanager
def locked(folder: str, hint: str) -> Iterator[None]:
    """Make a folder, and queue on it with the others who replace its files whole."""
    import fcntl

    try:
        os.makedirs(folder, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise BadInput("unwritable_file", f"Cannot use {folder}: {error.strerror}.", hint) from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)

"""The folders that we make. They are private, and a killed run's are swept by the next."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from npucli.errors import BadInput

PRIVATE_FILE = 0o600
_PRIVATE_FOLDER = 0o700
_SCRATCH_SUFFIX = ".npu_scratch"


def state_folder() -> str:
    return _own_folder("XDG_STATE_HOME", "~/.local/state")


def cache_folder() -> str:
    return _own_folder("XDG_CACHE_HOME", "~/.cache")


def _own_folder(variable: str, default: str) -> str:
    # The XDG specification has a relative path ignored.
    named = os.environ.get(variable, "")
    return os.path.join(named if os.path.isabs(named) else os.path.expanduser(default), "npu")


def make_private_folder(path: str) -> None:
    """Make a folder and those above it. One that exists is the user's, and keeps its mode."""
    path = os.path.abspath(path)
    if not os.path.isdir(path):
        make_private_folder(os.path.dirname(path))
        os.makedirs(path, _PRIVATE_FOLDER, exist_ok=True)


def make_private_file(path: str) -> None:
    """Make an empty file if there is none. SQLite gives its side files the same mode."""
    make_private_folder(os.path.dirname(path))
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE_FILE))


@contextmanager
def locked(folder: str, hint: str) -> Iterator[None]:
    """Make a folder, and queue on it with the others who replace its files whole."""
    try:
        make_private_folder(folder)
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise BadInput("unwritable_file", f"Cannot use {folder}: {error.strerror}.", hint) from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


@contextmanager
def scratch_folder(purpose: str) -> Iterator[str]:
    """A temporary folder, removed after the block or when we die; failing that, by the next run."""
    import shutil
    import tempfile

    from npucli.host.children import upon_death

    sweep(tempfile.gettempdir(), _SCRATCH_SUFFIX, shutil.rmtree)
    made = tempfile.mkdtemp(prefix=f"npu-{purpose}-")
    hold(descriptor := os.open(made, os.O_RDONLY))
    os.rename(made, folder := made + _SCRATCH_SUFFIX)
    try:
        with upon_death('/bin/rm -rf -- "$1"', folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(descriptor)


def scratch_pattern() -> str:
    """Matches the scratch folders of every run."""
    import glob
    import tempfile

    return os.path.join(glob.escape(tempfile.gettempdir()), f"*{_SCRATCH_SUFFIX}")


def hold(descriptor: int) -> None:
    """Have `sweep` spare what is open here. Call it before that takes a name which is swept."""
    # Where a file system has no locks, `sweep` gets none either, and removes nothing.
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def sweep(folder: str, suffix: str, remove: Callable[[str], object]) -> None:
    """Remove this user's temporary files or folders whose process has died."""
    try:
        names = [name for name in os.listdir(folder) if name.endswith(suffix)]
    except OSError:
        return
    for name in names:
        with suppress(OSError):
            path = os.path.join(folder, name)
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                if os.fstat(descriptor).st_uid == os.getuid():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(path)
            finally:
                os.close(descriptor)

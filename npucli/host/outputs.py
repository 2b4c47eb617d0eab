"""What a file that the user names as an output may replace.

It may replace an empty file, a pipe or device, or an earlier output of its own kind. Any other
file, or a read-only one, needs force. An input is never replaced.
"""

import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum

from npucli.errors import BadInput

_HEAD_BYTES = 1 << 16
# A file under all of its names, or where one will be.
FileId = tuple[int, int] | str


class Kind(Enum):
    """A kind of output, and a pattern for how its content starts, in every release."""

    ARRAYS = rb"\x93NUMPY|PK\x03\x04.{26}[^\0\n]*\.npy"
    CHAOS_PAGE = rb"<!doctype html>.*<title>npu chaos: "
    CHIP_FILE = rb"# Fitted by `npu calibrate`"
    COMPILED_MODEL = rb"NPUMODEL"
    DEBRIEF_PAGE = rb'<!doctype html>.*<p class="quiet">Drill '
    FIRMWARE_IMAGE = rb"NPUFWIMG"
    JUNIT = rb'<\?xml[^>]*>\s*<testsuites[^>]*>\s*<testsuite name="npu '
    KUBECONFIG = rb"# Written by `npu kube up`"
    LATENCY_PLOT = rb'<svg class="npu-latency"'
    OFFLINE_MODEL = rb"NPUOFFLN"
    ONNX_EXPORT = rb"\x08.\x12\x03npu"
    PROFILE = rb'\{\s*("profiles":\s*\[\s*\{\s*)?"format_version":\s*\d+,\s*"simulated"'
    PROFILE_PAGE = rb'<!doctype html>.*<meta name="generator" content="npu .*: simulated profile<'
    PROFILE_TABLE = rb"chip,batch,name,type,unit,time_ms,"
    TRACE = rb'\{"traceEvents":\[\{"name":"process_name"[^\n]{0,999} \(simulated\)"'
    # For a file that is read back first, by a reader that refuses any other.
    TOLD_BY_READER = rb""


def check_output(
    path: str, *kinds: Kind, force: bool = False, inputs: Collection[FileId] = ()
) -> None:
    """Refuse, before long work, an output that cannot be written or would destroy a file."""
    target = os.path.realpath(path)
    if _file_id(path) in inputs:
        raise _in_use(path)
    # SQLite keeps this beside an open file. A daemon's client does not know its state's path.
    if os.path.exists(f"{target}-shm"):
        message = f"{path} is a database that is open, and would be overwritten."
        raise BadInput("bad_output", message, "Choose another name.")
    if os.path.isdir(target) or path.endswith(os.sep):
        message = f"Cannot write {path or '.'}: it is a folder."
        raise BadInput("unwritable_file", message, "Name a file.")
    if not os.path.isdir(os.path.dirname(target)):
        folder = os.path.dirname(path) or os.path.dirname(target)
        message = f"Cannot write {path}: there is no folder {folder}."
        raise BadInput("unwritable_file", message, "Make the folder first, or check its name.")
    if not force and os.path.isfile(path) and (reason := _reason_to_keep(path, kinds)):
        hint = "Choose another name, or replace it with --force (in Python, force=True)."
        raise BadInput("name_taken", f"{path} {reason}.", hint)


def _reason_to_keep(path: str, kinds: Collection[Kind]) -> str | None:
    # By its mode too, since root may write anything.
    if not (os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK | os.R_OK)):
        return "is read-only"
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head or any(re.match(kind.value, head, re.DOTALL) for kind in kinds):
        return None
    return "exists, and is not an earlier output of this kind" if kinds else "already exists"


def _file_id(path: str) -> FileId | None:
    """None for what no output replaces: a pipe, a device or a folder."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return os.path.realpath(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _in_use(path: str) -> BadInput:
    message = f"{path} is in use as an input, and would be overwritten."
    return BadInput("bad_output", message, "Choose another name for the output.")


class FilesInUse:
    """What one command reads and writes. A file that turns out to be both is refused at once."""

    def __init__(self) -> None:
        self.inputs: set[FileId] = set()
        self._outputs: dict[FileId, str] = {}

    def add_input(self, path: str) -> None:
        if (file := _file_id(path)) in self._outputs:
            raise _in_use(self._outputs[file])
        if file:
            self.inputs.add(file)

    def add_output(self, path: str, *kinds: Kind, force: bool) -> None:
        if (file := _file_id(path)) in self._outputs:
            message = f"{path} is named for two outputs."
            raise BadInput("bad_output", message, "Give each a name of its own.")
        check_output(path, *kinds, force=force, inputs=self.inputs)
        if file:
            self._outputs[file] = path


_in_use_now: ContextVar[FilesInUse | None] = ContextVar("files_in_use", default=None)


@contextmanager
def tracking_files() -> Iterator[FilesInUse]:
    """Have `note_input` report here, for the block. Blocks within it share its record."""
    files = _in_use_now.get() or FilesInUse()
    token = _in_use_now.set(files)
    try:
        yield files
    finally:
        _in_use_now.reset(token)


def note_input(path: str) -> None:
    """Whatever reads a user's file says so, since only it knows of a weight file or a base."""
    if files := _in_use_now.get():
        files.add_input(path)

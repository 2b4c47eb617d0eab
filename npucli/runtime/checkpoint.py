"""Checkpoints: the tensors that are live between two kernels, from which a run can go on."""

import os
import struct
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from npucli.compiler.archive import plain, unpacked
from npucli.errors import BadInput
from npucli.host.formats import refuse_newer
from npucli.host.outputs import Kind, check_output
from npucli.host.writing import writing
from npucli.ops.tensors import Array
from npucli.runtime.overflow import Overflow

FORMAT_VERSION = 1
_MAGIC = b"NPUCHECK"
# Magic, version and the checksum of the rest.
_PREAMBLE = struct.Struct("<8sII")


class Saved(Struct, frozen=True):
    next_kernel: int
    tensors: Mapping[str, Array]
    overflow: Overflow | None


class Checkpoint:
    """A file written every `interval_s` of wall time and on a fault, and removed at the end."""

    def __init__(self, path: str, interval_s: float = 1.0, *, force: bool = False) -> None:
        self.path = os.fspath(path)
        self.interval_s = interval_s
        check_output(self.path, Kind.TOLD_BY_READER, force=force)
        self._fingerprint = b""
        self._saved_at = 0.0

    def begin(self, fingerprint: bytes) -> Saved | None:
        """What an earlier run of the same model on the same inputs left, if anything."""
        self._fingerprint, self._saved_at = fingerprint, time.monotonic()
        if not os.path.exists(self.path) or not os.path.getsize(self.path):
            return None
        try:
            with open(self.path, "rb") as file:
                data = file.read()
        except OSError as error:
            raise self._refusal(f"cannot be read: {error.strerror}", "Name another file.") from None
        magic, version, checksum = _PREAMBLE.unpack_from(
            data[: _PREAMBLE.size].ljust(_PREAMBLE.size)
        )
        if magic != _MAGIC:
            raise self._refusal("is not a checkpoint", "Name another file.")
        refuse_newer(self.path, version, FORMAT_VERSION, code="bad_checkpoint", layer="runtime")
        if zlib.crc32(body := data[_PREAMBLE.size :]) != checksum:
            raise self._refusal("is damaged", "Delete it to start from the beginning.")
        owner, next_kernel, tensors, overflow = unpacked(body)
        if owner != fingerprint:
            problem = "is of a run with another model, other options or other inputs"
            raise self._refusal(problem, "Delete it to start from the beginning, or name another.")
        return Saved(
            next_kernel, tensors, msgspec.convert(overflow, Overflow) if overflow else None
        )

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self.interval_s

    def save(self, saved: Saved) -> None:
        fields = [self._fingerprint, saved.next_kernel, plain(saved.tensors), saved.overflow]
        body = msgspec.msgpack.encode(fields)
        with writing(self.path) as file:
            file.write(_PREAMBLE.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(body)))
            file.write(body)
        self._saved_at = time.monotonic()

    def finish(self) -> None:
        if os.path.isfile(self.path):
            with suppress(OSError):
                os.remove(self.path)

    def _refusal(self, problem: str, hint: str) -> BadInput:
        return BadInput("bad_checkpoint", f"{self.path} {problem}.", hint, layer="runtime")

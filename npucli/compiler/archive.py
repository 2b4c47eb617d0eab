"""The container of a compiled or an offline model. It holds data alone: no pickle and no code.

A preamble, the weights one after another, then a MessagePack description. The description and
each weight carry a CRC-32; a weight is read, and checked, only when something computes with it.
"""

import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.msgpack import Ext, decode, encode

from npucli.compiler.control import Block, Step
from npucli.compiler.ir import invalid
from npucli.errors import BadInput
from npucli.host.formats import refuse_newer
from npucli.host.outputs import note_input
from npucli.host.reading import unreadable
from npucli.ops.tensors import Array, DType, Shape

# Magic, version, and the description's offset, length and checksum.
_PREAMBLE = struct.Struct("<8sIQQI")
_ARRAY, _BLOCK = 1, 2
# Shape rules need the values of constants such as shapes and axes.
_READ_AT_ONCE_BYTES = 8192

Index = Annotated[int, Meta(ge=0)]
# Where a weight is in the file, and its checksum.
Blob = tuple[Index, Index]


class Format(NamedTuple):
    magic: bytes
    version: int
    # For messages: what it is, and the command that makes one.
    noun: str
    command: str

    def begins(self, path: str) -> bool:
        try:
            with open(path, "rb") as file:
                return file.read(len(self.magic)) == self.magic
        except OSError:
            return False


OFFLINE = Format(b"NPUOFFLN", 1, "offline model", "atc")


class Writer:
    def __init__(self, file: BinaryIO, kind: Format) -> None:
        self._file, self._kind = file, kind
        file.write(bytes(_PREAMBLE.size))

    def weight(self, array: Array) -> Blob:
        data, offset = _bytes_of(array), self._file.tell()
        self._file.write(data)
        return offset, zlib.crc32(data)

    def finish(self, description: object) -> None:
        data, offset = encode(description, order="deterministic"), self._file.tell()
        self._file.write(data)
        self._file.seek(0)
        self._file.write(_PREAMBLE.pack(*self._kind[:2], offset, len(data), zlib.crc32(data)))


class Reader:
    """With `contents`, the file is in memory already, and `path` only names it."""

    def __init__(self, path: str, kind: Format, contents: bytes | None = None) -> None:
        note_input(path)
        self._name, self._path = path, os.path.abspath(path)
        self._kind, self._contents = kind, contents

    @contextmanager
    def description(self, record: Any) -> Iterator[Any]:
        """What the block cannot make sense of is damage."""
        kind, head = self._kind, self._read(0, _PREAMBLE.size)
        magic, version, offset, length, checksum = _PREAMBLE.unpack(head)
        if magic != kind.magic:
            message = f"{self._name} is not {'an' if kind.noun[0] in 'aeiou' else 'a'} {kind.noun}."
            raise invalid("bad_model", message, f"Make one with `{kind.command}`.")
        hint = "Upgrade npu, or compile the model again."
        refuse_newer(self._name, version, kind.version, layer="compiler", hint=hint)
        data = self._read(offset, length)
        if zlib.crc32(data) != checksum:
            raise self._damaged("its description fails its checksum")
        try:
            yield decode(data, type=record, ext_hook=_from_extension)
        except (msgspec.DecodeError, LookupError, ValueError, TypeError, RecursionError) as error:
            raise self._damaged(str(error)) from None

    def weight(
        self, name: str, dtype: DType, shape: Shape, blob: Blob
    ) -> Array | Callable[[], Array]:
        """A tensor's `data`."""
        read = partial(self._weight, name, dtype, shape, blob)
        return read() if math.prod(shape) * dtype.itemsize <= _READ_AT_ONCE_BYTES else read

    def _weight(self, name: str, dtype: DType, shape: Shape, blob: Blob) -> Array:
        data = self._read(blob[0], math.prod(shape) * dtype.itemsize)
        if zlib.crc32(data) != blob[1]:
            raise self._damaged(f"the weight {name!r} fails its checksum")
        return np.frombuffer(data, dtype).reshape(shape)

    def _read(self, offset: int, length: int) -> bytes | memoryview:
        if self._contents is not None:
            if offset + length > len(self._contents):
                raise self._damaged("it is truncated")
            return memoryview(self._contents)[offset : offset + length]
        try:
            with open(self._path, "rb") as file:
                if offset + length > os.fstat(file.fileno()).st_size:
                    raise self._damaged("it is truncated")
                file.seek(offset)
                return file.read(length)
        except OSError as error:
            raise unreadable(self._name, error) from None

    def _damaged(self, how: str) -> BadInput:
        message = f"The {self._kind.noun} {self._name} is damaged: {how}."
        hint = f"Copy it again, or compile it again with `{self._kind.command}`."
        return invalid("bad_model", message, hint)


def refuse_strings(dtype: DType) -> None:
    if dtype.kind in "OUS":
        message = "Tensors of strings cannot be stored."
        raise invalid("cannot_store", message, "Run the ONNX file itself, with no checkpoint.")


def _bytes_of(array: Array) -> bytes:
    refuse_strings(array.dtype)
    return array.tobytes()


def plain(value: Any) -> Any:
    """A value, such as an attribute, as MessagePack can hold it."""
    if isinstance(value, np.ndarray):
        return Ext(_ARRAY, encode([value.dtype.name, value.shape, _bytes_of(value)]))
    if isinstance(value, Block):
        return Ext(_BLOCK, encode(plain(msgspec.structs.astuple(value))))
    if isinstance(value, Step):
        return plain(msgspec.structs.astuple(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def unpacked(data: bytes | memoryview) -> Any:
    """The inverse of encoding what `plain` gives."""
    return decode(data, ext_hook=_from_extension)


def _from_extension(code: int, data: memoryview) -> Any:
    fields = unpacked(data)
    if code == _ARRAY:
        dtype, shape, contents = fields
        return np.frombuffer(contents, stored_dtype(dtype)).reshape(shape)
    inputs, outputs, steps, constants, types = fields
    steps = tuple(Step(*step) for step in steps)
    return Block(tuple(inputs), tuple(outputs), steps, constants, tuple(types))


def stored_dtype(name: str) -> DType:
    dtype = np.dtype(name)
    if dtype.hasobject or dtype.name != name:
        raise ValueError(f"{name} is not an element type")
    return dtype

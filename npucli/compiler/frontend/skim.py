"""Parsing a large ONNX file without reading its weights.

Protobuf's parser reads all or nothing, so the weights are cut out at the level of its wire format:
a message is a run of fields, each a tag and then a number or a counted stretch of bytes.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

import onnx

_VARINT, _COUNTED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER


class Unread(NamedTuple):
    """A weight's name, type and shape, and where in the file its bytes are."""

    header: onnx.TensorProto
    place: range


class Contents:
    """An open file, by slices. A mapping would bring in up to 2 MiB of weights with each header."""

    def __init__(self, number: int, size_bytes: int) -> None:
        self._number, self._size_bytes = number, size_bytes

    def __len__(self) -> int:
        return self._size_bytes

    def __getitem__(self, place: slice) -> bytes:
        return os.pread(self._number, place.stop - place.start, place.start)


def skim(data: Contents, least_bytes: int) -> tuple[onnx.ModelProto, list[Unread]]:
    """The model less its weights of this size or more. Damage is a ValueError or a DecodeError."""
    rest, graphs = _cut(data, range(len(data)), _GRAPH)
    model, unread = onnx.ModelProto.FromString(rest), []
    for graph in graphs:
        rest, tensors = _cut(data, graph, _INITIALIZER, least_bytes)
        model.graph.MergeFromString(rest)
        for tensor in tensors:
            rest, places = _cut(data, tensor, _RAW_DATA)
            header = onnx.TensorProto.FromString(rest)
            if places:
                unread.append(Unread(header, places[-1]))
            else:  # Its values are written as a list of numbers.
                model.graph.initializer.append(header)
    return model, unread


def _cut(
    data: Contents, message: range, number: int, least_bytes: int = 0
) -> tuple[bytes, list[range]]:
    """A message without one field, and where that field's contents are."""
    kept, places, start = [], [], message.start
    for found, begin, contents in _counted_fields(data, message):
        if found == number and len(contents) >= least_bytes:
            kept.append(data[start:begin])
            places.append(contents)
            start = contents.stop
    return b"".join([*kept, data[start : message.stop]]), places


def _counted_fields(data: Contents, message: range) -> Iterator[tuple[int, int, range]]:
    """Each one's number, where its tag begins, and its contents."""
    at = message.start
    while at < message.stop:
        begin = at
        tag, at = _varint(data, at)
        if tag & 7 in (_VARINT, _COUNTED):
            value, at = _varint(data, at)
            length = value if tag & 7 == _COUNTED else 0
        else:
            length = _FIXED_BYTES.get(tag & 7, len(message))
        if not tag >> 3 or at + length > message.stop:
            raise ValueError("a field runs past the end of its message")
        if tag & 7 == _COUNTED:
            yield tag >> 3, begin, range(at, at + length)
        at += length


def _varint(data: Contents, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError("a number does not end")

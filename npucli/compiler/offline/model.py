"""An offline model: an ONNX model with the choices of its conversion, and its file.

Its shapes may be left open, so the file holds the model as parsed, and loading compiles it.
"""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from npucli.catalog.chips import Chip
from npucli.compiler.archive import OFFLINE, Blob, Index, Reader, Writer, plain, stored_dtype
from npucli.compiler.builder import Builder
from npucli.compiler.control import Step
from npucli.compiler.frontend.importer import OnnxModel
from npucli.compiler.frontend.weights import REAL_MODEL
from npucli.compiler.ir import Graph, Tensor, collector_paused, invalid
from npucli.compiler.offline.aipp import Aipp
from npucli.compiler.options import Options
from npucli.compiler.signature import Declared, fix_shapes, narrowed
from npucli.compiler.symbolic.opening import OpenGraph, Origin, unsized
from npucli.host.writing import writing
from npucli.ops.tensors import Array, DType, Shape

_REAL_MAGIC = b"IMOD"
OPEN = -1

# How the open sizes are chosen: from gears of one of three kinds, or freely.
Dynamism = Literal["static", "batch", "image", "dims", "shape"]


class Port(Struct, frozen=True):
    """An input or an output, as a program sees it."""

    name: str
    dtype_name: str
    # With OPEN for a size that a run chooses.
    dims: Shape

    @property
    def dtype(self) -> DType:
        return stored_dtype(self.dtype_name)

    def size_bytes(self, dims: Shape) -> int:
        """0 while a size is open."""
        return 0 if OPEN in dims else math.prod(dims) * self.dtype.itemsize


class Input(Port, frozen=True):
    # The least and most of each size, where OPEN is no limit.
    ranges: tuple[tuple[int, int], ...]
    # What the model calls each size. Those of one name go together.
    dim_names: tuple[str, ...]
    # With it, `dims` are still the model's own, and the program gives images of bytes.
    aipp: Aipp | None = None

    def declared(self, dims: Shape) -> Declared:
        names = ("",) * 4 if self.aipp else self.dim_names
        pairs = zip(dims, names, strict=False)
        return Declared(self.name, self.dtype, tuple(n if n != OPEN else name for n, name in pairs))

    def check(self, dims: Shape) -> None:
        if len(dims) != len(self.dims) or any(
            size < least or (most != OPEN and size > most)
            for size, (least, most) in zip(dims, self.ranges, strict=True)
        ):
            ranges = (f"{low}~{high}" if low != high else str(low) for low, high in self.ranges)
            message = f"Input {self.name!r} cannot be {list(dims)}."
            raise invalid("bad_input_shape", message, f"It takes {','.join(ranges)}.")

    def stored(self, dims: Shape) -> Shape:
        return self.aipp.stored_dims(dims) if self.aipp else dims

    def shown(self, dims: Shape) -> Shape:
        return self.aipp.image_dims(dims) if self.aipp else dims

    def size_bytes(self, dims: Shape) -> int:
        return super().size_bytes(self.stored(dims))


class Gear(Struct, frozen=True):
    """One choice of the open sizes, as the user wrote it, and the shapes that it gives."""

    sizes: tuple[int, ...]
    inputs: list[Shape]
    outputs: list[Shape]


class Interface(Struct, frozen=True, kw_only=True):
    inputs: list[Input]
    outputs: list[Port]
    dynamism: Dynamism
    gears: list[Gear]
    # The shapes to make room for: of the largest gear, or at the end of each range.
    largest: Gear
    # NCHW, NHWC or ND. It only describes the inputs.
    layout: str


class _Description(Struct):
    chip: Chip
    options: Options
    interface: Interface
    inputs: list[tuple[str, str]]
    steps: list[tuple[str, str, int, tuple[str, ...], tuple[str, ...], dict[str, Any]]]
    constants: list[tuple[str, str, tuple[Index, ...], Blob]]


@dataclass(frozen=True)
class OfflineModel:
    source: OnnxModel
    chip: Chip
    options: Options
    interface: Interface

    @property
    def origin(self) -> Origin:
        ports = self.interface.inputs
        inputs = [port.declared(port.stored(port.dims)) for port in ports]
        types = {port.name: port.dtype for port in self.interface.outputs}
        return Origin(inputs, lambda *given: build(self.source, ports, types, *given))

    def graph(self) -> Graph:
        """For any shapes that it takes. With gears it starts at the largest, as its memory does."""
        interface, origin = self.interface, self.origin
        if interface.dynamism == "shape":
            return unsized(self.source.name, origin)
        graph = origin.build(stored_shapes(interface.inputs, interface.largest.inputs), {})
        return OpenGraph(graph, origin) if interface.gears else graph

    def shapes_for(self, given: Mapping[str, Shape], batch: int | None) -> dict[str, Shape]:
        """Shapes that the conversion allows. Of the gears that suit what is given, the first."""
        ports, gears, inputs = self.interface.inputs, self.interface.gears, self.origin.inputs
        if not gears:
            shapes = fix_shapes(inputs, given, batch)
            for port in (port for port in ports if not port.aipp):
                port.check(shapes[port.name])
            return shapes
        wanted = narrowed(inputs, given, batch)
        for shapes in (stored_shapes(ports, gear.inputs) for gear in gears):
            if all(entry.takes(shapes[entry.name]) for entry in wanted):
                return shapes
        message = f"{self.source.name} has no gear for {' and '.join(map(str, wanted))}."
        known = "; ".join(",".join(map(str, gear.sizes)) for gear in gears)
        raise invalid("bad_input_shape", message, f"Its gears are: {known}.")

    def require_chip(self, chip: Chip) -> None:
        if chip.family != self.chip.family:
            message = f"{self.source.name} was converted for the {self.chip.name}, not {chip.name}."
            hint = f"Convert it again with --soc_version=Ascend{chip.name}."
            raise invalid("wrong_chip", message, hint)

    def save(self, path: str) -> None:
        source = self.source
        with writing(path) as file:
            writer = Writer(file, OFFLINE)
            constants = [
                (name, tensor.dtype.name, tensor.shape, writer.weight(tensor.value()))
                for name, tensor in source.constants.items()
            ]
            inputs = [(entry.name, entry.dtype.name) for entry in source.inputs]
            rest = inputs, plain(source.steps), constants
            writer.finish(_Description(self.chip, self.options, self.interface, *rest))

    @classmethod
    def open(cls, path: str, contents: bytes | None = None) -> "OfflineModel":
        if contents is not None and contents.startswith(_REAL_MAGIC):
            raise invalid("bad_model", f"{path} is {REAL_MODEL[0]}.", REAL_MODEL[1])
        reader = Reader(path, OFFLINE, contents)
        with reader.description(_Description) as stored:
            constants = {}
            for name, kind, shape, blob in stored.constants:
                dtype = stored_dtype(kind)
                data = reader.weight(name, dtype, shape, blob)
                constants[name] = Tensor(name, dtype, shape, data=data)
            source = OnnxModel(
                name=os.path.basename(path),
                inputs=[Declared(name, stored_dtype(kind), None) for name, kind in stored.inputs],
                outputs=dict.fromkeys(port.name for port in stored.interface.outputs),
                steps=[Step(*step) for step in stored.steps],
                constants=constants,
                structured={},
            )
            return cls(source, stored.chip, stored.options, stored.interface)


def stored_shapes(inputs: Sequence[Input], dims: Sequence[Shape]) -> dict[str, Shape]:
    return {port.name: port.stored(shape) for port, shape in zip(inputs, dims, strict=True)}


@collector_paused()
def build(
    source: OnnxModel,
    inputs: Sequence[Input],
    output_types: Mapping[str, DType],
    shapes: Mapping[str, Shape],
    samples: Mapping[str, Array] | None,
) -> Graph:
    """The model between its preprocessing and the conversions of its types."""
    builder = Builder(source.name, samples=samples, observe=samples is not None)

    def cast(tensor: Tensor, dtype: DType) -> Tensor:
        return builder.cast(tensor, dtype, f"{tensor.name}/cast")

    given = [builder.input(port.name, shapes[port.name], port.dtype) for port in inputs]
    types = {entry.name: entry.dtype for entry in source.inputs}
    fed = {
        port.name: cast(
            port.aipp.add_to(builder, x, port.dims) if port.aipp else x, types[port.name]
        )
        for port, x in zip(inputs, given, strict=True)
    }
    results = {n: source.output(n, found) for n, found in source.add_to(builder, fed, True).items()}
    return builder.finish({n: cast(t, output_types.get(n, t.dtype)) for n, t in results.items()})

"""From an ONNX model and a converter's choices to an offline model."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from npucli.catalog.chips import Chip
from npucli.compiler.frontend.importer import OnnxModel
from npucli.compiler.ir import Graph, invalid
from npucli.compiler.offline.aipp import Aipp
from npucli.compiler.offline.model import (
    OPEN,
    Dynamism,
    Gear,
    Input,
    Interface,
    OfflineModel,
    Port,
    build,
    stored_shapes,
)
from npucli.compiler.options import Options
from npucli.compiler.symbolic.examples import examples
from npucli.compiler.values import check_names
from npucli.errors import BadInput, suggest
from npucli.ops.tensors import DType, Shape

Ranges = tuple[tuple[int, int], ...]
# Of ATC.
_GEAR_COUNTS = range(2, 101)


@dataclass(frozen=True)
class Choices:
    # By input, the least and most of each size. OPEN as the most is no limit.
    shapes: Mapping[str, Ranges] = field(default_factory=dict)
    layout: str = "NCHW"
    geared_by: Dynamism | None = None
    gears: Sequence[tuple[int, ...]] = ()
    half_inputs: Sequence[str] = ()
    aipp: Sequence[Aipp] = ()
    # Each is a tensor's name, or `node:index`. Among the types, "" stands for every output.
    outputs: Sequence[str] = ()
    output_types: Mapping[str, DType] = field(default_factory=dict)


def convert(model: OnnxModel, chip: Chip, options: Options, choices: Choices) -> OfflineModel:
    model.require_tensors()
    model = _cut(model, [_tensor_named(model, name) for name in choices.outputs])
    inputs = _inputs(model, choices)
    types = {_tensor_named(model, n): kind for n, kind in choices.output_types.items() if n}
    for name in types.keys() - model.outputs.keys():
        message = f"{name!r} is given a type, and is not an output."
        raise invalid("bad_option", message, f"The outputs are: {', '.join(model.outputs)}.")
    if "" in choices.output_types:
        types = dict.fromkeys(model.outputs, choices.output_types[""]) | types

    def at(dims: Sequence[Shape]) -> Graph:
        return build(model, inputs, types, stored_shapes(inputs, dims), {})

    dynamism: Dynamism = choices.geared_by or "static"
    if choices.geared_by:
        shapes = _geared(inputs, choices)
        graphs = [at(dims) for dims in shapes]
    elif any(OPEN in port.dims for port in inputs):
        dynamism, shapes, graphs = "shape", [], _at_examples(inputs, at)
    else:
        shapes = [[port.dims for port in inputs]]
        graphs = [at(shapes[0])]
    results = [_output_dims(graph) for graph in graphs]
    # A size that differs between the gears or the examples is open.
    common = [
        tuple(sizes[0] if len(set(sizes)) == 1 else OPEN for sizes in zip(*dims, strict=False))
        for dims in zip(*results, strict=True)
    ]
    gears = [Gear(*parts) for parts in zip(choices.gears or [()], shapes, results, strict=False)]
    if gears:
        largest = max(gears, key=lambda gear: sum(map(math.prod, gear.inputs)))
    else:
        most = [tuple(most for _, most in port.ranges) for port in inputs]
        bounded = not any(OPEN in dims for dims in most)
        largest = Gear((), most, _output_dims(at(most)) if bounded else common)
    outputs = zip(graphs[0].outputs.items(), common, strict=True)
    interface = Interface(
        inputs=inputs,
        outputs=[Port(name, tensor.dtype.name, dims) for (name, tensor), dims in outputs],
        dynamism=dynamism,
        gears=gears if choices.geared_by else [],
        largest=largest,
        layout=choices.layout,
    )
    return OfflineModel(model, chip, options, interface)


def _output_dims(graph: Graph) -> list[Shape]:
    return [(OPEN,) * len(t.shape) if t.dynamic else t.shape for t in graph.outputs.values()]


def _tensor_named(model: OnnxModel, name: str) -> str:
    known = {name: name for name in model.outputs}
    for step in model.steps:
        known |= {f"{step.name}:{index}": tensor for index, tensor in enumerate(step.outputs)}
        known |= {tensor: tensor for tensor in step.outputs}
    if name not in known:
        hint = f"{suggest(name, known)}Give a tensor's name, or a node's and an index: Conv_0:0."
        raise invalid("unknown_node", f"The model has no node or tensor {name!r}.", hint)
    return known[name]


def _cut(model: OnnxModel, outputs: Sequence[str]) -> OnnxModel:
    """With these outputs, or its own, and only what they need."""
    kept = {name: model.outputs.get(name) for name in outputs} or model.outputs
    needed, steps = set(kept), []
    for step in reversed(model.steps):
        if needed.intersection(step.outputs):
            steps.append(step)
            needed.update(filter(None, step.inputs))
    constants = {name: tensor for name, tensor in model.constants.items() if name in needed}
    return dataclasses.replace(model, outputs=kept, steps=steps[::-1], constants=constants)


def _inputs(model: OnnxModel, choices: Choices) -> list[Input]:
    """As in ATC, a given shape replaces the model's, even one that is fixed."""
    check_names([*choices.shapes, *choices.half_inputs], [entry.name for entry in model.inputs])
    inputs = []
    for entry in model.inputs:
        if (ranges := choices.shapes.get(entry.name)) is None:
            if entry.is_open:
                message = f"Input {entry.name!r} has the dynamic shape {entry}."
                hint = f'Give --input_shape="{entry.name}:...", with -1 for a size left open.'
                raise invalid("missing_input", message, hint)
            ranges = tuple((size, size) for size in entry.shape)
        dims = tuple(least if least == most else OPEN for least, most in ranges)
        dtype = "float16" if entry.name in choices.half_inputs else entry.dtype.name
        sizes = entry.sizes if entry.sizes and len(entry.sizes) == len(dims) else dims
        names = tuple(size if isinstance(size, str) else "" for size in sizes)
        inputs.append(Input(entry.name, dtype, dims, ranges, names))
    for aipp in choices.aipp:
        if (rank := aipp.related_input_rank) not in range(len(inputs)):
            message = f"AIPP is for input {rank}, and the model has {len(inputs)}."
            raise invalid("bad_aipp", message, "Correct related_input_rank, which counts from 0.")
        inputs[rank] = replace(inputs[rank], dtype_name="uint8", aipp=aipp)
    return inputs


def _geared(inputs: Sequence[Input], choices: Choices) -> list[list[Shape]]:
    """The inputs' shapes in each gear."""
    opens = [port.dims.count(OPEN) for port in inputs]
    # A batch or an image size serves every input that has one. Other gears list each open size.
    length = {"batch": 1, "image": 2}.get(choices.geared_by or "", sum(opens))
    shared = choices.geared_by != "dims"
    if not any(opens) or (shared and not {*opens} <= {0, length}):
        message = "The -1s in --input_shape do not suit the gears."
        hint = "A batch needs one -1 in an input, an image size two, and other gears at least one."
        raise invalid("bad_gears", message, hint)
    if len({*choices.gears}) != len(choices.gears) or len(choices.gears) not in _GEAR_COUNTS:
        raise invalid("bad_gears", "There must be 2 to 100 gears, all different.", "Correct them.")
    shapes = []
    for gear in choices.gears:
        if len(gear) != length:
            message = f"The gear {','.join(map(str, gear))} does not have {length} sizes."
            raise invalid("bad_gears", message, "Give a size for each -1 in --input_shape.")
        sizes = iter(gear * len(inputs) if shared else gear)
        shapes.append([tuple(next(sizes) if n == OPEN else n for n in p.dims) for p in inputs])
    return shapes


def _at_examples(inputs: Sequence[Input], at: Callable[[Sequence[Shape]], Graph]) -> list[Graph]:
    """The model at two sets of sizes that it takes, which show the outputs' open sizes."""
    declared = [port.declared(port.dims) for port in inputs]
    ends = [[tuple(max(1, r[end]) for r in port.ranges) for port in inputs] for end in (0, 1)]
    bounded = all(most != OPEN for port in inputs for _, most in port.ranges)
    tries = [[[*shapes.values()] for shapes in pair] for pair in examples(declared)]
    for pair in tries:
        with suppress(BadInput):
            return [at(dims) for dims in pair]
    return [at(dims) for dims in (ends if bounded else tries[0])]

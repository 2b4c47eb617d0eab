"""What `run`, `profile` and `compile` take: a model of any kind, and its inputs."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from npucli.catalog.chips import Chip
from npucli.compiler import stored, tunings, zoo
from npucli.compiler.archive import OFFLINE
from npucli.compiler.ir import Graph, invalid
from npucli.compiler.model import CompiledModel
from npucli.compiler.options import Options
from npucli.compiler.pipeline import compile_graph
from npucli.compiler.programs import program_graph
from npucli.compiler.samples import sample_input
from npucli.compiler.signature import Declared, fix_shapes, open_dimensions
from npucli.compiler.symbolic.opening import Origin
from npucli.compiler.values import (
    check_names,
    fitted,
    read_arrays,
    read_raw,
)
from npucli.errors import BadInput, NotFound, suggest
from npucli.ops.registry import Unsupported
from npucli.ops.tensors import Array, Shape
from npucli.text import counted

if TYPE_CHECKING:
    from npucli.compiler.frontend.importer import OnnxModel
    from npucli.compiler.offline.model import OfflineModel

# A shape, which stands for seeded random data; values; or the path of a file of values.
Given = Shape | Array | str


@dataclass(frozen=True)
class Target:
    # An ONNX file, a compiled model, a program, a built-in model, a config.json or a chain.
    name: str
    # For the model's inputs in order.
    operands: Sequence[Given] = ()
    # By name. The name "" is for a model's only input, or for an .npz file that holds the names.
    inputs: Sequence[tuple[str, Given]] = ()
    # By the name of an input, or of a dimension that inputs share.
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    batch: int | None = None
    # Whether an operator without a device kernel may run on the host.
    fallback: bool = True
    # The fields of Options that the user chose, and which a compiled model must then agree with.
    chosen: frozenset[str] = frozenset()
    # Whether dimensions that nothing gives may stay open until it runs.
    may_stay_open: bool = False
    # A model that is parsed already, and which `name` only names.
    parsed: "OnnxModel | None" = None


@dataclass
class _Inputs:
    """What is given for each input, by name."""

    shapes: dict[str, Shape] = field(default_factory=dict)
    values: dict[str, Array] = field(default_factory=dict)
    raw_files: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, target: Target, names: Sequence[str] | None) -> "_Inputs":
        """Without `names`, the operands are those of a chain."""
        if names is not None and len(target.operands) > len(names):
            message = (
                f"{target.name} takes {counted(len(names), 'input')}, not {len(target.operands)}."
            )
            raise invalid("too_many_operands", message, f"Its inputs are: {', '.join(names)}.")
        inputs = cls(dict(target.shapes))
        for number, given in enumerate(target.operands):
            inputs.add(f"x{number}" if names is None else names[number], given)
        only = names[0] if names and len(names) == 1 else "x0" if names is None else ""
        for name, given in target.inputs:
            inputs.add(name, given, only)
        return inputs

    def add(self, name: str, given: Given, default: str = "") -> None:
        if isinstance(given, str) and (arrays := read_arrays(given)) is not None:
            if list(arrays) == ["arr_0"]:  # What numpy.savez calls an array without a name.
                arrays = {"": arrays["arr_0"]}
            if name and name not in arrays and len(arrays) != 1:
                hint = f"It holds: {', '.join(arrays) or 'nothing'}."
                raise invalid("missing_input", f"{given} has no array {name!r}.", hint)
            chosen = {name: arrays.get(name, next(iter(arrays.values())))} if name else arrays
            for key, array in chosen.items():
                self.add(key, array, default)
            return
        name = name or default
        if not name:
            message = "The model has several inputs, so each file needs its input's name."
            raise invalid("missing_input", message, "Write --input NAME=FILE.")
        if name in self.values or name in self.raw_files:
            raise invalid("repeated_input", f"Input {name!r} is given twice.", "Give it once.")
        if isinstance(given, str):
            self.raw_files[name] = given
            return
        shape = given if isinstance(given, tuple) else given.shape
        if self.shapes.setdefault(name, shape) != shape:
            both = f"{list(self.shapes[name])} and {list(shape)}"
            message = f"Input {name!r} is given with two shapes: {both}."
            raise invalid("bad_input_shape", message, "Leave out its --shape.")
        if not isinstance(given, tuple):
            self.values[name] = given


@dataclass(frozen=True)
class Source:
    """An opened target."""

    target: Target
    graph: Graph
    given: _Inputs
    compiled: CompiledModel | None = None
    # A program's buffers have types of their own.
    typed: bool = False
    # A decoder builds what one device runs, given its batch and how many share the weights.
    part: Callable[[int, int], Graph] | None = None
    # Of a model that can be built for other shapes.
    origin: Origin | None = None
    # As an ONNX file has them, before any is expanded or folded.
    operators: frozenset[str] = frozenset()
    offline: "OfflineModel | None" = None

    @classmethod
    def of(cls, graph: Graph, compiled: CompiledModel | None = None) -> "Source":
        """A graph that is loaded already. It has the shapes that it has."""
        target = Target(graph.name, operands=[tensor.shape for tensor in graph.inputs])
        return cls(target, graph, _Inputs(), compiled)

    def compile(self, chip: Chip, options: Options) -> CompiledModel:
        if self.offline:
            self.offline.require_chip(chip)
        if self.compiled is not None:
            return _agreeing(self.compiled, self.target, chip, options)
        if self.typed and "precision" in self.target.chosen:
            message = f"The buffers of {self.target.name} have their own types."
            raise invalid("bad_option", message, "Leave out --precision.")
        options = replace(options, precision="fp32") if self.typed else options
        return compile_tuned(self.graph, chip, options)

    @property
    def seeded(self) -> list[str]:
        """The inputs that get seeded data: all if no values are given, else those given a shape."""
        given = self.given.values
        return [
            tensor.name
            for tensor in self.graph.inputs
            if tensor.name not in given
            and (not given or self.graph.bare or tensor.name in self.given.shapes)
        ]

    def check_values(self) -> None:
        """Refuse a missing or unfit value before any seeded one is made."""
        fitted([t for t in self.graph.inputs if t.name not in self.seeded], self.given.values)

    def feeds(self, seed: int = 0) -> dict[str, Array]:
        inputs, seeded = self.graph.inputs, self.seeded
        made = {
            tensor.name: sample_input(tensor, seed) for tensor in inputs if tensor.name in seeded
        }
        return fitted(inputs, self.given.values | made)


def compile_tuned(graph: Graph, chip: Chip, options: Options) -> CompiledModel:
    """Compile with the tilings that `npu profile --tune` has kept."""
    model = compile_graph(graph, chip, options)
    return dataclasses.replace(model, tilings=tunings.kept_for(model))


def open_target(target: Target) -> Source:
    source = _open(target)
    graph, given = source.graph, source.given
    if not graph.sized:
        return source
    check_names([*given.shapes, *given.raw_files], [tensor.name for tensor in graph.inputs])
    for tensor in graph.inputs:
        Declared.of(tensor).check(given.shapes.get(tensor.name, tensor.shape))
        if tensor.name in given.raw_files:
            given.values[tensor.name] = read_raw(given.raw_files[tensor.name], tensor)
    if target.batch and not any(t.shape[:1] == (target.batch,) for t in graph.inputs):
        message = f"The inputs of {target.name} have fixed shapes, so it cannot take --batch."
        raise invalid("bad_input_shape", message, "Give the shapes that you want instead.")
    for node in graph.nodes if not target.fallback else ():
        if node.on_host:
            raise Unsupported(f"{node} has no device kernel.", "Leave out --no-fallback.")
    return source


def _open(target: Target) -> Source:
    if target.parsed is not None:
        return _open_onnx(target)
    name = target.name
    spelt = name.strip().lower()
    spelt = next((known for known in zoo.names() if _squeezed(known) == _squeezed(spelt)), spelt)
    if os.path.isfile(name):
        return _open_file(target)
    if spelt in zoo.names():
        return _open_built_in(target, spelt)
    if os.path.isfile(os.path.join(name, "config.json")):
        return _open_decoder(target)
    if os.sep not in name and "." not in name and zoo.is_chain(name):
        return _open_chain(target)
    known = [*zoo.names(), *zoo.kernel_names()]
    hint = f"{suggest(spelt, known)}Name an ONNX file, a compiled model, a program, a chain "
    hint += f"such as matmul+relu, or one of {', '.join(zoo.names())}."
    if os.sep not in name and "." not in name and not os.path.exists(name):
        raise NotFound("unknown_target", f"There is no model named {name!r}.", hint, layer="cli")
    problem = "is a folder with no config.json" if os.path.isdir(name) else "is not a file"
    raise BadInput("unreadable_file", f"{name} {problem}.", "Check the path.")


def _squeezed(name: str) -> str:
    return name.replace("-", "").replace("_", "")


def _open_built_in(target: Target, name: str) -> Source:
    inputs = zoo.signature(name)
    given = _Inputs.of(target, [entry.name for entry in inputs])
    batches, lengths = open_dimensions(inputs)
    if sizes := {key: given.shapes.pop(key) for key in (*batches, *lengths) if key in given.shapes}:
        usual = dict(zip(inputs[0].sizes or (), zoo.usual_shape(name), strict=True))
        sizes = {key: (usual[key],) for key in lengths if not given.shapes} | sizes
        given.shapes = fix_shapes(inputs, sizes | given.shapes, target.batch)
    origin = Origin(inputs, lambda shapes, samples: zoo.build(name, None, shapes))
    return Source(target, zoo.build(name, target.batch, given.shapes), given, origin=origin)


def _open_chain(target: Target) -> Source:
    given = _Inputs.of(target, None)
    graph = zoo.build_chain(target.name, *_leading(given))
    if target.batch and not given.shapes:
        given.shapes["x0"] = (target.batch, *graph.inputs[0].shape[1:])
        graph = zoo.build_chain(target.name, *_leading(given))
    return Source(target, graph, given)


def _leading(given: _Inputs) -> tuple[list[Shape], list[str | None]]:
    """The shapes and types of a chain's operands, as far as they are given without a gap."""
    shapes: list[Shape] = []
    while f"x{len(shapes)}" in given.shapes:
        shapes.append(given.shapes[f"x{len(shapes)}"])
    values = [given.values.get(f"x{number}") for number in range(len(shapes))]
    for number, value in enumerate(values):
        if value is not None and value.dtype.kind in "OUSMmc":
            message = f"Operand {number + 1} holds {value.dtype.name}, and kernels take numbers."
            raise invalid("bad_input_type", message, "Save it as float32, float16 or int8.")
    return shapes, [None if value is None else value.dtype.name for value in values]


def _open_decoder(target: Target) -> Source:
    given = _Inputs.of(target, ["input_ids"])

    def part(batch: int | None, devices: int) -> Graph:
        return zoo.build_decoder(target.name, batch, given.shapes, devices)

    return Source(target, part(target.batch, 1), given, part=part)


def _open_file(target: Target) -> Source:
    path = target.name
    if path.lower().endswith(".json"):
        return _open_decoder(target)
    if path.lower().endswith(".toml"):
        graph = program_graph(path)
        return Source(target, graph, _Inputs.of(target, _names(graph)), typed=True)
    if stored.is_compiled(path):
        compiled = stored.load_model(path)
        return Source(target, compiled.graph, _Inputs.of(target, _names(compiled.graph)), compiled)
    return _open_offline(target) if OFFLINE.begins(path) else _open_onnx(target)


def _open_offline(target: Target) -> Source:
    from npucli.compiler.offline.model import OfflineModel

    model = OfflineModel.open(target.name)
    source = _open_origin(target, model.source.name, model.origin, model.shapes_for)
    if target.may_stay_open:
        return source
    compiled = compile_tuned(source.graph, model.chip, model.options)
    # As in acl, it runs on every chip of its family.
    compiled = dataclasses.replace(compiled, source=source.graph, portable=True)
    return dataclasses.replace(source, compiled=compiled, offline=model)


def _open_onnx(target: Target) -> Source:
    from npucli.compiler.frontend.importer import OnnxModel

    model = target.parsed or OnnxModel.open(target.name)
    origin = model.origin(target.fallback)
    source = _open_origin(target, model.name, origin, partial(fix_shapes, origin.inputs))
    return dataclasses.replace(source, operators=frozenset(step.op for step in model.steps))


def _open_origin(
    target: Target,
    name: str,
    origin: Origin,
    shapes_for: Callable[[Mapping[str, Shape], int | None], dict[str, Shape]],
) -> Source:
    names = [entry.name for entry in origin.inputs]
    given = _Inputs.of(target, names)
    try:
        shapes = shapes_for(given.shapes, target.batch)
    except BadInput as error:
        if error.code != "missing_input" or not target.may_stay_open:
            raise
        waiting = Graph(name)
        waiting.sized = False
        return Source(target, waiting, given, origin=origin)
    # A dimension that is given gives a shape to each input that has it.
    sized = given.shapes.keys() - names
    given.shapes = {
        entry.name: shapes[entry.name]
        for entry in origin.inputs
        if entry.name in given.shapes or not sized.isdisjoint(entry.sizes or ())
    }
    return Source(target, origin.build(shapes, given.values), given, origin=origin)


def _names(graph: Graph) -> list[str]:
    return [tensor.name for tensor in graph.inputs]


def for_chip(model: CompiledModel, chip: Chip) -> CompiledModel:
    """Layouts suit one kind of chip, whose figures a later release may have added to or corrected.

    The running chip's figures hold, and tiles that were chosen for others are searched again.
    """
    if model.portable and model.source is not None and model.chip != chip:
        model = dataclasses.replace(
            compile_tuned(model.source, chip, model.options), source=model.source
        )
    if model.chip.name != chip.name:
        message = (
            f"{model.graph.name} was compiled for the {model.chip.name}, not this {chip.name}."
        )
        raise invalid("wrong_chip", message, f"Compile it again with --chip {chip.name}.")
    same = (model.chip.cores, model.chip.buffers) == (chip.cores, chip.buffers)
    return dataclasses.replace(model, chip=chip, tilings=model.tilings if same else {})


def _agreeing(model: CompiledModel, target: Target, chip: Chip, options: Options) -> CompiledModel:
    model = for_chip(model, chip)
    for name in sorted(target.chosen):
        if getattr(options, name) != getattr(model.options, name):
            message = f"{target.name} is compiled already, with another choice of {name}."
            raise invalid("bad_option", message, "Leave that option out, or compile it again.")
    return model

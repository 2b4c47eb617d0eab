"""A graph that knows how to be built for other shapes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from npucli.compiler.ir import Graph, Tensor
from npucli.compiler.signature import Declared, fix_shapes
from npucli.compiler.symbolic.examples import Shapes, examples
from npucli.compiler.symbolic.program import ShapeProgram
from npucli.errors import BadInput
from npucli.ops.tensors import Array, DependsOnData, Shape

# What a model says to shapes that it cannot take. Any other error is the model's own.
_BAD_SHAPES = ("operand_mismatch", "bad_shape", "bad_input_shape", "too_large_for_host")


@dataclass(frozen=True)
class Origin:
    inputs: Sequence[Declared]
    # Takes shapes and sample values. With None for those, it raises DependsOnData if it needs them.
    build: Callable[[Mapping[str, Shape], Mapping[str, Array] | None], Graph]


class OpenGraph(Graph):
    """With a `program`, it is at example sizes, and its shape arithmetic has been taken out."""

    def __init__(self, graph: Graph, origin: Origin, program: ShapeProgram | None = None) -> None:
        vars(self).update(vars(graph))
        self.origin, self.program = origin, program
        self.history, self.decided = [], []
        self.opened_at = self.revision

    def __repr__(self) -> str:
        inputs = ", ".join(f"{e.name}: {e.dtype.name}{e}" for e in self.origin.inputs)
        return f"<Graph {self.name!r}: {inputs}>"


def origin_of(graph: Graph | None) -> Origin | None:
    """A graph that its user has rewritten is no longer what its origin would give."""
    is_intact = isinstance(graph, OpenGraph) and graph.revision == graph.opened_at
    return graph.origin if isinstance(graph, OpenGraph) and is_intact else None


def resized(graph: Graph, given: Mapping[str, Shape], batch: int | None) -> Graph:
    origin = origin_of(graph)
    shapes = fix_shapes(
        origin.inputs if origin else [*map(Declared.of, graph.inputs)], given, batch
    )
    return origin.build(shapes, {}) if origin else graph


def at_example(origin: Origin, first: Shapes, second: Shapes) -> OpenGraph | None:
    """Raises DependsOnData if no example can serve."""
    try:
        graph = origin.build(first, None)
        program = ShapeProgram(graph)
    except BadInput as error:
        if error.code in _BAD_SHAPES:
            return None
        raise
    return OpenGraph(graph, origin, program) if program.generalise(graph, second) else None


def unsized(name: str, origin: Origin) -> OpenGraph:
    """The graph of a model whose shapes nobody has given. Without an example, it waits for them."""
    graph = None
    with suppress(DependsOnData):
        graph = next(filter(None, (at_example(origin, *e) for e in examples(origin.inputs))), None)
    if graph is None:
        graph = OpenGraph(Graph(name), origin)
        graph.inputs = [Tensor(entry.name, entry.dtype, ()) for entry in origin.inputs]
    graph.sized = False
    return graph

"""Letting the kernels before a Concat write their results side by side, with no copy."""

from npucli.compiler.ir import Graph, Node, Tensor
from npucli.compiler.kernels import bind_one
from npucli.ops.registry import find


def join_in_place(graph: Graph) -> int:
    """A tensor can lie in one place only, but a later Concat may extend that place at either end.

    So a dense block, which joins ever more of the same features, fills a single buffer.
    """
    # For each tensor that has a place: the axis, and all that lie side by side with it.
    places: dict[Tensor, tuple[int, tuple[Tensor, ...]]] = {}
    parts_of: dict[Tensor, tuple[int, tuple[Tensor, ...]]] = {}
    for node in graph.walk("Concat"):
        if node.on_host or "in_place" not in find(node.op, node.opset).attributes:
            continue
        axis = node.attrs["axis"] % len(node.output.shape)
        nested = [parts_of.get(tensor, (axis, (tensor,))) for tensor in node.operands]
        parts = tuple(part for _, own in nested for part in own)
        taken = {*nested, *(places[part] for part in parts if part in places)}
        fits = all(along == axis and _is_run(run, parts) for along, run in taken)
        if fits and len(set(parts)) == len(parts) and all(_is_written(graph, t) for t in parts):
            node.attrs["in_place"] = 1
            parts_of[node.output] = axis, parts
            places.update(dict.fromkeys(parts, (axis, parts)))
    return len(parts_of)


def _is_run(run: tuple[Tensor, ...], parts: tuple[Tensor, ...]) -> bool:
    return run[0] in parts and parts[parts.index(run[0]) :][: len(run)] == run


def _is_written(graph: Graph, tensor: Tensor) -> bool:
    """By an AI core, whose stores can be strided, and not to a buffer that the caller reads."""
    producer: Node | None = tensor.producer
    if producer is None or producer.steps or graph.is_output(tensor):
        return False
    return bind_one(producer, "speed")[1].unit in ("cube", "vector")

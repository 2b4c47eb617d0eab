"""From the final graph to the list of kernels, each with its work and what it waits for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec import structs

from npucli.compiler.calls import bind_node, blaming
from npucli.compiler.control import Steps
from npucli.compiler.ir import Node, Tensor
from npucli.ops.registry import Call, Preference
from npucli.ops.work import Unit, Vector, View, Work


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """One launch, or a view, whose work is free."""

    name: str
    # The operator; for a fused kernel, its parts, as in "Conv+Add+Relu".
    type: str
    work: Work
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    # The indices of the kernels that must end first: its producers, and the last readers of the
    # memory that it overwrites.
    after: tuple[int, ...] = ()
    # Both are None for a kernel that is only costed, such as a step of a loop's body.
    node: Node | None = None
    call: Call | None = None

    @property
    def unit(self) -> Unit:
        return self.work.unit


Bound = Mapping[Node, tuple[Call, Work]]


def bind_one(node: Node, prefer: Preference) -> tuple[Call, Work]:
    with blaming(node):
        call = bind_node(node).choose(prefer)
        work = call.work([tensor.type for tensor in node.outputs])
    if isinstance(work, Vector) and work.row_length and _is_blocked(node):
        work = structs.replace(work, blocked=True)
    return call, work


def _is_blocked(node: Node) -> bool:
    return node.operands[0].layout != "ND" or node.output.layout != "ND"


def is_off_core(work: Work) -> bool:
    return work.unit in ("aicpu", "host")


def views_of(bound: Bound) -> frozenset[Node]:
    """The nodes whose result is their first operand's memory."""
    return frozenset(
        node
        for node, (_, work) in bound.items()
        if isinstance(work, View)
        and not work.joins
        and len(node.outputs) == 1
        and not node.dynamic
        and node.output.dtype == node.operands[0].dtype
    )


def joins_of(bound: Bound) -> list[Node]:
    """The nodes whose result is the memory of all their operands."""
    return [node for node, (_, work) in bound.items() if isinstance(work, View) and work.joins]


def list_kernels(bound: Bound, overwrites: Mapping[int, set[int]]) -> list[Kernel]:
    kernels: list[Kernel] = []
    nodes = list(bound)
    index: dict[Node, int] = {}
    for place, node in enumerate(nodes):
        feeders = [tensor.producer for tensor in node.operands if tensor.producer]
        feeders += [nodes[other] for other in overwrites.get(place, ())]
        after = tuple(sorted({index[feeder] for feeder in feeders}))
        if node.steps:
            kernels += body_kernels(node.name, node.steps, after, len(kernels))
            after = (len(kernels) - 1,)
        call, work = bound[node]
        index[node] = len(kernels)
        operands, results = tuple(node.operands), tuple(node.outputs)
        kernels.append(Kernel(node.name, _type(node), work, operands, results, after, node, call))
    return kernels


def body_kernels(name: str, steps: Steps, after: Sequence[int], first: int) -> list[Kernel]:
    """What a branch or a loop did, one launch after another. `first` is the first one's index."""
    return [
        Kernel(f"{name}/{n}", op, work, (), (), (first + n - 1,) if n else tuple(after))
        for n, (op, work) in enumerate(steps)
    ]


def _plain(step: str) -> str:
    return step.removeprefix("com.microsoft.").removeprefix("Fused")


def _region_type(steps: list[str]) -> str:
    if sum("MatMul" in step for step in steps) > 1:
        return "QuantizedAttention"
    conversions = ("QuantizeLinear", "DequantizeLinear", "Cast")
    return "+".join(dict.fromkeys([step for step in steps if step not in conversions] or steps))


def _type(node: Node) -> str:
    if node.op == "FusedElementwise":
        return "+".join(_plain(step[0]) for step in node.attrs["steps"])
    if node.op == "FusedRegion":
        return _region_type([_plain(step[0]) for step in node.attrs["steps"]])
    parts = [node.op.removeprefix("Fused")]
    if node.op in ("FusedConv", "FusedMatMul"):
        parts += ["Add"] * (node.input(3) is not None)
        parts += filter(None, [node.attrs.get("activation")])
    return "+".join(parts)

"""Fusing chains of element-wise operators, whose intermediate results then stay in UB."""

import heapq
from collections.abc import Callable, Collection, Mapping

from npucli.compiler.calls import RANDOM, is_elementwise
from npucli.compiler.ir import Graph, Node, Tensor

# Every operand and step of a chain takes a share of UB.
_MAX_STEPS = 24

Members = dict[Node, None]


def fuse_elementwise(graph: Graph) -> int:
    """Turn each chain into one kernel; return the number of launches saved."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    saved = 0
    for last in reversed(list(graph.walk())):
        if last not in graph or not _joins(last):
            continue
        chain = _chain(graph, last, position)
        if len(chain) > 1:
            fuse_steps(graph, chain, "FusedElementwise")
            saved += len(chain) - 1
    return saved


def _joins(node: Node) -> bool:
    return len(node.outputs) == 1 and node.op not in RANDOM and is_elementwise(node)


def _chain(graph: Graph, last: Node, position: dict[Node, int]) -> list[Node]:
    def takes(node: Node, members: Members) -> bool:
        # A smaller result would be computed again for each element that it is broadcast to.
        return node.output.size == last.output.size and _joins(node)

    return list(reversed(grown(graph, last, position, takes, _MAX_STEPS)))


def grown(
    graph: Graph,
    last: Node,
    position: Mapping[Node, int],
    takes: Callable[[Node, Members], bool],
    limit: int,
    repeated: Collection[str] = (),
) -> Members:
    """The nodes that feed only `last` and each other, and the `repeated` operators that feed them.

    Candidates are taken latest first, so that all of a node's users are decided before it is.
    """
    members: Members = {}
    pending, seen = [(-position[last], last)], {last}
    while pending and len(members) < limit:
        _, node = heapq.heappop(pending)
        inner = not graph.is_output(node.output) and all(u in members for u in node.output.users)
        is_private = node is last or inner
        if not (is_private or node.op in repeated) or not takes(node, members):
            continue
        members[node] = None
        for feeder in (tensor.producer for tensor in node.operands) if is_private else ():
            if feeder is not None and feeder not in seen:
                seen.add(feeder)
                heapq.heappush(pending, (-position[feeder], feeder))
    return members


def fuse_steps(graph: Graph, chain: list[Node], op: str) -> None:
    """Make the last node an operator that has all of these as its steps."""
    results = [tensor for node in chain for tensor in node.outputs]
    operands = list(dict.fromkeys(t for node in chain for t in node.operands if t not in results))
    slots: dict[Tensor | None, int] = {t: n for n, t in enumerate([*operands, *results])}
    slots[None] = -1
    steps = [(n.op, n.opset, n.attrs, [slots[t] for t in n.inputs]) for n in chain]
    graph.rewrite(chain[-1], op, operands, steps=steps)
    # The steps' own names come first and in order, so that an overflow can name its step.
    chain[-1].fused = tuple(dict.fromkeys([*(node.name for node in chain), *chain[-1].fused]))

"""Ordering kernels so that the AI cores are busy while the AI CPU or the host works."""

from npucli.compiler.ir import Graph, Node
from npucli.compiler.kernels import bind_one, is_off_core


def order_branches(graph: Graph) -> int:
    """Return how many nodes moved.

    Each unit takes its kernels in order. So what leads to a slow one goes first, what does not need
    it goes next, and what waits for it goes last.
    """
    before = graph.nodes
    slow = {node for node in before if is_off_core(bind_one(node, "speed")[1])}
    if not slow:
        return 0
    # How many slow kernels, one after another, a node waits for.
    waits: dict[Node, int] = {}
    for node in before:
        feeders = (tensor.producer for tensor in node.operands if tensor.producer)
        waits[node] = max((waits[feeder] + (feeder in slow) for feeder in feeders), default=0)
    urgent = set(slow)
    for node in reversed(before):
        users = (user for tensor in node.outputs for user in tensor.users)
        if any(user in urgent and waits[user] == waits[node] for user in users):
            urgent.add(node)
    graph.reorder(sorted(before, key=lambda node: (waits[node], node not in urgent)))
    return sum(old is not new for old, new in zip(before, graph.nodes, strict=True))

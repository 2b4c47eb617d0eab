"""A cordon is one state: `kubectl cordon` shows in `npu nodes`, and the other way round."""

from collections.abc import Iterator

from npucli.faces.kubernetes.node.checkpoint import checkpoint_of
from npucli.faces.kubernetes.node.node_object import NODES
from npucli.faces.kubernetes.objects import NodeObject, Write
from npucli.faces.kubernetes.setup import TAINT
from npucli.node.node import Node
from npucli.server import cordoning
from npucli.world.world import World


def _own_taint(seen: NodeObject) -> str | None:
    """One that a person or their controller has set, and that keeps new pods off."""
    hard = (taint.key for taint in seen.spec.taints if taint.effect != "PreferNoSchedule")
    return next((k for k in hard if k != TAINT and not k.startswith("node.kubernetes.io/")), None)


def take(world: World, node: Node, seen: NodeObject | None) -> None:
    """Whichever side has changed since the two agreed is right. Only its owner ends a taint."""
    checkpoint, here = checkpoint_of(node), node.chassis.cordon is not None
    if seen is None:
        checkpoint.is_cordoned = False
        return
    taint = _own_taint(seen)
    there = seen.spec.unschedulable or taint is not None
    is_news = here == checkpoint.is_cordoned or (taint and not seen.spec.unschedulable)
    if there != here and is_news:
        why = f"it has the taint {taint}" if taint else "it was cordoned in Kubernetes"
        if there:
            cordoning.cordon(world.touch(node.number), why)
        else:
            cordoning.uncordon(world.touch(node.number))
    if there == here or is_news:
        checkpoint.is_cordoned = there


def writes(name: str, node: Node, seen: NodeObject | None) -> Iterator[Write]:
    here = node.chassis.cordon is not None
    if here != checkpoint_of(node).is_cordoned:
        yield Write("PATCH", f"{NODES}/{name}", {"spec": {"unschedulable": here}})

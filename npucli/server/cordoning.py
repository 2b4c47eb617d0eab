"""Closing a node to new jobs and opening it again, whoever asks: a person, a crew or a cluster."""

from npucli.node.node import Node
from npucli.server import events
from npucli.world.world import World


def cordon(node: Node, reason: str) -> None:
    node.chassis.cordon = reason
    node.record(events.Cordoned(), [], f"cordoned {node.name}: {reason}")


def drain(world: World, node: Node, reason: str) -> None:
    from npucli.world import jobs

    node.chassis.cordon = reason
    node.record(events.Drained(), [], f"drained {node.name}: {reason}")
    jobs.drain(world, node)


def uncordon(node: Node) -> None:
    node.chassis.cordon = None
    node.record(events.Uncordoned(), [], f"uncordoned {node.name}")

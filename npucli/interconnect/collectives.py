"""The time of a collective, level by level as HCCL runs it: in a node, a super pod, a cluster."""

import math
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Literal

from msgspec import Struct

from npucli.catalog.chips import Chip
from npucli.errors import BadInput, TaskFailed
from npucli.interconnect.links import ONE_NODE, Fabric, Network

Algorithm = Literal["auto", "mesh", "ring", "tree"]
Kind = Literal["all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "all_to_all"]
ALGORITHMS: tuple[Algorithm, ...] = ("mesh", "ring", "tree")

# Huawei's tuning guide expects 0.8 of a RoCE port's rating. No measurement across nodes is public.
_ROCE_EFFICIENCY = 0.8
# What the switches add to meeting one peer (ours).
_ROCE_HOP_US = 5.0
# These scatter the tensor in slices and then gather it. The others do only one of the two.
_TWO_PHASES = ("all_reduce", "broadcast", "reduce")


class Exchange(Struct, frozen=True):
    # The one used inside a node.
    algorithm: Algorithm
    time_us: float


class _Level(Struct, frozen=True):
    """Peers above the node, each reached through one port."""

    peers: int
    meet_us: float
    gb_s: float


def exchange(
    kind: Kind,
    size_bytes: float,
    chip: Chip,
    fabric: Fabric,
    algorithm: Algorithm = "auto",
    network: Network = ONE_NODE,
) -> Exchange:
    """Time a collective of `fabric.ranks` ranks on each of `network.nodes` nodes.

    `size_bytes` is the whole tensor or, for all-to-all, all that one rank sends. Each phase goes
    at its slowest link's pace, and a link that is down raises `TaskFailed`.
    """
    if fabric.ranks * network.nodes == 1:
        return Exchange(algorithm, 0.0)
    if kind == "all_to_all":
        return Exchange("mesh", _all_to_all_us(size_bytes, chip, fabric, network))
    tried = ALGORITHMS if algorithm == "auto" else (algorithm,)
    inside = (Exchange(each, _in_node_us(kind, size_bytes, chip, fabric, each)) for each in tried)
    best = min(inside, key=lambda result: result.time_us)
    # Each rank takes only its own slice to the next level, so all ports work at once.
    across_us, size = 0.0, size_bytes / fabric.ranks
    for level in _levels(chip, network):
        # Halving and doubling moves as many bytes as a ring, in fewer steps.
        steps = level.peers - 1 if algorithm == "ring" else math.ceil(math.log2(level.peers))
        across_us += steps * level.meet_us + _wire_us(size - size / level.peers, level.gb_s)
        size /= level.peers
    phases = 2 if kind in _TWO_PHASES else 1
    return Exchange(best.algorithm, chip.timing.launch_us + best.time_us + phases * across_us)


def send_us(size_bytes: float, chip: Chip, fabric: Fabric, network: Network = ONE_NODE) -> float:
    """Time one transfer from a job's first rank to its last."""
    timing = chip.timing
    if levels := list(_levels(chip, network)):
        meet_us, gb_s = levels[-1].meet_us, levels[-1].gb_s
    else:
        meet_us = timing.link_sync_us
        gb_s = fabric.rate(0, fabric.ranks - 1) * timing.link_efficiency
    return timing.launch_us + meet_us + _wire_us(size_bytes, gb_s)


def _wire_us(size_bytes: float, gb_s: float) -> float:
    if not gb_s:
        message = "A link between the devices is down, so they cannot exchange results."
        raise TaskFailed("link_down", message, "`npu errors --active` names the device.")
    return size_bytes / (gb_s * 1e3)


def _levels(chip: Chip, network: Network) -> Iterator[_Level]:
    links, timing = chip.links, chip.timing
    in_pod = min(network.pod_nodes, network.nodes)
    if in_pod > 1:
        plane_gb_s = links.hccs_links * links.hccs_link_gb_s * timing.link_efficiency
        yield _Level(in_pod, timing.link_sync_us, plane_gb_s * network.plane_share)
    if network.nodes > in_pod:
        if not links.network_port:
            message = f"A {chip.name} has no network port, so its job cannot span nodes."
            raise BadInput("no_network", message, "Use the devices of one node.")
        share = min(network.port_share, network.uplink_share) * _ROCE_EFFICIENCY
        pods = math.ceil(network.nodes / in_pod)
        yield _Level(pods, timing.link_sync_us + _ROCE_HOP_US, links.network_gb_s * share)


def _in_node_us(kind: Kind, size: float, chip: Chip, fabric: Fabric, algorithm: Algorithm) -> float:
    ranks, timing = fabric.ranks, chip.timing
    if ranks == 1:
        return 0.0

    def step_us(size_bytes: float, gb_s: float) -> float:
        return timing.link_sync_us + _wire_us(size_bytes, gb_s * timing.link_efficiency)

    phases = 2 if kind in _TWO_PHASES else 1
    if algorithm == "mesh":
        # Every rank trades one slice with every other at once.
        on_port = max(
            sum((min(a, b), max(a, b)) not in fabric.direct for b in range(ranks) if b != a)
            for a in range(ranks)
        )
        slowest = min(fabric.rate(a, b, on_port) for a, b in combinations(range(ranks), 2))
        return phases * ((ranks - 2) * timing.link_sync_us + step_us(size / ranks, slowest))
    if algorithm == "ring":
        slowest = min(fabric.rate(a, b) for a, b in pairwise([*range(ranks), 0]))
        return phases * (ranks - 1) * step_us(size / ranks, slowest)
    # A binomial tree: the whole tensor goes up, level by level, or comes down, or both.
    one_way_us = 0.0
    for span in (1 << level for level in range(math.ceil(math.log2(ranks)))):
        slowest = min(fabric.rate(a, a + span) for a in range(0, ranks - span, 2 * span))
        one_way_us += step_us(size if phases == 2 else size * span / ranks, slowest)
    return one_way_us * (2 if kind == "all_reduce" else 1)


def _all_to_all_us(size: float, chip: Chip, fabric: Fabric, network: Network) -> float:
    """Every rank sends a slice to every other. The levels use different links at the same time."""
    slowest_us = _in_node_us("all_to_all", size / network.nodes, chip, fabric, "mesh")
    reached = 1
    for level in _levels(chip, network):
        nodes = min(reached * level.peers, network.nodes) - reached
        wire_us = _wire_us(size * nodes / network.nodes, level.gb_s)
        slowest_us = max(slowest_us, (level.peers - 1) * level.meet_us + wire_us)
        reached += nodes
    return chip.timing.launch_us + slowest_us

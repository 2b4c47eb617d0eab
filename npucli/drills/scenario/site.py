"""The nodes that a drill's `[server]` table describes."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from npucli.catalog import presets
from npucli.catalog.chips import load_chip
from npucli.catalog.clusters import Cluster, NodeGroup, check_pods, read_cluster
from npucli.catalog.servers import Definition
from npucli.catalog.shipped import locate
from npucli.catalog.toml import Document
from npucli.catalog.topology import Topology
from npucli.chance import draw
from npucli.drills.scenario.schema import MAX_DRILL_NODES, Site
from npucli.errors import NpuError


@contextmanager
def mistake_at(document: Document, *path: str | int) -> Iterator[None]:
    """Tell of a refusal as a mistake at this key."""
    try:
        yield
    except NpuError as error:
        raise document.error(path, error.message, error.hint) from None


def cluster_of(document: Document, site: Site, seed: int) -> Cluster:
    """A lone server is a cluster of one node."""
    cluster = (_described if site.cluster is None else _named)(document, site, seed)
    if not site.renumber_cards:
        return cluster
    groups = (NodeGroup(_renumbered(group.definition), group.nodes) for group in cluster.groups)
    return replace(cluster, groups=tuple(groups))


def reseeded(cluster: Cluster, seed: int) -> Cluster:
    groups = (NodeGroup(replace(g.definition, seed=seed), g.nodes) for g in cluster.groups)
    return replace(cluster, groups=tuple(groups))


def _named(document: Document, site: Site, seed: int) -> Cluster:
    path = "server", "cluster"
    if replace(site, cluster=None, renumber_cards=True) != Site():
        raise document.error(path, "decides what the other keys here would", "Remove those.")
    with mistake_at(document, *path):
        file = locate("clusters", document.beside(site.cluster or ""), "cluster")
        cluster = read_cluster(Document.open(file), seed)
        count = len(cluster.nodes())
    if count > MAX_DRILL_NODES:
        raise document.error(path, f"has {count} nodes", f"A drill has at most {MAX_DRILL_NODES}.")
    return cluster


def _described(document: Document, site: Site, seed: int) -> Cluster:
    with mistake_at(document, "server", "preset"):
        base = presets.load_preset(document.beside(site.preset))
    if site.chip is not None:
        with mistake_at(document, "server", "chip"):
            load_chip(document.beside(site.chip))
    server = replace(
        base,
        chip=base.chip if site.chip is None else document.beside(site.chip),
        devices=site.devices or (len(site.device) if site.device else base.devices),
        reset_group=site.reset_group or base.reset_group,
        driver_version=site.driver_version or base.driver_version,
        device=base.device if site.device is None else site.device,
    )
    with mistake_at(document, "server"):
        cluster = Cluster.of(presets.define(server, seed), site.nodes)
    cluster = replace(cluster, topology=site.fabric or Topology())
    check_pods(document, ("server", "fabric"), cluster)
    return cluster


def _renumbered(definition: Definition) -> Definition:
    """As on real hosts, where the ids may start above 0 or skip an empty slot."""
    seed, slots = definition.seed, definition.slots
    gap_at = slots[int(draw(seed, "gap") * len(slots))].card
    shift = int(draw(seed, "shift") * 3)
    moved = [replace(s, card=s.card + shift * (s.card >= gap_at)) for s in slots]
    return replace(definition, slots=tuple(moved))

"""A cluster's file, and the groups of like nodes that it expands to."""

from collections import Counter
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from npucli import nodesets
from npucli.catalog import presets
from npucli.catalog.servers import MAX_DEVICES, Definition
from npucli.catalog.toml import Document, KeyPath
from npucli.catalog.topology import Topology
from npucli.catalog.versions import Version
from npucli.errors import BadInput

Count = Annotated[int, Meta(ge=1, le=nodesets.MAX_NODES)]


class NodeGroup(Struct, frozen=True):
    definition: Definition
    # How many, to be named `node-N` by their place in the cluster; or a set of names.
    nodes: Count | str = 1


class Cluster(Struct, frozen=True):
    name: str
    groups: Annotated[tuple[NodeGroup, ...], Meta(min_length=1)]
    topology: Topology = Topology()

    @classmethod
    def of(cls, definition: Definition, nodes: int = 1) -> "Cluster":
        return cls(definition.name, (NodeGroup(definition, nodes),))

    def names(self) -> list[list[str]]:
        """The names of each group's nodes."""
        groups, total = [], 0
        for group in self.groups:
            given = nodesets.expand(group.nodes) if isinstance(group.nodes, str) else None
            count = group.nodes if isinstance(group.nodes, int) else len(given or ())
            if count < 1:
                raise BadInput("bad_value", "A group needs a node.", "Give 1 or more.")
            if total + count > nodesets.MAX_NODES:
                raise nodesets.too_many()
            groups.append(given or [f"node-{n}" for n in range(total, total + count)])
            total += count
        uses = Counter(name.lower() for group in groups for name in group)
        for name in (name for name in uses if uses[name] > 1 or name == nodesets.ALL):
            message = f"{name!r} would stand for more than one node."
            raise BadInput("bad_config", message, "Give each node a name of its own.")
        return groups

    def nodes(self) -> dict[str, Definition]:
        """By name, in the order of their numbers."""
        groups = zip(self.groups, self.names(), strict=True)
        return {name: group.definition for group, names in groups for name in names}


class GroupEntry(Struct, frozen=True, kw_only=True):
    # A shipped server, or the path of a server's file.
    preset: str = presets.DEFAULT_PRESET
    nodes: Count | None = None
    names: str | None = None
    devices: Annotated[int, Meta(ge=1, le=MAX_DEVICES)] | None = None
    driver_version: Version | None = None
    toolkit_version: Version | None = None


class ClusterFile(Struct, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=64)] = "cluster"
    description: str = ""
    fabric: Topology = Topology()
    group: Annotated[tuple[GroupEntry, ...], Meta(min_length=1, max_length=1000)]


def is_cluster_file(document: Document) -> bool:
    return any(key.strip().lower() in ("group", "groups") for key in document.table)


def read_cluster(document: Document, seed: int = 0) -> Cluster:
    file, groups = document.decode(ClusterFile), []
    for place, entry in enumerate(file.group):
        try:
            named = None if entry.names is None else len(nodesets.expand(entry.names))
        except BadInput as error:
            raise document.error(("group", place, "names"), error.message, error.hint) from None
        if named and entry.nodes not in (None, named):
            problem = f"is {entry.nodes}, but `names` has {named}"
            raise document.error(("group", place, "nodes"), problem, "Keep one of the two.")
        server = presets.load_preset(document.beside(entry.preset))
        server = replace(
            server,
            devices=entry.devices or server.devices,
            driver_version=entry.driver_version or server.driver_version,
            toolkit_version=entry.toolkit_version or server.toolkit_version,
        )
        groups.append(NodeGroup(presets.define(server, seed), entry.names or entry.nodes or 1))
    check_pods(document, ("fabric",), cluster := Cluster(file.name, tuple(groups), file.fabric))
    return cluster


def check_pods(document: Document, fabric: KeyPath, cluster: Cluster) -> None:
    """`fabric` is where the document has that table."""
    chips = (group.definition.chip for group in cluster.groups)
    lacking = [chip.name for chip in chips if not chip.links.sio_gb_s]
    if cluster.topology.nodes_per_pod > 1 and lacking:
        problem = f"only A3 servers form a super pod, and a {lacking[0]} is in none"
        raise document.error((*fabric, "nodes_per_pod"), problem, "Drop it, or use `a3`.")

"""What joins the ranks of a job: the links inside a node, and the network between nodes."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Protocol

from msgspec import Struct

from npucli.catalog.chips import Chip

# The usual server: an Atlas 800T A2 has 8 chips, and an A3 has 8 cards of two.
_CARDS_PER_NODE = 8


class Path(Protocol):
    """Two devices of a node, what joins them, and what it carries one way now."""

    @property
    def first(self) -> int: ...
    @property
    def second(self) -> int: ...
    @property
    def kind(self) -> str: ...
    @property
    def bandwidth_gb_s(self) -> float: ...


class Fabric(Struct, frozen=True):
    """The links among a job's ranks on one node, in GB/s each way as they run now.

    `direct` has the pairs (lower rank first) that have a link of their own. Every other pair
    shares each rank's one port: `port_gb_s` is PCIe, or the uplink to a switch.
    """

    direct: Mapping[tuple[int, int], float]
    port_gb_s: tuple[float, ...]

    @property
    def ranks(self) -> int:
        return len(self.port_gb_s)

    def rate(self, a: int, b: int, port_users: int = 1) -> float:
        shared = min(self.port_gb_s[a], self.port_gb_s[b]) / max(1, port_users)
        return self.direct.get((min(a, b), max(a, b)), shared)

    def among(self, ranks: Sequence[int]) -> "Fabric":
        """The links among some of the ranks, in rising order."""
        pairs = combinations(enumerate(ranks), 2)
        direct = {(i, j): self.direct[a, b] for (i, a), (j, b) in pairs if (a, b) in self.direct}
        return Fabric(direct, tuple(self.port_gb_s[rank] for rank in ranks))

    @classmethod
    def of(cls, chip: Chip, topology: Iterable[Path], devices: Sequence[int]) -> "Fabric":
        """The links among some devices of a server, ranked in the order given."""
        rank = {device: place for place, device in enumerate(devices)}
        direct: dict[tuple[int, int], float] = {}
        ports: dict[int, float] = {}
        for link in topology:
            if link.first not in rank or link.second not in rank:
                continue
            low, high = sorted((rank[link.first], rank[link.second]))
            # On A3, all of a die's HCCS links go to one switch.
            switched = link.kind == "HCCS" and chip.links.sio_gb_s
            if link.kind in ("SIO", "HCCS") and not switched:
                direct[low, high] = link.bandwidth_gb_s
                continue
            rate = link.bandwidth_gb_s * (chip.links.hccs_links if switched else 1)
            ports.update({end: max(rate, ports.get(end, 0)) for end in (low, high)})
        return cls(direct, tuple(ports.get(end, chip.links.pcie_gb_s) for end in rank.values()))

    @classmethod
    def typical(cls, chip: Chip, ranks: int) -> "Fabric":
        """How this chip's usual server joins that many devices."""
        links, pairs = chip.links, list(combinations(range(ranks), 2))
        if links.sio_gb_s:
            dies = {(a, b): links.sio_gb_s for a, b in pairs if a // 2 == b // 2}
            return cls(dies, (links.hccs_links * links.hccs_link_gb_s,) * ranks)
        mesh = links.hccs_links + 1
        direct = {(a, b): links.hccs_link_gb_s for a, b in pairs if a // mesh == b // mesh}
        return cls(direct, (links.pcie_gb_s,) * ranks)


class Network(Struct, frozen=True):
    """The nodes of a job, each with the same number of ranks, and the state of the way between."""

    nodes: int = 1
    # Of its rating, what the slowest of the job's RoCE ports carries. 0 is a port that is down.
    port_share: float = 1.0
    # Of a port's rating, what the busiest uplink leaves for each port behind it.
    uplink_share: float = 1.0
    # How many of the nodes share one A3 super pod, whose own plane carries their traffic.
    pod_nodes: int = 1
    # Of its rating, what the slowest of those planes carries.
    plane_share: float = 1.0


ONE_NODE = Network()


def node_devices(chip: Chip) -> int:
    """How many devices this chip's usual server has."""
    return _CARDS_PER_NODE * chip.board.chips_per_card

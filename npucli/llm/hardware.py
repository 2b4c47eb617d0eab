"""The devices that a model runs on: their pace, their free memory, and the links between them."""

from collections.abc import Sequence
from functools import cache, cached_property

from npucli.catalog.chips import Chip
from npucli.compiler.codegen import Conditions
from npucli.interconnect import Fabric, Kind, Network, exchange, node_devices, send_us
from npucli.llm.kernels import Kernels
from npucli.profiler.placement import MAX_DEVICES, Placement
from npucli.server import Server

# The nodes of an Atlas 900 A3 super pod.
_POD_NODES = 48


class Hardware:
    def __init__(self, conditions: Conditions, free_bytes: int, fabric: Fabric) -> None:
        # Of the slowest device, for which all the others wait.
        self.conditions = conditions
        # Of the fullest device.
        self.free_bytes = free_bytes
        # One node's links. A job that needs more devices has further nodes like it.
        self.fabric = fabric
        self.collective_us, self._spread = cache(self._collective_us), cache(self._find_spread)

    @classmethod
    def of_chip(cls, chip: Chip) -> "Hardware":
        """As many idle devices as are needed, in their usual servers."""
        devices = node_devices(chip) if chip.links.network_port else MAX_DEVICES
        return cls(Conditions(chip), usable_bytes(chip), Fabric.typical(chip, devices))

    @classmethod
    def of_devices(cls, server: Server, devices: Sequence[int]) -> "Hardware":
        """A server's devices as they are now."""
        placement = Placement.of_devices(server, devices)
        return cls(slowest(placement.conditions), placement.free_bytes, placement.fabric)

    @property
    def chip(self) -> Chip:
        return self.conditions.chip

    @cached_property
    def kernels(self) -> Kernels:
        return Kernels(self.conditions)

    def _collective_us(self, kind: Kind, size_bytes: float, ranks: int, stride: int = 1) -> float:
        """The slowest of the groups of so many ranks, whose members lie `stride` devices apart."""
        fabrics, network = self._spread(ranks, stride)
        times = (exchange(kind, size_bytes, self.chip, each, network=network) for each in fabrics)
        return max(each.time_us for each in times)

    def send_us(self, size_bytes: float, stride: int) -> float:
        """From a device to the one `stride` further on."""
        fabrics, network = self._spread(2, stride)
        return max(send_us(size_bytes, self.chip, each, network) for each in fabrics)

    def _find_spread(self, ranks: int, stride: int) -> tuple[list[Fabric], Network]:
        """The different links that a group may have inside a node, and the nodes that it spans."""
        devices = self.fabric.ranks
        inside = min(max(devices // stride, 1), ranks)
        reach = (inside - 1) * stride
        firsts = (n for n in range(devices - reach) if n // stride % inside == 0)
        groups = [self.fabric.among(range(n, n + reach + 1, stride)) for n in firsts]
        different = [group for n, group in enumerate(groups) if group not in groups[:n]]
        pod_nodes = _POD_NODES if self.chip.links.sio_gb_s else 1
        return different, Network(-(-ranks // inside), pod_nodes=pod_nodes)


def slowest(conditions: Sequence[Conditions]) -> Conditions:
    return min(conditions, key=lambda each: each.clock_mhz * each.cube_cores)


def usable_bytes(chip: Chip) -> int:
    """What a framework sees as a device's whole memory."""
    return chip.memory.capacity_bytes - chip.memory.system_bytes

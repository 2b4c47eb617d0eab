"""Leases, and the processes that live by them or by a process of the host."""

from msgspec import Struct

from npucli.errors import NotFound
from npucli.host import processes as host
from npucli.sip.state import Process
from npucli.store.documents import WORLD
from npucli.world.clock import HostTime
from npucli.world.world import World


class Lease(Struct, frozen=True):
    """It runs on wall time: like a process's death, its end is an input from outside."""

    name: str
    renewed: HostTime
    ttl_us: int

    @property
    def has_lapsed(self) -> bool:
        return HostTime.now().since(self.renewed) > self.ttl_us


class Leases(Struct):
    held: dict[str, Lease] = {}


def held(world: World) -> dict[str, Lease]:
    return world.documents.get(WORLD, "leases", Leases).held


def find(world: World, key: str) -> Lease:
    lease = held(world).get(key)
    if lease is None or lease.has_lapsed:
        hint = "Take one with leases.hold, and renew it in time."
        raise NotFound("unknown_lease", "That lease has lapsed, or was never taken.", hint)
    return lease


def is_dead(world: World, process: Process) -> bool:
    if process.lease:
        lease = held(world).get(process.lease)
        return lease is None or lease.has_lapsed
    return process.host is not None and not host.is_alive(process.host)

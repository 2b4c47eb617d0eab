"""Leases, which stand in for the processes of other hosts."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from npucli.errors import BadInput, NotFound, StateError
from npucli.server.clock import HostTime
from npucli.server.interface import Operations, Role, operation
from npucli.server.local import LocalServer
from npucli.server.machine import Machine
from npucli.server.names import check_name
from npucli.server.state import Lease

DEFAULT_TTL_S = 10.0
MAX_TTL_S = 3600
MAX_LEASES = 4096


class Held(Struct, frozen=True):
    is_new: bool


class LeaseOperations(Operations):
    @operation(Role.OPERATOR)
    def hold(self, key: str, *, name: str = "remote", ttl_s: float = DEFAULT_TTL_S) -> Held:
        """Take or renew the lease `key`. What it owns returns `ttl_s` of wall time after the last.

        `name` is shown as the name of the process that it stands for.
        """
        if not 0 < ttl_s <= MAX_TTL_S:
            hint = f"Give more than 0 seconds, up to {MAX_TTL_S}."
            raise BadInput("bad_duration", f"A lease cannot last {ttl_s:g} s.", hint)
        lease = Lease(check_name(name), HostTime.now(), round(ttl_s * 1e6))
        _renew_at_home(self.local, key, lease)
        with self.local.change(settle=False) as machine:
            leases = machine.leases.held
            in_use = {process.lease for process in machine.sip.state.processes}
            for spent in [k for k in leases if k not in in_use and leases[k].has_lapsed]:
                del leases[spent]
            is_new = check_name(key) not in leases
            if is_new and len(leases) >= MAX_LEASES:
                message = f"A server holds at most {MAX_LEASES} leases."
                raise BadInput("too_many_leases", message, "Release some, or share one.")
            leases[key] = lease
            return Held(is_new)

    @operation(Role.OPERATOR)
    def release(self, key: str) -> None:
        """End a lease now, with all that it owns. Ending one that is gone does nothing."""
        with self.local.change(settle=False) as machine:
            machine.leases.held.pop(key, None)
            machine.end_dead_processes()


def _renew_at_home(local: LocalServer, key: str, lease: Lease) -> None:
    """What a client held before a drill began must not lapse because of the drill."""
    if local.path == local.home:
        return
    home = LocalServer(local.home, caller=replace(local.caller, stays_home=True))
    with home, suppress(StateError), home.change(settle=False) as machine:
        if key in machine.leases.held:
            machine.leases.held[key] = lease


def find_lease(machine: Machine, key: str) -> Lease:
    lease = machine.leases.held.get(key)
    if lease is None or lease.has_lapsed:
        hint = "Take one with leases.hold, and renew it in time."
        raise NotFound("unknown_lease", "That lease has lapsed, or was never taken.", hint)
    return lease


def extend_all(local: LocalServer) -> None:
    """Start every lease afresh: nobody could renew one while the daemon was down."""
    database = local.database()
    with database.write():
        machine = local.machine_in(database)
        if leases := machine.leases.held:
            leases |= {key: replace(lease, renewed=HostTime.now()) for key, lease in leases.items()}
            machine.documents.save()

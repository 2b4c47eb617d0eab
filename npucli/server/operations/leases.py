"""Leases, which stand in for the processes of other hosts."""

from contextlib import closing, suppress

from msgspec import Struct
from msgspec.structs import replace

from npucli.errors import BadInput, StateError
from npucli.names import check_name
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.session import Session
from npucli.world import leases
from npucli.world.clock import HostTime
from npucli.world.leases import Lease

DEFAULT_TTL_S = 10.0
MAX_TTL_S = 3600
MAX_LEASES = 4096


class Held(Struct, frozen=True):
    is_new: bool


class LeaseOperations(Operations):
    subject = "leases"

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
        with self.local.change(settle=False) as world:
            held = leases.held(world)
            in_use = {process.lease for _, process in world.guests()}
            for spent in [k for k in held if k not in in_use and held[k].has_lapsed]:
                del held[spent]
            is_new = check_name(key) not in held
            if is_new and len(held) >= MAX_LEASES:
                message = f"A server holds at most {MAX_LEASES} leases."
                raise BadInput("too_many_leases", message, "Release some, or share one.")
            held[key] = lease
            return Held(is_new)

    @operation(Role.OPERATOR)
    def release(self, key: str) -> None:
        """End a lease now, with all that it owns. Ending one that is gone does nothing."""
        with self.local.change(settle=False) as world:
            leases.held(world).pop(key, None)
            world.end_dead_processes()


def _renew_at_home(local: Session, key: str, lease: Lease) -> None:
    """What a client held before a drill began must not lapse because of the drill."""
    if local.path == local.home:
        return
    home = Session(local.home, caller=replace(local.caller, stays_home=True))
    with closing(home), suppress(StateError), home.change(settle=False) as world:
        if key in leases.held(world):
            leases.held(world)[key] = lease


def extend_all(local: Session) -> None:
    """Start every lease afresh: nobody could renew one while the daemon was down."""
    database = local.database()
    with database.write():
        world = local.world_in(database)
        if held := leases.held(world):
            held |= {key: replace(lease, renewed=HostTime.now()) for key, lease in held.items()}
            world.save()

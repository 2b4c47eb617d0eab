"""Reading, moving and setting the simulated clock."""

from msgspec import Struct

from npucli.errors import BadInput
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.units import format_duration, format_time
from npucli.world.clock import MAX_SPEED, HostTime, Mode
from npucli.world.simulation import Simulation
from npucli.world.world import World


class ClockInfo(Struct, frozen=True, kw_only=True):
    time: str
    time_us: int
    mode: Mode
    speed: float
    wait: bool


class ClockOperations(Operations):
    subject = "clock"

    @operation(Role.READER)
    def read(self) -> ClockInfo:
        """The simulated time, and how it runs."""
        with self.local.look() as world:
            return _describe(world)

    @operation(Role.DIRECTOR, outlasts_drill=True)
    def advance(self, duration_us: int) -> ClockInfo:
        """Move the clock on, through everything that falls due."""
        if duration_us < 0:
            raise BadInput("bad_duration", "The clock never goes back.", "Give zero or more.")
        # Time alone settles nothing, so that one long step equals many short ones.
        with self.local.change(settle=False) as world:
            if world.is_monitored and _is_shared(world):
                self.local.require(Role.DIRECTOR, "move the clock that a live drill shares")
            message = f"advanced the clock by {format_duration(duration_us)}"
            world.record(events.ClockAdvanced(), message)
            world.run_until(world.now_us + duration_us, self._tell_wait)
            return _describe(world)

    def _tell_wait(self, left_us: int) -> None:
        if self.local.on_wait:
            self.local.on_wait("the clock", left_us)

    @operation(Role.DIRECTOR)
    def configure(
        self, *, mode: Mode | None = None, speed: float | None = None, wait: bool | None = None
    ) -> ClockInfo:
        """Set how the clock runs from now on."""
        if speed is not None and not 0 < speed <= MAX_SPEED:
            hint = f"Give a speed above 0, up to {MAX_SPEED}. A manual clock stands still."
            raise BadInput("bad_speed", f"{speed} is not a speed.", hint)
        if mode not in (None, "real", "manual"):
            raise BadInput("bad_mode", f"{mode!r} is not a mode.", "Choose real or manual.")
        with self.local.change(settle=False) as world:
            clock = world.clock
            clock.mode = mode or clock.mode
            clock.speed = speed or clock.speed
            clock.wait = clock.wait if wait is None else wait
            clock.host = HostTime.now() if clock.mode == "real" else None
            waiting = "on" if clock.wait else "off"
            message = f"set the clock: {clock.mode}, speed {clock.speed:g}, waiting {waiting}"
            world.record(events.ClockSet(), message)
            return _describe(world)


def _is_shared(world: World) -> bool:
    from npucli.world.monitor import monitor

    return monitor(world).is_live


def _describe(world: Simulation) -> ClockInfo:
    clock = world.clock
    return ClockInfo(
        time=format_time(clock.now_us),
        time_us=clock.now_us,
        mode=clock.mode,
        speed=clock.speed,
        wait=clock.wait,
    )

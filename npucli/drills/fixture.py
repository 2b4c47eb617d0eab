"""A server for a user's own tests. The `npu_server` fixture gives one."""

from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from npucli.catalog import presets
from npucli.catalog.servers import MAX_DEVICES
from npucli.catalog.versions import check_version
from npucli.drills.attaching import attach
from npucli.errors import BadInput, StateError
from npucli.faces.environment import tool_environment, tool_variables
from npucli.server import LocalServer, Which
from npucli.server.operations.devices import DeviceInfo
from npucli.server.operations.faults import InjectionReport
from npucli.units import parse_duration
from npucli.world import injection
from npucli.world.building import busy_jobs
from npucli.world.jobs import make_virtual


class Bench:
    """A private server on a manual clock. `server` is the whole Python interface to it."""

    def __init__(
        self,
        path: str,
        preset: str = presets.DEFAULT_PRESET,
        *,
        devices: int | None = None,
        driver_version: str | None = None,
        seed: int = 0,
        busy: bool = False,
        allow_real_host: bool = False,
    ) -> None:
        if devices is not None and not 1 <= devices <= MAX_DEVICES:
            message = f"A server cannot have {devices} devices."
            raise BadInput("bad_value", message, f"Give 1 to {MAX_DEVICES}.")
        base = presets.load_preset(preset)
        version = check_version(driver_version) if driver_version else base.driver_version
        wanted = replace(base, devices=devices or base.devices, driver_version=version)
        definition = presets.define(wanted, seed)
        self.server = LocalServer(path)
        attach(self.server)
        running = busy_jobs(definition) if busy else None
        self.server.state.init(definition, clock="manual", running=running, virtual=True)
        # What makes npu-smi answer. An empty one is to be unset.
        self.variables = tool_variables(self.server, allow_real_host=allow_real_host)

    @property
    def env(self) -> dict[str, str]:
        """A whole environment for a child process."""
        return tool_environment(self.variables)

    def inject(
        self,
        kind: str,
        device: Which = 0,
        *,
        variant: str | None = None,
        count: int | None = None,
        after: str = "0s",
        duration: str | None = None,
        permanent: bool = False,
    ) -> InjectionReport:
        """As `npu inject` does."""
        return self.server.faults.inject(
            injection.find_fault(kind),
            device,
            variant=variant,
            count=count,
            after_us=parse_duration(after),
            for_us=None if duration is None else parse_duration(duration),
            permanent=permanent,
        )

    def advance(self, duration: str | float) -> None:
        """Let simulated time pass: such as "10m", or seconds."""
        text = duration if isinstance(duration, str) else f"{duration:.6f}"
        self.server.clock.advance(parse_duration(text))

    def device(self, device: int = 0) -> DeviceInfo:
        return self.server.devices.info(device).devices[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self.server, suppress(StateError), self.server.change(settle=False) as world:
            make_virtual(world)

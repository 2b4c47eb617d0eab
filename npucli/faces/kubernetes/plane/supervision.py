"""Keeping the control plane's programs running."""

import asyncio
import time

from npucli.faces.kubernetes.api import Api
from npucli.faces.kubernetes.plane import processes, programs
from npucli.faces.kubernetes.plane.programs import CONTROL_PLANE
from npucli.faces.kubernetes.setup import Setup
from npucli.host import children

_POLL_S = 0.1
# A program that ends so soon after its start, so often in a row, is not going to work.
_YOUNG_S, _MOST_FAILURES = 30.0, 3


class Plane:
    def __init__(self, api: Api, setup: Setup, tie: processes.Tie | None) -> None:
        self._api, self._setup, self._tie = api, setup, tie
        self._starts: dict[str, list[float]] = {name: [] for name in CONTROL_PLANE}

    async def start(self) -> None:
        """Start those that do not run, and return once the API server is ready."""
        children.reap()
        while True:
            self._start_missing(CONTROL_PLANE[:2])
            if await self._api.has("/readyz"):
                return self._start_missing(CONTROL_PLANE[2:])
            await asyncio.sleep(_POLL_S)

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(5 * _POLL_S)
            if not all(processes.live(self._setup.folder, name) for name in CONTROL_PLANE):
                await self.start()

    def _start_missing(self, names: tuple[str, ...]) -> None:
        setup, now_s = self._setup, time.monotonic()
        assert setup.port
        for name in (name for name in names if not processes.live(setup.folder, name)):
            starts = self._starts[name] = [s for s in self._starts[name] if now_s - s < _YOUNG_S]
            if len(starts) > _MOST_FAILURES:
                raise processes.ended(setup.folder, name)
            starts.append(now_s)
            arguments = programs.arguments(name, setup.port)
            processes.start(setup.folder, name, [setup.programs[name], *arguments], tie=self._tie)

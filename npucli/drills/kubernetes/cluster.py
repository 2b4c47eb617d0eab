"""A private cluster over a private server. The clock moves only while the cluster is at rest."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from npucli.drills.kubernetes import rest, role, workloads
from npucli.drills.kubernetes.audit import Audit
from npucli.drills.kubernetes.controller import Controller
from npucli.drills.scenario.schema import Kubernetes
from npucli.errors import NpuError, TaskFailed
from npucli.faces.kubernetes import lifecycle
from npucli.faces.kubernetes.agent import Agent
from npucli.faces.kubernetes.api import Api, ApiError
from npucli.faces.kubernetes.node import demand
from npucli.faces.kubernetes.objects import Write
from npucli.faces.kubernetes.plane.credentials import OPERATOR
from npucli.faces.kubernetes.plane.programs import CLIENTS
from npucli.faces.kubernetes.running import running, takes_pods
from npucli.faces.kubernetes.setup import CALLER, Setup
from npucli.faces.shell.settings import ClusterAccess
from npucli.host.children import upon_death
from npucli.server import LocalServer
from npucli.units import MINUTE
from npucli.world import registry
from npucli.world.monitor import monitor
from npucli.world.simulation import Simulation

T = TypeVar("T")

# These are wall time. What has not happened within the patience is not waited for again.
_POLL_S, _PATIENCE_S, _START_S = 0.02, 15.0, 300.0
# A controller is taken to be done after so long without a request: less if it has gone to sleep.
_QUIET_S, _QUIET_ASLEEP_S = 1.5, 0.05
# So long after the last alert, the clock no longer stops for each of a controller's sleeps.
_CALM_US = 10 * MINUTE


class Cluster:
    """Get one from `started`. `catch_up` may be called from any thread."""

    def __init__(self, server: LocalServer, setup: Setup) -> None:
        self._server, self._setup, self._loop = server, setup, asyncio.new_event_loop()
        self._is_up: Future[None] = Future()
        self._audit, self._turn = Audit(setup.folder), asyncio.Lock()
        self._rested: object = None
        self._given_up: set[str] = set()
        self._alerted_us = 0
        self._api: Api
        self._agent: Agent
        self.controller: Controller | None = None
        self.kubeconfig = os.path.join(setup.folder, f"{OPERATOR}.kubeconfig")
        self.admin_kubeconfig = setup.kubeconfig
        self.programs = {name: path for name, path in setup.programs.items() if name in CLIENTS}

    def _do(self, work: Coroutine[Any, Any, T]) -> T:
        return self._result(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _serve(self, tie: Callable[[int], object]) -> None:
        with LocalServer(self._setup.state, caller=CALLER) as self._own:
            async with running(self._setup, tie) as (self._api, self._agent):
                await self._post(role.address_guard())
                while not (
                    self._agent.numbers
                    and await takes_pods(self._api)
                    and await role.is_guarded(self._api, next(iter(self._agent.numbers)))
                ):
                    await asyncio.sleep(5 * _POLL_S)
                self._is_up.set_result(None)
                await asyncio.Future()

    @contextmanager
    def _running(self) -> Iterator[None]:
        """On a thread of its own. No process of it outlives the block, or this process."""
        with ExitStack() as stack:
            tell = stack.enter_context(upon_death("kill -s KILL $told"))
            stack.callback(lifecycle.stop_processes, self._setup.folder)
            stack.callback(self._loop.close)
            thread = stack.enter_context(ThreadPoolExecutor(1))
            task = self._loop.create_task(self._serve(lambda pid: tell(b" %d" % pid)))
            self._ended = thread.submit(self._loop.run_until_complete, task)
            stack.callback(lambda: self._loop.call_soon_threadsafe(task.cancel))
            self._result(self._is_up)
            yield

    def _result(self, future: Future[T]) -> T:
        both: list[Future[Any]] = [future, self._ended]
        wait(both, _START_S, FIRST_COMPLETED)
        try:
            if not future.done() and self._ended.done():
                self._ended.result()
            return future.result(0)
        except* (ApiError, NpuError, TimeoutError) as errors:
            why = str(errors.exceptions[0]) or f"no answer in {_START_S:g} s"
            raise _failed(f"The drill's cluster has failed: {why}") from None

    @property
    def access(self) -> ClusterAccess:
        assert self._setup.port
        text = Path(self.kubeconfig).read_bytes()
        return ClusterAccess(text, self._setup.port, self.programs, self.catch_up)

    def _adopt_jobs(self, extras: Kubernetes) -> None:
        with self._server.look() as world:
            writes = [*role.writes(), *workloads.writes(world, extras)]
        self.catch_up()
        self._do(self._post(writes))
        by_s = time.monotonic() + _START_S
        while time.monotonic() < by_s:
            self._given_up = set()
            self.look_again()
            with self._server.look() as world:
                if not (left := [j for j in registry.all_jobs(world) if j.is_live and not j.pods]):
                    return
            if not self._given_up:
                break
        raise _failed(f"Kubernetes did not place {left[0].spec.name} where the drill has it.")

    async def _post(self, writes: Iterable[Write]) -> None:
        for write in writes:
            await self._api.call(write.method, write.path, write.body)

    def pods_that_hide_failure(self) -> list[str]:
        async def find() -> list[str]:
            pods = self._agent.mirrors.pods.by_uid.values()
            return [p.metadata.name for p in pods if not p.is_over and demand.hides_failure(p)]

        return self._do(find())

    def catch_up(self) -> None:
        """Wait until the kubelets and the real controllers have acted on all that has happened."""
        self._do(self._come_to_rest())

    def look_again(self) -> None:
        """Catch up after a request that was not the operator's, and so left no trace in the log."""
        self._rested = None
        self.catch_up()

    def _moment(self) -> object:
        """It differs once anything has happened that the cluster could act on."""
        with self._own.look() as world:
            due_us, changes = self._agent.next_due_us, (m.changes for m in self._agent.mirrors.all)
            is_due = due_us is not None and due_us <= world.now_us
            return world.journal.last_number(), is_due, self._audit.size(), sum(changes)

    async def _come_to_rest(self) -> None:
        async with self._turn:
            by_s, expected = time.monotonic() + _PATIENCE_S, set[str]()
            while (moment := self._moment()) != self._rested:
                if self._audit.has_news:
                    with self._own.change(settle=False) as world:
                        self._audit.note(world, self._agent.numbers)
                is_done = await self._agent.catch_up()
                expected = rest.awaited(self._agent.mirrors) - self._given_up
                if time.monotonic() > by_s:
                    self._rested, self._given_up = self._moment(), self._given_up | expected
                    return
                if is_done and not expected:
                    self._rested = moment
                else:
                    await asyncio.sleep(_POLL_S)

    def _await_controller(self, controller: Controller, *, is_starting: bool = False) -> None:
        now_us, size = self._server.clock.read().time_us, self._audit.size()
        quiet_s = started_s = time.monotonic()
        while not controller.has_ended and time.monotonic() - started_s < _PATIENCE_S:
            waking_us = controller.next_waking_us
            is_starting &= waking_us is None and size == self._audit.size()
            is_waking = waking_us is not None and waking_us <= now_us
            if is_starting or is_waking or controller.is_busy or size != self._audit.size():
                size, quiet_s = self._audit.size(), time.monotonic()
                self.catch_up()
            elif time.monotonic() - quiet_s > (_QUIET_ASLEEP_S if waking_us else _QUIET_S):
                return
            time.sleep(_POLL_S)

    @contextmanager
    def beside(self, controller: Controller) -> Iterator[None]:
        with controller.running():
            self.controller = controller
            self._await_controller(controller, is_starting=True)
            yield
            self.controller = None

    def run_until(
        self, time_us: int, is_reached: Callable[[Simulation], object] = lambda world: False
    ) -> None:
        """Move the clock from event to event, and let the cluster act at each."""
        attended: object = None
        while True:
            self.catch_up()
            waking_us = None
            if controller := self.controller:
                if attended != self._rested or controller.next_waking_us:
                    self._await_controller(controller)
                    self.catch_up()
                attended, waking_us = self._rested, controller.next_waking_us
            with self._server.change(settle=False) as world:
                if world.now_us >= time_us or is_reached(world):
                    return
                if monitor(world).alerts:
                    self._alerted_us = world.now_us
                waking_us = waking_us if world.now_us <= self._alerted_us + _CALM_US else None
                times = time_us, world.queue.next_due(), self._agent.next_due_us, waking_us
                world.run_until(max(world.now_us + 1, min(filter(None, times))))


def _failed(message: str) -> TaskFailed:
    hint = "Run it again, with --jobs 1 if the machine is busy."
    return TaskFailed("kubernetes_failed", message, hint, layer="cli")


@contextmanager
def started(
    server: LocalServer, programs: dict[str, str], extras: Kubernetes, *, real_tools: bool
) -> Iterator[Cluster]:
    """The jobs that run on the server become its pods."""
    cluster = Cluster(server, replace(lifecycle.prepare(server, programs), real_tools=real_tools))
    with cluster._running():
        cluster._adopt_jobs(extras)
        yield cluster

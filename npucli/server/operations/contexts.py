"""What the runtime needs of a device: a context to own its memory, and each launch's conditions."""

import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from npucli.catalog.chips import Chip
from npucli.catalog.runtime_codes import CONTEXT_NULL
from npucli.driver import defects
from npucli.driver.device import KERNEL_LOAD
from npucli.driver.heat import Outlook
from npucli.driver.launch import Effect, Launch
from npucli.errors import BadInput, TaskFailed
from npucli.host import processes as host
from npucli.names import check_name
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.transactions import Pending, until
from npucli.sip import admission
from npucli.sip.state import Process
from npucli.units import format_duration
from npucli.world import leases
from npucli.world.world import World

T = TypeVar("T")


class Conditions(Struct, frozen=True, kw_only=True):
    device: int
    chip: Chip
    # The kernels that the loaded microcode enables.
    features: tuple[str, ...]
    launch: Launch


class Forecast(Conditions, frozen=True, kw_only=True):
    # None for a trainee, whom it would show a failed fan before any sensor does.
    outlook: Outlook | None


class Grant(Conditions, frozen=True, kw_only=True):
    id: str
    pid: int
    in_drill: bool = False


class ContextOperations(Operations):
    subject = "contexts"

    @operation(Role.READER)
    def conditions(self, device: Which) -> Forecast:
        """What a run would get now. It is refused as a run would be, and changes nothing."""
        with self._look_at_node() as node:
            device = node.select_one(device)
            admission.require_tasks(node.sip, device)
            launch = node.driver.launch(device, node.now_us)
            outlook = node.driver.outlook(device, node.now_us)
            return Forecast(
                outlook=None if self._is_trainee() else outlook,
                device=device,
                chip=node.definition.chip,
                features=tuple(node.sip.features(device)),
                # What is silently wrong shows only in results.
                launch=replace(launch, effect=Effect(), soft_error=False),
            )

    @operation(Role.OPERATOR)
    def open(self, device: Which, *, name: str = "npu-run", lease: str | None = None) -> Grant:
        """Open a context for the calling process, or for a lease. It closes when that ends."""
        if lease is None and self.local.caller.is_remote:
            hint = "Take one with leases.hold, and give its key as `lease`."
            raise BadInput("lease_needed", "A context on another host needs a lease.", hint)
        with self.local.change() as world:
            node = self.local.one_node(world)
            device = node.select_one(device)
            admission.require_tasks(node.sip, device)
            process = add_context(world, node, check_name(name), [device], lease)
            if world.is_monitored:
                node.record(
                    events.ContextOpened(), [device], f"opened a context for {process.name}"
                )
            return Grant(
                in_drill=world.is_monitored,
                id=_id_of(process),
                pid=process.pid,
                device=device,
                chip=node.definition.chip,
                features=tuple(node.sip.features(device)),
                launch=self._shown(node.driver.launch(device, node.now_us)),
            )

    @operation(Role.OPERATOR)
    def launch(self, context: str, *, first: bool = False) -> Launch:
        """The conditions for the next kernels. It raises the failure that hit the earlier ones.

        `first` says that the context is idle, so that there is no use in looking before changing.
        """
        if not first:
            with self._look_at_node() as node:
                process, device = _working(node, context)
                launch = _launch(node, process, device)
                if process.load and not launch.soft_error:
                    return self._shown(launch)
        with self._change_node() as node:
            process, device = _working(node, context)
            launch = _launch(node, process, device)
            _request(node, process, device)
            return self._shown(launch)

    @operation(Role.OPERATOR)
    def rest(self, context: str) -> Launch:
        """As `launch`, for a context that has no kernels to run now, and so makes no heat."""
        with self._look_at_node() as node:
            process, device = _working(node, context)
            launch = self._shown(_launch(node, process, device))
        if process.load:
            with self._change_node() as node:
                find_context(node, context).load = {}
        return launch

    @operation(Role.OPERATOR)
    def pass_through(self, context: str, result: bytes, item_bytes: int) -> bytes:
        """A kernel's floats as the hardware gives them back, where a launch's effect is sealed."""
        if item_bytes not in (2, 4, 8) or len(result) % item_bytes:
            message = f"{len(result)} bytes are no whole floats of {item_bytes} bytes each."
            raise BadInput("bad_size", message, "A float has 2, 4 or 8 bytes.")
        with self._look_at_node() as node:
            process = find_context(node, context)
            launch = _launch(node, process, next(iter(process.holds)))
        launch.effect.apply(memoryview(passed := bytearray(result)), item_bytes, launch.cores)
        return bytes(passed)

    def _is_trainee(self) -> bool:
        return self.local.role < Role.DIRECTOR and self.local.in_drill

    def _shown(self, launch: Launch) -> Launch:
        is_sealed = self._is_trainee()
        return replace(launch, effect=Effect(is_sealed=True)) if is_sealed else launch

    @operation(Role.OPERATOR)
    def spend(self, context: str, device_time_us: float) -> None:
        """Spend the simulated time of launched work that goes on. It raises a failure within."""
        self._spend(context, device_time_us, lambda node, process, device: None)

    @operation(Role.OPERATOR)
    def proceed(self, context: str, device_time_us: float, total_us: float | None = None) -> Launch:
        """`spend`, and then `launch`. With `total_us`, also `complete`, but for a soft error."""

        def then(node: Node, process: Process, device: int) -> Launch:
            launch = _launch(node, process, device)
            if launch.soft_error:
                _request(node, process, device)
            elif total_us is not None:
                _end(node, process, device, total_us)
            return launch

        _require_time(total_us or 0)
        return self._shown(self._spend(context, device_time_us, then))

    @operation(Role.OPERATOR)
    def complete(self, context: str, device_time_us: float, spent_us: float = 0) -> None:
        """End the launched work, spending what `spend` has not. It raises a failure within."""
        self._spend(context, device_time_us - spent_us, partial(_end, total_us=device_time_us))

    def _spend(
        self, context: str, device_time_us: float, then: Callable[[Node, Process, int], T]
    ) -> T:
        _require_time(device_time_us)
        spent_us = round(device_time_us)

        def begin(world: World) -> Pending:
            node = self.local.one_node(world)
            process, device = _working(node, context)
            process.load = {device: KERNEL_LOAD}
            return until(node.now_us + spent_us)

        def finish(world: World) -> TaskFailed | T:
            node = self.local.one_node(world)
            # Returned, not raised, so that the time and the fault that passed are kept.
            try:
                process, device = _working(node, context)
            except TaskFailed as error:
                return error
            return then(node, process, device)

        if isinstance(result := self.local.timed("the run", begin, finish), TaskFailed):
            raise result
        return result

    @operation(Role.OPERATOR)
    def close(self, context: str) -> None:
        """Close a context and free its memory. Closing one that is gone does nothing."""
        with self._change_node() as node:
            if process := _lookup(node, context):
                node.sip.processes.end(process)


def add_context(
    world: World, node: Node, name: str, devices: list[int], lease: str | None = None
) -> Process:
    if lease is not None:
        leases.find(world, lease)
    this_process = host.find(os.getpid()) if lease is None else None
    process = node.sip.processes.add("context", name, this_process[0] if this_process else None)
    process.lease = lease
    process.holds = dict.fromkeys(devices, 0)
    return process


def _require_time(time_us: float) -> None:
    if not 0 <= time_us < 1 << 53:
        message = f"{time_us} is not a time in microseconds."
        raise BadInput("bad_duration", message, "Give zero or more.")


def _request(node: Node, process: Process, device: int) -> None:
    process.aborts, process.load = [], {device: KERNEL_LOAD}
    defects.apply_remedy(node.driver, device, "request")


def _end(node: Node, process: Process, device: int, total_us: float) -> None:
    took = format_duration(round(total_us))
    node.record(events.Ran(), [device], f"{process.name} ran for {took}")
    process.load = {}
    defects.apply_remedy(node.driver, device, "restart")


def _id_of(process: Process) -> str:
    # With the pid in it, an id from before an `init` never names a later context.
    return f"ctx-{process.number}-{process.pid}"


def _lookup(node: Node, context: str) -> Process | None:
    contexts = (p for p in node.sip.state.processes if p.kind == "context")
    return next((process for process in contexts if _id_of(process) == context), None)


def find_context(node: Node, context: str) -> Process:
    if process := _lookup(node, context):
        return process
    message = "The context is gone: it was closed, or the server was replaced."
    raise TaskFailed("context_lost", message, "Run it again.", acl_code=CONTEXT_NULL)


def _working(node: Node, context: str) -> tuple[Process, int]:
    process = find_context(node, context)
    device = next(iter(process.holds))
    for abort in process.aborts:
        if abort.by:
            message = f"The task on device {device} was ended by a device {abort.by}."
            raise TaskFailed("task_failed", message, "Run it again.", acl_code=abort.acl_code)
        if abort.tasks != "retry":
            raise admission.task_failed(node.sip, device, abort.acl_code)
    return process, device


def _launch(node: Node, process: Process, device: int) -> Launch:
    blocks = node.sip.memory.blocks.of_owner(process.number)
    spans = [range(block.address, block.end) for block in blocks]
    return node.driver.launch(device, node.now_us, spans)

"""The commands that disrupt or take a device out of service."""

from collections.abc import Callable
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from npucli.errors import BadInput
from npucli.names import check_name
from npucli.node import repairs
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.node.state import Part
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.records import Failure
from npucli.server.transactions import Pending, until, while_any, while_working
from npucli.sip import admission, lifecycle
from npucli.sip.lifecycle import OUT_OF_REACH
from npucli.sip.state import DeviceState, Isolation
from npucli.store.journal import Command
from npucli.store.nodes import Health
from npucli.text import ranges
from npucli.units import SECOND
from npucli.world import jobs
from npucli.world.world import World

# These times are ours.
_CLOSE_US = 2 * SECOND
_ISOLATE_US = 1 * SECOND
_FORCE = "Stop that work first, or add --force to end it."


class DeviceStatus(Struct, frozen=True, kw_only=True):
    node: str
    id: int
    card: int
    chip: int
    bus_id: str | None
    state: DeviceState
    health: Health
    isolated: bool
    # Why the command passed this device over, when it could act on others.
    error: Failure | None = None


class Outcome(Struct, frozen=True):
    """The devices that a command acted on, as it left them."""

    devices: list[DeviceStatus]
    simulated_s: float = 0.0


class Targets(Struct, frozen=True):
    """The devices that a command acts on, and those that are in no state for it."""

    devices: list[int]
    passed_over: dict[int, Failure] = {}


Act = Callable[[World, Node], tuple[Targets, Pending]]


class MaintenanceOperations(Operations):
    subject = "maintenance"

    @operation(Role.READER)
    def reset_scope(self, devices: Which, *, force: bool = False) -> Outcome:
        """All the devices that a reset of these takes with it. It is refused as the reset is."""
        return self._scope(lambda node: _reset_scope(node, devices, force).devices)

    @operation(Role.OPERATOR)
    def reset(self, devices: Which, *, force: bool = False) -> Outcome:
        """Reset devices with their HCCS groups. An isolated device resets alone."""

        def act(world: World, node: Node) -> tuple[Targets, Pending]:
            scope, asked = _reset_scope(node, devices, force), node.select(devices)
            node.record(events.Reset(tuple(asked), force), scope.devices, "reset")
            repairs.begin_reset(node, scope.devices)
            return scope, while_working(node, scope.devices)

        return perform_timed(self, "the reset", act)

    @operation(Role.OPERATOR)
    def reboot(self) -> Outcome:
        """Reboot the server, which ends all work on it."""

        def act(world: World, node: Node) -> tuple[Targets, Pending]:
            repairs.require_power(node)
            everything = node.select(None)
            node.record(events.Rebooted(), everything, "rebooted the server")
            jobs.end_all(world, node, "the server was rebooted")
            repairs.begin_boot(node)
            return Targets(everything), while_working(node, everything)

        return perform_timed(self, "the reboot", act)

    @operation(Role.READER)
    def close_scope(self, devices: Which, *, force: bool = False) -> Outcome:
        """The devices that would be closed. It is refused as the closing is."""
        return self._scope(lambda node: _close_scope(node, devices, force).devices)

    @operation(Role.OPERATOR)
    def close(self, devices: Which, *, force: bool = False) -> Outcome:
        """Free the devices' memory and unload their firmware."""

        def act(world: World, node: Node) -> tuple[Targets, Pending]:
            scope = _close_scope(node, devices, force)
            node.record(events.Closed(force), scope.devices, "closed")
            for device in scope.devices:
                lifecycle.close(node.sip, device)
            return scope, until(node.now_us + _CLOSE_US)

        return perform_timed(self, "the closing", act)

    @operation(Role.OPERATOR)
    def isolate(self, devices: Which, *, reason: str = "an operator isolated it") -> Outcome:
        """Keep new work off devices. What runs there stays."""
        isolation = Isolation(by="operator", reason=check_name(reason, "reason"))
        return self._set_isolation(devices, isolation, events.Isolated(), f"isolated: {reason}")

    @operation(Role.OPERATOR)
    def release(self, devices: Which) -> Outcome:
        """Return isolated devices to service."""
        return self._set_isolation(devices, None, events.Released(), "released from isolation")

    def _scope(self, devices_of: Callable[[Node], list[int]]) -> Outcome:
        with self.local.look() as world:
            nodes = self.local.target_nodes(world)
            return Outcome([each for node in nodes for each in statuses(node, devices_of(node))])

    def _set_isolation(
        self, devices: Which, isolation: Isolation | None, command: Command, message: str
    ) -> Outcome:
        def act(world: World, node: Node) -> tuple[Targets, Pending]:
            selected = node.select(devices)
            node.record(command, selected, message)
            for device in selected:
                node.sip.devices[device].isolation = isolation
            return Targets(selected), until(node.now_us + _ISOLATE_US)

        return perform_timed(self, "the scheduler", act)

    @operation(Role.READER)
    def card_scope(self, devices: Which, *, force: bool = False) -> Outcome:
        """All the devices that go with these devices' cards. It is refused as the repair is."""
        return self._scope(lambda node: _card_scope(node, devices, force))

    @operation(Role.OPERATOR)
    def repair(self, part: Part, devices: Which, *, force: bool = False) -> Outcome:
        """Fix the cooling, reseat the link, clean its optic, or replace the supply or the card."""
        if part not in get_args(Part):
            hint = f"Choose {', '.join(get_args(Part))}."
            raise BadInput("bad_part", f"{part!r} is not a part.", hint)

        def act(world: World, node: Node) -> tuple[Targets, Pending]:
            scope = _card_scope(node, devices, force) if part == "card" else node.select(devices)
            if part in ("link", "optic") and not node.definition.chip.links.network_port:
                message = f"A {node.definition.chip.name} has no network port."
                raise BadInput("bad_part", message, "See `npu health` for what is wrong.")
            node.record(events.Repaired(part, force), scope, f"repaired: {part}")
            return Targets(scope), until(repairs.begin_repair(node, part, scope))

        return perform_timed(self, "the repair", act)

    @operation(Role.OPERATOR)
    def replace_board(self, *, force: bool = False) -> Outcome:
        """Replace the mainboard. The cards move to the new one, and the node starts."""
        from npucli.world import mending

        def act(world: World, node: Node) -> tuple[Targets, Pending]:
            everything = node.select(None)
            if not force:
                admission.require_idle(node.sip, everything, _FORCE)
            node.record(events.WorkedOn("board"), everything, "replaced the mainboard")
            done = until(mending.replace_board(world, node))
            return Targets(everything), while_any([done, while_working(node, everything)])

        return perform_timed(self, "the repair", act)


def targets(node: Node, which: Which, *unfit: DeviceState) -> Targets:
    """Pass over the devices in an `unfit` state. If that leaves none, refuse."""
    asked, sip = node.select(which), node.sip
    refusals = {d: admission.not_ready(sip, d) for d in asked if sip.devices[d].state in unfit}
    if len(refusals) == len(asked):
        raise refusals[asked[0]]
    fit = [device for device in asked if device not in refusals]
    return Targets(fit, {device: Failure.of(error) for device, error in refusals.items()})


def perform_timed(group: Operations, what: str, act: Act) -> Outcome:
    """Do timed work on some devices of each node that was named, and report how it left them."""
    scopes: dict[int, Targets] = {}
    started_us = 0

    def begin(world: World) -> Pending:
        nonlocal started_us
        started_us, pendings = world.now_us, []
        for node in group.local.target_nodes(world):
            scopes[node.number], pending = act(world, node)
            pendings.append(pending)
        return while_any(pendings)

    def finish(world: World) -> Outcome:
        devices = [
            replace(device, error=scope.passed_over.get(device.id))
            for number, scope in scopes.items()
            for device in statuses(world.node(number), [*scope.devices, *scope.passed_over])
        ]
        return Outcome(devices, (world.now_us - started_us) / 1e6)

    return group.local.timed(what, begin, finish)


def statuses(node: Node, devices: list[int]) -> list[DeviceStatus]:
    return [
        DeviceStatus(
            node=node.name,
            id=slot.id,
            card=slot.card,
            chip=slot.chip_id,
            bus_id=slot.bus_id,
            state=node.sip.devices[slot.id].state,
            health=node.sip.health(slot.id),
            isolated=node.sip.devices[slot.id].isolation is not None,
        )
        for slot in node.definition.slots
        if slot.id in devices
    ]


def _reset_scope(node: Node, which: Which, force: bool) -> Targets:
    reachable = targets(node, which, *OUT_OF_REACH)
    asked = reachable.devices
    scope = lifecycle.reset_scope(node.sip, asked)
    if not force:
        hint = _FORCE
        if len(scope) > len(asked):
            alone = f"To reset it alone, first run `npu isolate -i {ranges(asked)}`."
            hint = f"The whole group resets together. {alone} Or: {hint[0].lower()}{hint[1:]}"
        admission.require_idle(node.sip, scope, hint)
    return replace(reachable, devices=scope)


def _close_scope(node: Node, which: Which, force: bool) -> Targets:
    scope, sip = targets(node, which, *OUT_OF_REACH, "loading", "halted"), node.sip
    for device in scope.devices:
        if not force and any(p.kind in ("job", "context") for p in sip.processes.on(device)):
            admission.require_idle(sip, [device], _FORCE, buffers_count=False)
    return scope


def _card_scope(node: Node, which: Which, force: bool) -> list[int]:
    scope = repairs.card_scope(node, node.select(which))
    if not force:
        admission.require_idle(node.sip, scope, _FORCE)
    return scope

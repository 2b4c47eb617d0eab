"""The commands that disrupt: reset, reboot, close, isolate and repair."""

import click

from npucli.catalog.effects import PARTS, Remedy
from npucli.cli.base import App, command
from npucli.cli.options import (
    device_needed,
    device_option,
    place_options,
    reason_option,
    yes_option,
)
from npucli.errors import NotReady
from npucli.node.state import PART_OF, Part
from npucli.nodesets import compress
from npucli.server import Which
from npucli.server.operations.maintenance import Outcome
from npucli.sip.admission import next_step
from npucli.text import at_node, device_label, ranges

force_option = click.option("--force", is_flag=True, help="End the work that is in the way.")


def show_outcome(app: App, outcome: Outcome, summary: str = "") -> None:
    """Print every device's result, then fail as the first that was passed over."""
    app.show(outcome, lambda _: _draw(outcome, summary, app.is_cluster))
    for device in outcome.devices:
        if device.error:
            raise device.error.rebuild()


def _draw(outcome: Outcome, summary: str, is_cluster: bool) -> None:
    from npucli.cli.render import device_table, draw, status, took

    rows = [
        (
            d.node,
            (
                d.id,
                d.card,
                d.chip,
                d.bus_id,
                status(d.state),
                status(d.health),
                "yes" if d.isolated else "no",
            ),
        )
        for d in outcome.devices
    ]
    headers = [">ID", ">Card", ">Chip", "Bus id", "State", "Health", "Isolated"]
    draw(device_table(headers, rows, is_cluster), f"{summary} {took(outcome.simulated_s)}".lstrip())


def _named(app: App, scope: Outcome) -> str:
    nodes = list(dict.fromkeys(device.node for device in scope.devices))
    if nodes[1:]:
        return f"{len(scope.devices)} devices of {compress(nodes)}"
    return _on_one_node(scope) + f" of {nodes[0]}" * app.is_cluster


def _on_one_node(scope: Outcome) -> str:
    if len(scope.devices) > 1:
        cards = ranges(list(dict.fromkeys(device.card for device in scope.devices)))
        return f"devices {ranges([device.id for device in scope.devices])} (card {cards})"
    (device,) = scope.devices
    return device_label(device.id, device.card, device.chip, device.bus_id)


def _show_restarted(app: App, outcome: Outcome) -> None:
    show_outcome(app, outcome)
    for device in outcome.devices:
        if device.state in ("halted", "lost"):
            message = f"Device {device.id} did not come back: it is {device.state}."
            hint = f"See `npu health -i {device.id}`."
            if app.is_cluster:
                message, hint = f"{device.node}: {message}", at_node(hint, device.node)
            raise NotReady(f"device_{device.state}", message, hint)


@command()
@device_option("required")
@force_option
@yes_option
def reset(app: App, devices: Which, force: bool, yes: bool) -> None:
    """Reset devices. Their memory is freed, and they boot the firmware that they had.

    Chips that share an HCCS group reset together, as real ones do. An isolated chip resets alone.

    Examples:
        npu reset -i 3 --yes
        npu isolate -i 3 && npu reset -i 3 --yes && npu isolate --undo -i 3
    """
    maintenance = app.server.maintenance
    scope = maintenance.reset_scope(devices, force=force)
    unasked = {device.id for device in scope.devices} - {*app.server.devices.select(devices)}
    if unasked and not (yes and app.json):
        app.note(f"The whole group resets together: {_named(app, scope)}.")
    app.confirm(f"Reset {_named(app, scope)}?", yes)
    _show_restarted(app, maintenance.reset(devices, force=force))


@command()
@yes_option
def reboot(app: App, yes: bool) -> None:
    """Reboot the simulated server. All jobs end and all memory is freed.

    Examples:
        npu reboot --yes
    """
    what = app.nodes_named() if app.is_cluster else "the simulated server"
    app.confirm(f"Reboot {what}, ending all work on it?", yes)
    _show_restarted(app, app.server.maintenance.reboot())


@command()
@device_option("required")
@force_option
@yes_option
def close(app: App, devices: Which, force: bool, yes: bool) -> None:
    """Free a device's memory, unload its firmware and leave it uninitialized.

    Examples:
        npu close -i 3 --yes && npu fw-load -i 3
    """
    maintenance = app.server.maintenance
    scope = maintenance.close_scope(devices, force=force)
    app.confirm(f"Close {_named(app, scope)}, freeing all memory there?", yes)
    show_outcome(app, maintenance.close(devices, force=force))


@command()
@device_option("required")
@reason_option
@click.option("--undo", is_flag=True, help="Release the device, and return it to service.")
def isolate(app: App, devices: Which, reason: str | None, undo: bool) -> None:
    """Keep new work off a device. What runs there stays, and the device resets alone.

    Examples:
        npu isolate -i 3 --reason "second ECC error today"
        npu isolate --undo -i 3
    """
    maintenance = app.server.maintenance
    if undo and reason is not None:
        raise click.UsageError("--reason does not go with --undo.")
    if undo:
        outcome = maintenance.release(devices)
    else:
        outcome = maintenance.isolate(devices, reason=reason or "an operator isolated it")
    show_outcome(app, outcome)


@command()
@click.argument("part", type=click.Choice(PARTS, case_sensitive=False), metavar="PART")
@device_option("unset")
@place_options
@force_option
@yes_option
def repair(
    app: App, part: Remedy, devices: Which | tuple[()], place: str | None, force: bool, yes: bool
) -> None:
    """Mend or replace a part, whether or not it is broken.

    Of a device (-i): fan, link (reseat it), optic (clean it), supply or card. Of a node: board.
    Shared by nodes: switch, a rack's cooling or power, and the storage.

    Only a new card or board needs the devices idle, and asks first. A new card has new lifetime
    counters. A chip that has halted still needs a reset after the other repairs.

    Examples:
        npu repair fan -i 3
        npu repair card -i 3 --yes
        npu repair switch --switch leaf-0
    """
    is_shared = part != "board" and part not in PART_OF
    if place is not None and not is_shared:
        raise click.UsageError(f"A {part} belongs to no switch or rack.")
    if part in PART_OF:
        if isinstance(devices, tuple):
            raise device_needed()
        _repair_devices(app, PART_OF[part], devices, force, yes)
    elif devices != ():
        raise click.UsageError(f"The {part} belongs to no one device: drop -i.")
    elif is_shared:
        from npucli.cli.see.fabric import say_done

        app.show(app.server.fabric.work(part, place), say_done)
    else:
        what = app.nodes_named() if app.is_cluster else "the simulated server"
        app.confirm(f"Replace the mainboard of {what}?", yes)
        show_outcome(app, app.server.maintenance.replace_board(force=force))


def _repair_devices(app: App, part: Part, devices: Which, force: bool, yes: bool) -> None:
    maintenance = app.server.maintenance
    if part == "card":
        scope = maintenance.card_scope(devices, force=force)
        app.confirm(f"Replace the card of {_named(app, scope)}?", yes)
    outcome = maintenance.repair(part, devices, force=force)
    show_outcome(app, outcome)
    for device in outcome.devices:
        if device.state == "halted" and not app.json:
            app.note(f"Device {device.id} is still halted. {next_step('halted', device.id)}")

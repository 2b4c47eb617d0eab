"""`npu nodes`."""

from typing import get_args

import click

from npucli.cli.base import App, command, group, has_subcommand
from npucli.cli.options import reason_option, yes_option
from npucli.server.operations.nodes import NodeList
from npucli.store.nodes import Health, NodeState


@group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
@click.option(
    "--health",
    type=click.Choice(get_args(Health), case_sensitive=False),
    multiple=True,
    help="Only nodes whose worst device reads so.",
)
@click.option("--unhealthy", is_flag=True, help="Only nodes that are not OK.")
@click.option(
    "--is",
    "states",
    type=click.Choice(get_args(NodeState), case_sensitive=False),
    multiple=True,
    help="Only nodes in this state.",
)
@click.option(
    "--schedulable/--unschedulable", default=None, help="Only nodes that take jobs, or not."
)
@click.option("--names", is_flag=True, help="Print only their names, as a set for --node.")
def nodes(
    app: App,
    health: tuple[Health, ...],
    unhealthy: bool,
    states: tuple[NodeState, ...],
    schedulable: bool | None,
    names: bool,
) -> None:
    """List the nodes, or take some out of service. Neighbours that read alike share a row.

    Examples:
        npu init --nodes 16 --yes && npu nodes
        npu nodes --unhealthy --names
        npu nodes --node 'node-[0-3]' --json
    """
    if has_subcommand():
        return
    if names and app.json:
        raise click.UsageError("Give --names or --json, not both.")
    wanted = [*health, *(each for each in get_args(Health) if unhealthy and each != "OK")]
    found = app.server.nodes.query(health=wanted, state=list(states), schedulable=schedulable)
    app.show(found, _say_names if names else _draw)


def _say_names(found: NodeList) -> None:
    from npucli.nodesets import compress

    if found.nodes:
        click.echo(compress(node.name for node in found.nodes))


def _draw(found: NodeList) -> None:
    from npucli.cli.render import draw
    from npucli.cli.see.cluster_tables import node_table

    draw(node_table(found.nodes) if found.nodes else "No node matches.")


@command(nodes)
@reason_option
def cordon(app: App, reason: str | None) -> None:
    """Keep new jobs off the nodes that --node names. What runs there stays.

    Examples:
        npu nodes cordon --node node-0 --reason "a lemon"
    """
    app.show(app.server.nodes.cordon(reason=reason or "an operator cordoned it"), _draw)


@command(nodes)
@reason_option
@yes_option
def drain(app: App, reason: str | None, yes: bool) -> None:
    """Cordon nodes and end their jobs. The scheduler starts its own jobs again elsewhere.

    Examples:
        npu nodes drain --node node-0 --yes
    """
    app.confirm(f"Drain {app.nodes_named()}, ending the jobs there?", yes)
    app.show(app.server.nodes.drain(reason=reason or "an operator drained it"), _draw)


@command(nodes)
def uncordon(app: App) -> None:
    """Let nodes take jobs again.

    Examples:
        npu nodes uncordon --node node-0
    """
    app.show(app.server.nodes.uncordon(), _draw)


@command(nodes)
@click.argument("switch", type=click.Choice(["on", "off"], case_sensitive=False))
@yes_option
def power(app: App, switch: str, yes: bool) -> None:
    """Switch nodes off, which ends all work on them, or on again.

    Examples:
        npu nodes power off --node node-0 --yes && npu nodes power on --node node-0
    """
    if switch == "off":
        app.confirm(f"Power {app.nodes_named()} off, ending all work there?", yes)
    app.show(app.server.nodes.power(switch == "on"), _draw)


@command(nodes)
def clean(app: App) -> None:
    """Free the nodes' disks of old logs and scratch files.

    Examples:
        npu nodes clean --node node-0
    """
    app.show(app.server.nodes.clean(), _draw)


@command(nodes)
@click.argument("unit")
def restart_service(app: App, unit: str) -> None:
    """Restart a service, as `systemctl restart` does in `npu shell`.

    Examples:
        npu nodes restart-service rsyslog --node node-0
    """
    for name in app.server.nodes.targets():
        app.server.on(name).system.control(unit.removesuffix(".service"), "restart")
    app.show(app.server.nodes.query(), _draw)

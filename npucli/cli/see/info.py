"""`npu info`."""

import sys
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from npucli.cli.base import App, command
from npucli.cli.options import COUNT, DURATION, device_option
from npucli.nodesets import names_several
from npucli.server import Server, Which
from npucli.server.operations.devices import ServerInfo

if TYPE_CHECKING:
    from npucli.server.operations.nodes import NodeList


@command()
@device_option()
@click.option("--query", metavar="FIELDS", help="Only these fields; `--query help` lists them.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--no-header", is_flag=True, help="Leave out the CSV's header.")
@click.option(
    "--watch",
    type=DURATION,
    is_flag=False,
    flag_value="1s",
    help="Repeat, every second or at this interval.",
)
@click.option("--count", type=COUNT, metavar="N", help="Stop watching after N frames.")
def info(
    app: App,
    devices: Which,
    query: str | None,
    as_csv: bool,
    no_header: bool,
    watch: int | None,
    count: int | None,
) -> None:
    """Show the devices: health, temperature, power, load, memory and processes.

    One device is shown in detail, and a cluster as its nodes, the worst first. --query takes the
    names of the JSON's fields, and nvidia-smi's names for them.

    Examples:
        npu info
        npu info -i 3
        npu info --json | jq '.devices[0].memory'
        npu info --query index,temperature.gpu,memory.used --csv
        npu info --watch 1s --count 2
    """
    if as_csv and app.json:
        raise click.UsageError("Give --csv or --json, not both.")
    if no_header and not as_csv:
        raise click.UsageError("--no-header needs --csv.")
    if count and watch is None:
        raise click.UsageError("--count needs --watch.")

    def show(frame: int) -> None:
        server, is_table = app.server, query is None and not as_csv
        info = None if server.node and names_several(server.node) else server.devices.info(devices)
        # In a cluster, a device with no node named is the first node's.
        is_whole = info is None or (
            info.server.node_count > 1 and not server.node and devices is None
        )
        if frame and not app.json and not as_csv:
            click.clear() if sys.stdout.isatty() else click.echo()
        if is_table and is_whole:
            if devices is not None:
                raise click.UsageError("Name one node with --node, or add --query or --csv.")
            show_cluster(app, server, streamed=bool(watch))
        elif is_table and info:
            app.show(info, draw_server if devices is None else _draw_selected, streamed=bool(watch))
        else:
            from npucli.cli.see.query import show_fields

            infos = [info] if info and not is_whole else _of_each_node(server, devices)
            show_fields(app, infos, query, as_csv, header=not no_header and not frame)

    if watch is None:
        show(0)
    else:
        from npucli.cli.streaming import ticks

        for frame in ticks(max(0.05, watch / 1e6), count):
            show(frame)


def _of_each_node(server: Server, devices: Which) -> list[ServerInfo]:
    return [server.on(name).devices.info(devices) for name in server.nodes.select()]


def show_cluster(app: App, server: Server, *, streamed: bool = False) -> None:
    def draw(cluster: "NodeList") -> None:
        from npucli.cli.see.cluster_tables import draw_cluster

        draw_cluster(cluster)

    cluster = server.nodes.query()
    app.show(replace(cluster, nodes=cluster.worst_first()), draw, streamed=streamed)


def draw_server(server: ServerInfo) -> None:
    from npucli.cli.see.device_tables import draw_overview

    draw_overview(server)


def _draw_selected(server: ServerInfo) -> None:
    from npucli.cli.see.device_tables import draw_detail, draw_overview

    (draw_detail if len(server.devices) == 1 else draw_overview)(server)

"""`npu fabric`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from npucli.cli.base import App, command, group, has_subcommand
from npucli.nodesets import compress
from npucli.server.operations.fabric import Done, Layout

if TYPE_CHECKING:
    from npucli.cli.render import Cell

_MOST_ROWS = 24


@group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
def fabric(app: App) -> None:
    """Show the switches, racks and super pods, and the nodes of each.

    A node's RoCE ports are cabled to one leaf switch, and every leaf to every spine switch.

    Examples:
        npu init --nodes 16 --yes && npu fabric
        npu fabric --node node-0 --json
    """
    if not has_subcommand():
        app.show(app.server.fabric.query(), _draw)


def _folded(places: Sequence[tuple[str, tuple[str, ...], Sequence[str]]]) -> "list[list[Cell]]":
    """Rows from (name, readings, nodes). Among many, like ones share a row, and the rare lead."""
    from npucli.cli.render import status

    alike = defaultdict(list)
    for name, readings, nodes in places:
        alike[readings, bool(nodes), len(places) <= _MOST_ROWS and name].append((name, nodes))
    return [
        [
            compress([name for name, _ in members]),
            *map(status, readings[:1]),
            *readings[1:],
            compress([node for _, nodes in members for node in nodes]) or None,
        ]
        for (readings, *_), members in sorted(alike.items(), key=lambda item: len(item[1]))
    ]


def _draw(layout: Layout) -> None:
    from npucli.cli.render import draw, table

    switches = _folded(
        [(s.name, (s.state, f"{s.ports_up} of {s.ports_total}"), s.nodes) for s in layout.switches]
    )
    racks = _folded([(r.name, (r.state, f"{r.inlet_c:g} C"), r.nodes) for r in layout.racks])
    pods = _folded([(pod.name, (pod.state,), pod.nodes) for pod in layout.pods])
    draw(
        table(["~Switch", "State", ">Ports up", "~Nodes"], switches),
        table(["~Rack", "Power", ">Inlet air", "~Nodes"], racks),
        *([table(["Super pod", "Plane", "~Nodes"], pods)] if pods else []),
        f"Oversubscription is {layout.oversubscription:g}:1. The storage is {layout.storage}.",
    )


@command(fabric)
@click.option("--switch", metavar="NAME", help="A leaf or a spine of `npu fabric`.")
def balance(app: App, switch: str | None) -> None:
    """Spread a switch's traffic evenly over its uplinks.

    Examples:
        npu fabric balance --switch leaf-0
    """
    app.show(app.server.fabric.work("balance", switch), say_done)


def say_done(done: Done) -> None:
    from npucli.cli.render import draw, took

    what = {"balance": "Balanced", "switch": "Replaced", "storage": "Mended"}
    said = what.get(done.remedy, f"Mended the {done.remedy} of")
    draw(f"{said} {compress(done.places)}. {took(done.simulated_s)}")

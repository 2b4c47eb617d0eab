"""`npu snapshot`."""

import click

from npucli.cli.base import App, command, group
from npucli.cli.options import yes_option
from npucli.cli.outputs import Output
from npucli.cli.see.info import draw_server
from npucli.host.folders import PRIVATE_FILE
from npucli.host.reading import read_bytes
from npucli.host.writing import write_file
from npucli.server.operations.state import SnapshotList
from npucli.text import plain
from npucli.units import GIB, format_size

MAX_FILE_BYTES = 8 * GIB

_FILE_HELP = "A file, in place of a NAME."


@group()
def snapshot(app: App) -> None:
    """Keep a whole server, hidden faults and all, under a name or as one file to hand on.

    Examples:
        npu snapshot save before
        npu snapshot restore before --yes
    """


def _require_one(name: str | None, file: str | None) -> None:
    if (name is None) == (file is None):
        raise click.UsageError("Give a NAME or --file.")


@command(snapshot)
@click.argument("name", required=False)
@click.option("--file", type=Output(), metavar="FILE", help=_FILE_HELP)
@click.option("--force", is_flag=True, help="Replace one that exists.")
def save(app: App, name: str | None, file: str | None, force: bool) -> None:
    """Save the server as it is now.

    Examples:
        npu snapshot save before
        npu snapshot save --file incident.npusnap
    """
    _require_one(name, file)
    app.refuse_node("saves")
    if file is None:
        saved = app.server.state.save_snapshot(name or "", replace=force)
        app.show(saved, lambda saved: click.echo(f"Saved {saved.name}."))
        return
    data = app.server.state.export_snapshot()
    write_file(file, data, mode=PRIVATE_FILE)
    app.show({"file": file, "size_bytes": len(data)}, lambda _: click.echo(f"Saved {plain(file)}."))


@command(snapshot)
@click.argument("name", required=False)
@click.option("--file", type=click.Path(), metavar="FILE", help=_FILE_HELP)
@yes_option
def restore(app: App, name: str | None, file: str | None, yes: bool) -> None:
    """Replace the server with a snapshot. Its jobs come back as virtual ones.

    Examples:
        npu snapshot save before && npu snapshot restore before --yes
        npu snapshot save --file a.npusnap && npu --state copy.db snapshot restore --file a.npusnap
    """
    _require_one(name, file)
    app.refuse_node("replaces")
    state = app.server.state
    data = None if file is None else read_bytes(file, MAX_FILE_BYTES)
    if state.exists():
        app.confirm("Replace the server, with its jobs, memory and history?", yes)
    restored = state.restore_snapshot(name or "") if data is None else state.import_snapshot(data)
    app.show(restored, draw_server)


@command(snapshot)
def list_(app: App) -> None:
    """List the named snapshots.

    Examples:
        npu snapshot list
    """

    def render(result: SnapshotList) -> None:
        from npucli.cli.render import draw, table

        rows = [(s.name, s.server, s.time, format_size(s.size_bytes)) for s in result.snapshots]
        draw(
            table(["Name", "Server", "Simulated time", ">Size"], rows) if rows else "No snapshots."
        )

    app.show(app.server.state.snapshots(), render)

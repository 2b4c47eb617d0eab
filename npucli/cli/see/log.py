"""`npu log`."""

from functools import partial
from typing import get_args

import click

from npucli.cli.base import App, command
from npucli.cli.options import COUNT, device_option, since_option
from npucli.cli.streaming import ticks
from npucli.server import Which
from npucli.server.following import Follower
from npucli.server.operations.history import History, HistoryEntry
from npucli.store.journal import Kind
from npucli.text import plain, ranges


@command()
@device_option()
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(get_args(Kind), case_sensitive=False),
    multiple=True,
    help="Only these entries.",
)
@since_option
@click.option(
    "-n", "--last", type=COUNT, default=100, metavar="N", help="How many.  [default: 100]"
)
@click.option("-f", "--follow", is_flag=True, help="Go on, printing entries as they come.")
def log(
    app: App,
    devices: Which,
    kinds: tuple[Kind, ...],
    since: dict[str, int] | None,
    last: int,
    follow: bool,
) -> None:
    """Show the timeline, in simulated time: commands, events, job logs and injected causes.

    The state keeps the latest million entries.

    Examples:
        npu log
        npu log -i 3 --kind event --since 1h
    """

    def say_all(history: History) -> None:
        for entry in history.entries:
            _say(app, entry)

    if not follow:
        history = app.server.history.entries(devices, kinds=list(kinds), last=last, **since or {})
        app.show(history, say_all)
        return
    follower = Follower(devices, list(kinds), backlog=last, since=since)
    for _ in ticks():
        for entry in follower.poll(app.server)[0]:
            app.show(entry, partial(_say, app), streamed=True)


def _say(app: App, entry: HistoryEntry) -> None:
    where = f"{entry.node or '-':10}  " * app.is_cluster + f"{ranges(entry.devices) or '-':>5}"
    click.echo(f"{entry.time}  {entry.kind:7}  {where}  {plain(entry.text)}")

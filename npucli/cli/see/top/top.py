"""`npu top`."""

import sys

import click

from npucli.cli.base import App, command
from npucli.cli.options import COUNT, DURATION, device_option
from npucli.cli.progress import end_progress
from npucli.server import Which

_FASTEST_S = 0.1


@command()
@device_option()
@click.option(
    "--interval",
    type=DURATION,
    default="1s",
    metavar="DURATION",
    help="Wall time between readings, from 0.1s.  [default: 1s]",
)
@click.option("--count", type=COUNT, metavar="N", help="Print so many frames, and no full screen.")
def top(app: App, devices: Which, interval: int, count: int | None) -> None:
    """Watch load, memory, temperature and power with their history, processes and events.

    The arrow keys, or j and k, choose the device that the graphs show. Space pauses, and q
    leaves. With no terminal, or with --json, it prints one frame. A cluster is shown as its
    worst nodes; --node shows the devices of one.

    Examples:
        npu top
        npu top -i 0-3 --count 2 --interval 0.5s
    """
    from npucli.cli.see.top.cluster import ClusterWatch
    from npucli.cli.see.top.watch import Watch

    if (every_s := interval / 1e6) < _FASTEST_S:
        raise click.UsageError(f"--interval is at least {_FASTEST_S}s.")
    watch: Watch | ClusterWatch = Watch(app.server, devices)
    if devices is None and app.server.nodes.select()[1:]:
        watch = ClusterWatch(app.server)
    if count is None and not app.json:
        from npucli.cli.see.top import screen

        if screen.is_possible():
            end_progress()
            screen.run(watch, every_s)
            return

    def render(_: object) -> None:
        from npucli.cli.render import draw, screen_columns
        from npucli.cli.see.top.frame import compose

        width = screen_columns() if sys.stdout.isatty() else 100
        draw(compose(watch, width) if isinstance(watch, Watch) else watch.compose())

    from npucli.cli.streaming import ticks

    for tick in ticks(every_s, count or 1):
        if tick and not app.json:
            click.echo()
        app.show(watch.read(), render, streamed=count is not None)

"""`npu clock`."""

import click

from npucli.cli.base import App, command, group, has_subcommand
from npucli.cli.options import DURATION
from npucli.server.operations.clock import ClockInfo
from npucli.world.clock import Mode


def _say(clock: ClockInfo) -> None:
    running = f"real, speed {clock.speed:g}" if clock.mode == "real" else "manual"
    if clock.mode == "manual" and clock.speed != 1:
        running += f", speed {clock.speed:g} once real"
    click.echo(f"{clock.time} simulated ({running}; waiting {'on' if clock.wait else 'off'})")


@group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
def clock(app: App) -> None:
    """Show the simulated clock. A real one follows wall time; a manual one moves when told.

    Examples:
        npu clock
        npu clock advance 1h30m
    """
    if not has_subcommand():
        app.show(app.server.clock.read(), _say)


@command(clock)
@click.argument("duration", type=DURATION)
def advance(app: App, duration: int) -> None:
    """Move the clock on, through everything that falls due.

    Examples:
        npu clock advance 30s
        npu clock advance 2d
    """
    app.show(app.server.clock.advance(duration), _say)


@command(clock)
@click.option("--mode", type=click.Choice(["real", "manual"], case_sensitive=False))
@click.option(
    "--speed", type=float, metavar="N", help="Simulated seconds a wall second, when real."
)
@click.option("--wait/--no-wait", default=None, help="Wait for timed work, and do not skip it.")
def set_(app: App, mode: Mode | None, speed: float | None, wait: bool | None) -> None:
    """Set the clock's mode, speed and waiting.

    Without waiting, a reset or a repair moves the clock to its end and returns at once. With it,
    the command waits until the clock gets there, and others see the state in between.

    Examples:
        npu clock set --mode manual
        npu clock set --mode real --speed 60 --wait
    """
    if mode is None and speed is None and wait is None:
        raise click.UsageError("Give --mode, --speed, --wait or --no-wait.")
    app.show(app.server.clock.configure(mode=mode, speed=speed, wait=wait), _say)

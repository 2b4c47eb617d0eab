"""`npu health`."""

from functools import partial
from typing import NoReturn

import click

from npucli.cli.base import App, Command
from npucli.cli.options import device_option
from npucli.errors import Exit, NpuError
from npucli.server import Which
from npucli.server.operations.health import HealthReport
from npucli.text import plain

# The Monitoring Plugins convention: a status is its place here.
_PLUGIN_STATUS = ("OK", "WARNING", "CRITICAL", "UNKNOWN")
# As many as a server can have.
_MOST_ROWS = 64
_PLUGIN_EXIT = {"OK": 0, "Warning": 1, "Alarm": 2, "Critical": 2, "UNKNOWN": 3}


class _HealthCommand(Command):
    """To a monitor, a usage error's exit 2 would mean CRITICAL, and a traceback's 1 WARNING."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_plugin = any(word.partition("=")[0] == "--plugin" for word in args)
        try:
            return super().parse_args(ctx, args)
        except (click.ClickException, NpuError) as error:
            if not is_plugin:
                raise
            _answer_as_plugin(ctx.ensure_object(App), _unknown(error))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(error, click.exceptions.Exit) or not ctx.params["plugin"]:
                raise
            _answer_as_plugin(ctx.ensure_object(App), _unknown(error))


@click.command(cls=_HealthCommand)
@device_option()
@click.option("--plugin", is_flag=True, help="Act as a monitoring plugin: one line, exit 0 to 3.")
@click.pass_obj
def health(app: App, devices: Which, plugin: bool) -> None:
    """Give one verdict on the devices, with the reason and the next step. Exits 1 unless OK.

    It rests on what the hardware reports. Silent faults need `npu diag`.

    Examples:
        npu health
        npu health --plugin
    """
    report = app.server.health.verdict(devices)
    if plugin:
        _answer_as_plugin(app, report)
    app.show(report, partial(_draw_health, app))
    app.exit(Exit.OK if report.verdict == "OK" else Exit.NOT_PASSED)


def _unknown(error: Exception) -> HealthReport:
    if isinstance(error, NpuError):
        reason, step = error.message, error.hint
    elif isinstance(error, click.ClickException):
        reason, step = error.format_message(), "See `npu health --help`."
    else:
        reason, step = f"The check failed: {error!r}", "Run `npu doctor`."
    return HealthReport("UNKNOWN", reason.rstrip("."), step, [])


def _answer_as_plugin(app: App, report: HealthReport) -> NoReturn:
    app.show(report, _say_as_plugin)
    app.exit(_PLUGIN_EXIT[report.verdict])


def _say_as_plugin(report: HealthReport) -> None:
    status = _PLUGIN_STATUS[_PLUGIN_EXIT[report.verdict]]
    # A bar starts the performance data.
    text = plain(f"{report.reason}. {report.next_step or ''}").strip().replace("|", "/")
    unwell = sum(device.verdict != "OK" for device in report.devices)
    click.echo(f"NPU {status} - {text} | devices={report.device_count} not_ok={unwell}")


def _draw_health(app: App, report: HealthReport) -> None:
    from npucli.cli.render import device_table, draw, status
    from npucli.cli.styled import Styled

    verdict = Styled(status(report.verdict), f": {plain(report.reason)}.")
    if report.next_step:
        verdict = Styled(verdict, f"\n{plain(report.next_step)}")
    rows = [
        (d.node, (d.id, status(d.verdict), d.reason, d.next_step))
        for d in report.devices
        if d.verdict != "OK"
    ]
    headers = [">ID", "Verdict", "~Reason", "~Next step"]
    details = [device_table(headers, rows[:_MOST_ROWS], app.is_cluster)] if rows[1:] else []
    rest = [f"{len(rows) - _MOST_ROWS:,} more: see `npu nodes --unhealthy`."]
    draw(verdict, *details, *rest * (len(rows) > _MOST_ROWS))

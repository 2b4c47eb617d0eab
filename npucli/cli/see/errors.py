"""`npu errors`."""

from functools import partial

import click

from npucli.catalog.events import SEVERITY_NAMES, load_catalogue
from npucli.cli.base import App, command, group, has_subcommand
from npucli.cli.options import device_option, since_option
from npucli.cli.see.decode import decode
from npucli.cli.streaming import ticks
from npucli.server import Which
from npucli.server.operations.errors import Cleared, ErrorInfo, ErrorList
from npucli.text import aimed, at_node
from npucli.units import short_time


@group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
@device_option()
@click.option("--active", is_flag=True, help="Only what has not recovered.")
@click.option(
    "--severity",
    type=click.Choice(SEVERITY_NAMES, case_sensitive=False),
    help="Only this severity and worse.",
)
@since_option
@click.option("-f", "--follow", is_flag=True, help="Go on, printing each row as it changes.")
def errors(
    app: App,
    devices: Which,
    active: bool,
    severity: str | None,
    since: dict[str, int] | None,
    follow: bool,
) -> None:
    """Show the hardware's events. All occurrences of one on a device are one row with a count.

    Severity sets the device's health. Handling is what to do about it. The two often disagree.
    Times are simulated.

    Examples:
        npu errors
        npu errors -i 3 --active --severity major --since 1h
        npu errors decode 80E01801
    """
    if has_subcommand():
        return

    def query() -> ErrorList:
        level = SEVERITY_NAMES.index(severity or "notice")
        return app.server.errors.query(
            devices, active_only=active, min_severity=level, **since or {}
        )

    if not follow:
        app.show(query(), partial(_draw_errors, app))
        return
    seen: set[ErrorInfo] = set()
    for _ in ticks():
        current = query().errors
        for error in current:
            if error not in seen:
                app.show(error, partial(_say_error, app), streamed=True)
        seen = set(current)


def _say_error(app: App, error: ErrorInfo) -> None:
    node = f"{error.node} " * app.is_cluster
    click.echo(
        f"{error.last_seen} {node}device {error.device} {error.event_id or error.raw}"
        f" {error.name} {error.severity} x{error.count} {'active' if error.active else 'recovered'}"
        f" {error.handling}"
    )


def _draw_errors(app: App, result: ErrorList) -> None:
    from npucli.cli.render import draw, status, table

    if not result.errors:
        draw("No errors.")
        return
    if len({error.node for error in result.errors}) > 1 or (app.is_cluster and not app.server.node):
        from npucli.cli.see.cluster_tables import draw_cluster_errors

        draw_cluster_errors(result.errors)
        return
    tables = []
    for title, active in (("Past event", False), ("Active event", True)):
        rows = [
            (
                error.device,
                f"{error.name} {error.event_id or ''}",
                status(error.severity),
                error.count,
                short_time(error.last_seen),
                error.handling,
            )
            for error in result.errors
            if error.active == active
        ]
        headers = [">ID", f"~{title}", "Severity", ">Count", "Last raised", "Handling"]
        tables += [table(headers, rows)] if rows else []
    wanted: dict[str, list[int]] = {}
    for error in result.errors:
        if error.active and error.device is not None:
            wanted.setdefault(f"{error.name}: {error.advice}", []).append(error.device)
    advice = [aimed(text, sorted(set(devices))) for text, devices in wanted.items()]
    if app.is_cluster:
        advice = [at_node(text, result.errors[0].node or "") for text in advice]
    draw(*tables, *(["\n".join(advice)] if advice else []))


errors.add_command(decode)


@command(errors)
def codes(app: App) -> None:
    """List the catalogue of events. One with no id is this simulator's own.

    Of most events, only the handling is published. They have no severity here.

    Examples:
        npu errors codes
    """
    from npucli.faces.triage.clues import event_clue
    from npucli.faces.triage.verdict import Explanation, explanation

    def render(result: dict[str, list[Explanation]]) -> None:
        from npucli.cli.render import draw, status, table

        rows = [
            (e.event_id, e.name, status(e.severity or "-"), e.handling) for e in result["errors"]
        ]
        draw(table(["Event id", "Name", "Severity", "Handling"], rows))

    known = [explanation(event_clue(event)) for event in load_catalogue().every_event()]
    app.show({"errors": known}, render)


@command(errors)
@device_option()
@click.option("--ecc", is_flag=True, help="Also clear the current ECC counts.")
def clear(app: App, devices: Which, ecc: bool) -> None:
    """Forget past errors. This cures nothing: active ones and lifetime counts stay.

    Examples:
        npu errors clear -i 3
    """

    def say(result: Cleared) -> None:
        click.echo(f"Cleared {len(result.cleared)}; {len(result.still_active)} still active.")

    app.show(app.server.errors.clear(devices, ecc_counts=ecc), say)

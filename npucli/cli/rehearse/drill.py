"""`npu drill`: the commands of a person who rehearses."""

import secrets
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_args

import click

from npucli.catalog.shipped import KUBERNETES_DRILLS, shipped_names
from npucli.cli.base import App, command, group
from npucli.cli.options import DURATION, device_option, place_options
from npucli.cli.rehearse import authoring, example, runbook
from npucli.cli.rehearse.debrief_tables import show_debrief
from npucli.cli.rehearse.drill_options import SEED, drill_names, html_option
from npucli.errors import NotFound, StateError
from npucli.server import Which
from npucli.text import plain

if TYPE_CHECKING:
    from npucli.drills.operations import DrillOperations, DrillStatus, Firing

# Too many for a trainee to try them all against what the server shows. JSON keeps each exact.
_RANDOM_SEEDS = 10**15
_LOOKS = "npu info, npu errors, npu job list, npu smi info"
_CLUSTER_LOOKS = "npu nodes, npu fabric, npu job list, npu job logs NAME, npu info --node NAME"
_MOST_ALIKE = 3
_REAL_LOOKS = "npu shell, and there npu-smi info, dmesg, ls /var/log/jobs"


@group()
def drill(app: App) -> None:
    """Rehearse an incident and get graded, or test a runbook against one.

    A drill has a server of its own. Your commands reach it until the drill ends, and your own
    server is untouched.

    Examples:
        npu drill list
        npu drill start sticky-timeout
        npu drill check
        npu drill run --all -- ./remediate.sh
    """


def _drills(app: App) -> "DrillOperations":
    return app.server.drills


@command(drill)
def list_(app: App) -> None:
    """List the drills that ship, easiest first.

    Examples:
        npu drill list
    """
    from npucli.drills.scenario.plan import Drill
    from npucli.drills.scenario.schema import Difficulty

    def rows(folder: str) -> list[dict[str, Any]]:
        drills = [Drill.load(name) for name in shipped_names(folder)]
        drills.sort(key=lambda d: (get_args(Difficulty).index(d.scenario.difficulty), d.node_count))
        keys = ("name", "difficulty", "title", "source")
        return [{k: getattr(d.scenario, k) for k in keys} | {"nodes": d.node_count} for d in drills]

    groups = {"drills": rows("drills"), "kubernetes_drills": rows(KUBERNETES_DRILLS)}

    def render(_: object) -> None:
        from npucli.cli.render import draw, table

        titled = zip(("Drill", "With --kubernetes"), groups.values(), strict=True)
        draw(
            *(
                table(
                    [title, "Level", ">Nodes", "~Incident"],
                    [(d["name"], d["difficulty"], d["nodes"], d["title"]) for d in some],
                )
                for title, some in titled
            )
        )

    app.show(groups, render)


@command(drill)
@click.argument("name", required=False, metavar="[NAME|FILE]", shell_complete=drill_names)
@click.option(
    "--random",
    "at_random",
    is_flag=True,
    help="Draw a drill other than the last, and do not say which.",
)
@click.option("--seed", type=SEED, metavar="N", help="Varies the incident.  [default: a new one]")
@click.option(
    "--live", is_flag=True, help="A game day: real time, and repairs that are waited for."
)
@click.option("--after", type=DURATION, help="With --live: how long all stays well.  [default: 0s]")
@click.option("--speed", type=float, metavar="N", help="With --live: simulated seconds a second.")
@click.option("--quiet", is_flag=True, help="Print nothing, so that an alert is the first news.")
@click.option("--virtual", is_flag=True, help="Start no real processes for its jobs.")
@click.option("--real-tools", is_flag=True, help="Hide `npu health` and our advice.")
def start(
    app: App,
    name: str | None,
    at_random: bool,
    seed: int | None,
    live: bool,
    after: int | None,
    speed: float | None,
    quiet: bool,
    virtual: bool,
    real_tools: bool,
) -> None:
    """Start a drill, and print what an on-call engineer would be told.

    It starts at the page, on a manual clock: repairs take their simulated time at once, and
    `npu clock advance` lets more pass. With --live it unfolds in real time, and no repair takes
    over two minutes.

    Examples:
        npu drill start sticky-timeout
        npu drill start --random --real-tools
        npu drill start fan-failure --live --quiet --after 10m
    """
    from npucli.drills.scenario.plan import Drill

    app.refuse_node("makes")
    if at_random == (name is not None):
        raise click.UsageError("Give a drill's name or --random. `npu drill list` has the names.")
    is_chosen = seed is not None
    seed = secrets.randbelow(_RANDOM_SEEDS) if seed is None else seed
    if name is None:
        last = None if is_chosen else _last_drill(app)
        while _drawn_drill(seed) == last:
            seed = secrets.randbelow(_RANDOM_SEEDS)
        name = _drawn_drill(seed)
    started = _drills(app).start(
        Drill.load(name).plan(seed),
        live=live,
        after_us=after or 0,
        speed=1.0 if speed is None else speed,
        is_named=not (at_random or quiet),
        tells_seed=is_chosen,
        virtual=virtual,
        real_tools=real_tools,
    )
    if app.json or not quiet:
        app.show(started, _draw_status)


def _drawn_drill(seed: int) -> str:
    from npucli.drills.scenario.layout import shuffled

    return shuffled(shipped_names("drills"), seed, "drill")[0]


def _last_drill(app: App) -> str | None:
    with suppress(NotFound, StateError):
        return _drills(app).debrief().name
    return None


def _alert_rows(alerts: "list[Firing]") -> list[tuple[str, ...]]:
    """A storm of one alert is told by its first few."""
    from npucli.drills.debrief.report_text import node_set

    rows: list[tuple[str, ...]] = []
    for name in dict.fromkeys(alert.name for alert in alerts):
        alike = [alert for alert in alerts if alert.name == name]
        shown = alike if len(alike) <= _MOST_ALIKE + 1 else alike[:_MOST_ALIKE]
        rows += [(a.since[11:19], a.name, a.severity, a.summary) for a in shown]
        if rest := alike[len(shown) :]:
            nodes = node_set({alert.node for alert in rest if alert.node})
            rows.append(("", "", "", f"and {len(rest)} more" + f" on {nodes}" * bool(nodes)))
    return rows


def _draw_status(status: "DrillStatus") -> None:
    from npucli.cli.render import draw, fields, paragraph, table

    name = f"Drill {status.name}" if status.name else "A drill"
    seed = "" if status.seed is None else f", seed {status.seed}"
    heading = f"{name}{seed}. It is {status.time[11:19]} in simulated time."
    rows, is_cluster = _alert_rows(status.alerts), status.node_count > 1
    parts = [
        heading,
        *([paragraph(status.briefing)] if status.briefing else []),
        table(["Since", "Alert", "Severity", "~Summary"], rows) if rows else "No alert is firing.",
        *(paragraph(f"Hint {number}: {text}") for number, text in enumerate(status.hints, 1)),
    ]
    if status.answers:
        parts.append(plain(f"Your answer: {' and '.join(map(str, status.answers))}."))
    looks = _CLUSTER_LOOKS if is_cluster else _LOOKS
    if status.real_tools:
        looks = _REAL_LOOKS + ", ssh NODE" * is_cluster
    where = "--node NAME (or --switch, --rack)" if is_cluster else "-i N"
    is_live = status.mode == "live"
    passing = [("Let time pass", "npu clock advance 5m")] * (not is_live)
    steps = [
        ("Look", looks),
        ("Call a technician", f"npu ticket open {where} TEXT"),
        *passing,
        *[("Get help", f"npu drill hint ({status.hints_left} left)")] * bool(status.hints_left),
        ("Name the cause", f"npu drill answer --cause KIND {where}"),
        ("Finish", "npu drill check" + " (with tokens, the director does)" * is_live),
    ]
    draw(*parts, fields(steps))


@command(drill)
def status(app: App) -> None:
    """Show the briefing again, with the alerts that are firing now.

    Examples:
        npu drill status
    """
    app.show(_drills(app).status(), _draw_status)


@command(drill)
def hint(app: App) -> None:
    """Take the next hint. Each costs 5 points.

    Examples:
        npu drill hint
    """

    def say(status: "DrillStatus") -> None:
        from npucli.cli.render import draw, paragraph

        count = len(status.hints)
        draw(paragraph(f"Hint {count} of {count + status.hints_left}: {status.hints[-1]}"))

    app.show(_drills(app).hint(), say)


@command(drill)
@click.option(
    "--cause", metavar="KIND", help="A kind from `npu inject --list`, an event id, or none."
)
@click.option(
    "--setting",
    metavar="NAME",
    help="Or what is set wrong: a port's setting such as tls, rank-table or toolkit-version.",
)
@device_option("unset", one=True)
@place_options
@click.option("--also", is_flag=True, help="Add it to the causes that you have named.")
def answer(
    app: App,
    cause: str | None,
    setting: str | None,
    devices: Which | tuple[()],
    place: str | None,
    also: bool,
) -> None:
    """Name the cause, and its device, node, switch or rack. It is marked at the end.

    A new answer replaces the earlier ones, unless it has --also.

    Examples:
        npu drill answer --cause aicore-timeout -i 3
        npu drill answer --cause switch-down --switch leaf-1
        npu drill answer --setting tls --node node-2 --also
        npu drill answer --cause none
    """
    from npucli.drills.scenario.answers import SETTINGS

    if (cause is None) == (setting is None):
        raise click.UsageError("Give --cause or --setting.")
    if setting is not None:
        cause = click.Choice(SETTINGS, case_sensitive=False).convert(setting.strip(), None, None)
    device = None if isinstance(devices, tuple) else devices
    given = _drills(app).answer(cause or "", device, place=place, also=also)
    app.show(given, lambda _: click.echo(plain(f"Noted{' as well' * also}: {given}.")))


@command(drill)
@html_option
def check(app: App, html: str | None) -> None:
    """End the drill, and get the grade and the debrief. It exits with 1 if you did not pass.

    The clock first runs on with nobody acting, to see whether service lasts.

    Examples:
        npu drill check --html debrief.html
    """
    result = _drills(app).check()
    show_debrief(app, result, html)
    app.exit(not result.passed)


@command(drill)
@html_option
def debrief(app: App, html: str | None) -> None:
    """Show the last drill's debrief again.

    Examples:
        npu drill debrief --html debrief.html
    """
    show_debrief(app, _drills(app).debrief(), html)


@command(drill)
def abort(app: App) -> None:
    """Leave the drill with no grade, and go back to your own server.

    Examples:
        npu drill abort
    """
    _drills(app).abort()
    app.show({"aborted": True}, lambda _: click.echo("The drill is over, with no grade."))


for other in (runbook.run, example.example, authoring.new, authoring.validate):
    drill.add_command(other)

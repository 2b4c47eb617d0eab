"""The debrief as one HTML page. It has no script and fetches nothing, and all text is escaped."""

import os
from collections.abc import Iterable, Sequence

from npucli.drills.debrief import plots
from npucli.drills.debrief.plots import text
from npucli.drills.debrief.report import CauseTold, Debrief, Moment
from npucli.drills.debrief.report_text import cause_name, counted, deeds, hint_cost, offset
from npucli.drills.grading.grader import rounded
from npucli.text import ranges
from npucli.units import SECOND

_MOST_DEEDS = 30


def render(result: Debrief) -> str:
    with open(os.path.join(os.path.dirname(__file__), "page.css"), encoding="utf-8") as file:
        style = file.read()
    verdict = "Passed" if result.passed else "Not passed"
    lesson = f'<p id="lesson">{_prose(result.lesson)}</p>' * bool(result.lesson)
    source = f"Source: {text(result.source)}" if result.source else ""
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{text(result.name)}: {verdict.lower()}</title><style>{style}</style></head><body>
<header><p class="quiet">Drill {text(result.name)}, seed {result.seed}. All times are simulated,
and count from the page.</p><h1>{text(result.title)}</h1>{_tiles(result, verdict)}</header>
<section id="overview">{plots.overview(result)}</section>
<div class="columns">
<section id="causes"><h2>What really happened</h2>{"".join(map(_cause, result.causes))}</section>
<section id="deeds"><h2>What was done</h2>{_deeds(result)}</section>
<section id="solution"><h2>A good solution</h2>{_solution(result)}</section></div>{lesson}
<section id="plots"><h2>Sensors</h2>{plots.sensors(result)}</section>
<section id="grade"><h2>Grade</h2>{_grade(result)}</section>
<section id="timeline"><h2>Timeline</h2>{_timeline(result)}</section>
{_runs(result)}<footer class="quiet">{source}</footer></body></html>
"""


def _prose(prose: str) -> str:
    parts = text(prose).split("`")
    return "".join(f"<code>{part}</code>" if n % 2 else part for n, part in enumerate(parts))


def _rows(rows: Iterable[Sequence[str]], *headers: str) -> str:
    head = "".join(f"<th>{header}</th>" for header in headers)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>\n" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>"


def _look(passed: bool) -> str:
    return "good" if passed else "bad"


def _tiles(result: Debrief, verdict: str) -> str:
    def took(seconds: float | None) -> str:
        return "never" if seconds is None else rounded(round(seconds * SECOND))

    met = {criterion.name: criterion.passed for criterion in result.criteria}
    tiles = [
        ("diagnosis", "right" if met["diagnosis"] else "missed", "diagnosis"),
        ("detection", took(result.time_to_detect_s), "to detect"),
        ("recovery", took(result.time_to_recover_s), "to recover"),
        ("no_harm", "none" if met["no_harm"] else "done", "harm"),
    ]
    first = f'<div id="verdict" class="{_look(result.passed)}"><b>{verdict}</b>'
    first += f" {result.score} of 100{hint_cost(result)}</div>"
    rest = "".join(
        f'<div><b class="{"" if met[name] else "bad"}">{value}</b> {label}</div>'
        for name, value, label in tiles
    )
    failed = (c for c in result.criteria if c.required and not c.passed)
    why = "".join(f"<li>{_prose(criterion.reason)}</li>" for criterion in failed)
    return f'<div class="tiles">{first}{rest}</div>' + f'<ul class="bad">{why}</ul>' * bool(why)


def _cause(cause: CauseTold) -> str:
    ended = "never ended" if cause.ended_offset_s is None else f"to {offset(cause.ended_offset_s)}"
    name = f"<b>{text(cause_name(cause))}</b> on device {cause.device} (card {cause.card})"
    when = f"from {offset(cause.offset_s)}, {ended}".replace(", to", " to")
    told = "A decoy, which needed nothing." if cause.decoy else _prose(cause.effect)
    return f'<p class="{"quiet" * cause.decoy}">{name}, {when}. {told}</p>'


def _said(moment: Moment) -> str:
    who = f"<b>{text(moment.actor)}</b> " if moment.actor else ""
    return who + text(counted(moment))


def _deeds(result: Debrief) -> str:
    """The actions have the numbers of the overview's markers."""
    done, items = deeds(result), []
    for deed in done[:_MOST_DEEDS]:
        where = f" <small>device {ranges(deed.devices)}</small>" * bool(deed.devices)
        when = f"<small>{offset(deed.offset_s)}</small>"
        items.append(f'<li class="{deed.lane}">{when} {_said(deed)}{where}</li>')
    if len(done) > _MOST_DEEDS:
        items.append(f'<li class="look">and {len(done) - _MOST_DEEDS} more, in the timeline</li>')
    return f"<ul>{''.join(items)}</ul>" if items else "<p>Nothing.</p>"


def _solution(result: Debrief) -> str:
    steps = (f"<li><code>{text(s.command)}</code> {_prose(s.why)}</li>" for s in result.solution)
    return f"<ol>{''.join(steps)}</ol>" if result.solution else "<p>The drill gives none.</p>"


def _grade(result: Debrief) -> str:
    rows = (
        (
            f'<b class="{_look(c.passed)}">{"pass" if c.passed else "fail"}</b>',
            text(c.name.replace("_", " ")) + ' <span class="quiet">required</span>' * c.required,
            f"{c.points} of {c.max_points}" if c.max_points else "",
            _prose(c.reason),
        )
        for c in result.criteria
    )
    return _rows(rows, "", "Criterion", "Points", "Why")


def _timeline(result: Debrief) -> str:
    def cells(moment: Moment) -> tuple[str, ...]:
        told = f'<span class="{moment.lane}">{_said(moment)}</span>'
        sides = ("", told) if moment.lane in ("action", "look") else (told, "")
        return offset(moment.offset_s), ranges(moment.devices), *sides

    return _rows(map(cells, result.timeline), "Time", "Device", "On the server", "What was done")


def _runs(result: Debrief) -> str:
    rows = (
        (
            text(run.time),
            text(run.trigger),
            "stopped" if run.exit_code is None else str(run.exit_code),
            f"<pre>{text(run.output)}</pre>",
        )
        for run in result.runs
    )
    table = _rows(rows, "Called", "For", "Exit", "Output")
    return f'<section id="runs"><h2>The script</h2>{table}</section>' * bool(result.runs)

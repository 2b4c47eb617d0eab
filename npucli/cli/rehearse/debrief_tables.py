"""The debrief of a drill, in a terminal."""

from typing import TYPE_CHECKING

from npucli.cli.base import App
from npucli.host.writing import write_file
from npucli.text import plain

if TYPE_CHECKING:
    from rich.console import RenderableType

    from npucli.drills.debrief.report import Debrief, ScriptRun
    from npucli.drills.debrief.spread import Spread

_MOST_DEEDS = 40
_MOST_OUTPUT_LINES = 12
# By its role in a failure, a node's mark and its style.
_MARKS = {
    "cause": ("X", "bold red"),
    "under": ("x", "red"),
    "job": ("!", "yellow"),
    "well": (".", "green"),
}


def show_debrief(app: App, result: "Debrief", html: str | None) -> None:
    app.show(result, _draw_debrief)
    if html:
        from npucli.drills.debrief import page

        write_file(html, page.render(result))


def last_words(run: "ScriptRun") -> str:
    ended = "was stopped" if run.exit_code is None else f"exited with {run.exit_code}"
    lines = run.output.splitlines()[-_MOST_OUTPUT_LINES:]
    told = "".join(f"\n  {plain(line)}" for line in lines)
    return f"The script, called for {run.trigger}, {ended}{':' if lines else '.'}{told}"


def _draw_debrief(result: "Debrief") -> None:
    from npucli.cli.render import draw, paragraph, status, table
    from npucli.cli.styled import Styled
    from npucli.drills.debrief.report_text import (
        cause_end,
        cause_name,
        cause_place,
        hint_cost,
        offset,
    )

    causes = [
        (
            offset(c.offset_s),
            cause_end(c),
            cause_place(c) + ("" if c.card is None else f", card {c.card}"),
            Styled((plain(f"{cause_name(c)}, a decoy"), "dim"))
            if c.decoy
            else Styled((plain(cause_name(c)), "bold"), plain(f". {c.effect}")),
        )
        for c in result.causes
    ]
    steps = [(step.command, step.why) for step in result.solution]
    grade = [
        (
            status("pass" if c.passed else "fail"),
            c.name + "*" * c.required,
            f"{c.points}/{c.max_points}" if c.max_points else "",
            c.reason,
        )
        for c in result.criteria
    ]
    worst = [run for run in result.runs if run.exit_code != 0] or result.runs
    word, style = ("PASSED", "bold green") if result.passed else ("NOT PASSED", "bold red")
    heading = f"\nDrill {result.name}, seed {result.seed}. Simulated times count from the page."
    draw(
        Styled((plain(result.title), "bold"), heading),
        table([">Struck", ">Ended", "~Where", "~What really happened"], causes),
        *(_spread(result.spread) if result.spread else []),
        _deeds(result),
        *([last_words(worst[-1])] if worst and (worst[-1].exit_code or not result.passed) else []),
        *([table(["A good solution", "~Why"], steps)] if steps else []),
        *([paragraph(result.lesson)] if result.lesson else []),
        table(["", "Criterion", ">Points", "~Why (* is required to pass)"], grade),
        Styled((word, style), f", {result.score} of 100{hint_cost(result)}."),
    )


def _spread(spread: "Spread") -> "list[RenderableType]":
    """A row for each leaf with a mark for each node, and then the failure's steps."""
    from itertools import groupby

    from npucli.cli.render import table
    from npucli.cli.styled import Styled
    from npucli.drills.debrief.report_text import ROLES, offset

    def named(places: list[str]) -> Styled:
        return Styled(*((f"X {p} ", "bold red") if p in spread.faulty else f"{p} " for p in places))

    shared = [*spread.spines, *spread.faulty_and_shared]
    rows = []
    for leaf, group in groupby(spread.nodes, lambda node: node.leaf):
        nodes = list(group)
        marks = ((f"{_MARKS[n.role][0]} {plain(n.name)}  ", _MARKS[n.role][1]) for n in nodes)
        racks = list(dict.fromkeys(node.rack for node in nodes))
        rows.append((named([leaf]), named(racks), Styled(*marks)))
    roles = {node.role for node in spread.nodes} | {"cause"}
    key = ", ".join(f"{_MARKS[role][0]} {told}" for role, told in ROLES.items() if role in roles)
    waves = [(offset(wave.offset_s), wave.where, wave.what) for wave in spread.waves]
    return [
        *([Styled("Shared by all: ", named(shared))] if shared else []),
        table(["Leaf", "Rack", "~Nodes"], rows),
        Styled((key, "dim")),
        table([">Time", "~Where", "~How it spread"], waves),
    ]


def _deeds(result: "Debrief") -> "RenderableType":
    from npucli.cli.render import table
    from npucli.cli.styled import Styled
    from npucli.drills.debrief.report_text import deeds, message, offset, place

    done = deeds(result)
    is_team = any(deed.actor for deed in done)
    rows = [
        [
            offset(deed.offset_s),
            *[deed.actor] * is_team,
            place(deed),
            Styled((plain(message(deed)), "dim" if deed.lane == "look" else "")),
        ]
        for deed in done[:_MOST_DEEDS]
    ]
    if len(done) > _MOST_DEEDS:
        rows.append([*[""] * (2 + is_team), f"and {len(done) - _MOST_DEEDS} more: see --html"])
    headers = [">Time", *["Who"] * is_team, "~Where", "~What was done"]
    return table(headers, rows) if rows else "Nothing was done."

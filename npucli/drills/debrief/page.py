"""The debrief as one HTML page, with no script. `page.html` lays it out."""

from pathlib import Path

from npucli.drills.debrief import cluster_map, plots, report_text
from npucli.drills.debrief.report import Debrief
from npucli.drills.grading.criteria import rounded
from npucli.drills.pages import rendering
from npucli.units import SECOND


def render(result: Debrief) -> bytes:
    template = Path(__file__).with_name("page.html")
    return rendering.render(
        template, result=result, plots=plots, cluster_map=cluster_map, words=report_text, took=_took
    )


def _took(seconds: float | None) -> str:
    return "never" if seconds is None else rounded(round(seconds * SECOND))

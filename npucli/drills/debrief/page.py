"""The debrief as one HTML page, with no script. `page.html` lays it out."""

from pathlib import Path

from npucli.drills.debrief import plots, report_text
from npucli.drills.debrief.report import Debrief
from npucli.drills.grading.criteria import rounded
from npucli.host.pages import render_page
from npucli.text import ranges
from npucli.units import SECOND


def render(result: Debrief) -> bytes:
    template = Path(__file__).with_name("page.html")
    return render_page(
        template, result=result, plots=plots, words=report_text, ranges=ranges, took=_took
    )


def _took(seconds: float | None) -> str:
    return "never" if seconds is None else rounded(round(seconds * SECOND))

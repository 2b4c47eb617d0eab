"""A run of chaos, or a comparison, as one HTML page with no script."""

from pathlib import Path

from npucli.drills.chaos import plots, report_text
from npucli.drills.chaos.comparison import Comparison
from npucli.drills.chaos.report import USES, ChaosReport
from npucli.drills.pages import rendering


def render(result: ChaosReport | Comparison) -> bytes:
    name = "report.html" if isinstance(result, ChaosReport) else "comparison.html"
    template = Path(__file__).with_name(name)
    return rendering.render(template, result=result, plots=plots, words=report_text, uses=USES)

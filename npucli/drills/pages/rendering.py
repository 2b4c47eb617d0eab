"""Filling a page's template. Python says where things go, and the template draws them as SVG."""

from pathlib import Path
from typing import Any

from npucli.drills.pages.scales import scale
from npucli.host.pages import render_page


def render(template: Path, **values: Any) -> bytes:
    return render_page(template, shared=Path(__file__).parent, scale=scale, **values)

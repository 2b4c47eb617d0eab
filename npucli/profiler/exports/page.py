"""One HTML page that needs nothing else. Its scripts, in `web/`, draw it from the report."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from npucli.host.pages import render_page
from npucli.profiler.exports.tracks import Instructions, tracks
from npucli.profiler.report import Profile

_TEMPLATE = Path(__file__).with_name("web") / "page.html"
_SCRIPTS = ("common.js", "summary.js", "timeline.js", "roofline.js", "table.js", "main.js")


def html_page(profiles: Sequence[Profile], details: Sequence[Instructions] = ()) -> bytes:
    runs = [
        {"profile": profile, "tracks": tracks(profile, details[number] if details else None)}
        for number, profile in enumerate(profiles)
    ]
    # Without a "<", no name can end the element that holds the data.
    data = msgspec.json.encode(runs).decode().replace("<", "\\u003c")
    return render_page(_TEMPLATE, scripts=_SCRIPTS, model=profiles[0].model, data=data)

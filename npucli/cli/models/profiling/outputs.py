"""The files that a report can be written to, for `npu profile` and `npu profile show`."""

import os
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from npucli.cli.base import App
from npucli.cli.options import with_options
from npucli.cli.outputs import Output, is_forced
from npucli.host.outputs import Kind
from npucli.host.writing import write_file

if TYPE_CHECKING:
    from npucli.profiler.exports.tracks import Instructions
    from npucli.profiler.report import Comparison, Profile

F = Callable[..., Any]

_OPTIONS = (
    click.option(
        "-o",
        "--output",
        type=Output(Kind.PROFILE, Kind.PROFILE_TABLE, Kind.PROFILE_PAGE),
        metavar="FILE.json",
        help="Save the report; or as .csv or .html, if FILE ends so.",
    ),
    click.option(
        "--trace",
        type=Output(Kind.TRACE),
        metavar="FILE.json",
        help="Write a Chrome trace, for Perfetto, with a track for each pipe.",
    ),
    click.option(
        "--html",
        type=Output(Kind.PROFILE_PAGE),
        metavar="FILE.html",
        help="Write one page with the timeline, a roofline and a table.",
    ),
    click.option(
        "--msprof",
        type=click.Path(),
        metavar="FOLDER",
        help="Write a capture in the real profiler's format.",
    ),
)


class Outputs(NamedTuple):
    output: str | None
    trace: str | None
    html: str | None
    msprof: str | None

    @property
    def _suffix(self) -> str:
        return os.path.splitext(self.output or "")[1].lower()

    @property
    def has_timeline(self) -> bool:
        return bool(self.trace or self.html or self._suffix == ".html")

    def check(self, profiles: int) -> None:
        """Refuse before the work the capture that `write` would refuse after it."""
        if self.msprof is None:
            return
        from npucli.profiler.exports.msprof import check_folder

        paths = [os.path.realpath(path) for path in self if path is not None]
        if not self.msprof or paths.count(os.path.realpath(self.msprof)) > 1:
            raise click.UsageError("Each output needs a name of its own.")
        if profiles > 1:
            raise click.UsageError("--msprof captures one run: give one chip and one batch.")
        check_folder(self.msprof, force=is_forced())

    def write(self, report: "Profile | Comparison", details: "Sequence[Instructions]" = ()) -> None:
        import msgspec

        from npucli.profiler.saved import profiles_in

        profiles, pages = profiles_in(report), [self.html]
        if self.msprof:
            from npucli.profiler.exports.msprof import write_capture

            write_capture(profiles[0], self.msprof, force=is_forced())
        if self.output and self._suffix == ".csv":
            from npucli.profiler.exports.spreadsheet import operator_table

            write_file(self.output, operator_table(profiles))
        elif self._suffix == ".html":
            pages.append(self.output)
        elif self.output:
            write_file(self.output, msgspec.json.format(msgspec.json.encode(report)) + b"\n")
        if self.trace:
            from npucli.profiler.exports.trace import chrome_trace

            write_file(self.trace, chrome_trace(profiles, details))
        for path in filter(None, pages):
            from npucli.profiler.exports.page import html_page

            write_file(path, html_page(profiles, details))


def output_options(function: F) -> F:
    """Add the options, and pass them on as `outputs`."""

    @wraps(function)
    def gathering(app: App, /, **given: Any) -> Any:
        outputs = Outputs(*(given.pop(name) for name in Outputs._fields))
        return function(app, outputs=outputs, **given)

    return with_options(_OPTIONS, gathering)

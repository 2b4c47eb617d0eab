"""The files that a report can be written to, for `npu profile` and `npu profile show`."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from npucli.cli.base import App
from npucli.errors import BadInput
from npucli.host.writing import write_file

if TYPE_CHECKING:
    from npucli.profiler.exports.tracks import Instructions
    from npucli.profiler.report import Comparison, Profile

F = Callable[..., Any]

_OPTIONS = (
    (("-o", "--output"), "FILE.json", "Save the report; or as .csv or .html, if FILE ends so."),
    (("--trace",), "FILE.json", "Write a Chrome trace, for Perfetto, with a track for each pipe."),
    (("--html",), "FILE.html", "Write one page with the timeline, a roofline and a table."),
    (("--msprof",), "FOLDER", "Write a capture in the real profiler's format."),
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

    def check(self, profiles: int, keeping: Iterable[str]) -> None:
        """Refuse before the work what `write` would refuse after it."""
        from npucli.host.writing import check_writable

        paths = [os.path.realpath(path) for path in self if path is not None]
        if "" in self or len(set(paths)) < len(paths):
            raise click.UsageError("Each output needs a name of its own.")
        if self.output and (os.path.isdir(self.output) or self.output.endswith(os.sep)):
            hint = "Name a .json file, or use --msprof for a folder like the real profiler's."
            raise BadInput(
                "bad_output", f"{self.output} is a folder, and --output takes a file.", hint
            )
        for path in filter(None, (self.output, self.trace, self.html)):
            check_writable(path, keeping=list(keeping))
        if self.msprof:
            from npucli.profiler.exports.msprof import check_folder

            if profiles > 1:
                raise click.UsageError("--msprof captures one run: give one chip and one batch.")
            check_folder(self.msprof)

    def write(self, report: "Profile | Comparison", details: "Sequence[Instructions]" = ()) -> None:
        import msgspec

        from npucli.profiler.saved import profiles_in

        profiles, pages = profiles_in(report), [self.html]
        if self.msprof:
            from npucli.profiler.exports.msprof import write_capture

            write_capture(profiles[0], self.msprof)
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

    for names, metavar, text in reversed(_OPTIONS):
        gathering = click.option(*names, type=click.Path(), metavar=metavar, help=text)(gathering)
    return gathering

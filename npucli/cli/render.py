"""Tables and lines for people. A cell that is a string is always shown as plain text."""

import sys
from collections.abc import Iterable, Sequence

import click
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from npucli.text import plain
from npucli.units import SECOND, format_duration

Cell = str | int | Text | None

# In a pipe nothing is wrapped, so that each row stays one line for grep and awk.
_PIPE_COLUMNS = 10_000
_PROSE_COLUMNS = 100
_LEAST_WRAPPED_COLUMNS = 8
# rich takes about a millisecond a row.
_MOST_RICH_ROWS = 500
_STYLES = {
    "green": "OK ready running pass loaded up finished",
    "yellow": "Warning warn minor stalled loading resetting isolated cordoned degraded WARNING",
    "red": "Alarm major hung unavailable fail failed down ERROR",
    "bold red": "Critical critical fatal halted lost",
    "magenta": "UNKNOWN queued",
}
_STYLE_OF = {word: style for style, words in _STYLES.items() for word in words.split()}
# The marks in our bars and maps, where the output is not UTF-8.
_AS_ASCII = str.maketrans("━┄█▒·", "#.#=.")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


class _Table(Table):
    # Any narrower, and a cell would be cut short.
    least_columns = 0


def console() -> Console:
    width = None if sys.stdout.isatty() else _PIPE_COLUMNS
    return _Console(width=width, highlight=False, markup=False, emoji=False)


def status(word: str) -> Text:
    """A state or a health, in its colour."""
    return Text(word, _STYLE_OF.get(word, ""))


def took(simulated_s: float) -> str:
    return f"It took {format_duration(round(simulated_s) * SECOND)} of simulated time."


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else Text("-" if cell is None else plain(str(cell)))


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> RenderableType:
    """A header that starts with `>` is right-aligned, and one with `~` may wrap."""
    cells = [[_text(cell) for cell in row] for row in rows]
    if len(cells) > _MOST_RICH_ROWS:
        return _long_table(headers, cells)
    drawn = _Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for place, header in enumerate(headers):
        widest = max([len(header.lstrip(">~")), *(row[place].cell_len for row in cells)])
        least = min(widest, _LEAST_WRAPPED_COLUMNS) if header.startswith("~") else widest
        drawn.least_columns += least + 2 * bool(place)
        drawn.add_column(
            Text(header.lstrip(">~")),
            justify="right" if header.startswith(">") else "left",
            no_wrap=not header.startswith("~"),
            overflow="fold" if header.startswith("~") else "ellipsis",
        )
    for row in cells:
        drawn.add_row(*row)
    return drawn


def device_table(
    headers: Sequence[str], rows: Iterable[tuple[str | None, Sequence[Cell]]], is_cluster: bool
) -> RenderableType:
    """Rows, each with its node. In a cluster, the nodes that have the same row share it."""
    if not is_cluster:
        return table(headers, [cells for _, cells in rows])
    from npucli.nodesets import compress

    alike: dict[tuple[str, ...], tuple[list[str], Sequence[Cell]]] = {}
    for node, cells in rows:
        alike.setdefault(tuple(map(str, cells)), ([], cells))[0].append(node or "")
    return table(
        ["~Node", *headers], [[compress(nodes), *cells] for nodes, cells in alike.values()]
    )


def _long_table(headers: Sequence[str], cells: list[list[Text]]) -> RenderableType:
    from rich.segment import Segment, Segments

    rows = [[header.lstrip(">~") for header in headers], *([c.plain for c in row] for row in cells)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.rjust if header.startswith(">") else str.ljust for header in headers]
    lines = (
        "  ".join(
            align(cell, width) for cell, width, align in zip(row, widths, aligns, strict=True)
        )
        for row in rows
    )
    return Segments([Segment(line.rstrip() + "\n") for line in lines])


def paragraph(text: str) -> RenderableType:
    """Prose, wrapped for reading even in a wide terminal or a pipe."""
    from textwrap import fill

    width = min(_PROSE_COLUMNS, console().width)
    lines = plain(text, lines=True).splitlines()
    return Text("\n".join(fill(line, width, break_on_hyphens=False) for line in lines))


def fields(pairs: Iterable[tuple[str, Cell]]) -> RenderableType:
    """Labels and their values, one a line."""
    drawn = Table(box=None, show_header=False, pad_edge=False)
    drawn.add_column(style="dim", no_wrap=True)
    drawn.add_column(overflow="fold")
    for label, value in pairs:
        drawn.add_row(Text(label), _text(value))
    return drawn


def draw(*parts: RenderableType) -> None:
    """Print parts with a blank line between them."""
    output = console()
    columns = output.width
    with output.capture() as captured:
        for index, part in enumerate(parts):
            if index:
                output.line()
            # The terminal folds the rows of a table that cannot fit, and no figure is lost.
            output.width = max(columns, part.least_columns if isinstance(part, _Table) else 0)
            output.print(Text(plain(part, lines=True)) if isinstance(part, str) else part)
    text = "\n".join(line.rstrip() for line in captured.get().splitlines())
    click.echo(text.translate(_AS_ASCII) if output.options.ascii_only else text, color=True)

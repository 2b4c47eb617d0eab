"""Tables and lines for people. A cell that is a string is always shown as plain text."""

import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

import click

from npucli.cli.app import wants_colour
from npucli.cli.styled import Styled, Table
from npucli.text import plain, ranges
from npucli.units import SECOND, format_duration

if TYPE_CHECKING:
    from rich.console import RenderableType

Cell = str | int | Styled | None

# In a pipe nothing is wrapped, so that each row stays one line for grep and awk.
_PIPE_COLUMNS = 10_000
_PROSE_COLUMNS = 100
# Folding takes about a millisecond a row.
_MOST_FOLDED_ROWS = 500
_STYLES = {
    "green": "OK ready running pass loaded up finished",
    "yellow": "Warning warn minor stalled loading resetting isolated cordoned degraded WARNING",
    "red": "Alarm major hung unavailable fail failed down ERROR",
    "bold red": "Critical critical fatal halted lost",
    "magenta": "UNKNOWN queued",
}
_STYLE_OF = {word: style for style, words in _STYLES.items() for word in words.split()}
# The marks in our tables, bars and maps, where the output is not UTF-8.
_AS_ASCII = str.maketrans("━┄█▒·─", "#.#=.-")


def screen_columns() -> int:
    if not sys.stdout.isatty():
        return _PIPE_COLUMNS
    import shutil

    return shutil.get_terminal_size().columns


@cache
def status(word: str) -> Styled:
    """A state or a health, in its colour."""
    return Styled((word, _STYLE_OF.get(word, "")))


def moment(time: str) -> str:
    """A time from `format_time`, to the second."""
    return f"{time[:19].replace('T', ' ')} UTC"


def took(simulated_s: float) -> str:
    return f"It took {format_duration(round(simulated_s) * SECOND)} of simulated time."


def _styled(cell: Cell) -> Styled:
    return cell if isinstance(cell, Styled) else Styled("-" if cell is None else plain(str(cell)))


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Table:
    return Table(headers, [[_styled(cell) for cell in row] for row in rows])


def device_table(
    headers: Sequence[str], rows: Iterable[tuple[str | None, Sequence[Cell]]], is_cluster: bool
) -> Table:
    """Rows, each with its node and led by its device. In a cluster, like ones share a row."""
    if not is_cluster:
        return table(headers, [cells for _, cells in rows])
    from npucli.nodesets import compress

    on_node: dict[tuple[object, ...], tuple[list[int], str, Sequence[Cell]]] = {}
    for node, cells in rows:
        devices = [cells[0]] if isinstance(cells[0], int) else []
        key = node, *map(str, cells[len(devices) :])
        on_node.setdefault(key, ([], node or "", cells))[0].extend(devices)
    alike: dict[tuple[str, ...], tuple[list[str], Sequence[Cell]]] = {}
    for devices, node, cells in on_node.values():
        row = [ranges(devices) if devices else cells[0], *cells[1:]]
        alike.setdefault(tuple(map(str, row)), ([], row))[0].append(node)
    return table(["~Node", *headers], [[compress(nodes), *row] for nodes, row in alike.values()])


def paragraph(text: str) -> Styled:
    """Prose, wrapped for reading even in a wide terminal or a pipe."""
    from textwrap import fill

    width = min(_PROSE_COLUMNS, screen_columns())
    lines = plain(text, lines=True).splitlines()
    return Styled("\n".join(fill(line, width, break_on_hyphens=False) for line in lines))


def fields(pairs: Iterable[tuple[str, Cell]]) -> Table:
    """Labels and their values, one a line."""
    rows = [[Styled((label, "dim")), _styled(value)] for label, value in pairs]
    return Table(["", "~"], rows, has_head=False)


def draw(*parts: "RenderableType") -> None:
    """Print parts with a blank line between them."""
    lines = "\n\n".join(map(_laid_out, parts)).split("\n")
    text = "\n".join(line.rstrip() for line in lines)
    is_unicode = (sys.stdout.encoding or "utf-8").lower().startswith("utf")
    click.echo(text if is_unicode else text.translate(_AS_ASCII), color=True)


def _laid_out(part: "RenderableType") -> str:
    columns, in_colour = screen_columns(), wants_colour(sys.stdout)
    if isinstance(part, str):
        part = Styled(plain(part, lines=True))
    if isinstance(part, Table):
        # The terminal folds the rows of a table that cannot fit, and no figure is lost.
        is_long = len(part.rows) > _MOST_FOLDED_ROWS
        columns = max(columns, part.columns if is_long else part.least_columns)
    if isinstance(part, Styled | Table) and part.columns <= columns:
        return part.laid_out(in_colour)
    from io import StringIO

    from rich.console import Console

    file = StringIO()
    Console(file=file, width=columns, force_terminal=in_colour, highlight=False).print(part)
    return file.getvalue().removesuffix("\n")

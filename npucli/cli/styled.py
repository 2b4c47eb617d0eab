"""Text with colours, and tables of it. They lay themselves out where they have room.

Importing rich would add a third to a quick command's time, so it only folds what is too wide.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    import rich.table
    from rich.text import Text

_GAP = "  "
_BAR_MARKS = "━┄█▒·"
_LEAST_FOLDED_COLUMNS = 8


def _columns(text: str) -> int:
    if text.strip(_BAR_MARKS).isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _painted(text: str, style: str) -> str:
    words = style.split()
    colour = next((word for word in words if word not in ("bold", "dim")), None)
    return click.style(text, colour, bold="bold" in words or None, dim="dim" in words or None)


class Styled:
    """Pieces of text. A pair has a style, which is `bold`, `dim`, a colour or several."""

    def __init__(self, *pieces: "str | tuple[str, str] | Styled") -> None:
        self._runs: list[tuple[str, str]] = []
        for piece in pieces:
            if isinstance(piece, Styled):
                self._runs += piece._runs
            else:
                self._runs.append((piece, "") if isinstance(piece, str) else piece)
        self._plain = "".join([text for text, _ in self._runs])
        self.columns = max(map(_columns, self._plain.split("\n")))

    def __str__(self) -> str:
        return self._plain

    def laid_out(self, in_colour: bool) -> str:
        if not in_colour:
            return self._plain
        return "".join(_painted(text, style) if style else text for text, style in self._runs)

    def __rich__(self) -> "Text":
        from rich.text import Text

        return Text.assemble(*self._runs)


class Table:
    """A header that starts with `>` is right-aligned, and one with `~` may fold."""

    def __init__(
        self, headers: Sequence[str], rows: list[list[Styled]], *, has_head: bool = True
    ) -> None:
        self._marks, self.rows = [header[:1] for header in headers], rows
        self._head = [Styled((header.lstrip(">~"), "bold")) for header in headers]
        self._has_head = has_head
        self._widths = [
            max([cell.columns for cell in column]) for column in zip(self._head, *rows, strict=True)
        ]
        self.columns = sum(self._widths) + len(_GAP) * (len(headers) - 1)

    @property
    def least_columns(self) -> int:
        """Any narrower, and a cell would be cut short."""
        folding = (w for w, mark in zip(self._widths, self._marks, strict=True) if mark == "~")
        return self.columns - sum(max(0, width - _LEAST_FOLDED_COLUMNS) for width in folding)

    def laid_out(self, in_colour: bool) -> str:
        def padded(cell: Styled, width: int, mark: str) -> str:
            text, room = cell.laid_out(in_colour), " " * (width - cell.columns)
            return room + text if mark == ">" else text + room

        def line(row: list[Styled]) -> str:
            return _GAP.join(map(padded, row, self._widths, self._marks))

        head = [line(self._head), "─" * self.columns] if self._has_head else []
        return "\n".join([*head, *map(line, self.rows)])

    def __rich__(self) -> "rich.table.Table":
        import rich.box
        import rich.table

        table = rich.table.Table(
            box=rich.box.SIMPLE_HEAD,
            show_header=self._has_head,
            show_edge=False,
            pad_edge=False,
            padding=(0, 1, 0, 0),
        )
        for header, mark in zip(self._head, self._marks, strict=True):
            table.add_column(
                header,
                justify="right" if mark == ">" else "left",
                no_wrap=mark != "~",
                overflow="fold" if mark == "~" else "ellipsis",
            )
        for row in self.rows:
            table.add_row(*row)
        return table

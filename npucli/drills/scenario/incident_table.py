"""A table of incidents, as people and spreadsheets save it: its rows, and its columns by name."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from unicodedata import normalize

from npucli.errors import BadInput

MOST_TITLE_ROWS = 10
_SAMPLED_LINES = 400

# Its line, and its cells.
Row = tuple[int, list[str]]


def read_rows(text: str, path: str, hint: str) -> Iterator[Row]:
    """Those that are neither empty nor comments."""
    lines = text.split("\n")
    delimiter = max(",;\t", key=lambda mark: sum(mark in line for line in lines[:_SAMPLED_LINES]))
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in ([normalize("NFKC", cell).strip() for cell in row] for row in reader):
            if any(cells) and not cells[0].startswith(("#", "```")):
                yield reader.line_num, cells
    except csv.Error as error:
        raise BadInput("bad_events", f"{path}, line {reader.line_num}: {error}.", hint) from None


def column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s()\[\]-]+", "_", cell.lower()).strip("_") for cell in cells]


def named_columns(cells: list[str], known: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """`known` has each column's spellings. Other columns, such as a remark, are passed over."""
    names = column_names(cells)
    return {
        key: names.index(found[0])
        for key, spellings in known.items()
        if (found := [spelling for spelling in spellings if spelling in names])
    }

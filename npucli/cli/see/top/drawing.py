"""The strokes of `npu top`: a box with titled rules, gauges and graphs."""

import sys
from collections.abc import Sequence

from rich.text import Text

_IS_UNICODE = "utf" in (getattr(sys.stdout, "encoding", None) or "utf-8").lower()
_LEVELS = " ▁▂▃▄▅▆▇█" if _IS_UNICODE else " __..--##"
_LINE, _SIDE, _FILLED, _EMPTY, _DOT = "─│━─·" if _IS_UNICODE else "-|#.."
_STROKE = "bright_black"
TOP, MIDDLE, BOTTOM = ("╭╮", "├┤", "╰╯") if _IS_UNICODE else ("++",) * 3
POINTER, DEGREES = ("▸", "°C") if _IS_UNICODE else (">", "C")
# A side of the box and its margin, left and right.
BOX_COLUMNS = 4


def fit(text: Text, columns: int) -> Text:
    text = text.copy()
    text.truncate(max(0, columns), overflow="ellipsis" if _IS_UNICODE else "crop", pad=True)
    return text


def row(text: Text, width: int) -> Text:
    sides = (f"{_SIDE} ", _STROKE), (f" {_SIDE}", _STROKE)
    return Text.assemble(sides[0], fit(text, width - BOX_COLUMNS), sides[1])


def titled(title: Text, columns: int, right: Text | None = None) -> Text:
    """A line that starts with a title, and ends with another if there is room."""
    line = Text.assemble(" ", fit(title, min(title.cell_len, columns - 2)), " ")
    has_room = right and line.cell_len + right.cell_len + 2 <= columns
    end = Text.assemble(" ", right, " ") if right and has_room else Text()
    return Text.assemble(line, (_LINE * (columns - line.cell_len - end.cell_len), _STROKE), end)


def rule(ends: str, inside: Text, width: int) -> Text:
    """A line across the box, of which `inside` is all but the ends."""
    return Text.assemble((ends[0], _STROKE), fit(inside, width - 2), (ends[1], _STROKE))


def gauge(share: float | None, columns: int, style: str) -> Text:
    filled = min(columns, max(1, round(share * columns))) if share else 0
    return Text.assemble((_FILLED * filled, style), (_EMPTY * (columns - filled), _STROKE))


def graph(points: Sequence[tuple[float | None, str]], columns: int, rows: int) -> list[Text]:
    """Bars of a share and a style each, the newest on the right. A dot is no reading."""
    steps, lines = len(_LEVELS) - 1, [Text() for _ in range(rows)]
    for share, style in [(None, "")] * (columns - len(points)) + [*points[-columns:]]:
        height = 0 if share is None else max(1, round(share * rows * steps))
        for level, line in enumerate(reversed(lines)):
            if bar := max(0, min(steps, height - level * steps)):
                line.append(_LEVELS[bar], style)
            else:
                line.append(" " if level else _DOT, None if level else _STROKE)
    return lines

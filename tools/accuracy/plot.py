"""Predicted against measured time, as one SVG picture."""

import math
from html import escape

from npucli.ops.tensors import Array
from tools.accuracy.scoring import Points

_COLUMNS, _SIDE, _LEFT, _TOP, _BOTTOM = 4, 190, 52, 30, 44
_OURS, _ROOFLINE, _INK = "#1565c0", "#e8a04c", "#333"
# More would only overprint, and make the file large.
_MAX_POINTS = 500


def _label(decade: int) -> str:
    unit = min(max(decade // 3, 0), 2)
    return f"{10.0 ** (decade - 3 * unit):g} {('us', 'ms', 's')[unit]}"


def _panel(name: str, points: Array) -> str:
    points = points[:: math.ceil(len(points) / _MAX_POINTS)]
    low, high = math.floor(math.log10(points.min())), math.floor(math.log10(points.max())) + 1

    def place(time_us: float) -> float:
        return (math.log10(time_us) - low) / (high - low) * _SIDE

    parts = [
        f'<text y="-9" font-size="13" font-weight="bold">{escape(name)}</text>',
        f'<path d="M0 0H{_SIDE}V{_SIDE}H0ZM0 {_SIDE}L{_SIDE} 0" fill="none" stroke="#bbb"/>',
    ]
    for decade in range(low, high + 1, 2 if high - low > 3 else 1):
        at, text = place(10.0**decade), _label(decade)
        parts.append(f'<text x="{at:.0f}" y="{_SIDE + 14}" text-anchor="middle">{text}</text>')
        parts.append(f'<text x="-4" y="{_SIDE - at + 4:.0f}" text-anchor="end">{text}</text>')
    for column, colour in ((2, _ROOFLINE), (1, _OURS)):
        dots = "".join(f"M{place(p[0]):.1f} {_SIDE - place(p[column]):.1f}h0" for p in points)
        parts.append(
            f'<path d="{dots}" stroke="{colour}" stroke-width="3" stroke-linecap="round"/>'
        )
    return "\n".join(parts)


def plot(points: Points) -> str:
    width, height = _LEFT + _SIDE + 14, _TOP + _SIDE + _BOTTOM
    legend = (
        f'<g font-size="13"><text y="60" fill="{_OURS}">● npu</text>'
        f'<text y="82" fill="{_ROOFLINE}">● fitted roofline</text>'
        '<text y="112">across: measured</text><text y="132">up: predicted, held out</text></g>'
    )
    panels = [*(_panel(name, own) for name, own in points.items()), legend]
    placed = "\n".join(
        f'<g transform="translate({index % _COLUMNS * width + _LEFT} '
        f'{index // _COLUMNS * height + _TOP})">{panel}</g>'
        for index, panel in enumerate(panels)
    )
    size = f"{_COLUMNS * width + 10} {math.ceil(len(panels) / _COLUMNS) * height}"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size}" font-family="sans-serif" '
        f'font-size="10" fill="{_INK}">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        f"{placed}\n</svg>\n"
    )

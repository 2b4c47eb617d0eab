"""Latency against load: the same requests at rising rates, and the picture of that."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from msgspec import structs

from npucli.llm.serving.deployment import Deployment
from npucli.llm.serving.load import Load, Outcome, Progress, Spread, simulate
from npucli.llm.serving.memory import account
from npucli.llm.serving.steps import StepCost
from npucli.text import plain

# Of the capacity.
SHARES = (0.05, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_WIDTH, _HEIGHT, _LEFT, _TOP, _GAP = 340, 230, 64, 74, 84
_COLOURS = {"p50": "#1565c0", "p99": "#d95f02"}


def sweep(
    deployment: Deployment, load: Load, capacity_per_s: float, progress: Progress
) -> Iterator[Outcome]:
    cost, memory = StepCost(deployment), account(deployment)
    for share in SHARES:
        at_rate = structs.replace(load, rate=share * capacity_per_s, concurrency=None)
        yield simulate(cost, memory, at_rate, deployment.layout.dp, progress)


def _ticks(most: float) -> list[float]:
    """Round figures from 0 to just past `most`."""
    decade = 10.0 ** math.floor(math.log10(most / 5))
    step = next(decade * size for size in (1, 2, 5, 10) if most <= 5 * decade * size * 1.001)
    return [step * number for number in range(math.ceil(most / step) + 1)]


def _panel(title: str, points: Sequence[tuple[float, Spread]]) -> Iterator[str]:
    across, up = _ticks(points[-1][0]), _ticks(max(spread.p99 for _, spread in points))

    def x(rate: float) -> str:
        return f"{rate / across[-1] * _WIDTH:.1f}"

    def y(time_ms: float) -> str:
        return f"{(1 - time_ms / up[-1]) * _HEIGHT:.1f}"

    yield f'<text y="-12" font-weight="bold">{title}, ms</text>'
    for tick in up:
        yield f'<path d="M0 {y(tick)}H{_WIDTH}" stroke="#ddd"/>'
        yield f'<text x="-8" y="{y(tick)}" dy="4" text-anchor="end">{tick:,.10g}</text>'
    for tick in across:
        yield f'<text x="{x(tick)}" y="{_HEIGHT + 18}" text-anchor="middle">{tick:.10g}</text>'
    yield f'<text x="{_WIDTH / 2}" y="{_HEIGHT + 38}" text-anchor="middle">requests a second</text>'
    for number, (name, colour) in enumerate(_COLOURS.items()):
        places = [f"{x(rate)} {y(getattr(spread, name))}" for rate, spread in points]
        pen = f'stroke="{colour}" stroke-linecap="round" fill="none"'
        yield f'<path d="M{"L".join(places)}" {pen} stroke-width="2"/>'
        yield f'<path d="M{"h0M".join(places)}h0" {pen} stroke-width="6"/>'
        yield f'<text x="{_WIDTH - 80 + 45 * number}" y="-12" fill="{colour}">● {name}</text>'


def plot(title: str, curve: Sequence[Outcome]) -> str:
    """An SVG picture."""
    panels = {
        "First token": [(each.rate or 0, each.ttft_ms) for each in curve],
        "Each later token": [(each.rate or 0, each.tpot_ms) for each in curve if each.tpot_ms],
    }
    drawn = [
        f'<g transform="translate({_LEFT + number * (_WIDTH + _GAP)} {_TOP})">\n'
        + "\n".join(_panel(name, points))
        + "\n</g>"
        for number, (name, points) in enumerate(panels.items())
        if points
    ]
    size = f"{_LEFT + 2 * _WIDTH + _GAP + 24} {_TOP + _HEIGHT + 52}"
    lines = [
        f'<svg class="npu-latency" xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size}"'
        ' font-family="sans-serif" font-size="12" fill="#333">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{_LEFT}" y="28" font-size="15">{escape(plain(title))} (simulated)</text>',
        *drawn,
        "</svg>\n",
    ]
    return "\n".join(lines)

"""The debrief page's pictures, as SVG. They take their colours from its style sheet."""

import math
import re
from collections.abc import Iterator
from html import escape
from itertools import groupby

from msgspec import Struct

from npucli.drills.debrief.report import Debrief, Moment, Stretch
from npucli.drills.debrief.report_text import cause_name, cause_place, deeds, offset
from npucli.text import plain

_TICKS_S = (10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
_COLOURS = 4
# In pixels: a lane of the overview, a character of its labels, and the room between two markers.
_LANE, _CHARACTER, _APART = 26, 7, 34
_MOST_LANES = 12
_LABEL_CHARACTERS = 18


def text(value: object) -> str:
    return escape(plain(str(value), lines=True))


class Axis(Struct, frozen=True):
    """Time from the page, between two x positions."""

    first_s: float
    last_s: float
    left: int
    right: int

    def x(self, time_s: float) -> float:
        share = (time_s - self.first_s) / max(1.0, self.last_s - self.first_s)
        return round(self.left + min(1, max(0, share)) * (self.right - self.left), 1)

    def labels(self, y: int, most: int) -> Iterator[str]:
        span_s = self.last_s - self.first_s
        every_s = next((s for s in _TICKS_S if span_s / s <= most), math.ceil(span_s / most))
        for tick in range(math.ceil(self.first_s / every_s), int(self.last_s // every_s) + 1):
            label = offset(tick * every_s) if tick else "page"
            x = min(self.x(tick * every_s), self.right - len(label) * _CHARACTER / 2)
            yield f'<text x="{x}" y="{y}" text-anchor="middle">{label}</text>'


def _axis(result: Debrief, left: int, right: int) -> Axis:
    times = [time_s for readings in result.sensors for time_s in readings.offset_s] or [0.0]
    return Axis(min(times), max(times), left, right)


def picture(width: int, height: int, label: str, marks: list[str]) -> str:
    box = f'width="{width}" viewBox="0 0 {width} {height}"'
    return f'<svg {box} role="img" aria-label="{label}">{"".join(marks)}</svg>'


def _actions(result: Debrief) -> list[Moment]:
    return [deed for deed in deeds(result) if deed.lane == "action"]


def overview(result: Debrief) -> str:
    """A lane for each fault, one for the numbered actions, and one for each job."""
    width, marks = 1100, list[str]()
    axis = _axis(result, 140, width - 4)
    lanes = [
        (cause_place(cause).replace(" of ", ", "), [_bar(axis, cause.offset_s, end_s, look, label)])
        for cause in result.causes[:_MOST_LANES]
        for end_s in [axis.last_s if cause.ended_offset_s is None else cause.ended_offset_s]
        for look in ["decoy" if cause.decoy else "fault"]
        for label in [cause_name(cause) + ", a decoy" * cause.decoy]
    ]
    lanes.append(("actions", list(_markers(axis, _actions(result)))))
    hit_first = sorted(result.jobs, key=lambda job: not any(s.trouble for s in job.stretches))
    lanes += [(job.name, list(_job_bars(axis, job.stretches))) for job in hit_first[:_MOST_LANES]]
    bottom = _LANE * len(lanes)
    for number, (name, drawn) in enumerate(lanes):
        short = name if len(name) <= _LABEL_CHARACTERS else name[: _LABEL_CHARACTERS - 1] + "…"
        label = f'<text class="name" x="{axis.left - 10}" y="15">{text(short)}</text>'
        marks.append(f'<g transform="translate(0 {number * _LANE})">{label}{"".join(drawn)}</g>')
    page = f'<path class="rule" d="M{axis.x(0)} 0V{bottom + 2}"/>'
    marks = [page, *marks, *axis.labels(bottom + 15, 12)]
    return picture(width, bottom + 20, "Faults, actions and jobs over time", marks)


def _bar(axis: Axis, start_s: float, end_s: float, look: str, label: str) -> str:
    x = axis.x(start_s)
    width = round(max(1.5, axis.x(end_s) - x), 1)
    bar = f'<rect class="{look}" x="{x}" y="1" width="{width}" height="20" rx="3">'
    needs = _CHARACTER * len(label) + 10
    if needs <= width:
        place = f'class="on-{look}" x="{x + 7}"'
    elif look in ("fault", "decoy") and x + width + needs <= axis.right:
        place = f'x="{x + width + 6}"'
    else:
        return f"{bar}<title>{text(label)}</title></rect>"
    return f'{bar}</rect><text {place} y="15">{text(label)}</text>'


def _job_bars(axis: Axis, stretches: list[Stretch]) -> Iterator[str]:
    for trouble, group in groupby(stretches, lambda stretch: stretch.trouble):
        run = list(group)
        look = "served" if trouble is None else "hurt" if run[0].speed_percent else "down"
        label = re.sub("^is |^runs at | of its speed$", "", trouble or "")
        yield _bar(axis, run[0].offset_s, run[-1].end_offset_s, look, label)


def _markers(axis: Axis, actions: list[Moment]) -> Iterator[str]:
    """Actions that would overlap share a marker."""
    groups: list[tuple[float, list[int]]] = []
    for number, action in enumerate(actions, 1):
        if not groups or axis.x(action.offset_s) - groups[-1][0] > _APART:
            groups.append((axis.x(action.offset_s), []))
        groups[-1][1].append(number)
    for x, numbers in groups:
        label = f"{numbers[0]}–{numbers[-1]}" if len(numbers) > 1 else str(numbers[0])
        half = max(10, _CHARACTER * len(label) / 2 + 5)
        yield f'<rect class="act" x="{x - half}" y="1" width="{2 * half}" height="20" rx="10"/>'
        yield f'<text class="on-act" x="{x}" y="15" text-anchor="middle">{label}</text>'


def sensors(result: Debrief) -> str:
    """Each reading of every device, with those of the faulty ones in colour."""
    causes = [cause for cause in result.causes if not cause.decoy] or result.causes[:1]
    devices = dict.fromkeys(
        c.device for c in causes if c.device is not None and c.node == result.sensors_node
    )
    looks = {device: f"c{number % _COLOURS}" for number, device in enumerate(devices)}
    keys = [(look, f"device {device}") for device, look in looks.items()]
    keys += [("other", "other devices" if looks else "devices")] * (
        len(looks) < len(result.sensors)
    )
    keys += [("strike", "a fault strikes"), ("deed", "an action")]
    legend = "".join(f'<span class="key {look}">{label}</span>' for look, label in keys)
    rules = [(cause.offset_s, "strike") for cause in causes]
    rules += [(action.offset_s, "deed") for action in _actions(result)]
    titles = {
        "temperature_c": "Temperature, °C",
        "power_w": "Power, W",
        "memory_percent": "Memory in use, %",
    }
    figures = "".join(
        f"<figure><figcaption>{title}</figcaption>{_plot(result, field, title, looks, rules)}"
        "</figure>"
        for field, title in titles.items()
    )
    gap = '<span class="quiet">A gap is a device that did not answer.</span>'
    return f'<p>{legend}{gap}</p><div class="columns">{figures}</div>'


def _plot(
    result: Debrief, field: str, title: str, looks: dict[int, str], rules: list[tuple[float, str]]
) -> str:
    width, height, top_y, base_y = 350, 170, 8, 148
    axis = _axis(result, 32, width - 4)
    values = [value for readings in result.sensors for value in getattr(readings, field) if value]
    peak = max(values, default=1.0)
    step = next(s for s in (10**n * m for n in range(12) for m in (1, 2.5, 5)) if 5 * s >= peak)
    steps = math.ceil(peak / step)

    def y(value: float) -> float:
        return round(base_y - value / (step * steps) * (base_y - top_y), 1)

    marks = list(axis.labels(height - 6, 5))
    for value in (step * n for n in range(steps + 1)):
        marks.append(f'<path class="grid" d="M{axis.left} {y(value)}H{axis.right}"/>')
        marks.append(f'<text x="27" y="{y(value) + 4}" text-anchor="end">{value:g}</text>')
    for x, look in dict.fromkeys((axis.x(time_s), look) for time_s, look in rules):
        marks.append(f'<path class="rule {look}" d="M{x} {top_y}V{base_y}"/>')
    for readings in sorted(result.sensors, key=lambda readings: readings.device in looks):
        path, pen = "", "M"
        for time_s, reading in zip(readings.offset_s, getattr(readings, field), strict=True):
            path += "" if reading is None else f"{pen}{axis.x(time_s)} {y(reading)}"
            pen = "M" if reading is None else "L"
        marks.append(f'<path class="line {looks.get(readings.device, "other")}" d="{path}"/>')
    return picture(width, height, title, marks)

"""Where things go in the debrief's plots. `pictures.html` draws them."""

import math
import re
from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct

from npucli.drills.debrief.report import CauseTold, Debrief, Moment, Readings, Stretch
from npucli.drills.debrief.report_text import cause_name, cause_place, deeds
from npucli.drills.pages.scales import Scale

_TICKS_S = (10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
_COLOURS = 4
# In pixels: a character of a label, and the room between two markers.
CHARACTER, _APART = 7, 34
_MOST_LANES = 12


class Bar(Struct, frozen=True):
    x: float
    width: float
    # Its class in the style sheet.
    look: str
    label: str


class Lane(Struct, frozen=True):
    name: str
    bars: list[Bar]


def time_scale(result: Debrief, left: int, right: int, most_ticks: int) -> Scale:
    """Seconds from the page."""
    times = [time_s for readings in result.sensors for time_s in readings.offset_s] or [0.0]
    first_s, span_s = min(times), max(1.0, max(times) - min(times))
    fitting = (every_s for every_s in _TICKS_S if span_s / every_s <= most_ticks)
    every_s = next(fitting, math.ceil(span_s / most_ticks))
    ticks = range(math.ceil(first_s / every_s), int((first_s + span_s) // every_s) + 1)
    return Scale(first_s, first_s + span_s, left, right, [tick * every_s for tick in ticks])


def actions(result: Debrief) -> list[Moment]:
    return [deed for deed in deeds(result) if deed.lane == "action"]


def lanes(result: Debrief, x: Scale) -> list[Lane]:
    """One for each fault, one for the numbered actions, and one for each job."""
    hit_first = sorted(result.jobs, key=lambda job: not any(s.trouble for s in job.stretches))
    return [
        *(_cause_lane(x, cause) for cause in result.causes[:_MOST_LANES]),
        Lane("actions", list(_markers(x, actions(result)))),
        *(Lane(job.name, list(_job_bars(x, job.stretches))) for job in hit_first[:_MOST_LANES]),
    ]


def _bar(x: Scale, start_s: float, end_s: float, look: str, label: str) -> Bar:
    return Bar(x.at(start_s), round(max(1.5, x.at(end_s) - x.at(start_s)), 1), look, label)


def _cause_lane(x: Scale, cause: CauseTold) -> Lane:
    end_s = x.last if cause.ended_offset_s is None else cause.ended_offset_s
    look, label = "decoy" if cause.decoy else "fault", cause_name(cause) + ", a decoy" * cause.decoy
    name = cause_place(cause).replace(" of ", ", ")
    return Lane(name, [_bar(x, cause.offset_s, end_s, look, label)])


def _job_bars(x: Scale, stretches: list[Stretch]) -> Iterator[Bar]:
    for trouble, group in groupby(stretches, lambda stretch: stretch.trouble):
        run = list(group)
        look = "served" if trouble is None else "hurt" if run[0].speed_percent else "down"
        label = re.sub("^is |^runs at | of its speed$", "", trouble or "")
        yield _bar(x, run[0].offset_s, run[-1].end_offset_s, look, label)


def _markers(x: Scale, done: list[Moment]) -> Iterator[Bar]:
    """Actions that would overlap share a marker."""
    groups: list[tuple[float, list[int]]] = []
    for number, action in enumerate(done, 1):
        if not groups or x.at(action.offset_s) - groups[-1][0] > _APART:
            groups.append((x.at(action.offset_s), []))
        groups[-1][1].append(number)
    for middle, numbers in groups:
        label = f"{numbers[0]}–{numbers[-1]}" if len(numbers) > 1 else str(numbers[0])
        half = max(10, CHARACTER * len(label) / 2 + 5)
        yield Bar(middle - half, 2 * half, "act", label)


def _telling(result: Debrief) -> list[CauseTold]:
    return [cause for cause in result.causes if not cause.decoy] or result.causes[:1]


def device_looks(result: Debrief) -> dict[int, str]:
    """A colour for each faulty device."""
    here = (cause for cause in _telling(result) if cause.node == result.sensors_node)
    devices = dict.fromkeys(cause.device for cause in here if cause.device is not None)
    return {device: f"c{number % _COLOURS}" for number, device in enumerate(devices)}


def rules(result: Debrief, x: Scale) -> list[tuple[float, str]]:
    """Where a fault struck or somebody acted, each with its look."""
    strikes = ((x.at(cause.offset_s), "strike") for cause in _telling(result))
    done = ((x.at(action.offset_s), "deed") for action in actions(result))
    return list(dict.fromkeys([*strikes, *done]))


def values(result: Debrief, field: str) -> list[float]:
    return [value for readings in result.sensors for value in getattr(readings, field) if value]


def curve(readings: Readings, field: str, x: Scale, y: Scale) -> str:
    """A path with a gap where the device did not answer."""
    path, pen = "", "M"
    for time_s, value in zip(readings.offset_s, getattr(readings, field), strict=True):
        path += "" if value is None else f"{pen}{x.at(time_s)} {y.at(value)}"
        pen = "M" if value is None else "L"
    return path

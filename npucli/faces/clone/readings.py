"""Fitting the model of power and heat to one sample of a real host.

A real chip's AI Core figure says little about its draw. So the load that the model runs on is
taken from the watts, the figure that is shown is kept with the process, and what is left over is
each chip's own offset. When a process ends, its chip falls back to an ordinary idle.
"""

from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from npucli.catalog.chips import Chip
from npucli.driver import heat
from npucli.faces.clone.table import ChipRows

# Idle chips in the captures draw up to this multiple of the usual.
_IDLE_SPREAD = 1.25
_HEADROOM_C = 5
_LEAST_RISE_C = 5


class Fit(Struct, frozen=True, kw_only=True):
    load_percent: int
    power_offset_w: float
    temperature_offset_c: float


def fit_readings(chip: Chip, rows: list[ChipRows], working: list[bool]) -> tuple[Chip, list[Fit]]:
    """`working` says which chips have a process to bear a load."""
    watts = _chip_watts(chip, rows, working)
    loads = [
        _load_percent(chip, row.whole("aicore"), draw_w) if works else 0
        for row, draw_w, works in zip(rows, watts, working, strict=True)
    ]
    temperatures = [row.number("temp") if row.answers else None for row in rows]
    chip = _with_cooling(chip, [(s, c) for s, c in zip(loads, temperatures, strict=True) if c])
    fits = []
    for load, draw_w, read_c in zip(loads, watts, temperatures, strict=True):
        model_w = heat.power_w(chip, load / 100)
        model_c = heat.settles_at_c(chip, model_w, heat.Cooling())
        fits.append(
            Fit(
                load_percent=load,
                power_offset_w=0.0 if draw_w is None else draw_w - model_w,
                temperature_offset_c=0.0 if read_c is None else read_c - model_c,
            )
        )
    return chip, fits


def _chip_watts(chip: Chip, rows: list[ChipRows], working: list[bool]) -> list[float | None]:
    if chip.power.metered != "card":
        return [r.power_w if r.answers and chip.power.metered == "chip" else None for r in rows]
    # The card's reading is shared out: what is above idle goes to the chips that work.
    watts: list[float | None] = []
    for index, row in enumerate(rows):
        card = [
            i for i, other in enumerate(rows) if other.place[0] == row.place[0] and other.answers
        ]
        card_w = rows[card[0]].power_w if row.answers else None
        bearers = [i for i in card if working[i] and rows[i].whole("aicore")]
        bearers = bearers or [i for i in card if working[i]] or card
        if card_w is None:
            watts.append(None)
            continue
        idle_w = min(chip.power.idle_w, card_w / len(card))
        watts.append(idle_w + (index in bearers) * (card_w - idle_w * len(card)) / len(bearers))
    return watts


def _load_percent(chip: Chip, aicore_percent: int, draw_w: float | None) -> int:
    power = chip.power
    if draw_w is None:
        return min(100, aicore_percent)
    if not aicore_percent and draw_w < _IDLE_SPREAD * power.idle_w:
        return 0
    return min(100, max(1, round(100 * (draw_w - power.idle_w) / (power.max_w - power.idle_w))))


def _with_cooling(chip: Chip, samples: list[tuple[int, int]]) -> Chip:
    """The chip with this host's cooling, from each chip's load and temperature."""
    if not samples:
        return chip
    thermal = chip.thermal
    idle = [read_c for load, read_c in samples if not load]
    busy = [(load / 100, read_c) for load, read_c in samples if load]
    coolest_c, hottest_c = min(c for _, c in samples), max(c for _, c in samples)
    idle_c = fmean(idle) if idle else min(thermal.idle_c, coolest_c - _LEAST_RISE_C)
    rise_c = thermal.full_load_c - thermal.idle_c
    if busy and max(load for load, _ in busy) > 0.2:
        # The least-squares slope through the idle point.
        rise_c = sum(load * (c - idle_c) for load, c in busy) / sum(load**2 for load, _ in busy)
    idle_c = max(-40.0, idle_c)
    # The limits are ours, and a chip that is seen above them has shown them too low.
    shift_c = max(0.0, hottest_c + _HEADROOM_C - thermal.throttle_c)
    thermal = replace(
        thermal,
        inlet_c=min(thermal.inlet_c, idle_c - _LEAST_RISE_C),
        idle_c=idle_c,
        full_load_c=min(200, idle_c + max(_LEAST_RISE_C, rise_c)),
        throttle_c=thermal.throttle_c + shift_c,
        memory_alarm_c=thermal.memory_alarm_c + shift_c,
        alarm_c=thermal.alarm_c + shift_c,
        shutdown_c=thermal.shutdown_c + shift_c,
    )
    return replace(chip, thermal=thermal)

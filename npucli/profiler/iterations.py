"""The same model again and again: L2 warms up, the chip heats, and the clock may fall."""

import math
from dataclasses import replace

from msgspec import structs

from npucli.compiler.codegen import Schedule
from npucli.driver import heat
from npucli.errors import StateError
from npucli.profiler.operators import ms
from npucli.profiler.placement import Placed, latest
from npucli.profiler.report import Iterations, Phase


def draws_w(placed: Placed, schedules: list[Schedule]) -> list[float]:
    """Each rank's mean power over one run."""
    chip, time_us = placed.placement.chip, latest(schedules) or 1
    return [
        heat.power_w(chip, own.load * own.time_us / time_us, now.clock_mhz / chip.cores.clock_mhz)
        for own, now in zip(schedules, placed.placement.conditions, strict=True)
    ]


def iterate(placed: Placed, cold: list[Schedule], count: int, *, events: bool) -> Iterations:
    """Runs between two changes of a clock are all alike, so any count takes a few schedules."""
    chip, outlooks = placed.placement.chip, list(placed.placement.outlooks)
    if not outlooks:
        message = "A drill is running, and a trainee may not foresee how its devices will heat."
        raise StateError("forbidden", message, "Leave out --iterations, or add --chip.")
    limit_c, loads = chip.thermal.throttle_c, [schedule.load for schedule in cold]
    phases: list[Phase] = []
    left, total_us, energy_j = count, 0.0, 0.0
    while left:
        schedules = cold
        if phases:
            clocks = [
                round(chip.cores.clock_mhz * outlook.clock_share(chip, load))
                for outlook, load in zip(outlooks, loads, strict=True)
            ]
            placed = replace(placed, placement=placed.placement.at_clocks(clocks))
            # Weights that L2 cannot keep until the next run are let go, as in the cold one.
            both = (placed.schedule(warm=warm, events=events) for warm in (True, False))
            schedules = min(both, key=latest)
        time_us = latest(schedules)
        curves = [o.curve(chip, load) for o, load in zip(outlooks, loads, strict=True)]
        crossings = [curve.crossing([limit_c], 0) for curve in curves]
        until = [math.ceil(at / time_us) if at and time_us else left for at in crossings]
        runs = min(left, *until) if phases else 1
        # A rank that reached the throttle point stays there.
        reached = [
            limit_c if at and at <= runs * time_us else curve.at(round(runs * time_us))
            for curve, at in zip(curves, crossings, strict=True)
        ]
        outlooks = [structs.replace(o, now_c=c) for o, c in zip(outlooks, reached, strict=True)]
        clock = round(min(now.clock_mhz for now in placed.placement.conditions))
        phase = Phase(
            name="cold" if not phases else "warm" if clock >= chip.cores.clock_mhz else "throttled",
            iterations=runs,
            time_ms=ms(time_us),
            clock_mhz=clock,
            end_temperature_c=round(max(reached), 1),
        )
        # One rank may reach its throttle point without slowing the run.
        if phases and (phases[-1].name, phases[-1].time_ms) == (phase.name, phase.time_ms):
            phase = structs.replace(phase, iterations=runs + phases.pop().iterations)
        phases.append(phase)
        left, total_us = left - runs, total_us + runs * time_us
        energy_j += sum(draws_w(placed, schedules)) * runs * time_us / 1e6
    return Iterations(
        count=count,
        total_ms=ms(total_us),
        mean_ms=ms(total_us / count),
        energy_j=round(energy_j, 6),
        phases=tuple(phases),
    )

"""How a debrief is put into words, the same in a terminal and on the page."""

from itertools import groupby

from msgspec.structs import replace

from npucli.drills.debrief.report import CauseTold, Debrief, Moment
from npucli.drills.grading.criteria import HINT_POINTS
from npucli.sip import decoding


def offset(seconds: float) -> str:
    """Time from the page, such as +12:05 or -1:00:30."""
    minutes, rest = divmod(round(abs(seconds)), 60)
    clock = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{'-' if round(seconds) < 0 else '+'}{clock}:{rest:02}"


def cause_name(cause: CauseTold) -> str:
    event = decoding.find_event(cause.kind)
    return f"{cause.kind} ({event.name if event else cause.variant})"


def counted(moment: Moment) -> str:
    times = f" ({moment.count} times)" * (moment.count > 1)
    return f"{moment.message}{times}" + " (a decoy)" * moment.decoy


def hint_cost(result: Debrief) -> str:
    return f", after {HINT_POINTS * result.hints_taken} for hints" * bool(result.hints_taken)


def deeds(result: Debrief) -> list[Moment]:
    """What the operators did. One person's looks within a minute are told as one."""
    own = (moment for moment in result.timeline if moment.lane in ("action", "look"))
    told: list[Moment] = []
    for (lane, *_), group in groupby(own, lambda m: (m.lane, m.actor, m.offset_s // 60)):
        moments = list(group)
        if lane == "look" and len(moments) > 1:
            what = dict.fromkeys(moment.message.removeprefix("read ") for moment in moments)
            devices = sorted({device for moment in moments for device in moment.devices})
            message = f"read {', '.join(what)}"
            moments = [replace(moments[0], devices=devices, message=message, count=1)]
        told += moments
    return told

"""How a debrief is put into words, the same in a terminal and on the page."""

from collections.abc import Iterable
from functools import reduce
from itertools import groupby

from msgspec.structs import replace

from npucli.drills.debrief.report import CauseTold, Debrief, Moment, joined
from npucli.drills.debrief.spread import NodeTold, Role
from npucli.drills.grading.criteria import HINT_POINTS
from npucli.nodesets import compress
from npucli.sip import decoding
from npucli.text import ranges

ROLES: dict[Role, str] = {
    "cause": "the cause",
    "under": "under the cause",
    "job": "sound, but its job was hurt",
    "well": "not hit",
}


def offset(seconds: float) -> str:
    """Time from the page, such as +12:05 or -1:00:30."""
    minutes, rest = divmod(round(abs(seconds)), 60)
    clock = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{'-' if round(seconds) < 0 else '+'}{clock}:{rest:02}"


def cause_name(cause: CauseTold) -> str:
    event = decoding.find_event(cause.kind)
    return f"{cause.kind} ({event.name if event else cause.variant})"


def cause_place(cause: CauseTold) -> str:
    device = None if cause.device is None else f"device {cause.device}"
    return cause.place or " of ".join(filter(None, [device, cause.node])) or "the server"


def cause_end(cause: CauseTold) -> str:
    if cause.ended_offset_s is None:
        return "has its ticket" if cause.has_ticket else "never"
    return offset(cause.ended_offset_s)


def node_set(names: Iterable[str]) -> str:
    return compress(sorted(names, key=lambda name: (len(name), name)))


def place(moment: Moment) -> str:
    """Such as "node-[0-3] device 2"."""
    devices = f"device {ranges(moment.devices)}" * bool(moment.devices)
    return f"{node_set(moment.nodes)} {devices}".strip()


def fate(node: NodeTold) -> str:
    """What a node ran, and how it was left."""
    before, after = (", ".join(jobs) or "idle" for jobs in (node.jobs_before, node.jobs_after))
    after = "out" if node.left_out_of_service and not node.jobs_after else after
    return before if before == after else f"{before} → {after}"


def message(moment: Moment) -> str:
    times = f" ({moment.count} times)" * (moment.count > max(1, len(moment.nodes)))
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
            read = f"read {', '.join(what)}"
            moments = [replace(reduce(joined, moments), message=read, count=1)]
        told += moments
    return told

"""Which finding explains each process's failure, and which process failed first."""

from functools import cmp_to_key

from msgspec import Struct

from npucli.catalog.software_codes import Standing, kinds
from npucli.faces.triage.processes import Finding, Process
from npucli.faces.triage.times import Stamp

_ORDER: tuple[Standing, ...] = ("cause", "suspect", "victim", "vague", "wrapper", "notice")
# One failure reaches all the layers of a process within this time (ours).
_ONE_FAILURE_S = 60
# Many stamps have whole seconds only.
_STAMP_STEP_S = 1


class Failure(Struct, frozen=True):
    process: Process
    # What tells most, and the code to name it by. They differ where words tell more than a code.
    reason: Finding
    headline: Finding
    stamp: Stamp | None

    @property
    def standing(self) -> Standing:
        return self.reason.clue.kind.standing

    @property
    def device(self) -> int | None:
        return self.process.device if self.reason.device is None else self.reason.device


def explain(process: Process) -> Failure:
    findings = list(process.findings.values())
    first = min(findings, key=lambda finding: _ORDER.index(finding.clue.kind.standing))
    standing = first.clue.kind.standing
    near = [finding for finding in findings if _is_near(finding, first)]
    reason = min((f for f in near if f.clue.kind.standing == standing), key=_tells_less)
    fitting = ("cause", "vague") if standing == "cause" else (standing,)
    codes = [f for f in near if f.clue.is_code and f.clue.kind.standing in fitting]
    headline = reason if reason.clue.is_code else min(codes, key=_tells_less, default=reason)
    stamps = [f.stamp for f in near if f.stamp and f.clue.kind.standing in fitting]
    stamps = [stamp for stamp in stamps if stamp.is_precise] or stamps
    return Failure(process, reason, headline, min(stamps, key=_by_time, default=None))


def _is_near(finding: Finding, first: Finding) -> bool:
    if len({finding.device, first.device} - {None}) > 1:
        return False
    apart_s = finding.stamp.since(first.stamp) if finding.stamp and first.stamp else 0
    return abs(apart_s) <= _ONE_FAILURE_S


def _tells_less(finding: Finding) -> tuple[int, bool, bool]:
    clue = finding.clue
    return list(kinds()).index(clue.kind_name), not clue.known, not clue.is_code


def _compare(stamp: Stamp, other: Stamp) -> int:
    apart_s = stamp.since(other)
    return (apart_s > 0) - (apart_s < 0)


_by_time = cmp_to_key(_compare)


def in_order(failures: list[Failure]) -> list[Failure]:
    """By time where all have one, else as the logs were given and their lines stand."""
    timed = [(failure.stamp, failure) for failure in failures if failure.stamp]
    if len(timed) == len(failures):
        return [failure for _, failure in sorted(timed, key=lambda pair: _by_time(pair[0]))]
    places = {id(failure.process.log): 0 for failure in failures}
    places = {log: place for place, log in enumerate(places)}
    return sorted(failures, key=lambda f: (places[id(f.process.log)], f.reason.line_number))


def first_failure(failures: list[Failure]) -> Failure:
    """A process that failed by itself comes before all that waited, whatever their clocks say."""
    standing = min((failure.standing for failure in failures), key=_ORDER.index)
    leader = in_order([failure for failure in failures if failure.standing == standing])[0]
    earlier = [f for f in failures if f.standing == "vague" and _set_off(f, leader)]
    return in_order(earlier)[0] if earlier else leader


def _set_off(vague: Failure, leader: Failure) -> bool:
    """Whether a failure that gives no reason came early enough to be behind the leading one."""
    if vague.stamp and leader.stamp:
        lead_s = leader.stamp.since(vague.stamp)
        if leader.standing == "victim":
            # A launcher has no rank, and fails as soon as its workers have.
            return lead_s > (_STAMP_STEP_S if vague.process.rank is None else -_STAMP_STEP_S)
        # Long before, it is more likely an error that the program caught.
        return vague.process.rank is not None and _STAMP_STEP_S < lead_s <= _ONE_FAILURE_S
    if vague.process.log is leader.process.log:
        return leader.standing == "victim" and vague.reason.line_number < leader.reason.line_number
    return leader.standing == "victim" and vague.process.rank is not None

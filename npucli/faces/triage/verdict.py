"""One answer for a code, or for all the logs of a job."""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import asdict, replace

from npucli.catalog.software_codes import Blame
from npucli.faces.triage import ranking
from npucli.faces.triage.clues import NOTHING, UNEXPLAINED, Clue
from npucli.faces.triage.lines import tidy
from npucli.faces.triage.logs import Log, blocks
from npucli.faces.triage.memory import explain_memory
from npucli.faces.triage.processes import Process, Sorter, key_of, share_identities
from npucli.faces.triage.ranking import Failure
from npucli.faces.triage.sieve import sift
from npucli.host.reading import decode_text
from npucli.text import counted, ranges

_MOST_QUOTED = 400
# The ranks of a rack. With more, the logs are more likely incomplete.
_MOST_NAMED = 64
_BLAME = {
    "hardware": "It points to the hardware.",
    "software": "It points to the software.",
    None: "This alone does not tell hardware from software.",
}


class Match(Struct, frozen=True):
    text: str
    family: str
    name: str
    description: str
    advice: str
    known: bool


class Evidence(Struct, frozen=True):
    file: str
    line: int
    text: str


class Explanation(Struct, frozen=True, kw_only=True):
    """The fields of a row of `npu errors`, with None for all that a code does not tell."""

    node: str | None = None
    device: int | None = None
    name: str
    event_id: str | None = None
    raw: str | None = None
    source: int | None = None
    source_name: str | None = None
    code: int | None = None
    severity: str | None = None
    severity_level: int | None = None
    action: str | None = None
    handling: str | None = None
    description: str
    advice: str
    count: int | None = None
    first_seen: str | None = None
    last_seen: str | None = None
    active: bool | None = None


class Verdict(Explanation, frozen=True, kw_only=True):
    known: bool
    verdict: str
    rank: int | None = None
    pid: int | None = None
    blame: Blame | None = None
    evidence: Evidence | None = None
    matches: list[Match]


def explanation(clue: Clue) -> Explanation:
    if clue.event is None:
        return Explanation(name=clue.name, description=clue.description, advice=clue.advice)
    told = replace(Explanation(**asdict(clue.event)), advice=clue.advice)
    if not clue.has_severity:
        untold = ("raw", "source", "code", "severity", "severity_level", "action")
        told = replace(told, **dict.fromkeys(untold))
    return told if clue.known else replace(told, handling=None)


def judge_code(clue: Clue) -> Verdict:
    return Verdict(
        **asdict(explanation(clue)),
        known=clue.known,
        verdict=f"{_titled(clue)} {clue.advice}",
        blame=clue.kind.blame,
        matches=_matches([clue] if clue.text else []),
    )


def judge_logs(logs: list[Log], on_read: Callable[[int], None] = lambda size: None) -> Verdict:
    """`on_read` is told of each run of bytes that has been read."""
    processes: list[Process] = []
    for log in logs:
        sorter = Sorter(log)
        sift(_reported(blocks(log), on_read), sorter.read)
        processes += sorter.processes()
    share_identities(processes)
    failures = [ranking.explain(process) for process in processes if process.findings]
    if not failures:
        return judge_code(NOTHING)
    first = ranking.first_failure(failures)
    silent, suspect = _silent(first, failures, processes)
    reason, log = first.reason.clue, first.process.log
    details, advice = list(_details(first)), reason.advice
    memory = reason.kind_name == "out-of-memory" and first.process.facts.get("memory")
    if memory and (explained := explain_memory(memory)):
        details, advice = [*details, explained[0]], explained[1]
    blame = reason.kind.blame
    pointer = [f"No timeout comes from rank {ranges(silent)}: look there first."] * bool(silent)
    alike = {_identity(f.process) for f in failures if f.reason.clue.name == reason.name}
    is_spread = reason.kind_name == "not-a-number" and len(alike) > 1
    if is_spread:
        details.append(f"{len(alike)} ranks report it. All-reduce spreads it, so none is blamed.")
    sentences = [
        *(pointer if suspect else []),
        _place(first) * (not is_spread) + _titled(first.headline.clue, reason),
        *details,
        *([_BLAME[blame]] if first.standing != "notice" else []),
        *_others(first, failures),
        *([] if suspect else pointer),
        advice,
    ]
    quoted = tidy(decode_text(first.reason.line, log.name, lossy=True))[:_MOST_QUOTED]
    told = replace(
        explanation(first.headline.clue),
        device=suspect.device if suspect else first.device,
        advice=advice,
        first_seen=first.stamp.text if first.stamp else None,
    )
    found = (f.clue for p in (first.process, *processes) for f in p.findings.values())
    verdict = Verdict(
        **asdict(told),
        known=reason.known,
        verdict=" ".join(sentences),
        rank=(suspect or first.process).rank,
        pid=(suspect or first.process).pid,
        blame=blame,
        evidence=Evidence(log.name, first.reason.line_number, quoted),
        matches=_matches(clue for clue in found if clue is not UNEXPLAINED),
    )
    return replace(verdict, rank=None, pid=None, device=None) if is_spread else verdict


def _reported(runs: Iterable[bytes], on_read: Callable[[int], None]) -> Iterator[bytes]:
    for run in runs:
        on_read(len(run))
        yield run


def _matches(found: Iterable[Clue]) -> list[Match]:
    first_of_each: dict[str, Clue] = {}
    for clue in found:
        first_of_each.setdefault(key_of(clue), clue)
    return [
        Match(clue.text, clue.family, clue.name, clue.description, clue.advice, clue.known)
        for clue in first_of_each.values()
    ]


def _titled(headline: Clue, reason: Clue | None = None) -> str:
    description = (reason or headline).description
    if not headline.is_code:
        return description
    is_named = headline.known and headline.name != headline.text
    return f"{headline.text}{f' ({headline.name})' if is_named else ''}. {description}"


def _who(failure: Failure) -> str:
    numbers = {"rank": failure.process.rank, "device": failure.device}
    return ", ".join(f"{what} {number}" for what, number in numbers.items() if number is not None)


def _place(failure: Failure) -> str:
    return f"{_who(failure).capitalize()}: " if _who(failure) else ""


def _details(failure: Failure) -> Iterator[str]:
    facts = failure.process.facts
    if failure.standing == "victim":
        if "collective" in facts:
            yield f"The collective was {facts['collective']}."
        peer = f"rank {facts['peer']}" if "peer" in facts else "a peer that the log does not name"
        if failure.reason.clue.kind_name == "peer":
            yield f"It waited for {peer}."
        return
    if "chip" in facts and "core" in facts:
        yield f"It was on chip {facts['chip']}, core {facts['core']}."
    if "core_says" in facts:
        yield f'The core says: "{facts["core_says"]}".'
    if "operator" in facts:
        yield f"The operator is {facts['operator']}."


def _others(first: Failure, failures: list[Failure]) -> Iterator[str]:
    """What the rest of the job's processes add."""
    rest = [f for f in failures if _identity(f.process) != _identity(first.process)]
    rivals = [failure for failure in rest if failure.standing == first.standing == "cause"]
    if rivals:
        how = "in time" if all(f.stamp for f in (first, *rivals)) else "as given, for want of times"
        yield f"It is the first of {len(rivals) + 1} failures, ordered {how}."
    victims = {_identity(f.process) for f in rest if f.standing == "victim"}
    if victims:
        yield f"{counted(len(victims), 'other process')} only waited."
    hardware = [f for f in rest if f.reason.clue.kind.blame == "hardware"]
    if hardware and first.reason.clue.kind.blame != "hardware":
        fault = ranking.in_order(hardware)[0]
        where = _who(fault) or fault.process.log.name
        yield f"The logs also show a hardware fault: {fault.headline.clue.name} ({where})."


def _identity(process: Process) -> int | Process:
    """A rank writes both to its console and to its plog."""
    return process if process.rank is None else process.rank


def _silent(
    first: Failure, failures: list[Failure], processes: list[Process]
) -> tuple[list[int], Process | None]:
    """A rank that hung or lost its host writes no error, while all the others wait for it.

    This gives those ranks, and the first one's process if its log is there to show its silence.
    """
    waiting = [failure.process for failure in failures if failure.standing == "victim"]
    if first.standing != "victim" or len({*map(_identity, waiting)}) < 2:
        return [], None
    reporting = {process.rank for process in waiting}
    awaited = {int(process.facts["peer"]) for process in waiting if "peer" in process.facts}
    given = {process.rank for process in processes}
    silent = {rank for rank in (given - reporting or awaited - reporting) if rank is not None}
    ranks = sorted(silent & awaited or silent)
    if not 0 < len(ranks) <= _MOST_NAMED:
        return [], None
    return ranks, next((process for process in processes if process.rank == ranks[0]), None)

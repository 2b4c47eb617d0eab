"""One line of a log: its clues, who wrote it, and the facts around a failure."""

import re
from collections.abc import Iterator
from functools import cache

from msgspec import Struct

from npucli.catalog.event_ids import is_event_id
from npucli.catalog.log_messages import load_messages
from npucli.faces.triage import clues
from npucli.faces.triage.clues import Clue
from npucli.faces.triage.times import Stamp, read_stamp

# Besides the known codes and messages, a line is read if it has one of these.
MARKS = (
    *("[ERROR]", "[CRITICAL]", "Error: ", "Exception: ", "Error\n", "[PID:", "ERR0"),
    *("error code", "Error Code", "error_code", "ErrCode", "runtime result", "retCode", "errno:"),
    *("event_id", "EventID", "hex code", "exception code", "ACL_ERROR_", "ACLNN_ERR_"),
    *("ATC run failed", "errorStr", "kernel_name=", "| time out |", "SetupAgent", "CommInitRoot"),
    # The usual starts of CANN's message codes. Shorter marks would slow the scan by a quarter.
    *(
        f"E{module}{digits}"
        for module in "123456789BCEFHIJKLMOPZ"
        for digits in ("00", "01", "10", "11", "20", "30", "88", "90", "99")
    ),
)

_COLOUR_OR_ESCAPED_END = re.compile(r"\x1b?\[[0-9;]{1,12}m|\\[nrt]")
# CANN's standing advice names errors that did not happen.
_BOILERPLATE = re.compile(
    r"(?:Possible Cause:|Solution:|\d\. ?Check whether).*?(?=TraceBack|\[PID:|\[ERROR\]|$)"
)
_NUMBER = r"(-8\d{3}|\d{6}|0x0?7[0-9a-fA-F]{6})(?!\w|\.\d)"
# A number is a code only after a word that says so, since pids and task ids look the same.
_ANNOUNCED = re.compile(
    r"(?i)(code|ret|result|errno|err|error|error ?no|status|failed|returned|returns?)"
    rf"(?: is| with)?[\s:=\[(\"']{{0,4}}{_NUMBER}"
)
_TYPED = re.compile(rf"(?i)(?:\b([a-z_]{{1,30}})[\s:=\[(]{{1,4}})?(?<![\w.]){_NUMBER}")
_COUNTS_THINGS = re.compile(r"(?i)id$|^(task|step|rank|port|line|size|process|iteration)$")
_LETTERED = re.compile(
    r"(?<![\w/.-])(ERR\d{5}|[EW][0-9A-Z]\d{4}|ACL(?:_ERROR|NN_ERR)_[A-Z_]+)(?![\w/-]|\.\w)"
)
_CORE_REGISTER = re.compile(r"core id is \d+, error code = (0x[0-9a-f]+)")
_ABOUT_EVENTS = re.compile(r"(?i)event|code|fault|alarm")
_EVENT_ID = re.compile(
    r"(?i)(?:(event_?id|hex code|exception code|error code)[\s:=\[]{0,40})?"
    r"(?<![\w.-])((?:0x)?[0-9a-f]{8,9}|\d{10})(?!\w|\.\d)"
)
_EXCEPTION = re.compile(r"(?:^|[\]):|] +)(?:\w+\.)*([A-Z]\w*Error|(?:[A-Z]\w*)?Exception)(?:: |$)")
_MILD = re.compile(r"\b(WARN(ING)?|INFO|DEBUG)\b|Warning")

# Ways in which a line names its process. No process has two values of one label.
_LABELS = {
    "pid": re.compile(r"PID: ?(\d+)|\] [A-Z_]+\((\d+),"),
    "prefix_pid": re.compile(r"pid=(\d+)[,)]|\(pid: (\d+)\)"),
    "rank": re.compile(r"\[rank(\d+)\]"),
    "rank_id": re.compile(r"RankID: ?(\d+)"),
    "worker": re.compile(r"Worker rank=(\d+)|Worker\w*_EP(\d+)|Worker[ _]TP(\d+)"),
}
_FACTS = {
    "device": re.compile(
        r"\(NPU (\d+);|\bDevice[:\[] ?(\d+)|\bdevice(?:_id| ID|Id)? ?[=:\[] ?(\d+)"
        r"|(?:logicDevId|deviceLogicId)\[(\d+)|open device (\d+)|information:[^:]*device ID (\d+)"
        r"|\b[lL]ogic_?(?:ID|id)[:= ]+(\d+)"
    ),
    "chip": re.compile(r"chipId:(\d+)"),
    "die": re.compile(r"dieId:(\d+)"),
    "core": re.compile(r"core id is (\d+)"),
    # A rank within some group. A process first joins the group of all ranks.
    "group_rank": re.compile(
        r"(?<!remote )(?<!peer )\b(?:user|local)?[rR]ank\[(\d+)\]|\[Rank (\d+)\]|local_rank: (\d+)"
    ),
    "world_rank": re.compile(r"(?:SetupAgent|CommInitRoot).*?\brank\[(\d+)\]"),
    "peer": re.compile(r"(?i)remote ?_?rank(?:id)?:? ?\[(\d+)|\| +[\d.]+\((\d+)\) +\|.*time out"),
    "collective": re.compile(r"tag\[([A-Za-z]+)_|OpType=_?([A-Z_]+)"),
    "operator": re.compile(
        r"\bOp (\w+) does not|call (aclnn\w+) failed"
        r"|fault kernel_name=([A-Za-z]\w*?)(?:_[0-9a-f]{32}|\b)"
        r"|operator name is (\w+)|optype \[([^\]]+)\]|Launch kernel failed: (\S+)"
        r"|\bop\[(\w+)\]"
    ),
    "core_says": re.compile(r"errorStr: (.{1,200}?)\.?(?: fixp_error|\[FUNC|$)"),
    "memory": re.compile(r"(Tried to allocate .{1,300}?reserved)"),
}


class Line(Struct, frozen=True):
    clues: list[Clue]
    labels: dict[str, int]
    facts: dict[str, str]
    stamp: Stamp | None
    is_exception: bool


def tidy(text: str) -> str:
    """Without colours, and without the escaped line ends of a log that was kept as JSON."""
    return _COLOUR_OR_ESCAPED_END.sub(" ", text).strip()


def read_line(text: str, *, is_typed: bool) -> Line:
    text = _BOILERPLATE.sub("", text)
    found = [*_codes(text, is_typed), *_events(text, is_typed), *_messages(text)]
    raised = _EXCEPTION.search(text)
    if not found and raised and not _MILD.search(text):
        found.append(clues.exception_clue(raised[1]))
    elif not found and ("[ERROR]" in text or "[CRITICAL]" in text):
        found.append(clues.UNEXPLAINED)
    labels = {name: int(value[:18]) for name, value in _search(_LABELS, text).items()}
    return Line(found, labels, _search(_FACTS, text), read_stamp(text), bool(raised))


def _search(patterns: dict[str, re.Pattern[str]], text: str) -> dict[str, str]:
    matches = ((name, pattern.search(text)) for name, pattern in patterns.items())
    return {name: match[match.lastindex or 0][:400] for name, match in matches if match}


def _codes(text: str, is_typed: bool) -> Iterator[Clue]:
    for word, number in _ANNOUNCED.findall(text):
        clue = clues.software_clue(number)
        if word.lower() == "code" or (clue and clue.known):
            yield clue or clues.unknown_clue(number)
    for word, number in _TYPED.findall(text) if is_typed else ():
        if (clue := clues.software_clue(number)) and clue.known and not _COUNTS_THINGS.search(word):
            yield clue
    for match in _LETTERED.finditer(text):
        clue = clues.software_clue(match[1])
        # CANN follows a code with one of these. Without it, E12345 may be anything.
        is_set_off = is_typed or text.startswith((":", "[", ")"), match.end())
        if clue and (is_set_off or (clue.known and not match[1][1].isdigit())):
            yield clue
    yield from map(clues.core_register_clue, _CORE_REGISTER.findall(text))


def _events(text: str, is_typed: bool) -> Iterator[Clue]:
    if "core id is" in text or not (is_typed or _ABOUT_EVENTS.search(text)):
        return
    for label, digits in _EVENT_ID.findall(text):
        value = int(digits, 10 if len(digits) == 10 and digits.isdigit() else 16)
        is_announced = bool(label) and is_event_id(value)
        if (clue := clues.event_id_clue(value)).known or is_announced:
            yield clue


@cache
def _message_marks() -> list[tuple[str, str, re.Pattern[str]]]:
    messages = load_messages().items()
    return [(mark, name, re.compile(m.pattern)) for name, m in messages for mark in m.marks]


def _messages(text: str) -> Iterator[Clue]:
    for mark, name, pattern in _message_marks():
        if mark in text and pattern.search(text):
            yield clues.message_clue(name, mark, is_mild=bool(_MILD.search(text)))

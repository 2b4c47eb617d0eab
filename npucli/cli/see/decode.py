"""`npu errors decode`."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

import click

from npucli.cli.base import App, command
from npucli.cli.progress import leave_room_to_type, progress
from npucli.errors import BadInput, suggest

if TYPE_CHECKING:
    from npucli.faces.triage.logs import Log
    from npucli.faces.triage.verdict import Verdict

_FILE_NAME = re.compile(r"\S*/\S*|\S+\.(log|txt|out|err|gz)")
_EXPECTED = "Give a code such as 80E01801 or 507035, a line from a log, a file, or - for stdin."


# DCMI's codes, such as -8020, look like options.
@command(context_settings={"ignore_unknown_options": True})
@click.argument("inputs", nargs=-1, required=True, metavar="CODE|TEXT|FILE...")
def decode(app: App, inputs: tuple[str, ...]) -> None:
    """Say what a code means, or find the first cause of a failure in real logs.

    A file may be a folder of logs, or - for stdin. Given the logs of several ranks, this names the
    one that failed first. It needs no server, and exits 0 whatever it finds.

    Examples:
        npu errors decode 80E01801
        npu errors decode 507035
        npu errors decode 'call aclnnAdd failed, error code is 561000'
    """
    from npucli.faces.triage.clues import read_code
    from npucli.faces.triage.verdict import judge_code, judge_logs

    if len(inputs) == 1 and not os.path.exists(inputs[0]) and (clue := read_code(inputs[0])):
        app.show(judge_code(clue), _draw_verdict)
        return
    leave_room_to_type(*inputs)
    logs = _logs(inputs)
    with _progress(logs) as on_read:
        verdict = judge_logs(logs, on_read)
    if len(inputs) == 1 and logs[0].is_typed and not verdict.evidence:
        _refuse_a_lone_word(inputs[0])
    app.show(verdict, _draw_verdict)


def _logs(inputs: tuple[str, ...]) -> list["Log"]:
    """All that is no file is one text, since a line may be pasted without quotes."""
    from npucli.faces.triage.logs import Log, logs_at, typed_log

    logs, words = list[Log](), list[str]()
    for given in inputs:
        if given == "-":
            logs.append(Log("stdin", sys.stdin.buffer))
        elif os.path.exists(given) or _FILE_NAME.fullmatch(given):
            logs += logs_at(given)
        elif re.fullmatch(r"--?[a-z][-\w=]*", given):
            raise click.NoSuchOption(given)
        else:
            words.append(given)
    text = " ".join(words)
    if logs and len(words) == 1 and re.fullmatch(r"[A-Za-z][\w.*-]*", text) and not text.isupper():
        return logs + logs_at(text)
    return logs + ([typed_log(text)] if words else [])


def _refuse_a_lone_word(text: str) -> None:
    from npucli.catalog.events import load_catalogue

    if len(text.split()) <= 1:
        near = suggest(text, (event.name for event in load_catalogue().event))
        raise BadInput("bad_code", f"{text[:80]!r} is neither a code nor a file.", near + _EXPECTED)


def _progress(logs: list["Log"]) -> AbstractContextManager[Callable[[int], None]]:
    if all(log.is_typed for log in logs):
        return nullcontext(lambda size_bytes: None)
    is_sized = all(not log.stream and os.path.isfile(log.name) for log in logs)
    total = sum(os.path.getsize(log.name) for log in logs) if is_sized else None
    return progress("Reading", total, in_bytes=True)


def _draw_verdict(verdict: "Verdict") -> None:
    from npucli.cli.render import Cell, draw, fields, paragraph, status, table

    word = verdict.raw and f"{verdict.raw} (source {verdict.source}, code {verdict.code})"
    event: list[tuple[str, Cell]] = [
        ("Event id", verdict.event_id),
        ("Status word", word),
        ("Severity", status(verdict.severity or "unknown")),
        ("Action", verdict.action),
        ("Handling", verdict.handling or "unknown"),
    ]
    pairs = [pair for pair in event if pair[1]] if verdict.event_id or word else []
    if not verdict.matches and not verdict.evidence:
        draw(paragraph(verdict.verdict))
    elif not verdict.evidence:
        meaning = [("Meaning", verdict.description), ("What to do", verdict.advice)]
        kind = [("Family", verdict.matches[0].family), ("Points to", verdict.blame or "unknown")]
        draw(fields([("Name", verdict.name), *(pairs or kind), *meaning]))
    else:
        seen = verdict.evidence
        pairs += [("Where", f"{seen.file}, line {seen.line}"), ("Line", seen.text)]
        rows = [(match.text, match.name, match.description) for match in verdict.matches]
        found = [table(["~Found", "~Name", "~Meaning"], rows)] if len(rows) > 1 else []
        draw(paragraph(verdict.verdict), fields(pairs), *found)

"""`npu batch`."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedIOBase
from itertools import chain
from typing import cast

import click
import msgspec

from npucli.cli.base import App, command
from npucli.cli.connect.batch.script import Answer, Line, Script, Undo, read_lines
from npucli.cli.progress import aside, leave_room_to_type, progress
from npucli.errors import BadInput, Exit, NpuError

MAX_ATOMIC_LINES = 100_000


@command()
@click.option("--atomic", is_flag=True, help="Keep all of the commands, or if one fails none.")
def batch(app: App, atomic: bool) -> None:
    """Run one command a line from standard input, and answer each with one line of JSON.

    An answer has `line`, `exit_code`, and the command's `result` or `error`. It comes once the
    change is stored. A failure stops only an --atomic batch, and the first gives the exit code.

    Lines are quoted as in a shell, and # starts a comment. `NAME = alloc ...` keeps the handle,
    for which a later $NAME stands.

    Examples:
        printf 'alloc 1G -i 0\\nalloc 1G -i 1\\n' | npu batch --atomic
        printf 'h = alloc 4G\\nmem list\\nfree $h\\n' | npu batch | jq .exit_code
    """
    arrivals = read_lines(cast("BufferedIOBase", sys.stdin.buffer)) if sys.stdin else iter(())
    output, encoder, first_failure = sys.stdout.buffer, msgspec.json.Encoder(), 0
    root = click.get_current_context().find_root()
    leave_room_to_type("-")
    with Script(root, app.server, is_atomic=atomic) as script, progress("Lines", None) as advance:
        stored: Iterable[list[Answer]]
        if atomic:
            stored = [_all_or_nothing(app, script, chain.from_iterable(arrivals))]
        else:
            stored = chain.from_iterable(map(script.run_all, arrivals))
        for answers in stored:
            with aside():
                output.write(encoder.encode_lines(answers))
                output.flush()
            advance(len(answers))
            first_failure = first_failure or next((a.exit_code for a in answers if a.exit_code), 0)
    if first_failure:
        app.exit(first_failure)


def _all_or_nothing(app: App, script: Script, source: Iterable[Line]) -> list[Answer]:
    # Read to the end first: the state's lock is not held while a slow writer thinks.
    lines: list[Line] = []
    for line in source:
        if len(lines) == MAX_ATOMIC_LINES:
            message = f"An atomic batch has at most {MAX_ATOMIC_LINES} commands."
            raise BadInput("batch_too_long", message, "Nothing was done. Split it.")
        lines.append(line)
    answers: list[Answer] = []
    with suppress(Undo), app.server.atomically():
        for line in lines:
            answers.append(script.run(line))
            if answers[-1].exit_code != Exit.OK:
                raise Undo
    if not answers or answers[-1].exit_code == Exit.OK:
        return answers
    failed = answers[-1]

    def voided(line: Line) -> Answer:
        code, fate = ("undone", "undone") if line.number < failed.line else ("not_run", "not run")
        message = f"This was {fate}, since line {failed.line} failed."
        error = NpuError(code, message, "Mend that line, and send the batch again.", layer="cli")
        return Answer(line.number, failed.exit_code, error=error.to_json())

    return [failed if line.number == failed.line else voided(line) for line in lines]

"""Commands that go on until they are interrupted."""

import select
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import click

from npucli.cli.progress import end_progress
from npucli.errors import BadInput

FOLLOW_EVERY_S = 0.25


def ticks(every_s: float = FOLLOW_EVERY_S, count: int | None = None) -> Iterator[int]:
    """Yield now and at each interval of wall time, until the reader of our output has gone."""
    if not click.get_current_context().obj.may_stream:
        message = "A command in a batch gives one answer, and this one would go on."
        raise BadInput("not_in_batch", message, "Leave out --follow or --watch.")
    tick = 0
    while True:
        yield tick
        end_progress()
        tick += 1
        sys.stdout.flush()
        if tick == count:
            return
        time.sleep(every_s)
        if _reader_has_gone():
            raise BrokenPipeError


def _reader_has_gone() -> bool:
    with suppress(OSError):
        poller = select.poll()
        poller.register(sys.stdout.fileno(), 0)
        return bool(poller.poll(0))
    return False

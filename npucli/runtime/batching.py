"""Requests to one executor that run together, as one batch."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from npucli.compiler.signature import Declared
from npucli.errors import BadInput
from npucli.ops.tensors import Array
from npucli.runtime.streams import Event, Stream

Arrays = Mapping[str, Array]


@dataclass(eq=False)
class Batch:
    # Simulated: when it may start.
    due_us: float
    requests: list[Arrays] = field(default_factory=list)
    rows: int = 0
    # Set once no more requests can join.
    closed: threading.Event = field(default_factory=threading.Event)
    # It gives each request's outputs.
    done: Event[Sequence[Arrays]] | None = None
    answers: list[Event[Any]] = field(default_factory=list)

    def close(self, now_us: float) -> None:
        if not self.closed.is_set():
            self.due_us = min(self.due_us, now_us)
            self.closed.set()

    def inputs(self) -> Arrays:
        first, *others = self.requests
        if not others:
            return first
        return {name: np.concatenate([each[name] for each in self.requests]) for name in first}

    def shared_out(self, outputs: Arrays) -> Sequence[Arrays]:
        if len(self.requests) == 1:
            return [outputs]
        for name, array in outputs.items():
            if array.shape[:1] != (self.rows,):
                message = (
                    f"Output {name!r} has the shape {list(array.shape)}, "
                    f"and so no row for each of the batch's {self.rows} items."
                )
                raise BadInput("cannot_batch", message, "Leave out max_batch.", layer="runtime")
        cuts = pairwise(accumulate(map(_rows, self.requests), initial=0))
        return [{name: array[a:b].copy() for name, array in outputs.items()} for a, b in cuts]


def _rows(request: Arrays) -> int:
    """0 if its inputs do not agree, so that it cannot be joined with another."""
    lengths = {array.shape[:1] for array in request.values()}
    return lengths.pop()[0] if len(lengths) == 1 and () not in lengths else 0


class Batcher:
    """Only requests whose shapes agree beyond the first axis are joined. Nothing is padded."""

    def __init__(self, inputs: Sequence[Declared], max_batch: int, max_wait_ms: float) -> None:
        if max_batch < 1 or not 0 <= max_wait_ms < threading.TIMEOUT_MAX:
            message = f"A batch cannot have {max_batch} items and wait {max_wait_ms} ms."
            hint = "Give a max_batch of 1 or more, and a max_wait_ms of 0 or more."
            raise BadInput("bad_option", message, hint, layer="runtime")
        for entry in inputs if max_batch > 1 else ():
            if entry.sizes is not None and not (entry.sizes and isinstance(entry.sizes[0], str)):
                message = f"Requests cannot be batched: input {entry.name!r} has the shape {entry}."
                hint = (
                    "Export the model with a dynamic first axis, and load it without fixing that."
                )
                raise BadInput("cannot_batch", message, hint, layer="runtime")
        self.max_batch, self.max_wait_ms = max_batch, max_wait_ms
        self._open: dict[Hashable, Batch] = {}

    def add(self, request: Arrays, stream: Stream) -> Batch:
        """Put a request in an open batch, or in a new one, whose `done` is still to be set."""
        now_us, rows = stream.queues.now_us, _rows(request)
        self._open = {key: b for key, b in self._open.items() if not b.closed.is_set()}
        key = stream.priority, *(array.shape[1:] for array in request.values())
        batch = self._open.get(key)
        if not (batch and rows and self._takes(batch, rows, stream)):
            if batch:
                batch.close(now_us)
            batch = self._open[key] = Batch(now_us + self.max_wait_ms * 1000)
        batch.requests.append(request)
        batch.rows += rows
        if not 0 < batch.rows < self.max_batch:
            batch.close(now_us)
        return batch

    def _takes(self, batch: Batch, rows: int, stream: Stream) -> bool:
        # A request may not overtake other work on its own stream.
        in_order = not stream.pending or stream.pending[-1].event in batch.answers
        in_time = stream.queues.now_us <= batch.due_us
        return in_time and batch.rows + rows <= self.max_batch and in_order

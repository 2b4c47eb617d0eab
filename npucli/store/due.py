"""The queue of due times: when each node, job, cause and ticket next needs attention."""

import sqlite3
from heapq import heappop, heappush
from typing import Literal

# What is due, its node, and its number there.
Subject = tuple[Literal["node", "job", "cause", "ticket"], int, int]
_Row = tuple[int, str, int, int]


class Queue:
    """The table, read from its front as far as needed, under this transaction's changes."""

    def __init__(self, connection: sqlite3.Connection | None) -> None:
        """With no connection, it holds only what is put in it."""
        self._connection = connection
        self._times: dict[Subject, int | None] = {}
        self._unsaved: set[Subject] = set()
        self._heap: list[tuple[int, Subject]] = []
        # The last row that was read, or None once all have been.
        self._read_to: _Row | None = (-1 << 63, "", 0, 0) if connection else None
        self._page = 1

    def copy(self) -> "Queue":
        queue = Queue(self._connection)
        queue._times, queue._heap = dict(self._times), list(self._heap)
        queue._read_to = self._read_to
        return queue

    def set(self, subject: Subject, due_us: int | None) -> None:
        if self._times.get(subject, -1) != due_us:
            self._times[subject] = due_us
            self._unsaved.add(subject)
            if due_us is not None:
                heappush(self._heap, (due_us, subject))

    def next_due(self) -> int | None:
        heap = self._heap
        while True:
            while heap and self._times[heap[0][1]] != heap[0][0]:
                heappop(heap)
            if self._read_to is None or (heap and (heap[0][0], *heap[0][1]) <= self._read_to):
                return heap[0][0] if heap else None
            self._read_on(self._read_to)

    def _read_on(self, after: _Row) -> None:
        assert self._connection
        columns = "due_us, subject, node, number"
        query = f"SELECT {columns} FROM due WHERE ({columns}) > (?, ?, ?, ?) ORDER BY {columns}"
        rows = self._connection.execute(f"{query} LIMIT ?", (*after, self._page)).fetchall()
        for row in rows:
            if row[1:] not in self._times:
                self._times[row[1:]] = row[0]
                heappush(self._heap, (row[0], row[1:]))
        self._read_to = rows[-1] if len(rows) == self._page else None
        self._page *= 2

    def take_due(self, now_us: int) -> list[Subject]:
        subjects = []
        while (due_us := self.next_due()) is not None and due_us <= now_us:
            subjects.append(subject := self._heap[0][1])
            self.set(subject, None)
        return subjects

    def save(self) -> None:
        assert self._connection
        for subject in self._unsaved:
            if (due_us := self._times[subject]) is None:
                query = "DELETE FROM due WHERE subject = ? AND node = ? AND number = ?"
                self._connection.execute(query, subject)
            else:
                self._connection.execute("REPLACE INTO due VALUES (?,?,?,?)", (*subject, due_us))
        self._unsaved.clear()

"""What a drill's grader alone may see, kept apart so that looking leaves the journal as it was."""

import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec


class Observations:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def append(self, record: msgspec.Struct) -> None:
        body = msgspec.json.encode(record).decode()
        self._connection.execute("INSERT INTO observations VALUES (NULL, ?)", (body,))

    def read(self, kinds: Any) -> Iterator[Any]:
        """All of them in order, decoded as a union of tagged record types."""
        decoder = msgspec.json.Decoder(kinds)
        rows = self._connection.execute("SELECT body FROM observations ORDER BY number")
        return (decoder.decode(body) for (body,) in rows)

"""The timeline of everything that happened, as typed events, to a bounded length."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from npucli.store import schema
from npucli.store.documents import WORLD

MAX_ENTRIES = 1_000_000
_PRUNE_EVERY = 1000
_MOST_UNSAVED = 10_000
_INSERT = "INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"

# `command`: what somebody did. `event`: what sip saw or decided. `job`: a line of a job's log.
# `cause`: the hidden truth, which operators never see.
Kind = Literal["command", "event", "job", "cause"]


class Event(Struct, frozen=True):
    """What happened. Its `tag` is its name in the journal, and a type with none is a whole kind.

    Old entries are read with today's types, so a field that is added needs a default.
    """

    journal_kind: ClassVar[Kind] = "event"


class Command(Event, frozen=True):
    journal_kind: ClassVar[Kind] = "command"


E = TypeVar("E", bound=Event)


class Entry(Struct, frozen=True):
    """An event, with who caused it, where and when."""

    number: int
    time_us: int
    kind: Kind
    name: str
    devices: tuple[int, ...]
    job: int | None
    actor: str | None
    message: str
    detail: str | None
    node: int

    def is_a(self, *types: type[Event]) -> bool:
        return any(
            self.kind == each.journal_kind and each.__struct_config__.tag in (None, self.name)
            for each in types
        )

    def read(self, type_: type[E]) -> E | None:
        """The event, if it is of this type."""
        return msgspec.json.decode(self.detail or "{}", type=type_) if self.is_a(type_) else None

    def expect(self, type_: type[E]) -> E:
        event = self.read(type_)
        assert event is not None
        return event


class Journal:
    def __init__(self, connection: sqlite3.Connection, original: "Journal | None" = None) -> None:
        """With `original`, it goes on from that one in memory, and is never saved."""
        self._connection = connection
        self._is_draft = original is not None
        self._unsaved: list[tuple[Any, ...]] = list(original._unsaved) if original else []
        self._last: int | None = original._last if original else None

    def append(
        self,
        time_us: int,
        event: Event,
        node: int,
        devices: Iterable[int],
        message: str,
        *,
        job: int | None = None,
        actor: str | None = None,
    ) -> None:
        listed = "".join(f" {device} " for device in devices)
        detail = msgspec.json.encode(asdict(event)).decode() if event.__struct_fields__ else None
        what = event.journal_kind, event.__struct_config__.tag
        self._last = number = self.last_number() + 1
        self._unsaved.append((number, time_us, *what, listed, job, actor, message, detail, node))
        if len(self._unsaved) >= _MOST_UNSAVED:
            self.save()

    def last_number(self) -> int:
        if self._last is None:
            query = "SELECT coalesce(max(number), 0) FROM journal"
            self._last = int(self._connection.execute(query).fetchone()[0])
        return self._last

    def hidden_numbers(self) -> list[int]:
        rows = self._connection.execute(
            "SELECT number FROM journal WHERE kind = 'cause' ORDER BY 1"
        )
        return [number for (number,) in rows] + [r[0] for r in self._unsaved if r[2] == "cause"]

    def first_time_us(self) -> int:
        """Of the oldest entry that is kept."""
        query = "SELECT time_us FROM journal ORDER BY number LIMIT 1"
        return int((self._connection.execute(query).fetchone() or (0,))[0])

    def save(self) -> None:
        if self._is_draft or not self._unsaved:
            return
        self._connection.executemany(_INSERT, self._unsaved)
        first, last = self._unsaved[0][0], self._unsaved[-1][0]
        self._unsaved = []
        if (thousand := last - last % _PRUNE_EVERY) >= first:
            query = "DELETE FROM journal WHERE number <= ?"
            self._connection.execute(query, (thousand - MAX_ENTRIES,))

    def entries(
        self,
        kinds: Sequence[Kind],
        *,
        nodes: Sequence[int] | None = None,
        devices: Sequence[int] | None = None,
        job: int | None = None,
        since_us: int = 0,
        after_number: int = 0,
        last: int | None = None,
    ) -> list[Entry]:
        """Entries in order; with `last`, only that many of the latest.

        An entry that names no node, or no device, concerns them all.
        """
        where = f"number > ? AND time_us >= ? AND kind IN ({','.join('?' * len(kinds))})"
        values: list[int | str] = [after_number, since_us, *kinds]
        if job is not None:
            where += " AND job = ?"
            values.append(job)
        elif nodes is not None:
            where += f" AND node IN ({','.join(map(str, [WORLD, *nodes]))})"
        if devices is not None:
            where += f" AND (devices = ''{' OR instr(devices, ?)' * len(devices)})"
            values += [f" {device} " for device in devices]
        query = f"SELECT * FROM journal WHERE {where} ORDER BY number DESC LIMIT ?"
        values.append(-1 if last is None else last)
        self.save()
        rows = self._connection.execute(query, values).fetchall()
        if self._unsaved:
            scratch = schema.scratch(self._connection, "journal")
            scratch.executemany(_INSERT, self._unsaved)
            rows = [*scratch.execute(query, values), *rows][:last]
            scratch.close()
        return [_entry(*row) for row in reversed(rows)]


def _entry(number: int, time_us: int, kind: Kind, name: str, devices: str, *rest: Any) -> Entry:
    return Entry(number, time_us, kind, name, tuple(map(int, devices.split())), *rest)

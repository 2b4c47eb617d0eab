"""The table of nodes: each one's name, and a summary that spares a listing its documents."""

import sqlite3
from typing import Literal

import msgspec
from msgspec import Struct

NodeState = Literal["up", "rebooting", "off"]
Health = Literal["OK", "Warning", "Alarm", "Critical", "UNKNOWN"]


class Summary(Struct, frozen=True, kw_only=True):
    state: NodeState = "up"
    # That of its worst device, with the reason.
    health: Health = "UNKNOWN"
    reason: str | None = None
    chip: str = ""
    devices_total: int = 0
    devices_healthy: int = 0
    # Those that would take a new job, and have none.
    free_devices: tuple[int, ...] = ()
    # Whether it is up and not cordoned.
    schedulable: bool = True
    cordon_reason: str | None = None
    # The rows of its error log, active or past.
    errors: int = 0
    jobs: int = 0
    load_percent: int = 0
    memory_used_bytes: int = 0
    memory_total_bytes: int = 0


class NodeRow(Struct, frozen=True):
    number: int
    name: str
    # Like nodes share one definition.
    group: int
    # Whether any process on it lives by a process of the host, or by a lease.
    has_guests: bool = False
    summary: Summary = Summary()


_decode_summary = msgspec.json.Decoder(Summary).decode


class Nodes:
    """The table as one transaction sees it. The nodes are numbered from 0 without gaps."""

    def __init__(self, connection: sqlite3.Connection, original: "Nodes | None" = None) -> None:
        self._connection = connection
        self._rows: dict[int, NodeRow] = dict(original._rows) if original else {}
        self._unsaved: set[int] = set()
        self._with_room: set[int] | None = None
        (last,) = connection.execute("SELECT max(number) FROM nodes").fetchone()
        self.count: int = original.count if original else 0 if last is None else last + 1

    def _select(self, clause: str = "", *values: int | str) -> list[NodeRow]:
        rows = self._connection.execute(f"SELECT * FROM nodes {clause}", values)
        return [
            self._rows.get(number)
            or self._rows.setdefault(
                number, NodeRow(number, name, group, bool(guests), _decode_summary(summary))
            )
            for number, name, group, guests, summary in rows
        ]

    def get(self, number: int) -> NodeRow:
        return self._rows.get(number) or self._select("WHERE number = ?", number)[0]

    def named(self, name: str) -> NodeRow | None:
        return next(iter(self._select("WHERE name = ?", name)), None)

    def all(self) -> list[NodeRow]:
        if len(self._rows) < self.count:
            self._select()
        return [self._rows[number] for number in range(self.count)]

    def with_guests(self) -> list[NodeRow]:
        return self._select("WHERE has_guests")

    def with_room(self) -> list[NodeRow]:
        """Those that have a free device. Only the first call looks at the others."""
        if self._with_room is None:
            self._with_room = {row.number for row in self.all() if row.summary.free_devices}
        return [self._rows[number] for number in sorted(self._with_room)]

    def put(self, row: NodeRow) -> None:
        if row != self._rows.get(row.number):
            self._rows[row.number] = row
            self._unsaved.add(row.number)
            if (room := self._with_room) is not None:
                (room.add if row.summary.free_devices else room.discard)(row.number)
            self.count = max(self.count, row.number + 1)

    def save(self) -> None:
        for row in map(self.get, self._unsaved):
            summary = msgspec.json.encode(row.summary).decode()
            self._connection.execute(
                "INSERT INTO nodes VALUES (?, ?, ?, ?, ?) ON CONFLICT (number)"
                " DO UPDATE SET has_guests = excluded.has_guests, summary = excluded.summary",
                (row.number, row.name, row.group, row.has_guests, summary),
            )
        self._unsaved.clear()

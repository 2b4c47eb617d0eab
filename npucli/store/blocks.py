"""The table of memory blocks. A device's blocks, free ones too, tile its whole address space."""

import sqlite3
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from npucli.store import schema

_COLUMNS = "device, address, size, kind, handle, requested, name, owner, on_chip_priority"

Kind = Literal["free", "buffer", "system", "retired"]


class Block(Struct, frozen=True):
    device: int
    address: int
    size: int
    kind: Kind = "free"
    handle: int | None = None
    requested: int | None = None
    name: str | None = None
    # A process's number, which is not its pid.
    owner: int | None = None
    on_chip_priority: int | None = None

    @property
    def end(self) -> int:
        return self.address + self.size


def node_of_handle(connection: sqlite3.Connection, handle: int) -> int | None:
    row = connection.execute("SELECT node FROM blocks WHERE handle = ?", (handle,)).fetchone()
    return row[0] if row else None


@lru_cache(maxsize=8)
def _reused_scratch(connection: sqlite3.Connection) -> sqlite3.Connection:
    """Making a table and preparing its statements is a fifth of a forecast's work."""
    return schema.scratch(connection, "blocks")


class Blocks:
    """One node's. A draft's are copied into memory when it first changes one."""

    def __init__(self, connection: sqlite3.Connection, node: int, *, is_draft: bool) -> None:
        self._connection = connection
        self._node = node
        self._must_copy = is_draft

    def _select(self, clause: str, *values: int, index: str = "") -> list[Block]:
        table = f"blocks INDEXED BY {index}" if index else "blocks"
        query = f"SELECT {_COLUMNS} FROM {table} WHERE node = ? AND {clause}"
        return [Block(*row) for row in self._connection.execute(query, (self._node, *values))]

    def _first(self, clause: str, *values: int, index: str = "") -> Block | None:
        blocks = self._select(f"{clause} LIMIT 1", *values, index=index)
        return blocks[0] if blocks else None

    def _change(self, statement: str, *values: object) -> None:
        if self._must_copy:
            self._copy(schema.scratch(self._connection, "blocks"), "TRUE")
        self._connection.execute(statement, (self._node, *values))

    def _copy(self, scratch: sqlite3.Connection, clause: str) -> None:
        query = f"SELECT * FROM blocks WHERE node = ? AND {clause}"
        rows = self._connection.execute(query, (self._node,))
        self._connection, self._must_copy = scratch, False
        self._connection.executemany("INSERT INTO blocks VALUES (?,?,?,?,?,?,?,?,?,?)", rows)

    def keep_only(self, devices: Iterable[int]) -> None:
        """Leave the other devices' blocks out of a new draft, which is of use until the next."""
        assert self._must_copy
        (scratch := _reused_scratch(self._connection)).execute("DELETE FROM blocks")
        self._copy(scratch, f"device IN ({','.join(map(str, devices))})")

    def put(self, block: Block) -> None:
        """Add a block, or replace the one at its address."""
        self._change("REPLACE INTO blocks VALUES (?,?,?,?,?,?,?,?,?,?)", *astuple(block))

    def remove(self, block: Block) -> None:
        statement = "DELETE FROM blocks WHERE node = ? AND device = ? AND address = ?"
        self._change(statement, block.device, block.address)

    def smallest_hole(self, device: int, at_least: int) -> Block | None:
        clause = "kind = 'free' AND device = ? AND size >= ? ORDER BY size, address"
        return self._first(clause, device, at_least, index="holes")

    def largest_hole(self, device: int) -> Block | None:
        return self._first("kind = 'free' AND device = ? ORDER BY size DESC", device, index="holes")

    def at(self, device: int, address: int) -> Block | None:
        """The block that holds an address."""
        block = self._first("device = ? AND address <= ? ORDER BY address DESC", device, address)
        return block if block and address < block.end else None

    def overlapping(self, device: int, start: int, end: int) -> list[Block]:
        first = self.at(device, start)
        clause = "device = ? AND address >= ? AND address < ? ORDER BY address"
        return self._select(clause, device, first.address if first else start, end)

    def by_handle(self, handle: int) -> Block | None:
        return self._first("handle = ?", handle, index="handles")

    def of_owner(self, owner: int) -> list[Block]:
        return self._select("owner = ?", owner, index="owners")

    def of_device(self, device: int) -> list[Block]:
        return self._select("device = ? ORDER BY address", device)

    def buffers(self, device: int) -> list[Block]:
        return self._select("device = ? AND kind = 'buffer' ORDER BY address", device)

    def on_chip(self, device: int, up_to_priority: int) -> list[Block]:
        """Buffers in the on-chip tier, in the order in which they would be evicted."""
        clause = "device = ? AND on_chip_priority <= ? ORDER BY on_chip_priority, handle"
        return self._select(clause, device, up_to_priority, index="on_chip")

    def largest_holders(self, device: int, most: int) -> list[tuple[int | None, str | None, int]]:
        """Owner, or the buffer's name where it has none, and the bytes held."""
        return self._connection.execute(
            "SELECT owner, CASE WHEN owner IS NULL THEN name END AS label, sum(size) AS total"
            " FROM blocks WHERE node = ? AND device = ? AND kind = 'buffer'"
            " GROUP BY owner, label ORDER BY total DESC LIMIT ?",
            (self._node, device, most),
        ).fetchall()

"""The bytes in buffers. Only chunks that were written are stored; the rest reads as zeros."""

import sqlite3

CHUNK_BYTES = 64 << 10


class Contents:
    def __init__(self, connection: sqlite3.Connection, *, is_draft: bool = False) -> None:
        self._connection = connection
        self._is_draft = is_draft

    def read(self, handle: int, offset: int, size: int) -> bytearray:
        result = bytearray(size)
        for chunk, data in self._connection.execute(
            "SELECT chunk, data FROM contents WHERE handle = ? AND chunk BETWEEN ? AND ?",
            (handle, offset // CHUNK_BYTES, (offset + size - 1) // CHUNK_BYTES),
        ):
            start = chunk * CHUNK_BYTES - offset
            part = data[max(0, -start) : size - start]
            result[max(0, start) : max(0, start) + len(part)] = part
        return result

    def write(self, handle: int, offset: int, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            chunk, start = divmod(offset, CHUNK_BYTES)
            part, rest = rest[: CHUNK_BYTES - start], rest[CHUNK_BYTES - start :]
            query = "SELECT data FROM contents WHERE handle = ? AND chunk = ?"
            (old,) = self._connection.execute(query, (handle, chunk)).fetchone() or (b"",)
            new = old[:start].ljust(start, b"\0") + part + old[start + len(part) :]
            self._connection.execute("REPLACE INTO contents VALUES (?, ?, ?)", (handle, chunk, new))
            offset += len(part)

    def drop(self, handle: int) -> None:
        if not self._is_draft:
            self._connection.execute("DELETE FROM contents WHERE handle = ?", (handle,))

    def first_written(self, handle: int) -> range | None:
        """The offsets of the first stored chunk."""
        query = "SELECT chunk, length(data) FROM contents WHERE handle = ? ORDER BY chunk LIMIT 1"
        row = self._connection.execute(query, (handle,)).fetchone()
        return range(row[0] * CHUNK_BYTES, row[0] * CHUNK_BYTES + row[1]) if row else None

    def orphans(self) -> list[int]:
        """Handles that have bytes and no buffer."""
        query = "SELECT handle FROM contents EXCEPT SELECT handle FROM blocks"
        return [handle for (handle,) in self._connection.execute(query)]

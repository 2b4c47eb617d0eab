"""Kernel results kept between runs, in an SQLite file of bounded size.

A key is a digest of the operator and its operands' contents, so no write makes an entry stale.
"""

import hashlib
import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np

from npucli.compiler.archive import plain, unpacked
from npucli.compiler.calls import RANDOM
from npucli.compiler.kernels import Kernel
from npucli.errors import BadInput
from npucli.host.folders import cache_folder, make_private_file
from npucli.host.formats import refuse_newer
from npucli.ops.registry import LATEST_OPSET, find
from npucli.ops.tensors import Array
from npucli.units import GIB
from npucli.version import __version__

FORMAT_VERSION = 1
DEFAULT_LIMIT_BYTES = GIB
_APPLICATION_ID = 0x4E505543  # "NPUC"
# SQLite holds no value above a gigabyte.
_MAX_ENTRY_BYTES = 900_000_000
_SCHEMA = (
    "CREATE TABLE entries (key BLOB PRIMARY KEY, used INTEGER, size INTEGER) WITHOUT ROWID",
    "CREATE INDEX by_use ON entries (used)",
    "CREATE TABLE results (key BLOB PRIMARY KEY, checksum INTEGER, data BLOB)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_NEXT_USE = "(SELECT coalesce(max(used), 0) + 1 FROM entries)"


def default_path() -> str:
    return os.path.join(cache_folder(), "results.db")


def digest(array: Array) -> bytes:
    hashed = hashlib.sha256(f"{array.dtype.name}{array.shape}".encode())
    if array.dtype.hasobject:
        hashed.update(repr(array.tolist()).encode())
    else:
        hashed.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return hashed.digest()


def attribute_digest(attrs: Any) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(plain(attrs), order="sorted")).digest()


def operator_digest(kernel: Kernel) -> bytes | None:
    """What a kernel computes. None if that can change: by chance, or with a user's own code."""
    node = kernel.node
    if node is None or node.on_host or node.op in RANDOM:
        return None
    parts = (
        [(step[0], step[1]) for step in node.attrs["steps"]]
        if node.op in ("FusedElementwise", "FusedRegion")
        else []
    )
    parts += [
        (op, LATEST_OPSET)
        for op in [node.attrs.get("activation")]
        if op and node.op.startswith("Fused")
    ]
    used = [find(*part) for part in parts] + ([kernel.call.operator] if kernel.call else [])
    kernels = (form.kernel for operator in used for form in (operator, *operator.others))
    if not all(function.__module__.startswith("npucli.") for function in kernels):
        return None
    types = [tensor.dtype.name for tensor in (*kernel.inputs, *kernel.outputs)]
    prefer = [kernel.call.prefer] if kernel.call and kernel.call.prefer != "speed" else []
    return attribute_digest([__version__, node.op, node.opset, node.attrs, types, *prefer])


class ResultCache:
    """When it is full, the entries that were used longest ago go. Processes may share it."""

    def __init__(self, path: str | None = None, limit_bytes: int = DEFAULT_LIMIT_BYTES) -> None:
        self.path = os.fspath(path) if path else default_path()
        self.limit_bytes = limit_bytes
        with self._explained():
            if not path:
                make_private_file(self.path)
            self._db = sqlite3.connect(self.path, timeout=60, isolation_level=None)
            # It takes effect in a new file alone, which then shrinks as entries go.
            if not self._db.execute("PRAGMA page_count").fetchone()[0]:
                self._db.execute("PRAGMA auto_vacuum = FULL")
            self._db.execute("PRAGMA synchronous = OFF")  # Every entry has a checksum.
        with self._transaction():
            self._prepare()
            self._evict(0)

    def close(self) -> None:
        self._db.close()

    @property
    def size_bytes(self) -> int:
        return int(self._db.execute("SELECT total(size) FROM entries").fetchone()[0])

    def get(self, key: bytes) -> list[Array] | None:
        with self._transaction():
            query = "SELECT checksum, data FROM results WHERE key = ?"
            row = self._db.execute(query, (key,)).fetchone()
            if row is None or zlib.crc32(row[1]) != row[0]:
                return None
            self._db.execute(f"UPDATE entries SET used = {_NEXT_USE} WHERE key = ?", (key,))
        return unpacked(row[1])

    def put(self, key: bytes, results: Sequence[Array]) -> None:
        size = sum(result.nbytes for result in results)
        if size > min(self.limit_bytes, _MAX_ENTRY_BYTES) or any(
            r.dtype.hasobject for r in results
        ):
            return
        data = msgspec.msgpack.encode(plain(results))
        with self._transaction():
            self._evict(len(data))
            self._db.execute(f"REPLACE INTO entries VALUES (?, {_NEXT_USE}, ?)", (key, len(data)))
            self._db.execute("REPLACE INTO results VALUES (?, ?, ?)", (key, zlib.crc32(data), data))

    def _evict(self, incoming_bytes: int) -> None:
        surplus = self.size_bytes + incoming_bytes - self.limit_bytes
        oldest = "SELECT key, size FROM entries ORDER BY used LIMIT 1"
        while surplus > 0 and (row := self._db.execute(oldest).fetchone()):
            for table in ("entries", "results"):
                self._db.execute(f"DELETE FROM {table} WHERE key = ?", row[:1])
            surplus -= row[1]

    def _prepare(self) -> None:
        queries = (
            "PRAGMA application_id",
            "PRAGMA user_version",
            "SELECT count(*) FROM sqlite_master",
        )
        owner, version, tables = (self._db.execute(query).fetchone()[0] for query in queries)
        if not owner and not tables:
            for statement in _SCHEMA:
                self._db.execute(statement)
        elif owner != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        refuse_newer(self.path, version, FORMAT_VERSION, code="bad_cache", layer="runtime")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            message = f"The result cache {self.path} cannot be used: {error}."
            hint = "Name another file with --cache-file, or delete this one if it is the cache."
            raise BadInput("bad_cache", message, hint, layer="runtime") from None

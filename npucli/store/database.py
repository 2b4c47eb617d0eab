"""Opening the state file safely, and its transactions."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from npucli.errors import StateError
from npucli.host.folders import make_private_file, state_folder
from npucli.host.formats import refuse_newer
from npucli.store import schema

LOCK_WAIT_S = 120.0
_HEADER_BYTES = 100
_URI_SAFE = frozenset(range(0x21, 0x7F)) - frozenset(b"%?#")
_ELSEWHERE = "It was left as it is. Move it away and run `npu init`, or name another with --state."


def default_path() -> str:
    return os.path.join(state_folder(), "server.db")


def missing(path: str) -> StateError:
    hint = "Check --state and NPU_STATE, or make a server there with `npu init`."
    return StateError("state_missing", f"There is no server in {path}.", hint)


def damaged(path: str, detail: object) -> StateError:
    return StateError("state_damaged", f"{path} is damaged: {detail}.", _ELSEWHERE)


def _foreign(path: str) -> StateError:
    return StateError("state_foreign", f"{path} is not an npu state file.", _ELSEWHERE)


def explain(path: str, error: sqlite3.Error) -> StateError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_NOTADB:
        return _foreign(path)
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        hint = "Find the process that holds it open for writing, and let it finish."
        return StateError("state_busy", f"{path} stayed locked by another process.", hint)
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM):
        hint = "The file and its folder must be writable. Or name another with --state."
        return StateError("state_unwritable", f"Cannot write {path}: {error}.", hint)
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        hint = "Nothing was changed. Check the disk and its free space, then try again."
        return StateError("state_io", f"Cannot use {path}: {error}.", hint)
    return damaged(path, error)


def uri_of(path: str, options: str) -> str:
    quoted = "".join(chr(b) if b in _URI_SAFE else f"%{b:02X}" for b in os.fsencode(path))
    return f"file://{quoted}?{options}"


def _connect(path: str, options: str) -> sqlite3.Connection:
    return sqlite3.connect(
        uri_of(path, options),
        uri=True,
        timeout=LOCK_WAIT_S,
        isolation_level=None,
        check_same_thread=False,
    )


class Database:
    """One connection to a state file. Any number of processes may each have one."""

    def __init__(self, path: str, connection: sqlite3.Connection) -> None:
        self.path = path
        self.connection = connection

    @classmethod
    def open(cls, path: str, *, create: bool = False) -> "Database":
        """Open a state file, and bring its format up to date.

        Nothing is written until the file is known to be ours, or with `create` to be empty.
        """
        database = cls.inspect(path, create=create)
        try:
            database._prepare()
        except StateError as error:
            if error.code != "state_unwritable" or database.is_empty():
                database.close()
                raise
            database = database.in_memory()  # An old format that can be read but not migrated.
            database.connection.execute("PRAGMA query_only = ON")
        return database

    @classmethod
    def inspect(cls, path: str, *, create: bool = False) -> "Database":
        """Open a state file without changing it."""
        path = os.path.abspath(path)
        if not os.path.exists(path):
            if not create:
                raise missing(path)
        elif os.path.isdir(path):
            hint = "Name a file with --state or NPU_STATE. An empty name means this folder."
            raise StateError("state_foreign", f"{path} is a folder, not a state file.", hint)
        elif not os.path.isfile(path) or 0 < os.path.getsize(path) < _HEADER_BYTES:
            raise _foreign(path)
        try:
            if create:
                make_private_file(path)
            try:
                return cls._checked(path, "mode=rwc" if create else "mode=rw", create)
            except sqlite3.OperationalError:
                # In a read-only folder SQLite cannot make its lock file, and nobody can write.
                writable = os.access(os.path.dirname(path), os.W_OK)
                if writable or os.path.exists(f"{path}-wal"):
                    raise
                return cls._checked(path, "immutable=1&mode=ro", create)
        except sqlite3.Error as error:
            raise explain(path, error) from None
        except OSError as error:
            message = f"Cannot make {path}: {error.strerror}."
            raise StateError("state_unwritable", message, "Name another with --state.") from None

    @classmethod
    def blank(cls, label: str) -> "Database":
        """An empty database in memory."""
        database = cls(label, sqlite3.connect(":memory:", isolation_level=None))
        with database.write():
            schema.migrate(database.connection)
        return database

    @classmethod
    def _checked(cls, path: str, options: str, may_be_empty: bool) -> "Database":
        connection = _connect(path, options)
        try:
            application, version, entries = connection.execute(
                "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
                " FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if (application, version, entries) == (0, 0, 0):
                if not may_be_empty:
                    raise missing(path)
            elif application != schema.APPLICATION_ID:
                raise _foreign(path)
            newest, hint = len(schema.MIGRATIONS), "Upgrade npu. The file was left as it is."
            refuse_newer(path, version, newest, refusal=StateError, code="state_newer", hint=hint)
        except BaseException:
            connection.close()
            raise
        return cls(path, connection)

    def _prepare(self) -> None:
        with self.explaining():
            # A commit survives the death of any process. A power cut can lose the latest ones.
            self.connection.execute("PRAGMA synchronous = NORMAL")
            is_current = schema.format_version(self.connection) == len(schema.MIGRATIONS)
            # A snapshot is one plain file until it is used as a state.
            if not is_current or (not self._is_in_wal_mode() and self._is_writable()):
                self._enter_wal_mode()
        if not is_current:
            with self.write():
                schema.migrate(self.connection)

    def _is_in_wal_mode(self) -> bool:
        return bool(self.connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal")

    def _is_writable(self) -> bool:
        return all(os.access(path, os.W_OK) for path in (self.path, os.path.dirname(self.path)))

    def _enter_wal_mode(self) -> None:
        # SQLite does not wait for the lock that this one statement needs.
        deadline = time.monotonic() + LOCK_WAIT_S
        while True:
            try:
                self.connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if explain(self.path, error).code != "state_busy" or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    def close(self) -> None:
        self.connection.close()

    def is_empty(self) -> bool:
        return schema.format_version(self.connection) == 0

    def holds_server(self) -> bool:
        with self.explaining():
            return self.connection.execute("SELECT 1 FROM documents LIMIT 1").fetchall() != []

    def holds_document(self, node: int, key: str) -> bool:
        with self.explaining():
            query = "SELECT 1 FROM documents WHERE node = ? AND key = ?"
            return self.connection.execute(query, (node, key)).fetchall() != []

    @contextmanager
    def _transaction(self, begin: str, keep_open: bool = False) -> Iterator[None]:
        connection = self.connection
        is_nested = connection.in_transaction
        try:
            try:
                connection.execute("SAVEPOINT step" if is_nested else begin)
                yield
                if is_nested:
                    connection.execute("RELEASE step")
                elif not keep_open:
                    connection.commit()
            except BaseException:
                if is_nested and connection.in_transaction:
                    connection.execute("ROLLBACK TO step")
                    connection.execute("RELEASE step")
                else:
                    connection.rollback()
                raise
        except sqlite3.Error as error:
            raise explain(self.path, error) from None

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """SQLite's errors become ours. Unlike `write`, it begins nothing that can be undone."""
        try:
            yield
        except sqlite3.Error as error:
            raise explain(self.path, error) from None

    def read(self) -> AbstractContextManager[None]:
        """A consistent view, which blocks nobody."""
        return self._transaction("BEGIN")

    def write(self, *, keep_open: bool = False) -> AbstractContextManager[None]:
        """All of the changes or none. The lock is taken first, so nothing read goes stale.

        With `keep_open`, later reads and writes join this one, until `commit`.
        """
        return self._transaction("BEGIN IMMEDIATE", keep_open)

    def version(self) -> int:
        """It differs once another connection has changed the file."""
        return int(self.connection.execute("PRAGMA data_version").fetchone()[0])

    def commit(self) -> None:
        try:
            self.connection.commit()
        except sqlite3.Error as error:
            self.connection.rollback()
            raise explain(self.path, error) from None

    @contextmanager
    def impatient(self, wait_s: float) -> Iterator[None]:
        """Wait only so long for another writer."""
        self.connection.execute(f"PRAGMA busy_timeout = {int(wait_s * 1000)}")
        try:
            yield
        finally:
            self.connection.execute(f"PRAGMA busy_timeout = {int(LOCK_WAIT_S * 1000)}")

    def in_memory(self) -> "Database":
        """A private copy, in the current format."""
        if self.connection.in_transaction:
            # SQLite's backup would wait for ever for this connection's own write.
            copy = Database.blank(self.path)
            with copy.write():
                copy.take_rows(self)
            return copy
        copy = Database(self.path, sqlite3.connect(":memory:", isolation_level=None))
        with self.explaining():
            self.connection.backup(copy.connection)
        with copy.write():
            schema.migrate(copy.connection)
        return copy

    def integrity_problems(self) -> list[str]:
        rows = self.connection.execute("PRAGMA integrity_check(20)").fetchall()
        return [problem for (problem,) in rows if problem != "ok"]

    def take_rows(self, source: "Database") -> None:
        """Inside a write: replace every row. Only rows cross, never a file's own SQL."""
        self.erase()
        for table in schema.tables(self.connection):
            rows = source.connection.execute(f'SELECT * FROM "{table}"')
            marks = ",".join("?" * len(rows.description))
            self.connection.executemany(f'INSERT INTO "{table}" VALUES ({marks})', rows)

    def erase(self) -> None:
        """Inside a write: empty every table, unless the file is damaged."""
        if problems := self.integrity_problems():
            raise damaged(self.path, problems[0].splitlines()[-1])
        for table in schema.tables(self.connection):
            self.connection.execute(f'DELETE FROM "{table}"')

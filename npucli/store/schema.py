"""The state file's format. Its version is the number of migrations applied to it."""

import sqlite3
from collections.abc import Callable

APPLICATION_ID = 0x4E505531  # "NPU1"

_FIRST_FORMAT = """
CREATE TABLE documents (key TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE blocks (
    device INTEGER NOT NULL,
    address INTEGER NOT NULL,
    size INTEGER NOT NULL,
    kind TEXT NOT NULL,
    handle INTEGER,
    requested INTEGER,
    name TEXT,
    owner INTEGER,
    on_chip_priority INTEGER,
    PRIMARY KEY (device, address)
) WITHOUT ROWID;
CREATE INDEX holes ON blocks (device, size, address) WHERE kind = 'free';
CREATE UNIQUE INDEX handles ON blocks (handle) WHERE handle IS NOT NULL;
CREATE INDEX owners ON blocks (owner) WHERE owner IS NOT NULL;
CREATE INDEX on_chip ON blocks (device, on_chip_priority, handle)
    WHERE on_chip_priority IS NOT NULL;
CREATE TABLE contents (
    handle INTEGER NOT NULL,
    chunk INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (handle, chunk)
);
CREATE TABLE journal (
    number INTEGER PRIMARY KEY,
    time_us INTEGER NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    devices TEXT NOT NULL,
    job INTEGER,
    actor TEXT,
    message TEXT NOT NULL,
    detail TEXT
);
CREATE TABLE receipts (
    number INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    wall_s INTEGER NOT NULL,
    digest BLOB NOT NULL,
    status INTEGER,
    reply BLOB
);
CREATE TABLE observations (number INTEGER PRIMARY KEY, body TEXT NOT NULL);
CREATE INDEX job_logs ON journal (job) WHERE job IS NOT NULL
"""


def _create_tables(connection: sqlite3.Connection) -> None:
    for statement in _FIRST_FORMAT.split(";"):
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")


def _allow_many_nodes(connection: sqlite3.Connection) -> None:
    from npucli.store import many_nodes

    many_nodes.migrate(connection)


# Append only. A new field with a default in a stored record needs no migration.
MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_create_tables, _allow_many_nodes]


def format_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def migrate(connection: sqlite3.Connection) -> None:
    """Bring a file up to date, inside the caller's transaction."""
    for version in range(format_version(connection), len(MIGRATIONS)):
        MIGRATIONS[version](connection)
        connection.execute(f"PRAGMA user_version = {version + 1}")


def tables(connection: sqlite3.Connection) -> list[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
    return [name for (name,) in connection.execute(query)]


def scratch(connection: sqlite3.Connection, table: str) -> sqlite3.Connection:
    """An empty table like one of the file's, with its indexes, in memory."""
    copy = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    query = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql NOT NULL ORDER BY type DESC"
    for (statement,) in connection.execute(query, (table,)):
        copy.execute(statement)
    return copy

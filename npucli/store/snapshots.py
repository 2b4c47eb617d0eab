"""Snapshots. Each is a state file, so one format and one set of migrations serve both."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import BinaryIO

from npucli.errors import BadInput, NotFound, StateError, suggest
from npucli.host.folders import PRIVATE_FILE, locked, scratch_folder
from npucli.host.writing import writing
from npucli.store import schema
from npucli.store.database import Database

_SUFFIX = ".npusnap"


class BadSnapshot(StateError):
    """The fault is in what was handed in, so trying again does not help."""


def folder_of(state_path: str) -> str:
    return f"{state_path}.snapshots"


def names(state_path: str) -> list[str]:
    folder = folder_of(state_path)
    files = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(name.removesuffix(_SUFFIX) for name in files if name.endswith(_SUFFIX))


def path_of(state_path: str, name: str, *, existing: bool = False) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        hint = "Use up to 64 letters, digits, dots and dashes. For a file, use --file."
        raise BadInput("bad_name", f"{name!r} is not a snapshot's name.", hint)
    if existing and name not in names(state_path):
        hint = f"{suggest(name, names(state_path))}See `npu snapshot list`."
        raise NotFound("unknown_snapshot", f"There is no snapshot {name!r}.", hint, layer="store")
    return os.path.join(folder_of(state_path), name + _SUFFIX)


@contextmanager
def packed(database: Database) -> Iterator[BinaryIO]:
    """A database as one compact file. It has no name, so a kill leaves nothing of it."""
    with ExitStack() as stack:
        try:
            with scratch_folder("snapshot") as folder:
                path = os.path.join(folder, "snapshot")
                connection = sqlite3.connect(path, isolation_level=None)
                copy = stack.enter_context(closing(Database("the snapshot", connection)))
                connection.execute("PRAGMA journal_mode = OFF")
                file = stack.enter_context(open(path, "rb"))
        except (OSError, sqlite3.Error) as error:
            message = f"Cannot make a temporary file for the snapshot: {error}."
            raise StateError("state_io", message, "Set TMPDIR to a folder with room.") from None
        with copy.write():
            schema.migrate(connection)
            copy.take_rows(database)
        yield file


def write(database: Database, path: str) -> None:
    """Keep a database in the folder of snapshots, whole or not at all."""
    import shutil

    hint = "Check the folder and its free space, or use --file."
    try:
        with (
            packed(database) as source,
            locked(os.path.dirname(path), hint),
            writing(path, mode=PRIVATE_FILE, sync=True) as file,
        ):
            shutil.copyfileobj(source, file)
    except BadInput as error:
        raise StateError("state_unwritable", error.message, hint) from None


def load(path: str) -> Database:
    """A snapshot's server, in memory and in the current format. The file is not changed."""
    with closing(Database.inspect(path)) as snapshot:
        return snapshot.in_memory()

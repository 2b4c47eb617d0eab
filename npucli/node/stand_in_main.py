"""The small real process behind a job. It ends when its job or its state is gone.

Run as a script with the state's path and the job's name, and with nothing of npucli imported.
"""

import json
import os
import sqlite3
import sys
import time
from contextlib import closing, suppress

_POLL_S = 0.25
# One that an older release started reads `body` by this `key` too, so no migration renames them.
_QUERY = """SELECT body FROM documents
    WHERE key = 'management' AND node IN (SELECT number FROM nodes WHERE has_guests)"""


def _is_wanted(uri: str) -> bool:
    with closing(sqlite3.connect(uri, uri=True, timeout=5)) as connection:
        rows = connection.execute(_QUERY).fetchall()
    processes = [process for (body,) in rows for process in json.loads(body)["processes"]]
    return any(process["kind"] == "job" and process["pid"] == os.getpid() for process in processes)


def _fingerprint(path: str) -> list[tuple[int, int, int]]:
    stats = [os.stat(path)]
    with suppress(OSError):
        stats.append(os.stat(f"{path}-wal"))
    return [(stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats]


def main(path: str, uri: str, name: str) -> None:
    with suppress(OSError), open("/proc/self/comm", "wb") as file:
        file.write(os.fsencode(name)[:15])
    # The starter closes this pipe once it has stored the job, or has failed to.
    sys.stdin.buffer.read()
    seen = None
    with suppress(OSError, ValueError, KeyError, sqlite3.DatabaseError):
        while True:
            # An open connection would keep the WAL file, and a copy of the state would lack it.
            if (now := _fingerprint(path)) != seen:
                try:
                    if not _is_wanted(uri):
                        return
                    seen = now
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_ERROR:
                        raise
            time.sleep(_POLL_S)


if __name__ == "__main__":
    main(*sys.argv[1:])

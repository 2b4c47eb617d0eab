"""The migration from format 1, which held one server, to a world in which that is node 0."""

import sqlite3
from typing import Any

from msgspec import json, to_builtins

from npucli.catalog.chips import load_chip
from npucli.catalog.first_fits import first_fits

_WORLD = -1
_TABLES = """
ALTER TABLE documents RENAME TO old_documents;
CREATE TABLE documents (
    node INTEGER NOT NULL, key TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (node, key)
);
CREATE TABLE nodes (
    number INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    definition INTEGER NOT NULL,
    has_guests INTEGER NOT NULL,
    summary TEXT NOT NULL
);
CREATE INDEX guests ON nodes (has_guests) WHERE has_guests;
CREATE TABLE due (
    subject TEXT NOT NULL,
    node INTEGER NOT NULL,
    number INTEGER NOT NULL,
    due_us INTEGER NOT NULL,
    PRIMARY KEY (subject, node, number)
) WITHOUT ROWID;
CREATE INDEX due_order ON due (due_us, subject, node, number);
ALTER TABLE blocks RENAME TO old_blocks;
CREATE TABLE blocks (
    node INTEGER NOT NULL,
    device INTEGER NOT NULL,
    address INTEGER NOT NULL,
    size INTEGER NOT NULL,
    kind TEXT NOT NULL,
    handle INTEGER,
    requested INTEGER,
    name TEXT,
    owner INTEGER,
    on_chip_priority INTEGER,
    PRIMARY KEY (node, device, address)
) WITHOUT ROWID;
INSERT INTO blocks SELECT 0, * FROM old_blocks;
DROP TABLE old_blocks;
CREATE INDEX holes ON blocks (node, device, size, address) WHERE kind = 'free';
CREATE UNIQUE INDEX handles ON blocks (handle) WHERE handle IS NOT NULL;
CREATE INDEX owners ON blocks (owner) WHERE owner IS NOT NULL;
CREATE INDEX on_chip ON blocks (node, device, on_chip_priority, handle)
    WHERE on_chip_priority IS NOT NULL;
ALTER TABLE journal ADD COLUMN node INTEGER NOT NULL DEFAULT 0;
CREATE INDEX node_logs ON journal (node);
CREATE INDEX hidden ON journal (number) WHERE kind = 'cause'
"""


def migrate(connection: sqlite3.Connection) -> None:
    """`management` keeps its key and its `processes`: the processes behind old jobs read them."""
    for statement in _TABLES.split(";"):
        connection.execute(statement)
    rows = connection.execute("SELECT key, body FROM old_documents").fetchall()
    connection.execute("DROP TABLE old_documents")
    if not rows:
        return
    try:
        old = {key: json.decode(body) for key, body in rows}
        now_us, documents, subjects = old["clock"]["now_us"], *_divided(old)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise sqlite3.DatabaseError(f"a record of format 1 cannot be read: {error!r}") from None
    connection.executemany(
        "INSERT INTO documents VALUES (?, ?, ?)",
        [(*place, json.encode(document).decode()) for place, document in documents.items()],
    )
    connection.execute("INSERT INTO nodes VALUES (0, 'node-0', 0, 1, '{}')")
    # All is due at once, so the first command works out the true times and the node's summary.
    connection.executemany("INSERT INTO due VALUES (?, ?, ?, ?)", [(*s, now_us) for s in subjects])


def _refitted(definition: dict[str, Any]) -> dict[str, Any]:
    """Timing figures that shipped give way to today's fit. Those that a user set stay."""
    chip = definition["chip"]
    if name := next((n for n, fit in first_fits().items() if fit == chip.get("timing")), None):
        chip["timing"] = to_builtins(load_chip(name).timing)
    return definition


def _divided(old: dict[str, Any]) -> tuple[dict[tuple[int, str], Any], list[tuple[str, int, int]]]:
    management, drill = old["management"], old.get("drill", {})
    workload, causes = old.pop("workload", {}), old.pop("causes", {})
    jobs, scheduled = workload.get("jobs", []), drill.pop("scheduled", {})
    if (chip := old["definition"]["chip"])["family"] == "910":
        chip["links"]["network_gb_s"] = 12.5  # Format 1 had no such field, and these have 100 Gb/s.
    new: dict[tuple[int, str], Any] = {
        (_WORLD, "definition/0"): _refitted(old.pop("definition")),
        (_WORLD, "counters"): {k: management.pop(k) for k in ("last_process", "last_handle")},
        (_WORLD, "workload"): {"last_job": workload.get("last_job", 0)},
        (0, "courses"): drill.pop("courses", {}),
        (0, "roster"): {
            "live": [job["number"] for job in jobs if "process" in job],
            "ended": [job["number"] for job in jobs if "process" not in job],
        },
        (0, "causes"): {
            "devices": {cause["number"]: cause["device"] for cause in causes.get("causes", [])},
            "struck": [cause["number"] for cause in causes.get("causes", []) if "strikes" in cause],
            "last_cause": causes.get("last_cause", 0),
        },
    }
    subjects = [("node", 0, 0)]
    for job in jobs:
        name, own = job["spec"]["name"], ("process", "dead_ranks", "leaks_on", "leak_us")
        job["placements"] = [{"node": 0} | {key: job.pop(key) for key in own if key in job}]
        job["is_scheduled"], job["obstacle"] = name in scheduled, scheduled.get(name, "")
        new[_WORLD, f"job/{job['number']}"], new[_WORLD, f"job-name/{name}"] = job, job["number"]
        subjects.append(("job", _WORLD, job["number"]))
    for cause in causes.get("causes", []):
        new[0, f"cause/{cause['number']}"] = cause
        subjects.append(("cause", 0, cause["number"]))
    for key, document in old.items():
        new[0 if key in ("hardware", "management", "errors", "workshop") else _WORLD, key] = (
            document
        )
    return new, subjects

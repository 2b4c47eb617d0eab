import os
import sqlite3
from contextlib import closing

import pytest

from npucli.sip.events import PageRetired
from npucli.store import database, journal, schema
from tests.support import Npu


def sql(npu, *statements):
    with closing(sqlite3.connect(npu.state)) as connection, connection:
        return [connection.execute(statement).fetchall() for statement in statements][-1]


def text_file(npu):
    npu.state.write_text("my notes\n" * 50)


def one_byte(npu):
    npu.state.write_text("x")


def other_database(npu):
    sql(npu, "CREATE TABLE precious (x)")


def newer(npu):
    npu.ok("init")
    sql(npu, f"PRAGMA user_version = {len(schema.MIGRATIONS) + 1}")


def truncated(npu):
    npu.ok("init")
    os.truncate(npu.state, npu.state.stat().st_size // 2)


def overwritten(npu):
    npu.ok("init")
    data = npu.state.read_bytes()
    npu.state.write_bytes(data[:4096] + b"\xaa" * (len(data) - 4096))


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (text_file, "state_foreign"),
        (one_byte, "state_foreign"),
        (other_database, "state_foreign"),
        (newer, "state_newer"),
        (truncated, "state_damaged"),
        (overwritten, "state_damaged"),
    ],
)
def test_a_file_that_is_not_ours_to_use_is_never_written(blank, spoil, code):
    spoil(blank)
    before = blank.state.read_bytes()
    for command in ("info", "alloc 1M", "init --yes"):
        assert blank.fails(8, command)["code"] == code
    assert blank("check").exit_code in (1, 8)
    assert blank.state.read_bytes() == before


def test_an_empty_file_is_no_server_but_may_become_one(blank):
    blank.state.touch()
    blank.fails(8, "info")
    blank.ok("init")


def test_any_path_will_do(tmp_path):
    npu = Npu(tmp_path / "new folder" / "é?#%20.db")
    npu.ok("init")
    assert os.listdir(npu.state.parent) == [npu.state.name]


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("UPDATE blocks SET size = size + 512 WHERE handle = 1", "overlap"),
        ("UPDATE blocks SET kind = 'free', handle = NULL WHERE handle = 2", "adjacent"),
        ("DELETE FROM blocks WHERE kind = 'free' AND device = 0", "is not the total"),
        ("INSERT INTO contents VALUES (99, 0, x'00')", "does not exist"),
    ],
)
def test_check_finds_what_is_wrong(npu, statement, problem):
    npu.ok("alloc 1M")
    npu.ok("alloc 1M")
    npu.ok("check")
    sql(npu, statement)
    result = npu("check")
    assert result.exit_code == 1
    assert problem in result.stdout


def test_a_migration_runs_once_and_whole_or_not_at_all(npu, monkeypatch):
    npu.ok("alloc 1M")
    npu.ok("snapshot save old")
    known = list(schema.MIGRATIONS)

    def widen(connection):
        connection.execute("CREATE TABLE later (x)")

    def widen_and_fail(connection):
        widen(connection)
        connection.execute("SELECT nothing")

    monkeypatch.setattr(schema, "MIGRATIONS", [*known, widen_and_fail])
    npu.fails(8, "info")
    monkeypatch.setattr(schema, "MIGRATIONS", [*known, widen])
    assert npu.json("check")["format_version"] == len(known) + 1
    npu.ok("snapshot restore old --yes")
    assert len(npu.json("mem list")["buffers"]) == 1


def test_a_read_catches_up_in_memory_while_another_process_holds_the_lock(blank, monkeypatch):
    blank.ok("init")
    blank.ok("clock set --speed 100000")
    blank.json("inject fw-hang -i 0 --after 1s")
    monkeypatch.setattr(database, "LOCK_WAIT_S", 0.1)
    with closing(sqlite3.connect(blank.state)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert blank.device(0)["health"] == "Alarm"
        assert writer.execute("SELECT * FROM journal WHERE name = 'raised'").fetchall() == []
        assert blank.fails(8, "alloc 1M -i 1")["code"] == "state_busy"
    assert blank.json("errors")["errors"][0]["count"] == 1


def test_history_has_a_bound(npu, monkeypatch):
    monkeypatch.setattr(journal, "MAX_ENTRIES", 2000)
    with npu.server() as server, server.change() as world:
        for number in range(5000):
            world.node(0).sip.note(0, PageRetired(), str(number))
    messages = [entry["message"] for entry in npu.json("log -n 9999")["entries"]]
    assert 2000 <= len(messages) < 3000
    assert messages[-1] == "4999"


@pytest.mark.parametrize("data", [b"", b"not a snapshot" * 20])
def test_a_bad_snapshot_leaves_the_server(npu, tmp_path, data):
    (tmp_path / "bad").write_bytes(data)
    before = npu.json("info")
    npu.fails(8, "snapshot restore --yes --file", tmp_path / "bad")
    assert npu.json("info") == before

"""Who can reach a state: its modes, its other names, and its tokens."""

import os
import sqlite3
from contextlib import closing

from tests.serving import on_thread
from tests.support import Npu


def mode(path):
    return path.stat().st_mode & 0o777


def test_what_we_make_is_private_and_the_users_folder_keeps_its_mode(tmp_path):
    tmp_path.chmod(0o755)
    npu = Npu(tmp_path / "a" / "b" / "server.db")
    for line in ("init", "snapshot save one", "token add t --role reader"):
        npu.ok(line)
    npu.ok("snapshot save --file", tmp_path / "one.npusnap")
    npu.ok("drill start false-alarm")
    made = {path: mode(path) for path in tmp_path.rglob("*")}
    npu.ok("drill abort")
    assert len(made) > 8 and not [path for path in made if made[path] & 0o077]
    assert mode(tmp_path) == 0o755


def test_a_state_that_the_user_shares_stays_shared(npu):
    npu.state.chmod(0o664)
    npu.ok("init --yes")
    assert mode(npu.state) == 0o664


def test_a_daemon_on_a_link_honours_the_states_tokens_and_drill(npu, tmp_path):
    token = npu.ok("token add omar --role operator").strip()
    npu.ok("drill start false-alarm")
    (link := tmp_path / "link.db").symlink_to(npu.state)
    with on_thread(link) as daemon:
        assert daemon.fails(8, "info")["code"] == "token_needed"
        daemon.token = token
        assert daemon.json("drill status")["name"] == "false-alarm"
    assert Npu(link).fails(8, "inject overheat -i 0")["code"] == "forbidden"
    npu.ok("drill abort")


def test_what_the_first_release_kept_beside_a_link_still_counts(npu, tmp_path):
    npu.ok("token add omar --role operator")
    npu.ok("snapshot save one")
    (link := tmp_path / "link.db").symlink_to(npu.state)
    for suffix in (".tokens", ".snapshots"):
        os.rename(f"{npu.state}{suffix}", f"{link}{suffix}")
    assert [t["name"] for t in Npu(link).json("token list")["tokens"]] == ["omar"]
    assert [s["name"] for s in Npu(link).json("snapshot list")["snapshots"]] == ["one"]


def test_a_daemon_stays_closed_after_the_last_token_even_when_restarted(npu):
    npu.ok("token add guest --role reader")
    assert ".tokens" in npu("token remove guest").stderr
    with on_thread(npu.state) as daemon:
        assert daemon.fails(8, "info")["code"] == "token_needed"


def test_a_snapshot_is_one_file_until_it_is_used_as_a_state(npu, tmp_path):
    def journal_mode():
        with closing(sqlite3.connect(snapshot)) as connection:
            return connection.execute("PRAGMA journal_mode").fetchone()[0]

    npu.ok("snapshot save --file", snapshot := tmp_path / "one.npusnap")
    npu.ok("snapshot restore --yes --file", snapshot)
    assert journal_mode() == "delete"
    Npu(snapshot).ok("alloc 1M")
    assert journal_mode() == "wal"
    npu.ok("snapshot restore --yes --file", snapshot)
    assert len(npu.json("mem list")["buffers"]) == 1

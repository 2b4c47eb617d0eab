"""A lone server gives the outputs that the first release gave, and takes over its state.

`python -m tests.world.test_released NPU` records them again from that release's `npu`.
"""

import gzip
import json
import shlex
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing

import pytest

from npucli.store import many_nodes, schema
from tests.support import FIXTURES, Npu
from tests.test_formats import FORMATS, assert_lives_on, holds, unpacked

RECORDED = FIXTURES / "released-outputs.json.gz"
VIEWS = ["info", "errors", "health", "job list", "mem map", "inject --active", "log -n 1000"]
SCENARIOS = {
    "heat": "inject overheat -i 1; clock advance 12m; repair fan -i 1; reset -i 1 --force --yes",
    "memory": "inject ecc-uncorrectable -i 0; inject ecc-correctable -i 2 --count 500;"
    " clock advance 5m; job restart pretrain; inject memory-leak -i 3; clock advance 2h",
    "links": "inject link-flap -i 0; clock advance 1h; repair link -i 0; inject link-down -i 2",
    "power": "inject power-fault -i 2 --variant supply; set power-cap 250 -i 0; clock advance 9m",
    "bus": "inject card-drop -i 3 --after 1m; clock advance 3m; reboot --yes; diag",
    "host": "inject zombie-process -i 2; inject fragmentation -i 3; inject job-crash -i 0;"
    " inject toolkit-mismatch -i 1 --for 1m; clock advance 2m; alloc 1G -i 1",
    "firmware": "job kill serve-0; inject fw-load-failure -i 3; fw-load 7.7.0.9.220 -i 3;"
    " fw rollback -i 3; inject aicore-timeout -i 0; isolate -i 0; clock advance 1d",
    "silence": "inject bad-core -i 1; inject bit-flip -i 2; diag; inject fw-hang -i 3 --for 1m",
}


def commands(name):
    seed = list(SCENARIOS).index(name)
    start = f"init --devices 4 --busy --virtual --clock manual --seed {seed}"
    return [start, *SCENARIOS[name].split("; "), *VIEWS]


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_lone_server_answers_as_it_did(blank, name):
    recorded = json.loads(gzip.decompress(RECORDED.read_bytes()))[name]
    for command, (exit_code, then) in zip(commands(name), recorded, strict=True):
        result = blank(f"--json {command}")
        assert result.exit_code == exit_code, command
        assert holds(json.loads(result.stdout or "null"), then), command


def test_a_migration_that_is_cut_short_at_any_step_loses_nothing(tmp_path):
    """SQLite's interrupt stands for a kill, which tests/stress sends to a real process."""
    recorded = unpacked(FORMATS / "state-1.db.gz", path := tmp_path / "old.db")
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        before, cuts = list(connection.iterdump()), 0
        while schema.format_version(connection) == 1:
            cuts += 1
            steps = iter(range(cuts * 40, -1, -1))
            connection.execute("BEGIN IMMEDIATE")
            connection.set_progress_handler(lambda steps=steps: not next(steps, 0), 1)
            try:
                schema.migrate(connection)
                connection.set_progress_handler(None, 0)
                connection.commit()
            except sqlite3.OperationalError:
                connection.set_progress_handler(None, 0)
                connection.rollback()
                assert list(connection.iterdump()) == before
    assert cuts > 20
    assert_lives_on(Npu(path), recorded)


def test_the_process_behind_a_released_job_still_finds_it_after_the_migration(tmp_path):
    unpacked(FORMATS / "state-1.db.gz", path := tmp_path / "old.db")
    query = "SELECT body FROM documents WHERE key = 'management'"
    with closing(sqlite3.connect(path)) as connection:
        before = json.loads(connection.execute(query).fetchall()[0][0])["processes"]
        many_nodes.migrate(connection)
        assert json.loads(connection.execute(query).fetchall()[0][0])["processes"] == before != []


def test_a_released_910_keeps_its_slower_network(tmp_path):
    unpacked(FORMATS / "state-1.db.gz", path := tmp_path / "old.db")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(
            "UPDATE documents SET body = json_set(body, '$.chip.family', '910')"
            " WHERE key = 'definition'"
        )
    with Npu(path).server() as server, server.look() as world:
        assert world.node(0).definition.chip.links.network_gb_s == 12.5


def record(npu):
    outputs = {}
    for name in SCENARIOS:
        with tempfile.TemporaryDirectory() as folder:
            runs = [
                subprocess.run(
                    [npu, "--state", f"{folder}/s.db", "--json", *shlex.split(command)],
                    capture_output=True,
                    check=False,
                )
                for command in commands(name)
            ]
        outputs[name] = [(run.returncode, json.loads(run.stdout or "null")) for run in runs]
    RECORDED.write_bytes(gzip.compress(json.dumps(outputs).encode(), mtime=0))


if __name__ == "__main__":
    record(sys.argv[1])

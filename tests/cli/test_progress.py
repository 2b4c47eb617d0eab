"""Long work shows on a terminal. Each command here is held up by something that the test holds."""

import os
import sqlite3
from contextlib import closing, contextmanager

import pytest

from tests.support import Npu
from tests.terminal import on_terminal


@pytest.fixture
def local(tmp_path):
    npu = Npu(tmp_path / "progress.db")
    npu("init --clock manual")
    return npu


@contextmanager
def locked(npu):
    with closing(sqlite3.connect(npu.state)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield other


@pytest.mark.parametrize(
    ("command", "line", "answer"),
    [
        ("diag", "Working  ", "Passed."),
        ("init --nodes 3 --yes", "Making 3 nodes  ", "3 nodes"),
        ("rollout --firmware 7.7.0.9.220 --yes", f"Updating  [{'.' * 20}]  0 of 1  ", "Done."),
    ],
)
def test_long_work_has_a_line_that_gives_way_to_the_answer(local, command, line, answer):
    with locked(local) as other, on_terminal(local, command) as terminal:
        terminal.shows(line)
        other.rollback()
        assert terminal.exit_code() == 0
        screen = "\n".join(terminal.lines())
    assert answer in screen and line.split()[0] not in screen


def test_a_wait_shows_the_simulated_time_that_is_left(local):
    local("clock set --wait")
    with on_terminal(local, "reboot --yes") as terminal:
        terminal.shows("of simulated time left")


def test_an_error_takes_the_place_of_the_line(local, tmp_path):
    os.mkfifo(log := tmp_path / "job.log")
    with on_terminal(local, f"calibrate {log} --chip 910B3") as terminal:
        terminal.shows("Fitting")
        log.write_text("no table")
        assert terminal.exit_code() == 2
        assert terminal.lines()[0].startswith("error: ")


def test_a_program_that_has_the_terminal_is_not_drawn_over(local):
    with on_terminal(local, "exec --allow-real-host -- sleep 1.3") as terminal:
        assert (terminal.exit_code(), terminal.written) == (0, b"")

"""SIGKILL at any instant."""

import io
import math
import os
import random
import signal
import sys
import time

import pytest

from npucli.cli import main
from npucli.cli.base import App
from tests.stress.changes import CHANGES, LONG, change_of, copy_of, lived_in

KILLS_EACH = math.ceil(20_000 / len(CHANGES)) if LONG else 4


def forked(npu, change):
    """Run a command in a fork, where the time goes on its work and not on imports."""
    answer, writer = os.pipe()
    if pid := os.fork():
        os.close(writer)
        return pid, answer
    try:
        sys.stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO(change.input.encode())))
        with open(writer, "w", buffering=1) as sys.stdout:
            main.run(npu.arguments(change.command), app := App())
        app.close()
    finally:
        os._exit(0)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return lived_in(tmp_path_factory.mktemp("kill"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("command", CHANGES, ids=lambda text: text.split("; ")[-1])
def test_a_killed_command_is_whole_or_nothing(start, command):
    chance, change = random.Random(command), change_of(start, command)
    within_s, kills = 0.03, 0
    while kills < KILLS_EACH:
        npu = copy_of(change.start, "killed")
        pid, answer = forked(npu, change)
        time.sleep(chance.uniform(0, within_s))
        os.kill(pid, signal.SIGKILL)
        was_killed = os.WIFSIGNALED(os.waitpid(pid, 0)[1])
        with open(answer) as pipe:
            took_effect = change.took_effect(npu, pipe.read())
        kills += was_killed
        # The kills gather round the commit, wherever on this machine that falls.
        within_s *= 0.7 if took_effect else 1.2

"""SIGKILL at any instant."""

import math
import os
import random
import signal
import time

import pytest

from npucli.cli import main
from npucli.cli.base import App
from tests.stress.changes import CHANGES, LONG, Change, copy_of, lived_in

KILLS_EACH = math.ceil(1000 / len(CHANGES)) if LONG else 5


def forked(npu, command):
    """Run a command in a fork, where the time goes on its work and not on imports."""
    answer, writer = os.pipe()
    if pid := os.fork():
        os.close(writer)
        return pid, answer
    try:
        app = App()
        app.show = lambda *result, **options: os.write(writer, b"acknowledged")
        main.run(npu.arguments(f"--json {command}"), app)
        app.close()
    finally:
        os._exit(0)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return lived_in(tmp_path_factory.mktemp("kill"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("command", CHANGES)
def test_a_killed_command_is_whole_or_nothing(start, command):
    chance, change = random.Random(command), Change(start, command)
    within_s, kills = 0.05, 0
    while kills < KILLS_EACH:
        npu = copy_of(change.start, "killed")
        pid, answer = forked(npu, change.command)
        time.sleep(chance.uniform(0, within_s))
        os.kill(pid, signal.SIGKILL)
        was_killed = os.WIFSIGNALED(os.waitpid(pid, 0)[1])
        with open(answer, "rb") as pipe:
            took_effect = change.took_effect(npu, acknowledged=bool(pipe.read()))
        kills += was_killed
        # The kills gather round the commit, wherever on this machine that falls.
        within_s *= 0.7 if took_effect else 1.2

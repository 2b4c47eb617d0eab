"""Ctrl-C ends a command, wherever it falls, with no traceback."""

import signal
import subprocess
import sys

import pytest

from tests.support import ROOT, eventually

PROGRAM = """
import signal, time, weakref
from npucli import __main__

def press(*_):
    signal.raise_signal(signal.SIGINT)

class Field:
    __set_name__ = press

def command():
    try:
        {fall}
        time.sleep(100)
    finally:
        time.sleep(0.25)
        print("cleaned up")

__main__._command_line = command
__main__.main()
"""
FALLS = {
    "plain code": "press()",
    "a weak reference's callback": "kept = weakref.ref(Field(), press)",
    "a class body": "type('Record', (), {'field': Field()})",
    "code that drops every exception": "exec('try: press()\\nexcept BaseException: pass')",
}


@pytest.mark.parametrize("place", FALLS)
def test_a_ctrl_c_is_not_lost_and_spares_the_cleaning_up(place):
    command = [sys.executable, "-c", PROGRAM.format(fall=FALLS[place])]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (130, "cleaned up\n", "")


@pytest.mark.parametrize(
    "command", ["run matmul 8192x8192 8192x8192 --exact", "diag --stress -i 0"]
)
def test_ctrl_c_ends_a_command_cleanly_and_returns_its_memory(npu, command):
    npu.ok("clock set --wait")
    before = npu.device(0)["memory"]

    def is_at_work():
        device = npu.device(0)
        return device["memory"] != before or (command.startswith("diag") and device["processes"])

    with npu.spawn(command) as process:
        try:
            eventually(is_at_work, timeout_s=120)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    # `python -m` ends by the signal itself if that fell in an `exec`. A shell reports both as 130.
    assert process.returncode in (130, -signal.SIGINT) and errors.strip() == ""
    assert (npu.device(0)["memory"], npu.device(0)["processes"]) == (before, [])

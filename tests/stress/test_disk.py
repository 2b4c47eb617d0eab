"""A disk that fails or fills at each step of each command, and one that cannot be written."""

import ctypes
import errno
import itertools
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tests.stress.changes import CHANGES, LONG, change_of, copy_of, lived_in
from tests.support import ROOT

PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's loader")


def run_failing(change, npu, step, error):
    """The result, or None if the command had fewer steps."""
    fail_after = ctypes.CDLL(None).fail_after
    fail_after(step, error)
    result = change.run(npu)
    return result if fail_after(-1, 0) else None


def move_failure_through(folder, error):
    """Run under the preloaded library, since SQLite writes from C."""
    start, failures = lived_in(folder), 0
    for number, command in enumerate(CHANGES):
        change, refused = change_of(start, command), 0
        # The short form tries the first step, and then steps ever further apart.
        some = (0, *(number % 7 + 7 * n * n for n in range(100)))
        for step in itertools.count() if LONG else some:
            npu = copy_of(change.start, "failing")
            # What a run cannot give back on a failing disk returns when its process ends.
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                result = process.submit(run_failing, change, npu, step, error).result()
            if result is None:
                break
            if result.exit_code != change.exit_code:
                assert result.exit_code == 8, (command, result)
                refused += 1
            change.took_effect(npu, result.stdout)
            failures += 1
        # A drill can be left even when its state cannot be written.
        assert refused or command.endswith("drill abort"), command
    print(f"{failures} failures of the disk")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("error", [errno.EIO, errno.ENOSPC], ids=errno.errorcode.get)
def test_a_failing_disk_loses_nothing_that_was_acknowledged(tmp_path, error):
    library, source = tmp_path / "failing_disk.so", Path(__file__).with_name("failing_disk.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    done = subprocess.run(
        [sys.executable, "-m", "tests.stress.test_disk", tmp_path, str(error)],
        cwd=ROOT,
        env={**os.environ, "LD_PRELOAD": str(library)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    print(done.stdout)


def test_a_state_in_a_read_only_folder_can_be_read_and_says_why_not_changed(blank):
    blank.ok("init")
    blank.ok("clock set --speed 100000")
    blank.ok("inject fw-hang -i 0 --after 1s")
    before = blank.state.read_bytes()

    def run(command):
        def as_others():
            if os.geteuid() == 0:
                ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE)

        process = blank.spawn(f"--json {command}", preexec_fn=as_others)
        output, errors = process.communicate(timeout=60)
        return process.returncode, json.loads(output or errors)

    blank.state.chmod(0o444)
    blank.state.parent.chmod(0o555)
    try:
        assert run("info")[1]["devices"][0]["health"] == "Alarm"
        assert run("check")[0] == 0
        code, answer = run("alloc 1M -i 1")
        assert (code, answer["error"]["code"]) == (8, "state_unwritable")
    finally:
        blank.state.parent.chmod(0o755)
    assert blank.state.read_bytes() == before


if __name__ == "__main__":
    move_failure_through(Path(sys.argv[1]), int(sys.argv[2]))

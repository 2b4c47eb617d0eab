"""Running commands on a node from tests."""

import os
import subprocess
from functools import cache

import pytest

from npucli.errors import NpuError
from npucli.faces.shell.probe import try_sandbox
from tests.support import shell_environment


@cache
def _obstacle():
    try:
        try_sandbox()
    except NpuError as error:
        return error.message
    return None


def require_sandbox():
    if reason := _obstacle():
        pytest.skip(f"needs a working bubblewrap. {reason}")


class Shell:
    """`npu shell`, from a working folder of its own."""

    def __init__(self, npu, folder, *options):
        self.npu, self.folder, self.options = npu, folder, options
        folder.mkdir(exist_ok=True)

    def spawn(self, *words, options=(), **popen):
        popen = {"cwd": self.folder, "env": shell_environment()} | popen
        return self.npu.spawn("shell", *self.options, *options, "--", *words, **popen)

    def run(self, *words, **more):
        with self.spawn(*words, **more) as process:
            stdout, stderr = process.communicate(timeout=120)
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def __call__(self, script, *options, **popen):
        """Run a bash script, require success, and give its output."""
        done = self.run("bash", "-c", f"set -eo pipefail\n{script}", options=options, **popen)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def each(self, *commands, options=()):
        """Each command's exit code and both its outputs, from one sandbox."""
        script = "".join(f"{{ {line}\n}} 2>&1; printf '\\0%s\\0' $?\n" for line in commands)
        fields = self(f"set +e\n{script}", *options).split("\0")
        return [(int(code), text) for text, code in zip(fields[:-1:2], fields[1::2], strict=True)]


def is_running(marker):
    """Whether a process of this host has this word, which a test made up, in its command line."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/cmdline") as file:
                if file.read().split("\0")[0] == marker:
                    return True
        except OSError:
            continue
    return False

"""Running `npu` from tests, and finding what they may skip without."""

import json
import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from npucli.cli import main
from npucli.cli.base import App
from npucli.drills.attaching import attach
from npucli.server import open_file

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
FIXTURES = ROOT / "tests" / "fixtures"
NPU = [sys.executable, "-m", "npucli"]


def reference(*parts):
    """A path in the reference data. The test is skipped where that is missing."""
    path = SHARED.joinpath("reference", *parts)
    if not path.exists():
        pytest.skip(f"needs the reference data in ../shared/reference/{'/'.join(parts)}")
    return path


def eventually(condition, timeout_s=30):
    """Wait for another process to make something true, and return it."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def shell_environment(**extra):
    """The environment of a shell that has this `npu` on its PATH."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return {**os.environ, "PATH": path, **extra}


@dataclass
class Result:
    exit_code: int
    stdout: str
    stderr: str
    stdout_bytes: bytes

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def error(self):
        return json.loads(self.stderr.splitlines()[-1])["error"]


class Npu:
    """`npu` on one state file. A command is a shell-like string, then any literal arguments."""

    def __init__(self, state, *options):
        self.state = Path(state)
        self.options = list(options or ("--state", str(state)))

    def arguments(self, command, *literal):
        return [*self.options, *shlex.split(command), *map(str, literal)]

    def __call__(self, command, *literal, input=None):
        """Run it in this process. An exception that would be a traceback fails the test."""

        @click.command()
        def entry():
            app = App()
            try:
                sys.exit(int(main.run(self.arguments(command, *literal), app)))
            finally:
                app.close()

        done = CliRunner().invoke(entry, input=input, catch_exceptions=False)
        return Result(done.exit_code, done.stdout, done.stderr, done.stdout_bytes)

    def ok(self, command, *literal, **options):
        """Run it, require success, and give its output."""
        result = self(command, *literal, **options)
        assert result.exit_code == 0, result.stderr or result.stdout
        return result.stdout

    def json(self, command, *literal, **options):
        return json.loads(self.ok(f"--json {command}", *literal, **options))

    def fails(self, exit_code, command, *literal, **options):
        """Run it, require this exit code, and give the JSON error."""
        result = self(f"--json {command}", *literal, **options)
        assert result.exit_code == exit_code, result.stderr or result.stdout
        assert result.error["message"] and result.error["hint"]
        return result.error

    def spawn(self, command, *literal, **options):
        """Start it as a process of its own."""
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        command_line = [*NPU, *self.arguments(command, *literal)]
        return subprocess.Popen(command_line, **(piped | {"text": True} | options))

    def server(self):
        return attach(open_file(self.state))

    def device(self, device):
        return self.json(f"info -i {device}")["devices"][0]

    def job(self, name):
        return next(job for job in self.json("job list")["jobs"] if job["name"] == name)

    def active(self, device):
        """The names of a device's active events."""
        return {error["name"] for error in self.json(f"errors -i {device} --active")["errors"]}

"""The examples in the manual run as they are written."""

import inspect
import re
import shlex
import subprocess
import sys

import pytest

from npucli.daemon import served
from tests.faces.shell.nodes import require_sandbox
from tests.support import ROOT, shell_environment

PAGES = sorted((ROOT / "docs").glob("*.md"))
RUNNERS = {"sh": ["bash", "-e", "-c"], "python": [sys.executable, "-c"]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if any(blocks(p, kind) for kind in RUNNERS)], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
    if re.search(r"npu (shell|(drill run|chaos).* -- )", "".join(blocks(page, "sh"))):
        require_sandbox()
    for language, runner in RUNNERS.items():
        done = subprocess.run(
            [*runner, "\n".join(blocks(page, language))],
            cwd=tmp_path,
            env=shell_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


def transcript(commands):
    """What a terminal would show, without its colours."""
    script = "".join(f"echo {shlex.quote(f'$ {line}')}\n{line}\n" for line in commands)
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=ROOT,
        env=shell_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    return "".join(f"{line.rstrip()}\n" for line in done.stdout.splitlines())


def test_the_readme_shows_real_output():
    shown = blocks(ROOT / "README.md", "console")
    assert shown
    for block in shown:
        assert transcript(re.findall(r"^\$ (.*)", block, re.MULTILINE)) == block


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_servers_calls_are_documented_as_they_are():
    bodies = {f"{op.group.subject}.{op.name}": op.body for op in served.operations().values()}
    page = (ROOT / "docs" / "python-server.md").read_text()
    calls = re.findall(r"`(\w+\.\w+)\((.*?)\)`", page.partition("## Calls")[2].partition("## ")[0])
    assert len(calls) > 40
    for name, listed in calls:
        known, words = list(inspect.signature(bodies[name]).parameters)[1:], listed.split(", ")
        in_order = [word for word in words if word and not word.endswith("=")]
        assert in_order == known[: len(in_order)], name
        assert {word[:-1] for word in words if word.endswith("=")} <= set(known), name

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

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
READMES = [page for page in PAGES if page.name == "README.md"]
RUNNERS = {"sh": ["bash", "-e", "-c"], "python": [sys.executable, "-c"]}


def named(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if any(blocks(p, kind) for kind in RUNNERS)], ids=named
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


def transcript(commands, folder):
    """What a terminal would show, without its colours."""
    script = "".join(f"echo {shlex.quote(f'$ {line}')}\n{line}\n" for line in commands)
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=folder,
        env=shell_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    return "".join(f"{line.rstrip()}\n" for line in done.stdout.splitlines())


@pytest.mark.parametrize("path", range(3))
@pytest.mark.parametrize("page", READMES, ids=named)
def test_the_readme_shows_real_output(page, path, tmp_path):
    block = blocks(page, "console")[path]
    if "drill run" in block:
        require_sandbox()
    assert transcript(re.findall(r"^\$ (.*)", block, re.MULTILINE), tmp_path) == block


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles}, anchor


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

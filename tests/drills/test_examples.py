"""The example runbooks earn the figures that docs/runbooks.md gives for them."""

import re
import shutil
from pathlib import Path

import pytest

from tests.drills.playing import NAMES
from tests.faces.shell.nodes import require_sandbox
from tests.support import ROOT

needs_jq = pytest.mark.skipif(not shutil.which("jq"), reason="needs jq: see .ci/steps/jq.sh")
MANUAL = (ROOT / "docs" / "runbooks.md").read_text()


def saved(npu, name):
    """As a user of the wheel gets it."""
    (path := Path(name).absolute()).write_text(npu.ok("drill example", name))
    path.chmod(0o755)
    return path


def outcome(case):
    return case["name"], case["passed"], case["score"], case["unsimulated"]


def test_every_example_is_listed_and_knows_no_drill_or_label_of_ours(blank):
    listed = [example["name"] for example in blank.json("drill example")["examples"]]
    assert sorted(listed) == sorted(path.name for path in (ROOT / "examples").glob("[a-z]*"))
    for name in listed:
        text = blank.ok("drill example", name)
        assert not any(drill in text for drill in NAMES)
        assert not re.search(r"""label (device|card_id|job_name)|labels\["(device|card_id)""", text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("on-call.sh", "--real-tools"),
        pytest.param("remediate.sh", "", marks=needs_jq),
    ],
)
def test_an_example_earns_its_published_score(sandboxed, tmp_path, name, options):
    if options:
        (shim := tmp_path / "shims" / "npu").parent.mkdir()
        shim.write_text("#!/bin/sh\nkill -9 $PPID\n")
        shim.chmod(0o755)
        options += f" --shims {shim.parent}"
    suite = sandboxed(f"--json drill run --all {options} --", saved(sandboxed, name)).json
    passed = sum(case["passed"] for case in suite["criteria"])
    [row] = [line for line in MANUAL.splitlines() if line.startswith(f"| [`{name}`]")]
    assert row.endswith(f"| {passed} of {len(NAMES)} | {suite['score']:g} |")
    assert not any(case["unsimulated"] or "no_harm" in case["reason"] for case in suite["criteria"])
    if name == "on-call.sh":
        # Its twin has the same row, and to save time plays every third drill.
        command = f"--json drill run {' '.join(NAMES[::3])} {options} --"
        twin = sandboxed(command, saved(sandboxed, "on_call.py")).json
        assert list(map(outcome, twin["criteria"])) == list(map(outcome, suite["criteria"][::3]))
        assert f"in Python | {passed} of {len(NAMES)} | {suite['score']:g} |" in MANUAL


@pytest.mark.slow
def test_an_example_beats_doing_nothing_on_the_same_faults(sandboxed):
    idle = sandboxed.json("chaos --days 10 --seed 7")
    script = saved(sandboxed, "on-call.sh")
    tended = sandboxed.json("chaos --days 10 --seed 7 --real-tools --", script)

    def faults(report):
        return [(fault["time"], fault["kind"], fault["device"]) for fault in report["faults"]]

    assert faults(tended) == faults(idle)
    assert tended["availability"] > idle["availability"]


@needs_jq
@pytest.mark.external
def test_the_example_replaces_a_card_whose_event_outlasts_a_reset(blank, tmp_path, monkeypatch):
    require_sandbox()
    monkeypatch.chdir(tmp_path)
    saved(blank, "remediate.sh")
    (tmp_path / "card.toml").write_text(
        'name = "card"\ntitle = ""\nbriefing = ""\nnoise = 0\njob = [{ name = "j", ranks = 8 }]\n'
        'fault = [{ kind = "80E01801", permanent = true, job = "j" }]\n'
    )
    assert len(blank.json("drill run card.toml -- bash remediate.sh")["runs"]) == 1

"""A monitor takes exit 1 for WARNING and 2 for CRITICAL, so a check that cannot run exits 3."""

import pytest

from npucli.server.operations.health import HealthOperations


def require_unknown(result):
    (line,) = result.stdout.splitlines()
    assert (result.exit_code, result.stderr) == (3, "") and line.startswith("NPU UNKNOWN - ")


@pytest.mark.parametrize("words", ["-i x", "-i 99", "-i", "--card x", "--bogus", "extra"])
def test_a_usage_error(npu, words):
    require_unknown(npu(f"health --plugin {words}"))
    assert npu(f"health {words}").exit_code not in (0, 1)


@pytest.mark.parametrize("words", ["--bogus", "--node"])
def test_a_usage_error_before_the_command(npu, words):
    require_unknown(npu(f"{words} health --plugin"))


def test_a_damaged_state(blank):
    blank.state.write_text("not a database" * 100)
    require_unknown(blank("health --plugin"))


def test_a_fault_of_our_own(npu, monkeypatch):
    monkeypatch.setattr(HealthOperations, "verdict", lambda *_: 1 / 0)
    require_unknown(npu("health --plugin"))

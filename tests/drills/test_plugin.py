"""The pytest plugin, in a test run of a user's own."""

import subprocess
import sys

import pytest

USERS_TESTS = """
import subprocess, sys
import pytest

def test_it_costs_nothing_until_it_is_used():
    ours = {name for name in sys.modules if name.startswith("npucli.")}
    assert ours == {"npucli.pytest_plugin", "npucli.version"}
    assert not {"click", "msgspec", "sqlite3", "numpy"} & set(sys.modules)

@pytest.mark.npu_server("910b4", devices=2, busy=True)
def test_a_fault_shows_in_npu_smi(npu_server):
    npu_server.inject("overheat", 1, after="1m")
    assert npu_server.device(1).health == "OK"
    npu_server.advance("20m")
    table = subprocess.check_output(["npu-smi", "info"], text=True)
    assert table.count("910B4") == 2 and "Critical" in table

def test_the_next_test_has_a_fresh_server(npu_server):
    assert npu_server.device(7).health == "OK"
    assert npu_server.server.clock.read().time.startswith("2026-01-01T00:00:00")

def test_the_environment_is_put_back():
    import os
    assert "NPU_STATE" not in os.environ
"""


@pytest.mark.slow
def test_the_fixture_in_a_users_tests(tmp_path):
    (tmp_path / "test_theirs.py").write_text(USERS_TESTS)
    # Other plugins stay out, so that what is imported is ours to answer for.
    options = ["--disable-plugin-autoload", "-p", "npucli.pytest_plugin", "--strict-markers"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert "4 passed" in done.stdout, done.stdout + done.stderr


def test_pytest_finds_the_plugin_by_itself(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("npucli.pytest_plugin")

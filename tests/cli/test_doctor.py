import os
import re

import pytest


def checks(npu):
    result = npu("doctor --json")
    assert result.exit_code == (not result.json["passed"])
    return {check["name"]: check for check in result.json["checks"]}


def test_a_new_set_up_passes(npu):
    found = checks(npu)
    assert list(found)[:5] == ["state", "driver", "firmware", "toolkit", "devices"]
    assert [check["result"] for check in found.values()][:5] == ["pass"] * 5
    assert "firmware" in npu.ok("doctor")


@pytest.mark.parametrize(
    ("spoil", "name"),
    [
        ("inject card-drop -i 2", "driver"),
        ("close -i 2-3 --yes", "firmware"),
        ("inject fw-mismatch -i 2", "firmware"),
        ("inject toolkit-mismatch -i 0", "toolkit"),
        ("inject device-not-mounted -i 2", "devices"),
        ("set torch-version 2.5.1+cpu", "torch_npu"),
        ("set torch-npu-version 2.6.0", "torch_npu"),
    ],
)
def test_the_lowest_problem_comes_first_and_its_fix_works(npu, spoil, name):
    npu.ok(spoil)
    first = next(check for check in checks(npu).values() if check["result"] != "pass")
    assert first["name"] == name
    fix = re.search(r"`npu (.*?)`", first["fix"])[1]
    npu.ok(f"{fix} --yes" if fix == "reboot" else fix)
    assert checks(npu)[name]["result"] == checks(npu)["devices"]["result"] == "pass"


def test_an_old_toolkit_is_named_with_the_torch_npu_that_it_cannot_serve(npu):
    npu.ok("set toolkit-version 8.2.RC1")
    assert re.search(r"torch_npu 2.9.0 .* not 8.2.RC1", checks(npu)["torch_npu"]["detail"])
    assert npu.json("set torch-npu-version auto")["value"] == "2.6.0"
    assert checks(npu)["torch_npu"]["detail"] == "torch_npu 2.6.0 needs PyTorch 2.6.0, not 2.9.0"
    npu.ok("set torch-version auto")
    assert checks(npu)["torch_npu"]["result"] == "pass"
    assert "2.6.0.post5" in npu.fails(2, "set torch-npu-version 2.6.1")["hint"]


def test_the_host_is_checked_even_without_a_state(blank, tmp_path, monkeypatch):
    (tmp_path / "npu-smi").write_text("#!/bin/sh\n")
    (tmp_path / "npu-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    found = checks(blank)
    results = [found[name]["result"] for name in ("state", "driver", "npu-smi", "compiler")]
    assert results == ["fail", "skip", "warn", "warn"]
    assert "npu init" in found["state"]["fix"]


def test_a_variable_that_hides_every_device_is_named(npu, monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1536")
    assert "ASCEND_RT_VISIBLE_DEVICES" in checks(npu)["devices"]["detail"]

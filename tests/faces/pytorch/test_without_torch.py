"""What holds whether or not PyTorch is installed."""

import subprocess
import sys

import pytest

from tests.support import NPU


def test_torch_npu_is_on_no_path_but_ours(npu):
    probe = [sys.executable, "-c", "import importlib.util as u; exit(not u.find_spec('torch_npu'))"]
    assert subprocess.run(probe).returncode == 1
    assert subprocess.run([*NPU, *npu.arguments("exec --", *probe)]).returncode == 0


def test_an_untested_pytorch_is_named_at_the_import(npu, tmp_path, monkeypatch):
    (record := tmp_path / "torch-2.5.1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: torch\nVersion: 2.5.1\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    _, errors = npu.spawn("exec --", sys.executable, "-c", "import torch_npu").communicate()
    assert "tested with PyTorch 2.13 only, and this is 2.5.1" in errors


def test_a_missing_compiler_is_named_with_the_next_step(npu, tmp_path, monkeypatch):
    (record := tmp_path / "torch-2.13.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: torch\nVersion: 2.13.0\n")
    (script := tmp_path / "train.py").write_text("import torch_npu")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    [check] = [each for each in npu.json("doctor")["checks"] if each["name"] == "pytorch"]
    error = npu.fails(3, "run", script)
    assert (check["result"], error["message"]) == ("warn", check["detail"])
    assert "no C++ compiler" in error["message"] and "Install g++" in check["fix"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run missing.py", "no file missing.py"),
        ("run train.py --exact", "--exact does not apply to a script"),
        ("profile train.py --batch 8", "--batch does not apply to a script"),
    ],
)
def test_what_a_script_cannot_take_is_refused(npu, line, cause):
    assert cause in npu.fails(2, line)["message"]

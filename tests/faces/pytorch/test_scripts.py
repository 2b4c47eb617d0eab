"""`npu run SCRIPT.py` and `npu profile SCRIPT.py`."""

import json
import os
import subprocess
import sys

import pytest

from npucli.units import GIB
from tests.benchmarks.harness import peak_megabytes
from tests.faces.pytorch.conftest import SCRIPTS
from tests.faces.shell.nodes import require_sandbox
from tests.support import NPU, ROOT, shell_environment
from tests.test_docs import blocks

pytestmark = [pytest.mark.external, pytest.mark.usefixtures("torch")]

TRAINING = """\
import sys, torch, torch_npu
model = torch.nn.Linear(256, 256, device="npu")
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(2):
    loss = model(torch.ones(64, 256).npu()).sum()
    loss.backward()
    optimizer.step()
    print("loss", loss.item())
torch.fmax(loss, loss)
print(sys.argv[1:])
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text):
        (tmp_path / "train.py").write_text(text)
        return "train.py"

    return write


def test_a_profile_tells_phases_lines_memory_fallbacks_and_waits(command, script, tmp_path, capfd):
    before = command.json("info"), command.ok("log")
    exports = "-o p.json --html p.html --trace t.json --msprof p_ascend_pt"
    report = command.json(f"profile {script(TRAINING)} {exports} -- --steps 2")
    assert (command.json("info"), command.ok("log")) == before
    assert "['--steps', '2']" in capfd.readouterr().err
    products = {(op["phase"], op["source"]) for op in report["operators"] if op["type"] == "MatMul"}
    assert products == {("forward", "train.py:5"), ("backward", "train.py:5")}
    facts = report["script"]
    assert [each["name"] for each in facts["phases"]] == [
        "setup",
        "forward",
        "backward",
        "optimizer",
    ]
    assert [(f["operator"], f["source"]) for f in facts["fallbacks"]] == [
        ("aten::fmax", "train.py:9")
    ]
    assert [(s["source"], s["count"]) for s in facts["synchronizations"] if s["needless"]] == [
        ("train.py:8", 2)
    ]
    assert max(at["allocated_bytes"] for at in facts["memory"]) == report["peak_memory_bytes"]
    assert "Bytes held" in (tmp_path / "t.json").read_text()
    assert "Needless wait" in command.ok("profile show p.json")

    sized = command.json("profile train.py --no-values -o sized.json")
    assert (sized["operators"], sized["script"]["memory"]) == (report["operators"], facts["memory"])
    assert command.json("profile diff p.json sized.json")["time_ms"]["change_percent"] == 0


def test_counting_flops_without_values_beside_a_device_that_is_only_copied_to(command, script):
    name = script(
        "import torch, torch.utils.flop_counter as f\n"
        "model, kept = torch.nn.BatchNorm1d(3).npu(), torch.ones(2).npu(1)\n"
        "with f.FlopCounterMode(display=False): assert model(torch.ones(2, 3).npu()).dim() == 2"
    )
    report = command.json(f"profile {name} --no-values --msprof capture")
    assert len(report["ranks"]) == 2 and os.listdir("capture") == ["rank0_ascend_pt"]


def test_a_run_ends_with_the_status_of_the_script_or_of_its_device(command, script):
    assert command.fails(3, "run", script("exit(3)"))["code"] == "script_failed"
    error = command.fails(4, "run", script("import torch; torch.empty(1 << 36, device='npu')"))
    assert "Tried to allocate 256.00 GiB" in error["message"]


def test_torchrun_works_in_a_shell_on_the_node(command, script):
    require_sandbox()
    name = script(
        "import torch; torch.distributed.init_process_group('hccl')\n"
        "torch.distributed.all_reduce(x := torch.ones(9).npu(3)); print(x.sum())"
    )
    line = "shell --", sys.executable, "-m", "torch.distributed.run", "--standalone", name
    output, errors = command.spawn(*line).communicate()
    assert output == "tensor(9., device='npu:3')\n", errors


def test_the_manual_s_example_runs(script):
    page = ROOT / "docs" / "pytorch.md"
    script(blocks(page, "py")[0])
    done = subprocess.run(
        ["bash", "-ec", *blocks(page, "bash")], env=shell_environment(), capture_output=True
    )
    assert done.returncode == 0 and b"train.py:7" in done.stdout, done.stderr


def test_a_7b_llama_is_sized_in_under_a_gigabyte(command, tmp_path):
    pytest.importorskip("transformers")
    saved = tmp_path / "llama.json"
    line = command.arguments(
        "profile --no-values --chip 910B4 -o", saved, SCRIPTS / "llama_step.py"
    )
    assert peak_megabytes([*NPU, *line]) < 1000
    report, parameters = json.loads(saved.read_text()), 6_738_415_616
    # Weights, gradients, two moments and the optimiser's scratch copy, of two bytes each.
    assert report["peak_memory_bytes"] == pytest.approx(10 * parameters, abs=GIB)
    assert "does not fit" in report["notes"][0] and "NPU out of memory" in report["notes"][0]
    assert report["flops"] == pytest.approx(6 * parameters * 1024, rel=0.05)


@pytest.mark.parametrize("batch", [1, 16])
def test_resnet50_takes_the_time_that_its_onnx_model_takes(command, script, batch):
    pytest.importorskip("transformers")
    code = (
        "import torch, transformers as t\n"
        "model = t.ResNetForImageClassification(t.ResNetConfig(num_labels=1000))\n"
        "model.half().eval().npu()\n"
        f"with torch.no_grad(): model(torch.ones({batch}, 3, 224, 224).half().npu())"
    )
    eager, compiled = (
        sum(op["time_ms"] for op in command.json(f"profile {target} --no-values")["operators"])
        for target in (script(code), f"resnet50 -O 0 --batch {batch} --no-advice")
    )
    assert eager == pytest.approx(compiled, rel=0.1)

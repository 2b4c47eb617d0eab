import os
import subprocess

import onnx

from tests.support import NPU


def test_lists_every_standard_operator_and_where_it_runs(blank):
    found = {entry["name"]: entry for entry in blank.json("ops")["operators"]}
    assert {s.name for s in onnx.defs.get_all_schemas() if not s.domain} <= found.keys()
    places = {name: found[name]["unit"] or found[name]["route"] for name in found}
    expected = {
        "Conv": "cube",
        "Relu": "vector",
        "NonZero": "aicpu",
        "ImageDecoder": "host",
        "Loop": "compiler",
        "SoftmaxCrossEntropyLoss": "expansion",
        "ai.onnx.ml.ZipMap": "refused",
    }
    assert expected.items() <= places.items()
    assert not blank.state.exists()


def test_names_and_units_narrow_the_list(blank):
    assert "nearest | linear | cubic" in blank.ok("ops resize")
    assert {entry["unit"] for entry in blank.json("ops --unit CUBE")["operators"]} == {"cube"}
    assert "'Resize'" in blank.fails(3, "ops Resise")["hint"]
    assert "resnet50" in blank.ok("ops --models").split()
    assert "matmul" in blank.json("ops --chains")["kernels"]


def with_operators(path, *arguments):
    environment = os.environ | {"NPU_OPERATORS": str(path)}
    return subprocess.run([*NPU, *arguments], env=environment, capture_output=True, text=True)


def test_a_users_file_replaces_a_kernel(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from npucli.ops import costs, registry, rules\n"
        "registry.operator('Relu', shape=rules.like_input, cost=costs.ai_cpu())(lambda x: x)\n"
    )
    assert "aicpu" in with_operators(tmp_path / "mine.py", "ops", "Relu").stdout


def test_a_users_broken_file_is_named(tmp_path):
    (tmp_path / "mine.py").write_text("import nothing_of_the_kind\n")
    done = with_operators(tmp_path / "mine.py", "ops")
    assert done.returncode == 2
    assert "mine.py failed to load: ModuleNotFoundError" in done.stderr

"""On real models, following a piece of advice gives the time that it promised."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.models.real import Unavailable, inputs_for, model_path
from tests.quantisers import quantise

pytestmark = pytest.mark.slow

# Ways to run a model badly, each with the advice that it should bring.
CASES = {
    "--chip 910B3": {"int8", "launch"},
    "--chip 310P3": set(),
    "--chip 910B3 --precision fp32": {"precision"},
    "--chip 310P3 -O 1": {"level"},
    "--chip 310P3 --tiling 16,16,16": {"tiling"},
    "--chip 910B3 --devices 4 --parallel weights --collective ring": {"collective", "devices"},
}
# Where the advice is to leave something out: what to give in its place.
_UNDONE = {
    "tiling": ("--tiling 16,16,16", ""),
    "collective": ("--collective ring", ""),
    "devices": ("--devices 4 --parallel weights --collective ring", ""),
}


@pytest.fixture(params=["resnet50", "minilm", "distilbert"])
def real(request):
    """A model's file and its inputs."""
    try:
        return model_path(request.param), inputs_for(request.param)
    except Unavailable as reason:
        pytest.skip(str(reason))


def shapes_of(feeds, batch=1):
    sizes = {name: ",".join(map(str, (batch, *array.shape[1:]))) for name, array in feeds.items()}
    return " ".join(f"--shape {name}={size}" for name, size in sizes.items())


def promised(npu, code, *command):
    [advice] = [each for each in npu.json(*command)["advice"] if each["code"] == code]
    return advice


def test_advice_keeps_its_promise(real, npu, tmp_path, monkeypatch):
    path, feeds = real
    shapes, quantised = shapes_of(feeds), {}
    for number, (options, expected) in enumerate(CASES.items()):
        given = f"profile --no-history {shapes} {options}"
        advice = npu.json(given, path)["advice"]
        assert expected <= {each["code"] for each in advice}, options
        # Other advice is followed once, on the model as it is best run.
        for each in (each for each in advice if each["code"] in expected or number < 2):
            model, how = path, each["how"]
            if how.startswith("build the model"):
                continue  # It takes another export. tests/cli/profiling/test_ranges.py follows it.
            if each["code"] == "int8":
                form = how.split()[-1]
                if form not in quantised:
                    quantised[form] = quantise(form, path, tmp_path / f"{form}.onnx", feeds)
                model, command = quantised[form], given
            elif each["code"] in _UNDONE:
                command = given.replace(*_UNDONE[each["code"]])
            else:
                command = f"{given.replace(shapes, '') if '--shape' in how else given} {how}"
            with monkeypatch.context() as patch:
                patch.setenv(
                    "NPU_TUNINGS", str(tmp_path / f"{number}{each['code']}{len(how)}.json")
                )
                got_ms = npu.json(f"{command} --no-advice", model)["time_ms"]
            assert got_ms == pytest.approx(each["time_ms"], rel=0.02), (options, each)


@pytest.mark.parametrize("real", ["resnet50", "minilm", "vit-base"], indirect=True)
def test_healthy_devices_and_another_split_keep_their_promises(real, npu):
    """DistilBERT's export takes one item only, which two devices cannot share."""
    path, feeds = real
    given = f"profile --no-history {shapes_of(feeds, batch=8)} -i 0-1 --parallel weights"
    split = promised(npu, "parallel", given, path)
    followed = given.replace("--parallel weights", split["how"])
    assert npu.json(f"{followed} --no-advice", path)["time_ms"] == split["time_ms"]

    healthy_ms = npu.json(f"{given} --no-advice", path)["time_ms"]
    npu.json("inject link-degraded -i 1")
    assert promised(npu, "health", given, path)["time_ms"] == healthy_ms


@pytest.mark.parametrize("unit", ["host", "aicpu"])
def test_taking_an_operator_off_a_slow_unit_keeps_its_promise(unit, real, npu, tmp_path):
    """The model is given such an operator, so following the advice brings back the original."""
    path, feeds = real
    model = onnx.load(path)
    nodes = list(model.graph.node)
    products = [node for node in nodes if node.op_type in ("Conv", "MatMul", "Gemm")]
    before = products[len(products) // 2]
    result, before.output[0] = before.output[0], "plain"
    if unit == "host":
        slow = helper.make_node(
            "Scaler", ["plain"], [result], domain="ai.onnx.ml", offset=[0.0], scale=[2.0]
        )
        model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    else:
        slow = helper.make_node("CumSum", ["plain", "along"], [result])
        model.graph.initializer.append(numpy_helper.from_array(np.array(1), "along"))
    model.graph.node.insert(nodes.index(before) + 1, slow)
    onnx.save(model, tmp_path / "slow.onnx")

    given = f"profile --no-history {shapes_of(feeds)} --chip 910B3"
    advice = promised(npu, unit, given, tmp_path / "slow.onnx")
    got_ms = npu.json(f"{given} --no-advice", path)["time_ms"]
    assert got_ms == pytest.approx(advice["time_ms"], rel=0.02)

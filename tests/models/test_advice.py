"""On real models, following a piece of advice gives the time that it promised."""

import pytest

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


@pytest.mark.parametrize("name", ["resnet50", "minilm", "distilbert"])
def test_advice_keeps_its_promise(name, npu, tmp_path, monkeypatch):
    try:
        path, feeds = model_path(name), inputs_for(name)
    except Unavailable as reason:
        pytest.skip(str(reason))
    shapes = " ".join(f"--shape {n}={','.join(map(str, a.shape))}" for n, a in feeds.items())
    quantised = {}
    for number, (options, expected) in enumerate(CASES.items()):
        given = f"profile --no-history {shapes} {options}"
        advice = npu.json(given, path)["advice"]
        assert expected <= {each["code"] for each in advice}, options
        # Other advice is followed once, on the model as it is best run.
        for each in (each for each in advice if each["code"] in expected or number < 2):
            model, how = path, each["how"]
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

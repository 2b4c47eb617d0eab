"""What is scored is what `npu profile` gives, on every chip."""

import pytest

from npucli.catalog.chips import load_chip
from npucli.compiler import zoo
from npucli.compiler.pipeline import compile_graph
from npucli.profiler.calibration.cases import Case, alone, whole_model
from npucli.profiler.calibration.fit import Fitted
from npucli.profiler.calibration.table import Operand, Row
from npucli.profiler.calibration.translate import translate
from tests.support import ROOT

CHIP_FILES = sorted(path.stem for path in (ROOT / "state" / "chips").glob("[!_]*.toml"))
HEADS = {"b": 2, "heads": 8, "kv_heads": 8, "sq": 1024, "skv": 1024, "d": 128}


def scored_ms(chip, launches):
    case = Case(name="", group="", chip=chip, measured_us=1, launches=launches)
    return Fitted(chip.timing, {}).predict([case])[0] / 1e3


def operands(shapes):
    return tuple(Operand(tuple(map(int, text.split("x"))), "float16") for text in shapes.split())


@pytest.mark.parametrize(
    ("chip", "target", "op_type", "inputs", "output"),
    [
        ("910B2", "matmul 512x4096 4096x7168", "MatMulV3", "512x4096 7168x4096", "512x7168"),
        ("910B4", "matmul 1x8192 8192x1024", "MatMulV3", "1x8192 1024x8192", "1x1024"),
        ("910B2", "attention 2x8x1024x128", "MHA", "2x1024x8x128 " * 3, "2x1024x8x128"),
        (
            *("910B", "conv2d 32x128x40x40 64x128x3x3"),
            *("Conv2D", "32x8x40x40x16 72x4x16x16", "32x4x40x40x16"),
        ),
        ("910B", "add 4096x1024 4096x1024", "Add", "4096x1024 4096x1024", "4096x1024"),
        ("910B2", "softmax 4096x1021", "SoftmaxV2", "4096x1021", "4096x1021"),
        ("910A", "layernorm 8192x768", "LayerNormV3", "8192x768 768 768", "8192x768"),
        ("910B2", "transpose 2048x1024", "Transpose", "2048x1024", "1024x2048"),
    ],
)
def test_a_measured_kernel_is_scored_as_it_is_profiled(
    blank, chip, target, op_type, inputs, output
):
    sides = {"inputs": operands(inputs), "outputs": operands(output)}
    works = translate(Row(op_type=op_type, **sides, duration_us=1, attrs=HEADS, cells={}))
    profiled = blank.json(f"profile {target} --chip {chip} --no-advice")["time_ms"]
    assert scored_ms(load_chip(chip), alone(*works)) == pytest.approx(profiled, rel=0.01)


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "vit_base_patch32_224"])
def test_a_model_is_scored_as_it_is_profiled(blank, name):
    model = compile_graph(zoo.build(name, 4), load_chip("310P3"))
    profiled = blank.json(f"profile {name} --batch 4 --chip 310P3 --no-advice")["time_ms"]
    launches = whole_model(model.kernels, model.memory.on_chip)
    assert scored_ms(model.chip, launches) == pytest.approx(profiled, rel=0.01)


def test_only_plain_rows_that_are_rescaled_pay_for_being_ragged(blank):
    def last_ms(target):
        return blank.json(f"profile {target} --chip 310P3 --no-advice")["operators"][-1]["time_ms"]

    assert last_ms("softmax 8192x49") > 2 * last_ms("softmax 8192x64")
    assert last_ms("matmul+softmax 8192x64 64x49") < last_ms("matmul+softmax 8192x64 64x64")
    assert last_ms("globalavgpool 16x1024x7x7") < last_ms("globalavgpool 16x1024x8x8")


@pytest.mark.parametrize("name", CHIP_FILES)
def test_every_chip_comes_near_its_own_peaks(name):
    """Most were never measured, and take a relative's figures."""
    chip = load_chip(name)

    def time_us(op_type, inputs, output):
        sides = {"inputs": operands(inputs), "outputs": operands(output)}
        works = translate(Row(op_type=op_type, **sides, duration_us=1, attrs={}, cells={}))
        return scored_ms(chip, alone(*works)) * 1e3

    assert chip.timing.measured_on or name.startswith("950")
    peak = chip.cores.ai_cores * chip.cores.clock_mhz * 8192
    assert 0.6 < 2 * 8192**3 / time_us("MatMul", "8192x8192 " * 2, "8192x8192") / peak < 1
    rated = chip.memory.bandwidth_gb_s * 1e3
    assert 0.5 < 4 * 2**31 / time_us("Relu", str(2**31), str(2**31)) / rated < 1.02

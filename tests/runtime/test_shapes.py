"""One compiled model on inputs of many shapes, against onnxruntime."""

import numpy as np
import onnx
import pytest

import npucli
from npucli.errors import BadInput, NpuError
from tests import decoders
from tests.graphs import assert_close, launched, model_of, normal, oracle
from tests.models.generation import generate


@pytest.fixture
def context(npu):
    with npucli.Context(state=npu.state) as context:
        yield context


@pytest.fixture
def load(tmp_path, context):
    def load(model, *shapes, precision="fp32", on=context, **options):
        onnx.save(model, tmp_path / "m.onnx")
        graph = npucli.load_graph(tmp_path / "m.onnx", *shapes)
        return npucli.Executor(npucli.compile(graph, precision=precision), on, **options)

    return load


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
@pytest.mark.parametrize("make", [decoders.as_pytorch_writes_it, decoders.as_onnxruntime_writes_it])
def test_a_decoder_is_compiled_once(load, make, precision, tolerance):
    model = make()
    executor = load(model, precision=precision)
    for prompt in np.array([[3, 1, 4, 1, 5]]), np.array([[2], [7], [1]]):
        for feeds, outputs in generate(executor.run, prompt, 5, decoders.CACHES):
            assert_close(outputs, oracle(model, feeds), tolerance)
    assert executor.last_run.compilations == 1
    assert not {"Softmax", "Expand", "Slice"} & set(launched(executor.model))


def test_the_time_is_that_of_a_model_compiled_for_those_shapes(load):
    model = decoders.as_pytorch_writes_it()
    executor = load(model)
    *_, (feeds, _) = generate(executor.run, np.ones((1, 100), int), 12, decoders.CACHES)
    fixed = load(model, {name: value.shape for name, value in feeds.items()})
    fixed.run(feeds)
    assert executor.last_run.launches == fixed.last_run.launches
    assert executor.last_run.time_ms == pytest.approx(fixed.last_run.time_ms, rel=0.02)


IMAGES = [(1, 3, 32, 32), (2, 3, 9, 20), (1, 3, 1, 1), (5, 3, 64, 7)]
ROWS = [(2, 5), (1, 1), (3, 3), (1, 40), (23, 67), (2, 600), (4, 2)]
# The body, the shapes to run it on, and how often it may be compiled for them.
CASES = {
    "convolutions": (
        """a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, filters)  b = Relu(a)
        c = GlobalAveragePool(b)  y = Flatten(c)""",
        IMAGES,
        1,
    ),
    "a size as a number": (
        "s = Shape<start=1>(x)  n = Cast<to=1>(s)  t = ReduceSum(x)  y = Div(t, n)",
        ROWS,
        1,
    ),
    "a transpose that is sometimes free": ("t = Transpose(x)  y = Softmax(t)", ROWS, 1),
    "a product of sizes": ("f = Reshape(x, flat)  y = Neg(f)", ROWS, 1),
    "a slice that is sometimes all": ("s = Slice(x, zero, limit, one)  y = Abs(s)", ROWS, 2),
    "a rank that follows the sizes": ("s = Squeeze(x)  y = Exp(s)", ROWS, 3),
    "a branch on a size": (
        """s = Shape<start=1>(x)  short = Equal(s, one)
        y = If<then_branch = a () => (float[] r) { r = Neg(x) },
               else_branch = b () => (float[] r) { r = Exp(x) }>(short)""",
        ROWS,
        2,
    ),
    "a branch on a remainder": (
        """s = Shape<start=1>(x)  rest = Mod(s, two)  odd = Equal(rest, one)
        y = If<then_branch = a () => (float[] r) { r = Neg(x) },
               else_branch = b () => (float[] r) { r = Exp(x) }>(odd)""",
        ROWS,
        6,
    ),
    "shapes that depend on data": ("p = Relu(x)  n = NonZero(p)  y = Cast<to=1>(n)", ROWS, 7),
}
WEIGHTS = {"filters": normal(8, 3, 3, 3), "flat": [-1], "zero": [0], "one": [1], "two": [2]}


@pytest.mark.parametrize("name", CASES)
def test_every_shape_gives_the_right_result(load, name):
    body, shapes, most = CASES[name]
    declared = "N,3,H,W" if shapes is IMAGES else "N,S"
    model = model_of(f"g (float[{declared}] x) => (float[] y) {{ {body} }}", limit=[512], **WEIGHTS)
    executor = load(model)
    for shape in [*shapes, shapes[0]]:
        feeds = {"x": normal(*shape)}
        assert_close(executor.run(feeds), oracle(model, feeds))
    assert executor.last_run.compilations <= most


def test_an_image_model_whose_channels_are_left_open_is_compiled_once(load):
    """Optimum exports every vision model so."""
    text = "g (float[N,C,H,W] x) => (float[] y) { y = Conv(x, filters) }"
    executor = load(model := model_of(text, filters=WEIGHTS["filters"]))
    for size in (8, 12, 20):
        feeds = {"x": normal(1, 3, size, size + 2)}
        assert_close(executor.run(feeds), oracle(model, feeds))
    assert executor.last_run.compilations == 1


PRODUCT = model_of(
    "g (float[N,S,64] x) => (float[N,S,64] y) { p = MatMul(x, w)  y = Tanh(p) }",
    w=normal(64, 64) / 8,
)


def test_other_ways_to_run_follow_the_shapes_too(load, npu, context, tmp_path):
    with npucli.Context(1, state=npu.state) as second:
        for options in {"exact": True}, {"on": [context, second]}, {"trace": True}:
            executor = load(PRODUCT, **options)
            for shape in (2, 20, 64), (1, 3, 64), (4, 33, 64), (4, 34, 64):
                feeds = {"x": normal(*shape)}
                assert_close(executor.run(feeds), oracle(PRODUCT, feeds))


def test_launches_of_different_shapes_may_interleave(load, context):
    executor, inputs = load(PRODUCT), [normal(1, length, 64) for length in (5, 90, 17)]
    events = [executor.launch({"x": x}, context.stream()) for x in inputs]
    for x, event in zip(inputs, events, strict=True):
        assert_close(event.wait(), oracle(PRODUCT, {"x": x}))


def test_what_is_given_stays_fixed_and_a_refusal_does_no_harm(load, tmp_path):
    executor = load(PRODUCT, {"S": 6})
    assert executor.run(normal(3, 6, 64)).shape == (3, 6, 64)
    with pytest.raises(BadInput, match=r"must have the shape \[N,6,64\]"):
        executor.run(normal(3, 7, 64))
    model = model_of("g (float[A,B] a, float[C,D] b) => (float[] y) { y = MatMul(a, b) }")
    executor = load(model)
    with pytest.raises(BadInput, match="inner sizes"):
        executor.run({"a": normal(2, 3), "b": normal(4, 5)})
    feeds = {"a": normal(2, 4), "b": normal(4, 5)}
    assert_close(executor.run(feeds), oracle(model, feeds))
    with pytest.raises(BadInput, match="without shapes"):
        npucli.save_model(
            npucli.compile(npucli.load_graph(tmp_path / "m.onnx")), tmp_path / "m.npum"
        )


def test_device_memory_grows_with_the_shapes_and_may_run_out(load, npu, context):
    executor = load(PRODUCT)
    executor.run(normal(1, 8, 64))
    small = npu.device(0)["memory"]["used_bytes"]
    executor.run(normal(8, 4096, 64))
    assert npu.device(0)["memory"]["used_bytes"] > small + 8e6
    context.reserve(npu.device(0)["memory"]["free_bytes"] - (8 << 20))
    with pytest.raises(NpuError, match=r"memory|free"):
        executor.run(np.zeros((32, 4096, 64), np.float32))
    assert executor.run(normal(1, 8, 64)).shape == (1, 8, 64)


def test_a_dimension_is_set_once_on_the_command_line(npu, tmp_path):
    onnx.save(decoders.as_pytorch_writes_it(), path := tmp_path / "m.onnx")
    assert "--dim new=128 --dim past=128" in npu.fails(2, "run", path)["hint"]
    outputs = npu.json("run --dim new=3 --dim past=9 --batch 2", path)["outputs"]
    assert [output["shape"] for output in outputs] == [[2, 3, 50], *[[2, 2, 12, 16]] * 2]
    profiles = npu.json("profile --dim new=1 --dim past=0 --batch 1,4", path)["profiles"]
    assert [profile["batch"] for profile in profiles] == [1, 4]
    assert "'past'" in npu.fails(2, "run --dim pest=1", path)["hint"]
    assert "one dimension" in npu.fails(2, "run --dim past=1,2", path)["message"]
    assert npu.json("profile bert-base --no-advice --dim sequence=32 --dim batch=2")["batch"] == 2

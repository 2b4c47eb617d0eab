"""Batch norms that follow no convolution, and Concat: few kernels, and onnxruntime's answer."""

import numpy as np
import onnx
import pytest

from npucli.runtime.engine import Engine
from tests.graphs import assert_close, compiled, launched, model_of, normal, oracle

WEIGHTS = {
    "g": normal(16),
    "b": normal(16, seed=1),
    "v": 1 + normal(16) ** 2,
    "scale": normal(16, 1, 1),
    "shift": normal(16, 1, 1, seed=1),
    "w": normal(16, 16, 1, 1),
    "w3": normal(16, 16, 3, 3),
}
NORM = "n = BatchNormalization(x, g, b, b, v)\n"


def kernels_of(body, channels=16, **options):
    model = model_of(
        f"g (float[2,16,8,8] x) => (float[2,{channels},8,8] y) {{ {body} }}", **WEIGHTS
    )
    feeds = {"x": normal(2, 16, 8, 8)}
    for precision, tolerance in (("fp32", 1e-5), ("fp16", 1e-2)):
        ours = compiled(model, precision=precision, **options)
        for exact in (False, True):
            assert_close(Engine(ours, exact=exact).run(feeds), oracle(model, feeds), tolerance)
    return [kind for kind in launched(compiled(model, **options)) if kind != "TransData"]


@pytest.mark.parametrize(
    ("tail", "kernels"),
    [
        ("s = Mul(n, scale) t = Add(shift, s) y = Relu(t)", ["BatchNorm+Relu"]),
        ("s = Mul(n, scale) y = Conv(s, w, b)", ["Conv"]),
        ("y = Conv<pads = [1, 1, 1, 1]>(n, w3)", ["BatchNorm", "Conv"]),
        ("s = Mul(n, scale) y = Add(s, n)", ["BatchNorm+Mul+Add"]),
    ],
)
def test_a_batch_norm_is_one_kernel_with_its_tail_or_none(tail, kernels):
    assert kernels_of(NORM + tail) == kernels


PARTS = "p = Conv(x, w) q = Conv<pads = [1, 1, 1, 1]>(x, w3) r = Conv(p, w)\n"
JOIN = "Concat<axis = 1>"


@pytest.mark.parametrize(
    ("body", "channels", "copies"),
    [
        (f"y = {JOIN}(p, q, r)", 48, 0),
        (f"a = {JOIN}(p, q) y = {JOIN}(a, r)", 48, 0),
        # A dense block joins ever more of the same features.
        (f"a = {JOIN}(p, q) s = Relu(a) y = {JOIN}(p, q, r, s)", 80, 0),
        # No tensor can lie in two places, and an input lies where its caller put it.
        (f"a = {JOIN}(p, q) c = {JOIN}(r, p) y = Add(a, c)", 32, 1),
        (f"y = {JOIN}(r, r, q)", 48, 1),
    ],
)
def test_producers_write_in_place_where_each_has_one_place(body, channels, copies):
    assert kernels_of(PARTS + body, channels).count("Concat") == copies


def test_a_join_in_place_and_its_parts_take_their_memory_once(npu, tmp_path):
    text = """g (float[64,64] x) => (float[192,64] y) {
        a = Exp(x) b = Sin(x) c = Cos(x) ab = Concat<axis=0>(a, b) y = Concat<axis=0>(ab, c) }"""
    onnx.save(model_of(text), path := tmp_path / "m.onnx")
    npu.ok("compile --precision fp32 -o", tmp_path / "m.npum", path)
    for model in (path, tmp_path / "m.npum"):
        found = npu.json("profile --precision fp32", model)["peak_memory_bytes"]
        assert found == npu.json("run --precision fp32", model)["memory_bytes"]
        assert found == (64 + 192) * 64 * 4


def test_an_input_is_copied():
    model = model_of(
        "g (float[4,16] x) => (float[8,16] y) { r = Relu(x) y = Concat<axis=0>(x, r) }"
    )
    assert launched(compiled(model)) == ["Relu", "Concat"]


def test_parts_that_are_no_whole_blocks_are_copied():
    text = "g (float[4,3] x) => (float[4,6] y) { r = Relu(x) n = Neg(x) y = Concat<axis=1>(n, r) }"
    model, x = compiled(model_of(text)), normal(4, 3)
    assert "Concat" in launched(model)
    assert np.array_equal(Engine(model).run({"x": x})["y"], np.hstack([-x, np.maximum(x, 0)]))


def test_a_join_whose_first_part_is_empty_is_still_made():
    """A decoder's first step has an empty past. It takes no room, so others share its place."""
    text = """g (float[16,16] x, float[0,16] past) => (float[16,16] y) {
        e = Relu(past) r = Exp(x) y = Concat<axis=0>(e, r) }"""
    model = compiled(model_of(text), precision="fp32")
    feeds = {"x": normal(16, 16), "past": normal(0, 16)}
    assert_close(Engine(model).run(feeds), oracle(model_of(text), feeds), 1e-6)

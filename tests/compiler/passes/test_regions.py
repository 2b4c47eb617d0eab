"""Models that onnxruntime quantised take about the float model's kernels, and keep their result."""

import numpy as np
import onnx
import pytest

from npucli.runtime.engine import Engine
from tests.graphs import assert_close, compiled, launched, model_of, normal, oracle
from tests.quantisers import FORMS, quantise

ENCODER = """g (float[2,32,64] x) => (float[2,32,64] y) {
    q0 = MatMul(x, a) q1 = Add(q0, bias) q2 = Reshape(q1, heads) q = Transpose<perm=[0,2,1,3]>(q2)
    k0 = MatMul(x, b) k1 = Reshape(k0, heads) k = Transpose<perm=[0,2,3,1]>(k1)
    v0 = MatMul(x, c) v1 = Reshape(v0, heads) v = Transpose<perm=[0,2,1,3]>(v1)
    s0 = MatMul(q, k) s = Mul(s0, quarter) p = Softmax<axis=-1>(s) o0 = MatMul(p, v)
    o1 = Transpose<perm=[0,2,1,3]>(o0) o = Reshape(o1, merged)
    m0 = MatMul(o, a) m1 = Add(m0, bias) m = Add(m1, x) n = LayerNormalization(m, bias, bias)
    f0 = MatMul(n, b) f1 = Add(f0, bias) f = Erf(f1) y = MatMul(f, c)
}"""
RESIDUAL = """g (float[2,16,16,16] x) => (float[2,64] y) {
    a0 = Conv<pads=[1,1,1,1]>(x, filters, shift) a1 = Relu(a0)
    a2 = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a1)
    b0 = Conv<pads=[1,1,1,1]>(a2, others) b1 = Add(b0, a2) b2 = Relu(b1)
    c0 = Conv(b2, wide) c1 = GlobalAveragePool(c0) c2 = Flatten(c1) y = Gemm<transB=1>(c2, a, bias)
}"""
WEIGHTS = {
    **{name: normal(64, 64, seed=seed) / 8 for seed, name in enumerate("abc")},
    "bias": normal(64),
    "quarter": np.float32(0.25),
    "heads": np.array([2, 32, 4, 16]),
    "merged": np.array([2, 32, 64]),
    "filters": normal(16, 16, 3, 3) / 12,
    "others": normal(16, 16, 3, 3, seed=1) / 12,
    "wide": normal(64, 16, 1, 1) / 4,
    "shift": normal(16),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("text", "shape"), [(ENCODER, (2, 32, 64)), (RESIDUAL, (2, 16, 16, 16))], ids=["text", "image"]
)
def test_fusing_quantisation_saves_its_kernels_and_changes_no_bit(text, shape, form, tmp_path):
    used = {name: value for name, value in WEIGHTS.items() if f" {name}" in text}
    original, feeds = model_of(text, **used), {"x": normal(*shape)}
    onnx.save(original, tmp_path / "float.onnx")
    model = onnx.load(quantise(form, tmp_path / "float.onnx", tmp_path / "int8.onnx", feeds))
    fused, apart = compiled(model), compiled(model, disabled=frozenset({"fuse-regions"}))
    assert len(launched(fused)) <= len(launched(compiled(original, precision="fp16"))) + 1
    assert len(launched(fused)) < len(launched(apart))
    result = Engine(fused).run(feeds)
    assert np.array_equal(result["y"], Engine(apart).run(feeds)["y"])
    # A few steps of 8 bits, for ties that round the other way.
    for ours in (result, Engine(fused, exact=True).run(feeds)):
        assert_close(ours, oracle(model, feeds), 0.04)


@pytest.mark.parametrize("form", FORMS)
def test_quantised_branches_are_joined_in_the_cubes_layout(form, tmp_path):
    text = """g (float[2,16,8,8] x) => (float[2,64,8,8] y) {
        a = Conv<pads=[1,1,1,1]>(x, filters) b = Conv<pads=[1,1,1,1]>(x, others)
        j = Concat<axis=1>(a, b) y = Conv(j, mix) }"""
    weights = {name: WEIGHTS[name] for name in ("filters", "others")}
    onnx.save(model_of(text, mix=normal(64, 32, 1, 1), **weights), tmp_path / "float.onnx")
    feeds = {"x": normal(2, 16, 8, 8)}
    model = onnx.load(quantise(form, tmp_path / "float.onnx", tmp_path / "int8.onnx", feeds))
    ours = compiled(model)
    assert launched(ours).count("TransData") == 2
    for exact in (False, True):
        assert_close(Engine(ours, exact=exact).run(feeds), oracle(model, feeds), 0.04)


@pytest.mark.parametrize("form", FORMS)
def test_a_quantised_model_can_be_stored_and_shared_out(form, npu, tmp_path):
    used = {name: value for name, value in WEIGHTS.items() if f" {name}" in RESIDUAL}
    onnx.save(model_of(RESIDUAL, **used), tmp_path / "float.onnx")
    feeds = {"x": normal(2, 16, 16, 16)}
    np.savez(tmp_path / "in.npz", **feeds)
    path = quantise(form, tmp_path / "float.onnx", tmp_path / "int8.onnx", feeds)
    npu.ok("compile -o", tmp_path / "m.npum", path)
    results = []
    for number, (model, where) in enumerate(
        [(path, "0"), (tmp_path / "m.npum", "0"), (path, "0-1")]
    ):
        output = tmp_path / f"{number}.npz"
        npu.ok(f"run -i {where} --input", tmp_path / "in.npz", "-o", output, model)
        results.append(np.load(output)["y"])
    assert all(np.array_equal(results[0], other) for other in results[1:])

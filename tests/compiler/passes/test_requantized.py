import numpy as np
import pytest

from npucli.catalog.chips import load_chip
from npucli.compiler.builder import Builder
from npucli.compiler.frontend.exporter import to_onnx
from npucli.compiler.options import Options
from npucli.compiler.pipeline import compile_graph
from npucli.runtime.engine import Engine
from tests.ops.oracle import onnxruntime_run


def block(bias_scale=1.0, pool_scale=0.25):
    """A convolution, a residual sum, a pool and a product, each between DQ and Q."""
    b, random = Builder("qdq"), np.random.default_rng(0)

    def parameters(scale, zero):
        return b.constant(np.float32(scale)), b.constant(zero)

    def through(x, scale):
        pair = parameters(scale, np.uint8(120))
        return b.op("DequantizeLinear", b.op("QuantizeLinear", x, *pair), *pair)

    def weight(shape, scale, axis, dtype=np.int8):
        values = b.constant(random.integers(-60, 60, shape).astype(dtype))
        pair = parameters(scale, np.zeros(shape[axis], dtype))
        return b.op("DequantizeLinear", values, *pair, axis=axis)

    scales = random.uniform(0.002, 0.004, 16)
    x = through(b.input("x", (1, 16, 8, 8)), 0.04)
    bias = weight((16,), 0.04 * scales * bias_scale, 0, np.int32)
    y = through(b.op("Conv", x, weight((16, 16, 3, 3), scales, 0), bias, pads=[1] * 4), 0.05)
    y = through(b.op("Add", x, y), 0.25)
    y = through(b.op("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2]), pool_scale)
    y = through(b.op("Flatten", y), pool_scale)
    return b.finish(y=through(b.op("MatMul", y, weight((256, 16), scales, 1)), 0.2))


@pytest.mark.parametrize("exact", [False, True], ids=["whole", "exact"])
@pytest.mark.parametrize(
    ("change", "conversions"), [({}, 1), ({"bias_scale": 50}, 2), ({"pool_scale": 0.1}, 2)]
)
def test_integers_pass_from_kernel_to_kernel_where_that_keeps_the_result(
    change, conversions, exact
):
    graph = block(**change)
    model = compile_graph(graph, load_chip("910B3"), Options(precision="fp32"))
    steps = [step[0] for node in model.graph.nodes for step in node.attrs.get("steps", [[node.op]])]
    assert steps.count("QuantizeLinear") == conversions
    feeds = {"x": np.random.default_rng(1).standard_normal((1, 16, 8, 8), np.float32)}
    [expected] = onnxruntime_run(to_onnx(graph), feeds)
    # One step of the output, for ties that round the other way.
    np.testing.assert_allclose(Engine(model, exact=exact).run(feeds)["y"], expected, atol=0.201)

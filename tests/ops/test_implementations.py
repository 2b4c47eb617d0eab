"""An operator's implementations, and which of them a node gets."""

import math

import numpy as np
import pytest

from npucli import backend
from npucli.ops.costs import elementwise
from npucli.ops.registry import implementation, operator
from npucli.ops.rules import like_input
from npucli.runtime.engine import Engine
from tests.graphs import compiled, model_of


def chosen(npu, arguments):
    found = npu.json(f"compile --explain {arguments}")["implementations"]
    return {entry["operator"]: entry["implementation"] for entry in found}


def test_shape_type_and_preference_choose(npu):
    assert chosen(npu, "matmul+gelu 64x64 64x64") == {"FusedMatMul": "general", "Gelu": "general"}
    assert chosen(npu, "matmul 4x4 4x4") == {"FusedMatMul": "vector"}
    assert chosen(npu, "matmul+gelu --prefer precision")["Gelu"] == "long-series"
    assert "compensated" in npu.ok("compile softmax --prefer precision --explain")
    listed = npu.json("ops MatMul")["operators"][0]["implementations"]
    assert [entry["unit"] for entry in listed] == ["aicpu", "vector", "cube"]
    assert "with --prefer precision" in npu.ok("ops Softmax")
    doubles = compiled(model_of("g (double[64,64] x) => (double[] y) { y = MatMul(x, x) }"))
    assert doubles.kernels[0].call.operator.choice.name == "scalar"


@pytest.mark.parametrize("body", ["y = Gelu(x)", "n = Neg(x)  m = Gelu(n)  y = Abs(m)"])
def test_precision_is_more_exact_and_takes_longer(body):
    model = model_of(f"g (float[65536] x) => (float[] y) {{ {body} }}", opset=20)
    x = np.linspace(-8, 8, 65536, dtype=np.float32)
    inner = -x if "Neg" in body else x
    exact = np.abs([0.5 * v * math.erfc(-v / math.sqrt(2)) for v in inner.tolist()])
    quick, precise = (compiled(model, prefer=prefer) for prefer in ("speed", "precision"))
    errors = [
        np.abs(np.abs(Engine(m).run({"x": x})["y"]) / exact - 1).max() for m in (quick, precise)
    ]
    assert errors[1] < 2e-7 < errors[0]
    assert precise.schedule().time_us > quick.schedule().time_us


def test_a_users_implementation_follows_the_shape_and_a_new_operator_replaces_all():
    declare = operator("org.test.Mark", shape=like_input, cost=elementwise())
    declare(lambda x: x + 1)
    implementation("org.test.Mark", "long", suits="long rows", when=lambda c: c[0].size > 4)(
        lambda x: x + 2
    )
    model = model_of("g (float[N] x) => (float[N] y) { y = org.test.Mark(x) }")
    model.opset_import.add(domain="org.test", version=1)
    prepared = backend.prepare(model)
    assert [prepared.run(np.zeros(n, np.float32))[0][0] for n in (3, 9, 2)] == [1, 2, 1]
    declare(lambda x: x + 3)
    assert backend.prepare(model).run(np.zeros(9, np.float32))[0][0] == 3

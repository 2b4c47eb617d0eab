"""Independent branches overlap, whichever comes first in the model."""

import numpy as np
import pytest

from npucli.runtime.engine import Engine
from tests.graphs import assert_close, compiled, model_of, normal, oracle

ON_THE_CUBE = "a = MatMul(x, w) b = MatMul(a, w) c = Erf(b) d = MatMul(c, w) p = MatMul(d, w)\n"
ON_THE_AI_CPU = "e = Abs(z) f = Det(e) q = Neg(f)\n"
WEIGHTS = {"w": normal(512, 512) / 20}


def time_us(body, outputs, **options):
    model = model_of(f"g (float[512,512] x, float[8,16,16] z) => ({outputs}) {{{body}}}", **WEIGHTS)
    ours = compiled(model, **options)
    feeds = {"x": normal(512, 512), "z": normal(8, 16, 16)}
    assert_close(Engine(ours).run(feeds), oracle(model, feeds), 1e-3)
    return ours.schedule().time_us


@pytest.mark.parametrize("body", [ON_THE_CUBE + ON_THE_AI_CPU, ON_THE_AI_CPU + ON_THE_CUBE])
def test_the_ai_cpu_works_beside_the_cube(body):
    cube, cpu = time_us(ON_THE_CUBE, "float[512,512] p"), time_us(ON_THE_AI_CPU, "float[8] q")
    outputs = "float[512,512] p, float[8] q"
    assert time_us(body, outputs) < max(cube, cpu) + min(cube, cpu) / 3
    assert time_us(body, outputs, level=2) == pytest.approx(cube + cpu, rel=0.05)


def test_small_kernels_share_the_ai_cpus_cores():
    one = time_us("q = Det(z)", "float[8] q")
    two = time_us("q = Det(z) n = Neg(z) r = Det(n)", "float[8] q, float[8] r")
    assert one < two < 1.3 * one


def test_the_on_chip_tier_keeps_a_skip_connection_that_l2_would_lose():
    text = """g (float[1,32,120,120] x) => (float[1,32,120,120] y) {
        s = Conv(x, same) a = Conv(s, up) b = Conv(a, wide) c = Conv(b, down)
        j = Concat<axis = 1>(s, c) y = Conv(j, last) }"""
    sizes = {"same": (32, 32), "up": (96, 32), "wide": (96, 96), "down": (32, 96), "last": (32, 64)}
    model = model_of(text, **{n: np.ones((*s, 1, 1), np.float32) for n, s in sizes.items()})
    pinned, plain = (
        compiled(model, "310B1", precision="fp16", disabled=frozenset(left_out)).schedule().time_us
        for left_out in ((), ("on-chip",))
    )
    assert plain / pinned > 1.03

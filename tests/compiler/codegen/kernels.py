"""Work records and kernels for the tests of tiling and timing."""

import numpy as np

from npucli.catalog.chips import load_chip
from npucli.compiler.codegen import Conditions
from npucli.compiler.ir import Tensor
from npucli.compiler.kernels import Kernel
from npucli.ops.work import Attention, Conv, Epilogue, MatMul, Passes, Vector

CHIPS = {name: load_chip(name) for name in ("910B3", "910B4", "310P3", "910A", "310B1")}
RATED = {name: Conditions(chip) for name, chip in CHIPS.items()}
HALF = {"dtype": "float16", "out_dtype": "float16"}


def matmul(m, n, k, batch=1, **fields):
    read = 2 * batch * k * (m + n)
    sizes = {"read_bytes": read, "written_bytes": 2 * batch * m * n}
    return MatMul(batch=batch, m=m, n=n, k=k, **sizes, **(HALF | fields))


def vector(elements, passes=1):
    sizes = {"read_bytes": 2 * elements, "written_bytes": 2 * elements}
    return Vector(
        kind="elementwise", elements=elements, dtype="float16", passes=Passes(passes), **sizes
    )


def random_work(rng):
    def size(low, high):
        return int(2 ** rng.uniform(low, high))

    gelu = rng.choice([{}, {}, {"activation": "Gelu", "passes": Passes(6, 2)}])
    tail = Epilogue(residual=rng.random() < 0.3, **gelu)
    kind = rng.choice("mmccav")
    if kind == "m":
        return matmul(size(0, 13), size(4, 12), size(4, 12), rng.choice([1, 1, 12]), epilogue=tail)
    if kind == "c":
        batch, side, taps = size(0, 5), size(3, 7), rng.choice([1, 3])
        inputs, outputs = 16 * size(0, 5), 16 * size(0, 5)
        groups, outputs = rng.choice([(1, outputs)] * 3 + [(inputs, inputs)])
        return Conv(
            batch=batch,
            in_channels=inputs,
            out_channels=outputs,
            groups=groups,
            in_size=(side, side),
            out_size=(side, side),
            kernel=(taps, taps),
            stride=(1, 1),
            epilogue=tail,
            read_bytes=2 * inputs * (batch * side**2 + outputs * taps**2 // groups),
            written_bytes=2 * batch * outputs * side**2,
            **HALF,
        )
    if kind == "a":
        batch, heads, keys, width = size(0, 4), rng.choice([8, 12, 32]), size(4, 12), 64
        queries, kv_heads = rng.choice([1, keys, keys]), rng.choice([heads, heads // 4])
        return Attention(
            batch=batch,
            heads=heads,
            kv_heads=kv_heads,
            q_length=queries,
            kv_length=keys,
            head_size=width,
            dtype="float16",
            causal=rng.random() < 0.5,
            read_bytes=2 * batch * width * (heads * queries + 2 * kv_heads * keys),
            written_bytes=2 * batch * heads * queries * width,
        )
    return vector(size(8, 26), size(0, 5))


def kernel(work, reads, writes, after=()):
    def tensor(name, size_bytes):
        return Tensor(name, np.dtype(np.uint8), (size_bytes,))

    source, result = tensor(reads, work.read_bytes), tensor(writes, work.written_bytes)
    return Kernel(writes, "Test", work, (source,), (result,), after)

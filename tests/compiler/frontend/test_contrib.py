"""The operators of onnxruntime's optimiser, taken apart, against onnxruntime's own kernels."""

import numpy as np
import onnx
import pytest

from npucli.errors import BadInput
from npucli.runtime.engine import Engine
from tests.graphs import assert_close, compiled, normal, oracle
from tests.ops.oracle import node_model

RANDOM = np.random.default_rng(0)
X, Y, IMAGE = normal(2, 6, 32), normal(2, 9, 32), normal(1, 4, 8, 8)
SEEN = np.int32([[1] * 6, [1] * 4 + [0] * 2])
SEEN_9 = np.int32([[1] * 9, [1, 0] + [1] * 7])
CAUSAL = {"num_heads": 4, "unidirectional": 1}
TABLES = normal(16, 8), normal(16, 8, seed=1)
STEP = np.array(0.02, np.float32)


def integers(*shape, dtype=np.uint8):
    return RANDOM.integers(0, 120 if dtype == np.int8 else 256, shape).astype(dtype)


def packed(bits, zeros):
    sizes = {"K": 32, "N": 5, "bits": bits, "block_size": 16}
    return "MatMulNBits", [X, integers(5, 2, 2 * bits), normal(5, 2), zeros], sizes


def attention(mask, **attrs):
    return "Attention", [X, normal(32, 96) / 6, normal(96), mask], {"num_heads": 4, **attrs}


def heads(count, length, batch=2, size=8):
    return [normal(batch, count, length, size, seed=seed) for seed in (1, 2)]


def grouped(new, past, lengths=None, packed=False, extras=(), **attrs):
    lengths = np.int32(lengths or [past + new] * 2)
    batch = len(lengths)
    qkv = [normal(batch, new, 16 * count, seed=n) for n, count in enumerate((4, 2, 2))]
    operands = [np.concatenate(qkv, 2), None, None] if packed else qkv
    operands += [*heads(2, past, batch, 16), lengths - 1, lengths.max()]
    operands += [*(TABLES if "do_rotary" in attrs else [None] * 2 * bool(extras)), *extras]
    return "GroupQueryAttention", operands, {"num_heads": 4, "kv_num_heads": 2, **attrs}, 3


def embedding(segments):
    tables = normal(256, 8), normal(9, 8), normal(2, 8) if segments else None
    ids = integers(2, 6, dtype=np.int32), SEEN if segments else None
    return "EmbedLayerNormalization", [*ids, *tables, normal(8), normal(8, seed=1), SEEN], {}, 2


CASES = [
    ("FusedMatMul", [X, Y], {"alpha": 0.5, "transB": 1}),
    (
        "FusedMatMul",
        [normal(5, 2, 3), normal(5, 2, 4)],
        {"transA": 1, "transBatchA": 1, "transBatchB": 1},
    ),
    (
        "FusedConv",
        [IMAGE, normal(4, 4, 3, 3)],
        {"activation": "Clip", "activation_params": [0.0, 6.0]},
    ),
    ("FusedConv", [IMAGE, normal(4, 4, 1, 1), normal(4), IMAGE], {"activation": "Relu"}),
    (
        "FusedGemm",
        [X[0], Y[0], normal(9)],
        {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
    ),
    (
        "MatMulIntegerToFloat",
        [integers(3, 8), integers(8, 5), STEP, normal(5), integers(), integers(5), normal(5)],
        {},
    ),
    ("DynamicQuantizeMatMul", [X, integers(32, 5), STEP, integers()], {}),
    packed(4, None),
    packed(4, integers(5, 1)),
    packed(4, normal(5, 2)),
    packed(8, None),
    embedding(segments=True),
    embedding(segments=False),
    attention(None, unidirectional=1),
    attention(SEEN),
    attention(np.int32([6, 3]), scale=0.1),
    attention(None, qkv_hidden_sizes=[24, 24, 48]),
    ("MultiHeadAttention", [X, Y, Y, normal(96), None, normal(1, 4, 6, 9)], {"num_heads": 4}),
    ("MultiHeadAttention", [X, *heads(4, 9)], {"num_heads": 4}),
    ("MultiHeadAttention", [X, -X, X, *[None] * 3, *heads(4, 3)], CAUSAL, 3),
    ("MultiHeadAttention", [X, -X, X, normal(96), SEEN_9, None, *heads(4, 3)], CAUSAL, 3),
    ("Attention", [*attention(None)[1], np.stack(heads(4, 3))], CAUSAL, 2),
    ("Attention", [*attention(SEEN_9)[1], np.stack(heads(4, 3))], CAUSAL, 2),
    ("SkipSimplifiedLayerNormalization", [X, -2 * X + 1, normal(32)], {"epsilon": 1e-5}),
    ("RotaryEmbedding", [X, np.int64([3]), *TABLES], {}),
    ("RotaryEmbedding", [X, np.arange(12).reshape(2, 6), *TABLES], {"interleaved": 1}),
    grouped(new=6, past=0),
    grouped(new=1, past=5, lengths=[6, 3]),
    grouped(new=1, past=9, lengths=[4, 6]),  # The cache has room to spare.
    grouped(new=1, past=5, packed=True, do_rotary=1),
    grouped(new=6, past=0, do_rotary=1, rotary_interleaved=1, scale=0.3),
    grouped(new=3, past=4, lengths=[7], do_rotary=1),
    grouped(new=6, past=0, local_window_size=3),
    grouped(new=1, past=5, local_window_size=2, softcap=1.5),
    grouped(new=6, past=0, smooth_softmax=1),
    grouped(new=1, past=5, extras=[None, normal(2, 1, 1, 6), normal(4)]),
]


def model_and_feeds(op, arrays, attrs, outputs=1):
    """The first operand is the input, and the others are weights."""
    arrays = [array if array is None else np.asarray(array) for array in arrays]
    model, values = node_model(f"com.microsoft.{op}", 1, arrays, attrs, outputs)
    del model.graph.input[1:]
    feeds = {"x0": values.pop("x0")}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in values.items())
    return model, feeds


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_the_parts_give_the_same_result(case):
    model, feeds = model_and_feeds(*case)
    for level in 0, 3:
        assert_close(Engine(compiled(model, level=level)).run(feeds), oracle(model, feeds))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (attention(None, do_rotary=1), "do_rotary"),
        (attention(np.int32([6, 3, 0, 0])), r"a mask of the shape \[4\]"),
        ((*attention(None), 3), "only its first 2 outputs"),
        (packed(4, integers(3)), "zero point"),
        (("FusedMatMul", [X, None, Y], {}), "too many"),
    ],
)
def test_other_forms_are_refused(case, message):
    with pytest.raises(BadInput, match=message):
        compiled(model_and_feeds(*case)[0])

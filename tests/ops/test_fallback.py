import re
from pathlib import Path

import numpy as np
import pytest

import npucli
from npucli.ops.fallback import bind_host
from npucli.ops.registry import Mismatch, Unsupported
from npucli.ops.tensors import TensorType
from tests.ops.oracle import node_model, onnxruntime_run

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_the_host_runs_what_the_device_lacks_and_pays_for_the_copies():
    op, attrs = "ai.onnx.ml.Binarizer", {"threshold": 2.5}
    call = bind_host(op, 1, [TensorType(X.dtype, X.shape)], attrs)
    cost = call.work(call.infer())
    assert (cost.unit, cost.read_bytes, cost.written_bytes) == ("host", 24, 24)
    expected = onnxruntime_run(*node_model(op, 1, [X], attrs))
    np.testing.assert_array_equal(call.run(X), expected, strict=True)


@pytest.mark.parametrize(
    ("error", "op", "attrs", "told"),
    [
        (Unsupported, "org.example.Warp", {}, "the CPU fallback lacks it too"),
        (Unsupported, "SequenceConstruct", {}, "only tensors"),
        (Mismatch, "Softmax", {"axes": [0]}, "no attribute 'axes'"),
        (Mismatch, "Softmax", {"axis": "last"}, "wrong type"),
        (Mismatch, "Transpose", {"perm": [0, 5]}, "Transpose cannot take"),
    ],
)
def test_what_the_host_cannot_run_is_refused(error, op, attrs, told):
    with pytest.raises(error, match=told):
        bind_host(op, 13, [TensorType.of(X)], attrs).infer()


def test_nothing_else_imports_another_evaluator():
    root = Path(npucli.__file__).parent
    evaluators = re.compile(
        r"^\s*(from|import) (onnxruntime|onnx.*reference|torch\b)", re.MULTILINE
    )
    users = [p.relative_to(root) for p in root.rglob("*.py") if evaluators.search(p.read_text())]
    # The PyTorch device computes with the user's own PyTorch.
    assert [user for user in users if user.parts[:2] != ("faces", "torch")] == [
        Path("ops/fallback.py")
    ]


def test_strings_come_back_as_onnx_types_them():
    words = np.array(["Monday", "tuesday"], object)
    call = bind_host(
        "StringNormalizer", 10, [TensorType.of(words)], {"case_change_action": "UPPER"}
    )
    expected = np.array(["MONDAY", "TUESDAY"], object)
    np.testing.assert_array_equal(call.run(words)[0], expected, strict=True)

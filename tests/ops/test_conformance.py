"""ONNX's own node cases, through the whole compiler and executor, with the CPU fallback off."""

import collections
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from npucli import backend
from npucli.errors import BadInput

# Of the 2,228 cases of onnx 1.24. Its own reference evaluator passes 2,186.
LEAST_PASSED = 2190
RANDOM = ("test_bernoulli",)


def plain(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check(ours, expected, case):
    if isinstance(expected, list):
        assert isinstance(ours, list) and len(ours) == len(expected)
        for pair in zip(ours, expected, strict=True):
            check(*pair, case)
        return
    if expected is None:
        assert ours is None
        return
    expected = np.asarray(plain(expected))
    assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "iubO":
        np.testing.assert_array_equal(ours, expected)
        return
    # As ONNX's own runner does, allow bfloat16 two steps of its coarse grid.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    np.testing.assert_allclose(ours.astype(wide), expected.astype(wide), rtol, case.atol)


def outcome(case):
    try:
        prepared = backend.prepare(case.model, fallback=False)
        for inputs, outputs in case.data_sets:
            results = prepared.run([plain(value) for value in inputs])
            for ours, expected in zip(results, outputs, strict=True):
                check(ours, expected, case)
    except BadInput as error:
        assert error.message and error.hint
        return "refused"
    except AssertionError:
        return "random" if case.name.startswith(RANDOM) else "wrong"
    return "passed"


@pytest.mark.slow
def test_node_cases_pass_or_are_refused():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    names = collections.defaultdict(list)
    for case in cases:
        names[outcome(case)].append(case.name)
    print({result: len(group) for result, group in names.items()})
    assert names["wrong"] == []
    assert len(names["passed"]) >= LEAST_PASSED

import numpy as np
import pytest

from npucli.ops import registry
from npucli.ops.registry import Mismatch, Unsupported, bind
from npucli.ops.tensors import DependsOnData, TensorType


def tensor(*shape, dtype="float16"):
    return TensorType(np.dtype(dtype), shape)


def work(op, *inputs, **attrs):
    call = bind(op, registry.LATEST_OPSET, inputs, attrs)
    return call.work(call.infer())


@pytest.mark.parametrize(
    ("size", "dtype", "unit"),
    [
        (256, "float16", "cube"),
        (4, "float16", "vector"),
        (256, "float64", "aicpu"),
        (256, "int32", "aicpu"),
    ],
)
def test_size_and_type_pick_a_products_unit(size, dtype, unit):
    square = tensor(size, size, dtype=dtype)
    assert work("MatMul", square, square).unit == unit


def test_a_batch_that_shares_its_weights_is_one_tall_product():
    product = work("MatMul", tensor(8, 128, 768), tensor(768, 3072))
    assert (product.batch, product.m, product.n, product.k) == (1, 1024, 3072, 768)
    assert product.read_bytes == 2 * (1024 * 768 + 768 * 3072)


def test_a_look_up_reads_only_the_rows_that_it_takes():
    moved = work("Gather", tensor(30522, 768), tensor(1, 128, dtype="int64"))
    assert (moved.read_bytes, moved.run_bytes) == (128 * (768 * 2 + 8), 768 * 2)


def test_a_transpose_is_costed_by_what_stays_contiguous():
    assert work("Transpose", tensor(1, 128, 12, 64), perm=[0, 2, 1, 3]).run_bytes == 128
    assert work("Transpose", tensor(1, 128, 12, 64), perm=[0, 2, 3, 1]).run_bytes == 2
    assert work("Transpose", tensor(1, 1, 12, 64), perm=[0, 2, 1, 3]).unit == "none"


def test_shapes_are_found_without_memory_for_the_tensors():
    huge, target = tensor(1 << 20, 1 << 20), TensorType.of(np.array([-1, 1 << 10]))
    assert bind("Reshape", 21, [huge, target]).infer()[0].shape == (1 << 30, 1 << 10)


def test_a_shape_may_depend_on_data():
    with pytest.raises(DependsOnData):
        bind("NonZero", 13, [tensor(3)]).infer()
    assert bind("NonZero", 13, [TensorType.of(np.array([1, 0, 1]))]).infer()[0].shape == (1, 2)


@pytest.mark.parametrize(
    ("error", "op", "opset", "inputs", "attrs", "told"),
    [
        (Unsupported, "Rellu", 13, [tensor(2)], {}, "Rellu has no device kernel"),
        (Unsupported, "Add", 6, [tensor(2)] * 2, {}, "opset 7 or newer, not 6"),
        (Unsupported, "Relu", 13, [tensor(2)], {"leak": 1}, "no attribute 'leak'"),
        (Unsupported, "Gelu", 20, [tensor(2)], {"approximate": "x"}, "one of none, tanh, not x"),
        (Unsupported, "Less", 19, [tensor(2, dtype="object")] * 2, {}, "not strings"),
        (Mismatch, "Add", 13, [tensor(2)], {}, "needs input 1"),
        (Mismatch, "Add", 13, [tensor(2), tensor(3)], {}, r"\[2\] and \[3\] do not broadcast"),
        (Mismatch, "Add", 13, [tensor(2), tensor(2, dtype="int8")], {}, "one type"),
        (Mismatch, "Concat", 13, [tensor(2)], {}, "needs the attribute 'axis'"),
        (Mismatch, "MatMul", 13, [tensor(2, 3)] * 2, {}, r"\[2, 3\] times \[2, 3\]"),
        (
            Mismatch,
            "Conv",
            13,
            [tensor(1, 3, 8, 8), tensor(4, 2, 3, 3)],
            {},
            "2 channels, but got 3",
        ),
        (Mismatch, "Softmax", 13, [tensor(2)], {"axis": 3}, "from -1 to 0, but got 3"),
        (Mismatch, "Transpose", 13, [tensor(2, 3)], {"perm": [0, 0]}, r"float16\[2,3\]"),
    ],
)
def test_a_refusal_gives_the_constraint_and_the_value(error, op, opset, inputs, attrs, told):
    with pytest.raises(error, match=told):
        bind(op, opset, inputs, attrs).infer()


def test_an_index_out_of_range_is_an_error_and_not_a_wrong_row():
    table, indices = np.zeros((4, 2), np.float32), np.array([4])
    with pytest.raises(Mismatch, match="index 4 is out of bounds"):
        bind("Gather", 13, [TensorType.of(table), TensorType.of(indices)]).run(table, indices)

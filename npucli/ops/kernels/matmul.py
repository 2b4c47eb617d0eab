"""Matrix products."""

import math

import numpy as np

from npucli.ops import epilogue, work
from npucli.ops.costs import traffic
from npucli.ops.declaration import (
    Call,
    Cost,
    Outputs,
    implementation,
    operator,
    registered,
    require,
)
from npucli.ops.rules import broadcast_shape, common_type
from npucli.ops.tensors import Array, Shape, TensorType

# The cube multiplies 16 x 16 x 16 at a time, so a smaller product is cheaper on the vector unit.
SMALLEST_CUBE_PRODUCT = 16**3


def _transposes(call: Call) -> tuple[bool, bool]:
    attrs = call.attrs
    return (
        bool(attrs.get("transpose_a") or attrs.get("transA")),
        bool(attrs.get("transpose_b") or attrs.get("transB")),
    )


def _operand_shapes(call: Call, second: int) -> tuple[Shape, Shape]:
    a, b = (
        (*shape[:-2], shape[-1], shape[-2]) if flip and len(shape) > 1 else shape
        for shape, flip in zip((call[0].shape, call[second].shape), _transposes(call), strict=True)
    )
    require(a and b, "The operands must have at least one axis", "a scalar")
    inner = b[-2] if len(b) > 1 else b[0]
    require(a[-1] == inner, "The inner sizes must be equal", f"{list(a)} times {list(b)}")
    return a, b


def product_shape(call: Call, second: int = 1) -> Shape:
    """`second` is the index of the right-hand operand among the inputs."""
    a, b = _operand_shapes(call, second)
    return (*broadcast_shape(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _sizes(call: Call, second: int) -> tuple[int, int, int, int, bool]:
    """The batch, m, n and k, and whether one B serves the whole batch."""
    a, b = _operand_shapes(call, second)
    batch = math.prod(broadcast_shape(a[:-2], b[:-2]))
    m, n, k = math.prod(a[-2:-1]), b[-1] if len(b) > 1 else 1, a[-1]
    shared_b = math.prod(b[:-2]) == 1
    if shared_b and not _transposes(call)[0]:
        batch, m = 1, batch * m
    return batch, m, n, k, shared_b


def _is_wide(call: Call) -> bool:
    dtype = call[0].dtype
    return dtype.itemsize > (1 if dtype.kind in "iu" else 4)


def _is_tiny(call: Call, second: int = 1) -> bool:
    batch, m, n, k, _ = _sizes(call, second)
    return m * n * k < SMALLEST_CUBE_PRODUCT and batch * m * n * k < 16 * SMALLEST_CUBE_PRODUCT


def product_work(call: Call, outputs: Outputs, second: int, tail: work.Epilogue) -> work.Work:
    batch, m, n, k, shared_b = _sizes(call, second)
    transpose_a, transpose_b = _transposes(call)
    dtype = call[0].dtype
    if dtype.kind in "iu" and _is_wide(call):
        return work.AiCpu(operations=2 * batch * m * n * k, **traffic(call, outputs))
    if _is_tiny(call, second):
        return work.Vector(
            kind="product",
            elements=batch * m * n * k,
            dtype=dtype.name,
            passes=work.Passes(1),
            reductions=1,
            row_length=k,
            **traffic(call, outputs),
        )
    return work.MatMul(
        batch=batch,
        m=m,
        n=n,
        k=k,
        dtype=dtype.name,
        out_dtype=outputs[0].dtype.name,
        transpose_a=transpose_a,
        transpose_b=transpose_b,
        shared_b=shared_b,
        epilogue=tail,
        **traffic(call, outputs),
    )


def _shape(call: Call) -> TensorType:
    result = TensorType(common_type(call[0], call[1]), product_shape(call))
    return epilogue.check(call, result, *(addend.shape for addend in call.operands[2:]))


COST = Cost(lambda call, outputs: product_work(call, outputs, 1, epilogue.describe(call)), "cube")


@operator("MatMul", shape=_shape, cost=COST)
def matmul(a: Array, b: Array, *, out: Array | None = None) -> Array:
    if a.ndim > 2 and b.ndim == 2 and a.size and b.size:
        # One tall product packs B once; NumPy would make a call for each matrix of the batch.
        flat = None if out is None else out.reshape(-1, b.shape[1])
        product = np.matmul(a.reshape(-1, a.shape[-1]), b, out=flat)
        return product.reshape(*a.shape[:-1], -1) if out is None else out
    return np.asarray(np.matmul(a, b, out=out))


@operator("FusedMatMul", shape=_shape, cost=COST)
def fused_matmul(
    a: Array,
    b: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    transpose_a: int = 0,
    transpose_b: int = 0,
    alpha: float = 1.0,
    activation: str | None = None,
    activation_attrs: epilogue.Attrs | None = None,
    call: Call | None = None,
    out: Array | None = None,
) -> Array:
    a = a.mT if transpose_a and a.ndim > 1 else a
    y = matmul(a, b.mT if transpose_b and b.ndim > 1 else b, out=out)
    if alpha != 1:
        np.multiply(y, alpha, out=y, casting="unsafe")
    return epilogue.apply(y, bias, residual, call)


@operator("Gemm", since=7, shape=_shape, cost=COST)
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    out: Array | None = None,
) -> Array:
    if c is not None and beta != 1:
        c = c * beta if beta else None
    return fused_matmul(a, b, c, transpose_a=transA, transpose_b=transB, alpha=alpha, out=out)


for _name in ("MatMul", "FusedMatMul", "Gemm"):
    implementation(
        _name,
        "vector",
        suits="a product smaller than one block of the cube, 16 x 16 x 16",
        when=_is_tiny,
        cost=Cost(COST.rule, "vector"),
    )(registered(_name).kernel)
    implementation(
        _name,
        "scalar",
        suits="float64, and integers of more than 8 bits",
        when=_is_wide,
        cost=Cost(COST.rule, "aicpu"),
    )(registered(_name).kernel)


def _einsum_terms(call: Call) -> tuple[list[list[str]], list[str], dict[str, int]]:
    """The labels of each input's axes and of the output's, and each label's size.

    The axes under an ellipsis are labelled by their distance from its end.
    """
    left, arrow, right = call.attrs["equation"].replace(" ", "").partition("->")

    def labels(term: str, hidden: int) -> list[str]:
        head, dots, tail = term.partition("...")
        return [*head, *(str(n) for n in range(hidden if dots else 0, 0, -1)), *tail]

    terms, sizes = [], dict[str, int]()
    for term, operand in zip(left.split(","), call.operands, strict=True):
        terms.append(labels(term, operand.ndim - len(term) + 3))
        for label, size in zip(terms[-1], operand.shape, strict=True):
            [sizes[label]] = broadcast_shape((sizes.get(label, 1),), (size,))
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return terms, labels(right, sum(label.isdigit() for label in sizes)), sizes


def _einsum_shape(call: Call) -> TensorType:
    _, result, sizes = _einsum_terms(call)
    return TensorType(common_type(*call.operands), tuple(sizes[label] for label in result))


def _einsum_work(call: Call, outputs: Outputs) -> work.Work:
    terms, result, sizes = _einsum_terms(call)
    a, b, kept = set(terms[0]), set(terms[-1]), set(result)
    dtype, total = call[0].dtype.name, math.prod(sizes.values())
    if len(terms) != 2 or not (a & b) - kept or total < SMALLEST_CUBE_PRODUCT:
        passes = work.Passes(len(terms))
        moved = traffic(call, outputs)
        return work.Vector(kind="product", elements=total, dtype=dtype, passes=passes, **moved)
    batch, m, n, k = (
        math.prod(sizes[label] for label in group)
        for group in (a & b & kept, a - b, b - a, (a & b) - kept)
    )
    return work.MatMul(
        batch=batch, m=m, n=n, k=k, dtype=dtype, out_dtype=dtype, **traffic(call, outputs)
    )


@operator("Einsum", since=12, shape=_einsum_shape, cost=Cost(_einsum_work, "cube"))
def einsum(first: Array, *others: Array, equation: str) -> Array:
    result = np.einsum(equation.replace(" ", ""), first, *others, optimize=bool(others))
    return np.asarray(result, first.dtype)

"""Finding the operator at which values first left half precision's range."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from npucli.compiler.ir import Tensor
from npucli.compiler.kernels import Kernel
from npucli.ops.kernels.chain import has_half_step, step_results
from npucli.ops.rounding import BLOCK
from npucli.ops.tensors import Array, DType, is_half, limits


class Overflow(Struct, frozen=True):
    operator: str
    type: str
    tensor: str
    dtype: str
    # The largest magnitude before rounding.
    peak: float

    def __str__(self) -> str:
        return (
            f"Overflow began at {self.type} {self.operator!r}: "
            f"a value of {self.peak:.3g} is beyond the range of {self.dtype}."
        )


def _peak(values: Array) -> float:
    """The largest magnitude; NaN if there is one."""
    if values.size < BLOCK:
        return float(np.maximum.reduce(np.abs(values), None, initial=0))
    return float(np.maximum(values.max(), -values.min()))


def _excess(dtype: DType, values: Array) -> float | None:
    """The largest finite value, if rounding to a half-precision type would make it infinite."""
    if not is_half(dtype) or _peak(values) <= float(limits(dtype).max):
        return None
    peak = _peak(values[np.isfinite(values)])
    with np.errstate(over="ignore"):
        return peak if np.isinf(np.float32(peak).astype(dtype)) else None


def in_tensor(operator: str, kind: str, tensor: Tensor, values: Array) -> Overflow | None:
    peak = _excess(tensor.dtype, values)
    return Overflow(operator, kind, tensor.name, tensor.dtype.name, peak) if peak else None


def may_overflow(kernel: Kernel, tensor: Tensor) -> bool:
    """A chain can round a step to half precision, whatever its result's type."""
    call = kernel.call
    chained = call is not None and call.operator.name == "FusedElementwise"
    return is_half(tensor.dtype) or (chained and call is not None and has_half_step(call))


def in_kernel(
    kernel: Kernel, operands: Callable[[], Sequence[Array | None]], tensor: Tensor, values: Array
) -> Overflow | None:
    """Look at one of a kernel's results before it is rounded."""
    node, call = kernel.node, kernel.call
    assert node is not None and call is not None
    source = operands()[0] if node.op == "Cast" and is_half(tensor.dtype) else None
    if source is not None and source.dtype.kind in "iuf":
        values = source.astype(np.float32, copy=False)  # The cast has rounded already.
    if node.op != "FusedElementwise":
        return in_tensor(kernel.name, kernel.type, tensor, values)
    # A chain rounds as it goes, so it is run again step by step if its result shows damage.
    if values.dtype.kind == "f" and (
        _excess(tensor.dtype, values) or not np.isfinite(_peak(values))
    ):
        arrays = [array for array in operands() if array is not None]
        steps = zip(node.fused, node.attrs["steps"], step_results(call, arrays), strict=False)
        for name, (op, *_), (result, dtype) in steps:
            if peak := _excess(dtype, result):
                return Overflow(name, op, tensor.name, dtype.name, peak)
    return None

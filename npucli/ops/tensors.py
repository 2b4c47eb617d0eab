"""What is known of a tensor before it is computed."""

import functools
import math
from typing import Any

import ml_dtypes
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
# Kernels compute these in float32: NumPy's own half arithmetic is up to 250 times slower.
HALVES: tuple[DType, ...] = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
# With these, the built-in models compile without the time that importing onnx takes.
_COMMON_ONNX_TYPES = {1: "float32", 7: "int64", 10: "float16", 16: "bfloat16"}


class DependsOnData(Exception):
    """Raised by a shape rule that cannot answer without values that it was not given."""


class TensorType(Struct, frozen=True, eq=False):
    dtype: DType
    shape: Shape
    # The contents, where they are known while compiling. Shape arithmetic needs them.
    value: Array | None = None

    @classmethod
    def of(cls, array: Array) -> "TensorType":
        return cls(array.dtype, array.shape, array)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def known(self) -> Array:
        if self.value is None:
            raise DependsOnData
        return self.value

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{','.join(map(str, self.shape))}]"


def aligned_bytes(size_bytes: int) -> Array:
    """Memory that starts on a cache line. NumPy also asks for huge pages, as `bytes` do not."""
    spare = np.empty(size_bytes + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size_bytes]


def is_half(dtype: DType) -> bool:
    # Comparing two types that differ is slow, and this is asked of every operand of every launch.
    return dtype.itemsize == 2 and dtype in HALVES


def widen(array: Array) -> Array:
    return array.astype(FLOAT32) if array.itemsize == 2 and array.dtype in HALVES else array


@functools.cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@functools.cache
def limits(dtype: DType) -> Any:
    """As NumPy's finfo or iinfo, for the narrow types too."""
    describe: Any = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    return describe(dtype)


def onnx_dtype(code: int) -> DType:
    """The element type that an attribute such as Cast's `to` names."""
    if code in _COMMON_ONNX_TYPES:
        return np.dtype(_COMMON_ONNX_TYPES[code])
    from onnx.helper import tensor_dtype_to_np_dtype

    return np.dtype(tensor_dtype_to_np_dtype(code))

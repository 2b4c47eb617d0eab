"""The steps of `ai.onnx.ml` that prepare a table's columns for a network."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npucli.ops.costs import ai_cpu, elementwise, move
from npucli.ops.declaration import Call, operator
from npucli.ops.rules import like_input
from npucli.ops.tensors import FLOAT32, INT64, Array, TensorType

_DOMAIN = "ai.onnx.ml"


@operator(f"{_DOMAIN}.Binarizer", shape=like_input, cost=elementwise(2))
def binarize(x: Array, *, threshold: float = 0.0) -> Array:
    return (x > threshold).astype(x.dtype)


@operator(
    f"{_DOMAIN}.ArrayFeatureExtractor",
    shape=lambda call: TensorType(call[0].dtype, (*(call[0].shape[:-1] or (1,)), call[1].size)),
    cost=move("gather", lambda call, outputs: 1),
)
def extract_columns(x: Array, columns: Array) -> Array:
    return np.take(np.atleast_2d(x), columns.reshape(-1), -1)


def _labels(call: Call) -> Array:
    """The values, and last the one for a key that is missing."""
    attrs = call.attrs
    for name, dtype in ("string", np.dtype(object)), ("int64", INT64), ("float", FLOAT32):
        values = attrs[f"values_{name}s"] or attrs["values_tensor"]
        if attrs[f"values_{name}s"] or (values is not None and values.dtype.kind == dtype.kind):
            default = attrs["default_tensor"]
            last = attrs[f"default_{name}"] if default is None else default.item()
            return np.array([*values, last], getattr(values, "dtype", dtype))
    raise ValueError("it has no values")


@operator(
    f"{_DOMAIN}.LabelEncoder",
    since=2,
    shape=lambda call: TensorType(_labels(call).dtype, call[0].shape),
    cost=ai_cpu(10),
    strings=True,
)
def encode_labels(
    x: Array,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array | None = None,
    call: Call,
) -> Array:
    keys = (
        keys_floats or keys_int64s or keys_strings if keys_tensor is None else keys_tensor.tolist()
    )
    places = {_key(key): place for place, key in enumerate(keys)}
    found = np.array([places.get(_key(item), -1) for item in x.ravel().tolist()], np.intp)
    return _labels(call)[found].reshape(x.shape)


def _key(value: Any) -> Any:
    """As a key, NaN matches NaN."""
    return value if value == value else None

"""The operators that onnxruntime's quantiser and optimiser leave in the models that they save."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npucli.ops import work
from npucli.ops.costs import elementwise, move, rows, vector
from npucli.ops.declaration import Call, Cost, bind, find, operator, registered
from npucli.ops.kernels import quantized
from npucli.ops.kernels.activations import gelu, leaky_relu, sigmoid, swish
from npucli.ops.kernels.matmul import product_shape, product_work
from npucli.ops.kernels.norms import layer_norm, softmax
from npucli.ops.kernels.pool import global_average_pool
from npucli.ops.rules import broadcast, broadcast_shape, like_float_input, like_input
from npucli.ops.tensors import FLOAT32, Array, TensorType
from npucli.ops.windows import Ints

DOMAIN = "com.microsoft"

for _alias, _name in (
    (f"{DOMAIN}.Gelu", "Gelu"),
    (f"{DOMAIN}.QuantizeLinear", "QuantizeLinear"),
    (f"{DOMAIN}.DequantizeLinear", "DequantizeLinear"),
    ("SimplifiedLayerNormalization", "RMSNormalization"),
):
    _same = registered(_name)
    operator(_alias, shape=_same.shape, cost=_same.cost, only=_same.only)(_same.kernel)


@operator(f"{DOMAIN}.BiasGelu", shape=broadcast, cost=elementwise(7, 2))
def bias_gelu(x: Array, bias: Array) -> Array:
    return gelu(x + bias)


@operator(f"{DOMAIN}.FastGelu", shape=broadcast, cost=elementwise(7, 2))
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return gelu(x if bias is None else x + bias, approximate="tanh")


@operator(f"{DOMAIN}.QuickGelu", shape=like_float_input, cost=elementwise(2, 2))
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return swish(x, alpha=alpha)


def _skip_shape(call: Call) -> list[TensorType]:
    statistic = TensorType(FLOAT32, (*call[0].shape[:-1], 1))
    return [like_float_input(call), statistic, statistic, like_input(call)]


@operator(
    f"{DOMAIN}.SkipLayerNormalization",
    shape=_skip_shape,
    cost=rows("norm", work.Passes(7), 2, lambda call: [-1]),
)
def skip_layer_norm(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = x + skip if bias is None else x + skip + bias
    return *layer_norm(total, scale, shift, epsilon=epsilon), total


def _real(x: Array, scale: Array, zero: Array | None) -> Array:
    return quantized.dequantize(x, scale, zero)


def _steps(y: Array, scale: Array, zero: Array | None, like: Array) -> Array:
    return quantized.to_integers(y / scale, 0 if zero is None else zero, like.dtype)


def _binary_shape(call: Call) -> TensorType:
    return TensorType(call[0].dtype, broadcast_shape(call[0].shape, call[3].shape))


def _quantized_binary(name: str, ufunc: np.ufunc) -> None:
    @operator(f"{DOMAIN}.QLinear{name}", shape=_binary_shape, cost=elementwise(8))
    def kernel(a: Array, *rest: Any) -> Array:
        rest += (None,)  # The last zero point is optional.
        a_scale, a_zero, b, b_scale, b_zero, scale, zero = rest[:7]
        return _steps(ufunc(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), scale, zero, a)


_quantized_binary("Add", np.add)
_quantized_binary("Mul", np.multiply)


def _through(function: Callable[[Array], Array], x: Array, rest: tuple[Any, ...]) -> Array:
    """`rest` is the input's scale and zero point, then the output's."""
    rest += (None,)
    x_scale, x_zero, scale, zero = rest[:4]
    return _steps(function(_real(x, x_scale, x_zero)), scale, zero, x)


@operator(f"{DOMAIN}.QLinearSigmoid", shape=like_input, cost=elementwise(7, 2))
def quantized_sigmoid(x: Array, *rest: Any) -> Array:
    return _through(sigmoid, x, rest)


@operator(f"{DOMAIN}.QLinearLeakyRelu", shape=like_input, cost=elementwise(6))
def quantized_leaky_relu(x: Array, *rest: Any, alpha: float = 0.01) -> Array:
    return _through(lambda real: leaky_relu(real, alpha=alpha), x, rest)


@operator(f"{DOMAIN}.QLinearSoftmax", shape=like_input, cost=vector(8, 2))
def quantized_softmax(x: Array, *rest: Any, opset: int, axis: int = -1) -> Array:
    if opset >= 13:
        return _through(lambda real: softmax(real, axis=axis), x, rest)
    return _through(lambda real: find("Softmax", opset).kernel(real, axis=axis), x, rest)


_GLOBAL_POOL = registered("GlobalAveragePool")
_CHANNELS_FIRST = {"channels_last": (0,)}


@operator(
    f"{DOMAIN}.QLinearGlobalAveragePool",
    shape=_GLOBAL_POOL.shape,
    cost=_GLOBAL_POOL.cost,
    only=_CHANNELS_FIRST,
)
def quantized_global_pool(x: Array, *rest: Any, channels_last: int = 0) -> Array:
    return _through(global_average_pool, x, rest)


def _plain_pool(call: Call) -> Call:
    attrs = {key: value for key, value in call.attrs.items() if key != "channels_last"}
    return bind("AveragePool", 19, call.inputs[:1], attrs)


@operator(
    f"{DOMAIN}.QLinearAveragePool",
    shape=lambda call: _plain_pool(call).infer(),
    cost=registered("AveragePool").cost,
    only=_CHANNELS_FIRST,
)
def quantized_average_pool(
    x: Array,
    *rest: Any,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = None,
    strides: Ints = None,
    call: Call,
) -> Array:
    return _through(_plain_pool(call).compute, x, rest)


@operator(
    f"{DOMAIN}.QLinearConcat",
    shape=lambda call: bind("Concat", 13, call.inputs[2::3], call.attrs).infer(),
    cost=move("copy", lambda call, outputs: call[2].shape[-1]),
)
def quantized_concat(scale: Array, zero: Array, *triples: Array, axis: int) -> Array:
    parts = [_real(*triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return _steps(np.concatenate(parts, axis), scale, zero, zero)


def _gemm_shape(call: Call) -> TensorType:
    zero = call.optional(8)
    return TensorType(zero.dtype if zero else FLOAT32, product_shape(call, 3))


@operator(
    f"{DOMAIN}.QGemm",
    shape=_gemm_shape,
    cost=Cost(lambda call, outputs: product_work(call, outputs, 3, quantized.REQUANTIZE), "cube"),
)
def quantized_gemm(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    bias: Array | None = None,
    scale: Array | None = None,
    zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    total = quantized.integer_product(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    y = (total if bias is None else total + bias) * (alpha * a_scale * b_scale)
    return y.astype(FLOAT32) if scale is None or zero is None else _steps(y, scale, zero, zero)

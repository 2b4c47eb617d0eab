"""From a CANN kernel's name and shapes to the work that our own operator would do."""

import math
import re

import numpy as np
from msgspec import structs

from npucli.errors import BadInput
from npucli.ops.costs import broadcast_row
from npucli.ops.registry import LATEST_OPSET, bind, find
from npucli.ops.tensors import TensorType
from npucli.ops.work import (
    Attention,
    Conv,
    Epilogue,
    MatMul,
    Move,
    Passes,
    Vector,
    Work,
    itemsize,
)
from npucli.profiler.calibration.table import MAX_ELEMENTS, Operand, Row

# CANN's element-wise kernels, in lower case and without their version, as ONNX operators.
_ELEMENTWISE = {
    **{
        name.lower(): (name,)
        for name in (
            *("Abs", "Add", "Cast", "Div", "Equal", "Erf", "Exp", "Floor", "Gelu", "Greater"),
            *("Less", "Log", "Mish", "Mul", "Neg", "Pow", "Reciprocal", "Relu", "Sigmoid"),
            *("Sqrt", "Sub", "Swish", "SwiGLU", "Tanh", "HardSwish", "LeakyRelu"),
        )
    },
    **dict.fromkeys(("addn", "adds", "biasadd"), ("Add",)),
    **dict.fromkeys(("muls", "square"), ("Mul",)),
    **dict.fromkeys(("axpy", "fusedmuladd", "fusedmuladdn"), ("Mul", "Add")),
    "bntrainingupdate": ("Sub", "Mul", "Mul", "Add"),
    "clipbyvalue": ("Clip",),
    "fastgelu": ("Swish", "Mul"),
    "maskedscale": ("Cast", "Mul", "Mul"),
    "maximum": ("Max",),
    "minimum": ("Min",),
    "realdiv": ("Div",),
    "select": ("Where",),
    "silu": ("Swish",),
}
_ALONG_ROWS = {
    "argmax": "ArgMax",
    "argmaxwithvalue": "ArgMax",
    "bntrainingreduce": "ReduceSumSquare",
    "groupnorm": "LayerNormalization",
    "layernorm": "LayerNormalization",
    "logsoftmax": "LogSoftmax",
    "reducemax": "ReduceMax",
    "reducemean": "ReduceMean",
    "reducesum": "ReduceSum",
    "rmsnorm": "RMSNormalization",
    "softmax": "Softmax",
    "squaresum": "ReduceSumSquare",
}
_DTYPE = "bool|bfloat16|float(16|32)|u?int(8|16|32|64)"
_COPIES = (
    *("asstrided", "broadcastto", "concat", "slice", "split", "stridedslice"),
    *("tensormove", "tile"),
)
_TRANSPOSES = ("confusiontranspose", "transdata", "transpose", "transposeno")
_POOLS = ("adaptiveavgpool3d", "avgpool", "maxpool", "maxpoolwithargmax")
_PRODUCTS = ("batchmatmul", "gemm", "matmul", "quantbatchmatmul", "quantmatmul")
_ATTENTIONS = ("flashattention", "fusedinferattentionscore", "gqa", "mha")
# Other names may end in a version, or in a D for a form with fixed attributes.
_KNOWN = {*_ELEMENTWISE, *_ALONG_ROWS, *_COPIES, *_TRANSPOSES, *_POOLS}
# Profilers record no window for a pool; this is the usual one.
_POOL_WINDOW = 9


def translate(row: Row) -> tuple[Work, ...]:
    """What we would launch: nothing if we have no such operator, or the shapes do not add up."""
    parts = [
        part if part in _KNOWN else re.sub(r"(v[0-9]|d)$", "", part)
        for part in row.op_type.lower().removeprefix("fusionop_").split("_")
    ]
    operands = (*row.inputs, *row.outputs)
    if parts[1:] == ["bntrainingreduce"]:
        # We do not fuse a batch's statistics into the convolution, so they are a second kernel.
        first = structs.replace(row, op_type="Conv2D", outputs=row.outputs[:1])
        second = structs.replace(
            row, op_type="BNTrainingReduce", inputs=row.outputs[:1], outputs=row.outputs[1:]
        )
        both = translate(first) + translate(second)
        return both if len(both) == 2 else ()
    if not row.inputs or not row.outputs or any(min(t.shape, default=1) < 1 for t in operands):
        return ()
    if not all(re.fullmatch(_DTYPE, side[0].dtype) for side in (row.inputs, row.outputs)):
        return ()
    try:
        work = _work(parts[0], parts[1:], row)
    except (BadInput, LookupError, ValueError, TypeError, ArithmeticError):
        return ()
    if work is None:
        return ()
    read, written = (sum(t.nbytes for t in side) for side in (row.inputs, row.outputs))
    if isinstance(work, Move):
        read = sum(min(t.nbytes, written) for t in row.inputs)
    elif isinstance(work, Attention):
        # A paged cache's shape is the whole pool's.
        keys = work.batch * work.kv_heads * work.kv_length * work.head_size
        read = row.inputs[0].nbytes + 2 * keys * itemsize(work.dtype)
    return (structs.replace(work, read_bytes=read, written_bytes=written),)


def _work(name: str, fused: list[str], row: Row) -> Work | None:
    x, y = row.inputs[0], max(row.outputs, key=lambda tensor: tensor.size)
    if name in _PRODUCTS:
        return _product(row, _epilogue(fused))
    if name in ("conv2", "depthwiseconv2"):
        return _convolution(row, _epilogue(fused))
    if name in _ATTENTIONS:
        return _attention(row)
    if name in _ELEMENTWISE:
        widest = max(x.dtype, y.dtype, key=itemsize)
        passes = _passes([name, *fused])
        if name == "addn":
            passes = Passes(len(row.inputs) - 1)
        if name == "bntrainingupdate":
            # It works in fp32, as our norms do, and a fused Relu also records its mask.
            return Vector(kind="norm", elements=y.size, dtype=widest, passes=passes + Passes(1))
        # A gated activation takes the two halves of each row.
        halved = name == "swiglu" and x.shape[-1] != y.shape[-1]
        length = y.shape[-1] if halved else broadcast_row([t.shape for t in row.inputs], y.shape)
        return Vector(
            kind="elementwise", elements=y.size, dtype=widest, passes=passes, row_length=length
        )
    if name in _ALONG_ROWS:
        return _along_rows(name, row)
    if name in _POOLS:
        y = row.outputs[0]
        # Recording where the peak was takes a comparison for each tap.
        taps = max(_POOL_WINDOW, x.size // y.size) * (2 if name == "maxpoolwithargmax" else 1)
        return Vector(kind="pool", elements=y.size, dtype=x.dtype, passes=Passes(taps))
    if name in _COPIES or name in _TRANSPOSES:
        return Move(
            kind="copy" if name in _COPIES else "layout" if name == "transdata" else "transpose",
            elements=sum(tensor.size for tensor in row.outputs),
            dtype=y.dtype,
            run_bytes=_run(name, row, x, y) * itemsize(y.dtype),
        )
    return None


def _passes(names: list[str]) -> Passes:
    found = (find(op).cost.passes for name in names for op in _ELEMENTWISE[name])
    return sum(filter(None, found), Passes())


def _epilogue(fused: list[str]) -> Epilogue:
    rest = [name for name in fused if name not in ("add", "addn")]
    activation = "Relu" if rest == ["relu"] else "+".join(rest) or None
    return Epilogue(residual=rest != fused, activation=activation, passes=_passes(rest))


def _is_fractal(operand: Operand) -> bool:
    return len(operand.shape) >= 4 and operand.shape[-2] == 16 and operand.shape[-1] in (8, 16, 32)


def _product(row: Row, tail: Epilogue) -> MatMul:
    a, b, y = row.inputs[0], row.inputs[1], row.outputs[0]
    if _is_fractal(y):
        m, n = y.shape[-3] * y.shape[-2], y.shape[-4] * y.shape[-1]
    else:
        m, n = y.shape[-2:]
    batch = y.size // (m * n)
    k, rest = divmod(a.size, batch * m)
    if rest or b.size < k * n:
        raise ValueError("the operands do not multiply")
    shared_b = b.size < 2 * k * n
    if a.dtype == "int8" and "float" in y.dtype:
        # The sums are converted, scaled by row and by column, and converted again.
        tail = Epilogue(activation="DequantizeLinear", passes=tail.passes + Passes(4))
    return MatMul(
        batch=batch,
        m=m,
        n=n,
        k=k,
        dtype=a.dtype,
        out_dtype=y.dtype,
        shared_b=shared_b,
        epilogue=tail,
    )


def _convolution(row: Row, tail: Epilogue) -> Conv:
    x, w, y = row.inputs[0], row.inputs[1], row.outputs[0]
    # NC1HWC0 has the rest of its channels last.
    inputs, outputs = (t.shape[1] * math.prod(t.shape[4:]) for t in (x, y))
    groups = inputs if "depthwise" in row.op_type.lower() else 1
    if len(x.shape) == 4:
        groups = max(groups, inputs // w.shape[1] if len(w.shape) == 4 else 1)
        kernel = w.shape[-2:]
    else:
        area = max(1, round(w.size / (inputs * outputs)))
        side = math.isqrt(area)
        kernel = (side, side) if side * side == area else (1, area)
    if inputs % groups or outputs % groups:
        raise ValueError("the channels do not divide into the groups")
    (height, width), (out_height, out_width) = x.shape[2:4], y.shape[2:4]
    stride = max(1, round((height - kernel[0] + 1) / out_height + 0.3))
    return Conv(
        batch=x.shape[0],
        in_channels=inputs,
        out_channels=outputs,
        groups=groups,
        in_size=(height, width),
        out_size=(out_height, out_width),
        kernel=kernel,
        stride=(stride, stride),
        dtype=x.dtype,
        out_dtype=y.dtype,
        epilogue=tail,
    )


def _attention(row: Row) -> Attention:
    keys = ("b", "heads", "kv_heads", "sq", "skv", "d")
    batch, heads, kv_heads, q_length, kv_length, size = sizes = [int(row.attrs[k]) for k in keys]
    if min(sizes) < 1 or heads % kv_heads or batch * heads * q_length * size != row.inputs[0].size:
        raise ValueError("the attributes do not describe the operands")
    if batch * kv_heads * kv_length * size > MAX_ELEMENTS:
        raise ValueError("the keys are too many")
    return Attention(
        batch=batch,
        heads=heads,
        kv_heads=kv_heads,
        q_length=q_length,
        kv_length=kv_length,
        head_size=size,
        dtype=row.inputs[0].dtype,
        causal=bool(row.attrs.get("causal")),
        paged=bool(row.attrs.get("paged")),
    )


def _along_rows(name: str, row: Row) -> Work:
    x, y, op = row.inputs[0], row.outputs[0], _ALONG_ROWS[name]
    stride = 1
    if "dim" in row.attrs and isinstance(axis := row.attrs["dim"], int):
        length, stride = x.shape[axis], math.prod(x.shape[axis % len(x.shape) + 1 :])
    elif name == "groupnorm":
        length = x.size // x.shape[0] // int(row.attrs["num_groups"])
    elif op.startswith(("Reduce", "ArgMax")):
        length = x.size // y.size
        kept = [size for size in y.shape if size > 1]
        if kept != [size for size in x.shape if size > 1][: len(kept)]:
            stride = y.size
    else:
        length = x.shape[-4] * x.shape[-1] if _is_fractal(x) else x.shape[-1]
    types = [TensorType(np.dtype(np.float32), (x.size // length, length))]
    if op.endswith("Normalization"):
        types.append(TensorType(np.dtype(np.float32), (length,)))
    call = bind(op, LATEST_OPSET, types)
    work = call.work(call.infer())
    return structs.replace(
        work, dtype=x.dtype, row_length=length, row_stride=stride, blocked=_is_fractal(x)
    )


def _run(name: str, row: Row, x: Operand, y: Operand) -> int:
    """The elements that stay next to each other."""
    if name == "transdata":
        # FRACTAL_NZ keeps runs of 16; NC1HWC0 and FRACTAL_Z move single channels.
        is_point = min(len(x.shape), len(y.shape)) == 4 and x.shape[2:4] == y.shape[2:4] == (1, 1)
        return 16 if is_point or abs(len(x.shape) - len(y.shape)) == 2 else 1
    if perm := row.attrs.get("perm"):
        moved = [axis for axis, source in enumerate(perm) if axis != source]
        return math.prod(x.shape[max(moved, default=-1) + 1 :])
    run = 1
    for before, after in zip(reversed(x.shape), reversed(y.shape), strict=False):
        if before != after:
            return run if name in _TRANSPOSES else run * min(before, after)
        run *= before
    return run

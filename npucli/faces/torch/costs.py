"""The operators that are not element-wise, each as the operator of ours that does the same."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace as with_fields

import torch
from msgspec.structs import replace

from npucli.faces.torch.lowering import Operation, Rule, Step, like, typed, with_traffic
from npucli.ops import work

RULES: dict[str, Rule] = {}


def lowers(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _product(a: torch.Tensor, b: torch.Tensor, result: torch.Tensor, *bias: torch.Tensor) -> Step:
    # A matrix that lies by columns is read as a transposed one.
    flips = [t.dim() > 1 and t.stride(-1) != 1 and t.stride(-2) == 1 for t in (a, b)]
    operands = [typed(t.mT if flip else t) for t, flip in zip((a, b), flips, strict=True)]
    attrs = {"transpose_a": flips[0], "transpose_b": flips[1]}
    return "MatMul", like("FusedMatMul", [*operands, *map(typed, bias)], typed(result), **attrs)[1]


@lowers("mm", "bmm", "mv", "dot", "vdot", "_int_mm", "npu_quant_matmul")
def _matmul(call: Operation) -> Iterator[Step]:
    yield _product(call.inputs[0], call.inputs[1], call.outputs[0])


@lowers("addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation")
def _matmul_with_bias(call: Operation) -> Iterator[Step]:
    yield _product(call.inputs[1], call.inputs[2], call.outputs[0], call.inputs[0])


@lowers("_grouped_mm")
def _grouped_matmul(call: Operation) -> Iterator[Step]:
    """The groups are taken to be of one size."""
    a, b, result = *call.inputs[:2], call.outputs[0]
    groups = next((t.shape[0] for t in (a, b, result) if t.dim() == 3), 1)
    m, k, n = a.shape[-2], a.shape[-1], b.shape[-1]
    if a.dim() == b.dim() == 2:
        k = -(-k // groups)
    elif a.dim() == 2:
        m = -(-m // groups)
    elif b.dim() == 2:
        n = -(-n // groups)
    operands = [typed(a, groups, m, k), typed(b, groups, k, n)]
    yield "GroupedMatMul", like("MatMul", operands, typed(result, groups, m, n))[1]


def _convolution(call: Operation, x: torch.Tensor, y: torch.Tensor, transposed: bool) -> Step:
    strides = (call["stride"] * x.dim())[: x.dim() - 2]
    bias = [] if call["bias"] is None else [typed(call["bias"])]
    name, operands = "ConvTranspose" if transposed else "Conv", [typed(x), typed(call["weight"])]
    return like(name, operands + bias, typed(y), group=call["groups"], strides=strides)


@lowers("convolution", "_convolution")
def _forward_convolution(call: Operation) -> Iterator[Step]:
    yield _convolution(call, call["input"], call.outputs[0], call["transposed"])


@lowers("convolution_backward")
def _backward_convolution(call: Operation) -> Iterator[Step]:
    """Each of the two gradients takes the multiply-adds of the forward pass."""
    x, gradient = call["input"], call["grad_output"]
    forward = _convolution(call, x, gradient, call["transposed"])[1]
    wants_input, wants_weight, wants_bias = call["output_mask"]
    if wants_input:
        yield "ConvBackpropInput", forward
    if wants_weight:
        yield "ConvBackpropFilter", forward
    if wants_bias:
        yield _along("ReduceSum", gradient, [0, *range(2, gradient.dim())])


def _attention(call: Operation) -> work.Work:
    q, k, v, *mask = (typed(t, *(1, 1, 1, *t.shape)[-max(4, t.dim()) :]) for t in call.inputs[:4])
    q, k, v = (replace(t, shape=(math.prod(t.shape[:-3]), *t.shape[-3:])) for t in (q, k, v))
    masks = [] if call["attn_mask"] is None else mask
    return like("FusedAttention", [q, k, v, *masks], q, causal=call["is_causal"])[1]


@lowers("scaled_dot_product_attention", "npu_fusion_attention")
def _forward_attention(call: Operation) -> Iterator[Step]:
    yield "FlashAttentionScore", _attention(call)


@lowers("scaled_dot_product_attention_backward", "npu_fusion_attention_backward")
def _backward_attention(call: Operation) -> Iterator[Step]:
    found = _attention(call)
    if isinstance(found, work.Attention):
        # Five products, where the forward pass has two.
        found = replace(found, head_size=found.head_size * 5 // 2)
    yield with_traffic(("FlashAttentionScoreGrad", found), call)


def _along(name: str, x: torch.Tensor, axes: int | Sequence[int] | None) -> Step:
    """An operator that works on rows, with the axes of a row gathered into one."""
    rank = max(1, x.dim())
    given = [axes] if isinstance(axes, int) else axes or range(rank)
    chosen, shape = [axis % rank for axis in given], x.shape or (1,)
    row, inner = math.prod(shape[axis] for axis in chosen), math.prod(shape[max(chosen) + 1 :])
    outer = x.numel() // max(1, row * inner)
    rows = typed(x, outer, row, inner)
    if name.endswith("Normalization"):
        return like(name, [rows], rows, axis=1)
    return like(name, [rows], typed(x, outer, 1, inner), axis=1, axes=(1,))


def _rows(kind: str, *names: str, axis: int | None = None) -> None:
    @lowers(*names)
    def rule(call: Operation) -> Iterator[Step]:
        axes = axis if call["dim"] is None else call["dim"]
        found = with_traffic(_along(kind, call.inputs[0], axes), call)[1]
        yield kind if call.name == names[0] else "", found


_rows("Softmax", "_softmax", "_softmax_backward_data", "npu_scaled_masked_softmax", axis=-1)
_rows("LogSoftmax", "_log_softmax", "_log_softmax_backward_data")
_rows("ReduceSum", "sum", "nansum", "all", "any", "count_nonzero", "cumsum", "cumprod", "equal")
_rows("ReduceMean", "mean")
_rows("ReduceProd", "prod")
_rows("ReduceMax", "amax", "amin", "aminmax", "max", "min")
_rows("ReduceL2", "linalg_vector_norm", "norm", "var", "std", "var_mean", "std_mean")
_rows("ReduceLogSumExp", "logsumexp")
_rows("ArgMax", "argmax", "argmin")
_rows("TopK", "topk", "sort", "kthvalue", "median", "multinomial", axis=-1)
_rows("RMSNormalization", "npu_rms_norm", "npu_rms_norm_backward", "_fused_rms_norm", axis=-1)
_rows("RMSNormalization", "npu_add_rms_norm", "npu_add_rms_norm_backward", axis=-1)


@lowers("native_layer_norm", "native_layer_norm_backward")
def _layer_norm(call: Operation) -> Iterator[Step]:
    axes = range(-len(call["normalized_shape"]), 0)
    kind, found = with_traffic(_along("LayerNormalization", call["input"], axes), call)
    yield "" if call.name.endswith("backward") else kind, found


@lowers("native_group_norm", "native_group_norm_backward")
def _group_norm(call: Operation) -> Iterator[Step]:
    x = call["input"]
    rows = typed(x, call["N"], call["group"], x.numel() // (call["N"] * call["group"]))
    yield "", with_traffic(like("InstanceNormalization", [rows], rows), call)[1]


@lowers("native_batch_norm", "_native_batch_norm_legit", "native_batch_norm_backward")
def _batch_norm(call: Operation) -> Iterator[Step]:
    x = call["input"]
    if call["training"] or call["train"]:
        yield "BatchNormReduce", _along("ReduceSumSquare", x, [0, *range(2, x.dim())])[1]
    kind, found = with_traffic(like("BatchNormalization", [typed(x)], typed(x)), call)
    yield "" if call.name.endswith("backward") else kind, found


@lowers("batch_norm_stats", "batch_norm_backward_reduce")
def _batch_statistics(call: Operation) -> Iterator[Step]:
    x = call["input"]
    yield "", with_traffic(_along("ReduceSumSquare", x, [0, *range(2, x.dim())]), call)[1]


@lowers(
    *(
        f"{kind}{end}"
        for end in ("", "_backward")
        for kind in (
            "max_pool2d_with_indices",
            "max_pool3d_with_indices",
            "avg_pool2d",
            "avg_pool3d",
        )
    )
)
def _pool(call: Operation) -> Iterator[Step]:
    axes, backward = 3 if "3d" in call.name else 2, call.name.endswith("backward")
    pooled = call["grad_output"] if backward else call.outputs[0]
    name = "MaxPool" if call.name.startswith("max") else "AveragePool"
    window = (call["kernel_size"] * axes)[:axes]
    found = like(name, [typed(call["self"])], typed(pooled), kernel_shape=window)[1]
    yield "" if backward else name, found


def _move(call: Operation, kind: str, run: int, elements: int | None = None) -> work.Work:
    """`run` elements stay together. With `elements`, only so many of the output are touched."""
    first = call.outputs[0]
    count = sum(t.numel() for t in call.outputs) if elements is None else elements
    name = {"copy": "Concat", "fill": "ConstantOfShape"}.get(kind, "GatherElements")
    found = like(name, [typed(first, count)], typed(first, count))[1]
    assert isinstance(found, work.Move)
    read_bytes = 0 if kind == "fill" else found.read_bytes
    return replace(found, kind=kind, run_bytes=max(1, run) * first.itemsize, read_bytes=read_bytes)


def _contiguous_run(*tensors: torch.Tensor) -> int:
    """The elements that lie together in all of some tensors of one shape."""
    first, run = tensors[0], 1
    for axis in sorted(range(first.dim()), key=first.stride):
        if first.shape[axis] > 1 and any(tensor.stride(axis) != run for tensor in tensors):
            break
        run *= first.shape[axis]
    return run


@lowers("clone", "copy")
def _copy(call: Operation) -> Iterator[Step]:
    target = call.outputs[0]
    source = call.inputs[-1].expand_as(target)
    run = _contiguous_run(target, source)
    is_turned = run < target.numel() and 0 not in source.stride()
    kind = "transpose" if is_turned else "copy"
    run = run if is_turned else target.numel()
    yield "Transpose" if is_turned else "TensorMove", _move(call, kind, run)


@lowers("cat", "stack", "repeat", "constant_pad_nd", "flip", "roll", "tril", "triu")
@lowers("slice_backward", "select_backward", "_chunk_cat", "split_with_sizes_copy")
def _rearrange(call: Operation) -> Iterator[Step]:
    first = max(call.inputs, key=torch.numel)
    axis = call["dim"] or 0 if call.name in ("cat", "stack") else -1
    found = _move(call, "copy", math.prod(first.shape[axis:]))
    yield "Concat" if call.name == "cat" else "", found


@lowers("fill", "zero", "zeros", "ones", "full", "eye", "scalar_tensor", "_foreach_zero")
@lowers("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
def _fill(call: Operation) -> Iterator[Step]:
    yield "Fill", _move(call, "fill", call.outputs[0].numel())


@lowers("embedding", "index_select", "index", "gather", "take", "nll_loss_forward")
def _gather(call: Operation) -> Iterator[Step]:
    indices = max((tensor.numel() for tensor in call.inputs[1:]), default=1)
    elements = max(indices, call.outputs[0].numel()) if "loss" in call.name else None
    yield "Gather", _move(call, "gather", call.outputs[0].numel() // max(1, indices), elements)


@lowers("scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "_index_put_impl")
def _scatter(call: Operation) -> Iterator[Step]:
    if len(call.inputs) < 2 or not (indices := call.inputs[1].numel()):
        return
    elements = max(tensor.numel() for tensor in call.inputs[1:])
    yield "Scatter", _move(call, "scatter", elements // indices, elements)


@lowers("embedding_dense_backward", "nll_loss_backward")
def _scatter_into_zeros(call: Operation) -> Iterator[Step]:
    yield from _fill(call)
    indices = call["target"] if call["indices"] is None else call["indices"]
    yield from _scatter(with_fields(call, inputs=[call.outputs[0], indices, call.inputs[0]]))


def _on_ai_cpu(kind: str, *names: str) -> None:
    @lowers(*names)
    def rule(call: Operation) -> Iterator[Step]:
        operands = [typed(tensor) for tensor in call.inputs or call.outputs]
        yield "", like(kind, operands, typed(call.outputs[0]))[1]


_on_ai_cpu("Unique", "_unique", "_unique2", "unique_dim", "unique_consecutive", "randperm")
_on_ai_cpu("DFT", "_fft_r2c", "_fft_c2c", "_fft_c2r")
_on_ai_cpu("Det", "_linalg_det", "_linalg_svd", "linalg_qr", "linalg_inv_ex", "linalg_cholesky_ex")
_on_ai_cpu("NonZero", "nonzero", "masked_select")


@lowers("_local_scalar_dense")
def _no_kernel(call: Operation) -> Iterator[Step]:
    yield from ()

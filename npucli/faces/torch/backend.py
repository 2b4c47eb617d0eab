"""Making "npu" a device of PyTorch's."""

import itertools
import warnings

import torch

from npucli.faces.torch import (
    aten,
    autocast,
    fused,
    hccl,
    native,
    npu,
    patches,
    session,
    storage,
)
from npucli.faces.torch.native import Question
from npucli.faces.torch.valueless import spare_the_host
from npucli.faces.torch.wishes import Wishes

# A library's kernels last as long as it does.
_libraries = {space: torch.library.Library(space, "IMPL") for space in ("aten", "c10d", "_")}
_stream_numbers = itertools.count(1)


def _answer(question: Question, index: int, first: int, second: int) -> float | None:
    if question is Question.COUNT:
        try:
            return npu.device_count()
        except RuntimeError:  # PyTorch allows this question no error.
            return 0
    if question is Question.NEW_STREAM:
        return next(_stream_numbers)
    now = session.current()
    device = now.device(index)
    match question:
        case Question.ALLOCATE:
            return now.allocate(device, first)
        case Question.STREAM_END:
            return now.stream_end_us(device, first) * 1e3
        case Question.HOLD_STREAM:
            now.hold(device, second / 1e3, first)
        case Question.REACHED:
            return now.has_reached(first / 1e3)
        case Question.WAIT:
            now.synchronize(device, first / 1e3)
        case Question.WAIT_ALL:
            now.synchronize(device)
    return None


def install() -> None:
    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", npu)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    native.register(_answer)
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns of any override.
        _register_kernels()
    patches.apply()
    for name, function in fused.OPERATORS.items():
        setattr(torch.ops.npu, name, function)
    for name in ("npu_format_cast", "npu_dtype_cast", "npu_confusion_transpose"):
        setattr(torch.Tensor, name, fused.OPERATORS[name])
    # The CPU does the work either way, and on one thread the timeline is the same in every run.
    torch.autograd.set_multithreading_enabled(False)


def _register_kernels() -> None:
    library, everywhere = _libraries["aten"], _libraries["_"]
    composite = fused.DIFFERENTIABLE | {
        "_has_compatible_shallow_copy_type": storage.may_share_a_parameter
    }
    aten.register(library, storage.KERNELS | composite)
    for name, kernel in composite.items():
        library.impl(name, native.hidden(kernel), f"Autograd{aten.KEY}")
    everywhere.fallback(native.hidden(aten.fall_back), aten.KEY)
    for layout in ("Sparse", "SparseCsr", "NestedTensor", "Quantized"):
        everywhere.fallback(aten.refuse_layout, f"{layout}{aten.KEY}")
    autocast.register(library)
    everywhere.fallback(torch.library.fallthrough_kernel, autocast.KEY)
    hccl.register(_libraries["c10d"])
    if not Wishes.given().values:
        spare_the_host(library)

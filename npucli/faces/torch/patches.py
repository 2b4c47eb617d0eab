"""The places where PyTorch has no hook for a new device, and is changed in place."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from npucli.faces.torch import generators, npu
from npucli.faces.torch.operands import tensors_in


def _printed(usual: Callable[..., str], tensor: Tensor, indent: int) -> str:
    """PyTorch's formatter would launch dozens of kernels, some in float64."""
    return usual(tensor.cpu() if tensor.is_npu else tensor, indent)


def _unless_on_npu(usual: Callable[..., Any]) -> Callable[..., Any]:
    def compile_graph(self: Any, graph: Any, inputs: Sequence[Any], **options: Any) -> Any:
        if not any(tensor.is_npu for tensor in tensors_in(inputs)):
            return usual(self, graph, inputs, **options)
        message = "torch.compile is not simulated: the graph runs, and is timed, as in eager mode."
        warnings.warn(message, stacklevel=1)
        return graph.forward

    return compile_graph


def _without_device(usual: Callable[..., None]) -> Callable[..., None]:
    def start(self: Any, *args: Any, **options: Any) -> None:
        usual(self, *args, **options)
        if self.use_device == "npu":
            message = "PyTorch's own profiler sees only the host. Use torch_npu.profiler."
            warnings.warn(message, stacklevel=2)
            usual(self, *args, **options | {"use_device": None, "use_cpu": True})

    return start


def _scatter(
    tensor: Tensor, devices: list[int], sizes: list[int] | None, dim: int, streams: Any
) -> list[Tensor]:
    parts = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(sizes, dim)
    return [part.npu(device) for part, device in zip(parts, devices, strict=False)]


def _gather(tensors: list[Tensor], dim: int, destination: int) -> Tensor:
    return torch.cat([t.cpu() if destination == -1 else t.npu(destination) for t in tensors], dim)


def _broadcast(tensors: list[Tensor], devices: list[int], buffer_bytes: int) -> list[list[Tensor]]:
    return [[tensor.npu(device) for tensor in tensors] for device in devices]


def apply() -> None:
    torch.random._seed_custom_device = generators.follow_host
    torch._tensor_str._tensor_str = partial(_printed, torch._tensor_str._tensor_str)
    inductor = torch._TorchCompileInductorWrapper
    inductor.__call__ = _unless_on_npu(inductor.__call__)
    profiler = torch.autograd.profiler.profile
    profiler.__init__ = _without_device(profiler.__init__)
    vars(torch._C).update(
        # torch.accelerator would ask these of an allocator in C++.
        _accelerator_isAllocatorInitialized=npu.is_initialized,
        _accelerator_emptyCache=npu.empty_cache,
        _accelerator_emptyHostCache=lambda: None,
        _accelerator_getDeviceStats=npu.memory_stats_as_nested_dict,
        _accelerator_getMemoryInfo=npu.mem_get_info,
        _accelerator_resetPeakStats=npu.reset_peak_memory_stats,
        _accelerator_resetAccumulatedStats=npu.reset_accumulated_memory_stats,
        # DataParallel needs these, which only CUDA's build has.
        _scatter=_scatter,
        _gather=_gather,
        _broadcast_coalesced=_broadcast,
    )

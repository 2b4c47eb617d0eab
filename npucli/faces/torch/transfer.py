"""`torch_npu.contrib.transfer_to_npu`: what a script says of CUDA is taken to mean the NPU."""

import sys
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
import torch.distributed as dist
from torch.jit._builtins import _find_builtin, _register_builtin

from npucli.faces.torch import npu, profiler

_FACTORIES = (
    "arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_strided eye "
    "full full_like hamming_window hann_window kaiser_window linspace logspace normal ones "
    "ones_like rand rand_like randint randint_like randn randn_like randperm scalar_tensor tensor "
    "tril_indices triu_indices zeros zeros_like load set_default_device get_autocast_dtype "
    "is_autocast_enabled"
)
_METHODS = "to new_empty new_empty_strided new_full new_ones new_tensor new_zeros"
_NAMING_KEYWORDS = ("device", "device_type", "map_location", "backend", "device_id")
_FORMER_NAMES = {"cuda": "npu", "nccl": "hccl"}


def _renamed(value: Any) -> Any:
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    if isinstance(value, str):
        for part in value.split(","):
            words = part.split(":")
            if not set(words).isdisjoint(_FORMER_NAMES):
                value = value.replace(part, ":".join(_FORMER_NAMES.get(w, w) for w in words))
    return value


def _renaming(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        kwargs |= {key: _renamed(kwargs[key]) for key in _NAMING_KEYWORDS if key in kwargs}
        return function(*map(_renamed, args), **kwargs)

    return call


def _redirect(owner: Any, names: str) -> None:
    for name in names.split():
        usual = getattr(owner, name)
        setattr(owner, name, renaming := _renaming(usual))
        if operator := _find_builtin(usual):  # TorchScript knows its operators by identity.
            _register_builtin(renaming, operator)


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class Generator(torch.Generator, metaclass=_AnyGenerator):
    def __new__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator(_renamed(device))


def _capability(device: Any = None) -> tuple[int, int]:
    """Ours: PyTorch's own broadcast needs one. CUDA has had bf16 since 8.0."""
    return (8, 0) if npu.is_bf16_supported() else (7, 0)


def transfer() -> None:
    warnings.warn(
        "torch.cuda.*, Tensor.cuda, Module.cuda, the device 'cuda' and the backend 'nccl' are "
        "replaced with those of the NPU now.",
        ImportWarning,
        stacklevel=2,
    )
    # These look at torch.cuda as they load, and must not find ours there.
    import torch._dynamo
    import torch.distributed.device_mesh
    import torch.distributed.fsdp
    import torch.utils._device

    torch.utils._device._device_constructors()  # It remembers the functions that we are to wrap.

    for module in (torch.cuda, torch.cuda.random, torch.cuda.memory):
        for name, value in vars(npu).items():
            if name in vars(module) and callable(value) and not name.startswith("_"):
                setattr(module, name, value if isinstance(value, type) else _renaming(value))
    for name in ("torch._utils", "torch.nn.parallel.data_parallel"):
        vars(sys.modules[name])["_get_available_device_type"] = lambda: "npu"
    torch.cuda.get_device_capability = _capability
    torch.cuda.amp = sys.modules["torch.cuda.amp"] = npu.amp
    _redirect(torch.utils._device.DeviceContext, "__init__")
    _redirect(npu.device, "__init__")
    _redirect(torch, _FACTORIES)
    _redirect(torch.Tensor, _METHODS)
    _redirect(torch.nn.Module, "to to_empty")
    _redirect(torch.fft, "fftfreq rfftfreq")
    _redirect(torch.distributed.fsdp.FullyShardedDataParallel, "__init__")
    _redirect(torch.jit, "load")
    _redirect(torch.distributed.device_mesh, "init_device_mesh")
    _redirect(torch.amp.autocast, "__init__")
    _redirect(torch.amp.GradScaler, "__init__")
    _redirect(dist, "init_process_group new_group")
    dist.is_nccl_available = dist.is_hccl_available
    for name in ("profile", "tensorboard_trace_handler"):
        setattr(torch.profiler, name, getattr(profiler, name))
    torch.Generator = Generator
    torch.Tensor.cuda, torch.Tensor.is_cuda = _renaming(torch.Tensor.npu), torch.Tensor.is_npu
    torch.nn.Module.cuda = _renaming(torch.nn.Module.npu)

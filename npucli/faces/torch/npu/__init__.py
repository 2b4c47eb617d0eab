"""`torch.npu`, which is also `torch_npu.npu`."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from npucli.faces.console import missing_attribute
from npucli.faces.torch import generators
from npucli.faces.torch.npu import amp, devices, memory, random, streams
from npucli.faces.torch.npu.devices import (
    _get_device_index,
    _is_in_bad_fork,
    can_device_access_peer,
    current_device,
    device,
    device_count,
    device_of,
    get_device_capability,
    get_device_name,
    get_device_properties,
    get_soc_version,
    init,
    is_available,
    is_bf16_supported,
    is_initialized,
    is_support_inf_nan,
    set_device,
    synchronize,
    utilization,
)
from npucli.faces.torch.npu.memory import (
    empty_cache,
    get_allocator_backend,
    get_per_process_memory_fraction,
    max_memory_allocated,
    max_memory_cached,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_cached,
    memory_reserved,
    memory_stats,
    memory_stats_as_nested_dict,
    memory_summary,
    reset_accumulated_memory_stats,
    reset_max_memory_allocated,
    reset_max_memory_cached,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from npucli.faces.torch.npu.random import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from npucli.faces.torch.npu.streams import (
    Event,
    Stream,
    StreamContext,
    current_stream,
    default_stream,
    is_current_stream_capturing,
    set_stream,
    stream,
)
from npucli.faces.torch.npu.tensor_types import TENSOR_TYPES

# Scripts set these at their start. They choose among CANN's kernels, of which we have one set.
config = SimpleNamespace(allow_internal_format=False)
matmul = SimpleNamespace(allow_hf32=False)
conv = SimpleNamespace(allow_hf32=True)
_options: dict[str, Any] = {"jit_compile": False}

utils = devices
OutOfMemoryError = torch.OutOfMemoryError
is_autocast_enabled = partial(torch.is_autocast_enabled, "npu")
set_autocast_enabled = partial(torch.set_autocast_enabled, "npu")
get_autocast_dtype = partial(torch.get_autocast_dtype, "npu")
set_autocast_dtype = partial(torch.set_autocast_dtype, "npu")


def set_option(option: dict[str, Any]) -> None:
    _options.update(option)


def set_compile_mode(jit_compile: bool = False) -> None:
    _options["jit_compile"] = jit_compile


def set_mm_bmm_format_nd(is_nd: bool = True) -> None:
    _options["mm_bmm_format_nd"] = is_nd


def is_jit_compile_false() -> bool:
    return not _options["jit_compile"]


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16, torch.float32]


def ipc_collect() -> None:
    """No memory is shared between processes, so there is none to collect."""


def _lazy_init() -> None:
    """Each device is opened when it is first used."""


def _lazy_call(call: Callable[[], None], **origin: bool) -> None:
    call()


globals().update(TENSOR_TYPES)


def __getattr__(name: str) -> Any:
    if name == "_initialized":
        return is_initialized()
    if name == "default_generators":
        return tuple(map(generators.of_device, range(device_count())))
    return missing_attribute("torch.npu", name)

"""Our errors, in the words of torch_npu. The forms are those of public logs."""

import os

from npucli.errors import NpuError, OutOfMemory, TaskFailed

SET_DEVICE = "c10_npu::SetDevice(device_id)"
SYNCHRONIZE = "AclrtSynchronizeDeviceWithTimeout"
ALLOCATE = "c10_npu::acl::AclrtMallocAlign32(&ptr, size, ACL_MEM_MALLOC_HUGE_FIRST)"
NARROWED = "Warning: Device do not support double dtype now, dtype cast replace with float."

_PARAMETER_INVALID = 161002
_COLLECTIVE_TIMEOUT = 507048
_GE_TYPES = {"float32": "FLOAT", "float64": "DOUBLE"}
_USUAL_TYPES = "DT_FLOAT,DT_FLOAT16,DT_INT8,DT_UINT8,DT_INT16,DT_INT32,DT_INT64,DT_BOOL,"


def api_name(operator: str) -> str:
    """The name of CANN's kernel, as far as it can be told from PyTorch's."""
    words = {"_to_copy": "cast"}.get(operator, operator).removeprefix("npu_").split("_")
    return "aclnn" + "".join(word.capitalize() for word in words)


def falls_back(operator: str) -> str:
    return (
        f"CAUTION: The operator '{operator}' is not currently supported on the NPU backend and "
        "will fall back to run on the CPU. This may have performance implications."
    )


def refused(operator: str, dtype: str) -> TaskFailed:
    name = _GE_TYPES.get(dtype, dtype.upper())
    message = (
        f"EZ1001: self not implemented for DT_{name}, "
        f"should be in dtype support list [{_USUAL_TYPES}]."
    )
    hint = f"Give {operator} another type than {dtype}."
    return TaskFailed("unsupported_dtype", message, hint, acl_code=_PARAMETER_INVALID)


def only_dense(operator: str) -> NotImplementedError:
    return NotImplementedError(
        f"{operator}: sparse, nested and quantized tensors are not simulated on the NPU. "
        "Keep them on the CPU, or make them dense."
    )


def missing_kernel(operator: str) -> TaskFailed:
    name = api_name(operator)
    message = f"{name} or {name}GetWorkspaceSize not in libopapi.so, or libopapi.so not found."
    return TaskFailed("toolkit_mismatch", message, "The toolkit is too old: see `npu doctor`.")


def timed_out(collective: str, group: str, peer: int | None) -> TaskFailed:
    message = (
        "The execution of the internal task times out.\n"
        "EI0002: The wait execution of the Notify register times out. Reason: The Notify register "
        "has not received the Notify record from remote rank: "
        f"[{'unknown' if peer is None else peer}]. "
        f"base information: [tag[{collective}_group_name_{group}]]"
    )
    hint = "This rank is often only a victim: look for the first error on the others."
    return TaskFailed("collective_timeout", message, hint, acl_code=_COLLECTIVE_TIMEOUT)


def out_of_memory(
    index: int,
    wanted: int,
    *,
    total: int,
    allocated: int,
    free: int,
    reserved: int,
    allowed: int | None,
) -> OutOfMemory:
    figures = [
        f"NPU {index}",
        f"{size(total)} total capacity",
        f"{size(allocated)} already allocated",
        f"{size(allocated)} current active",
        f"{size(free)} free",
        *([] if allowed is None else [f"{size(allowed)} allowed"]),
        f"{size(reserved)} reserved in total by PyTorch",
    ]
    message = f"NPU out of memory. Tried to allocate {size(wanted)} ({'; '.join(figures)})"
    hint = (
        "If reserved memory is >> allocated memory try setting max_split_size_mb "
        "to avoid fragmentation."
    )
    return OutOfMemory("out_of_memory", message, hint, layer="runtime", acl_code=207001)


def size(size_bytes: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size_bytes > 1 << shift:
            return f"{size_bytes / (1 << shift):.2f} {unit}"
    return f"{size_bytes} bytes"


def wording(error: NpuError, function: str, index: int, time: str) -> str:
    """What the exception says. `time` is the server's, in ISO 8601."""
    if isinstance(error, OutOfMemory):
        return f"{error.message} {error.hint}"
    if error.acl_code is None:
        return error.message
    where = f"PID:{os.getpid()}, Device:{index}, RankID:{os.getenv('RANK', '-1')}"
    return (
        f"NPU function error: {function}, error code is {error.acl_code}\n"
        f"[ERROR] {time[:19].replace('T', '-')} ({where}) ERR00100 PTA call acl api failed\n"
        f"[Error]: {error.message}"
    )

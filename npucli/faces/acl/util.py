"""`acl.util`: between pointers and Python's objects, and threads."""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npucli.errors import NpuError
from npucli.faces.acl.calls import call
from npucli.faces.acl.session import Session
from npucli.ops.tensors import Array
from npucli.units import MIB

# Programs take the address of a temporary, as in `bytes_to_ptr(x.tobytes())`. The real library
# copies from it before Python reuses the memory; we run Python meanwhile, so we keep it alive.
_KEPT_BYTES = 256 * MIB
_kept: deque[Array] = deque(maxlen=256)
# By NumPy's own numbers, such as 11 for float32.
_NUMPY_TYPES = {np.dtype(letter).num: np.dtype(letter) for letter in "?bBhHiIlLqQefdFD"}


def _address(array: Array) -> int:
    _kept.append(array)
    while len(_kept) > 1 and sum(kept.nbytes for kept in _kept) > _KEPT_BYTES:
        _kept.popleft()
    return array.ctypes.data


def _host_bytes(session: Session, address: int, size_bytes: int) -> Array:
    """These functions have no code to give, so they raise."""
    if session.memory.is_on_device(address) and not session.shares_memory:
        message = f"{address:#x} is device memory, and reading it would crash a real program."
        raise RuntimeError(f"{message} Copy it to the host with acl.rt.memcpy.")
    try:
        return session.memory.view(address, size_bytes)
    except NpuError as error:
        raise RuntimeError(error.message) from None


@call("acl.util", 0, coded=False)
def bytes_to_ptr(session: Session, data: bytes) -> int:
    if not isinstance(data, bytes):
        raise TypeError(f"bytes_to_ptr takes bytes, not {type(data).__name__}.")
    return _address(np.frombuffer(data, np.uint8))


@call("acl.util", b"", coded=False)
def ptr_to_bytes(session: Session, ptr: int, size: int) -> bytes:
    return _host_bytes(session, ptr, size).tobytes()


@call("acl.util", 0, coded=False)
def numpy_to_ptr(session: Session, data: Array) -> int:
    return _address(data if data.flags.c_contiguous else np.ascontiguousarray(data))


@call("acl.util", None, coded=False)
def numpy_contiguous_to_ptr(session: Session, data: Array) -> tuple[int, Array]:
    array = np.ascontiguousarray(data)
    return _address(array), array


@call("acl.util", None, coded=False)
def ptr_to_numpy(session: Session, ptr: int, shape: Sequence[int], type: int) -> Array:
    """It shares the memory."""
    if type not in _NUMPY_TYPES:
        raise TypeError(f"{type!r} is not NumPy's number for a type, as 11 is for float32.")
    dtype = _NUMPY_TYPES[type]
    return _host_bytes(session, ptr, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


@call("acl.util", 0)
def start_thread(session: Session, function: Callable[[Any], object], arguments: Any) -> int:
    thread = threading.Thread(target=function, args=(arguments,), daemon=True)
    thread.start()
    assert thread.ident is not None
    session.objects[thread.ident] = thread
    return thread.ident


@call("acl.util", locked=False)
def stop_thread(session: Session, thread_id: int) -> None:
    """Python cannot cancel a thread, so this gives it time to end, and then leaves it."""
    with session.lock:
        thread = session.remove(thread_id, threading.Thread)
    thread.join(1)

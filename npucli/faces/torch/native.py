"""The functions of `backend.cpp`. A tensor is passed to them as its `_cdata`."""

import ctypes
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p, py_object
from enum import IntEnum
from typing import Any

import torch

from npucli.faces.torch.build import library_path

_ANSWER = ctypes.CFUNCTYPE(c_int64, c_int, c_int, c_int64, c_int64)
_library = ctypes.PyDLL(library_path())


class Question(IntEnum):
    """What PyTorch's C++ side needs to know of a device. Times are simulated nanoseconds."""

    COUNT = 0
    ALLOCATE = 1
    NEW_STREAM = 2
    STREAM_END = 3
    HOLD_STREAM = 4
    REACHED = 5
    WAIT = 6
    WAIT_ALL = 7


def _function(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(_library, f"npu_{name}")
    function.restype, function.argtypes = result, arguments
    return function


current_device = _function("device", c_int)
set_device = _function("set_device", None, c_int)
current_stream = _function("stream", c_int64, c_int)
block_of = _function("block", c_int64, c_void_p)
mark_as_number = _function("mark_as_number", None, c_void_p)
storage_bytes = _function("storage_bytes", c_size_t, c_void_p)
next_released = _function("next_released", c_int64)
on_host = _function("on_host", py_object, c_void_p)
on_device = _function("on_device", py_object, c_void_p, c_int, c_int64)
follow = _function("follow", c_bool, c_void_p, c_void_p)
move = _function("move", None, c_void_p, c_void_p, c_int64)
use_cpu_kernel = _function("use_cpu_kernel", None, c_char_p)
_fail = _function("fail", None, c_char_p, c_bool)


def hidden(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what C++ calls: torch.compile would take over its frames as if they were the script's."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(call.__code__, frames._FrameExecStrategy(skip, skip))
    return call


def register(answer: Callable[[Question, int, int, int], float | None]) -> None:
    def guarded(question: int, device: int, first: int, second: int) -> int:
        try:
            return round(answer(Question(question), device, first, second) or 0)
        except BaseException as error:  # Nothing may cross ctypes; C++ raises it again.
            _fail((str(error) or repr(error)).encode(), isinstance(error, torch.OutOfMemoryError))
            return 0

    _library.callback = callback = _ANSWER(hidden(guarded))  # type: ignore[attr-defined]
    _function("register", None, _ANSWER)(callback)

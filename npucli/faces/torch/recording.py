"""Keeping what a script launches, with the line and the part of the step that each came from."""

import os
import sys
import sysconfig
from collections import defaultdict
from functools import cache
from types import FrameType
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from npucli.compiler.codegen import Scheduled
from npucli.compiler.kernels import Kernel
from npucli.faces.torch.device import Device
from npucli.faces.torch.report import MAX_KERNELS, Launched, Log
from npucli.faces.torch.session import Session
from npucli.profiler.report import Stage

_MACHINERY = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)
_LIBRARIES = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")})


@cache
def _place(path: str) -> tuple[int, str]:
    """How much a reader cares for a file, from 0 to 2, and its short name."""
    if path.startswith((*_MACHINERY, "<frozen")):
        return 0, path
    if "site-packages" in path or path.startswith(_LIBRARIES):
        return 1, path.rpartition(f"site-packages{os.sep}")[2]
    return 2, path.removeprefix(os.getcwd() + os.sep)


def _source() -> str | None:
    """The innermost line of the user's own code, else of a library other than PyTorch."""
    frame: FrameType | None = sys._getframe(2)
    found = None
    while frame:
        interest, path = _place(frame.f_code.co_filename)
        if interest == 2:
            return f"{path}:{frame.f_lineno}"
        if interest and not found:
            found = f"{path}:{frame.f_lineno}"
        frame = frame.f_back
    return found


class Recorder:
    """It listens to a session from when it is made until `stop`."""

    def __init__(self, session: Session) -> None:
        self._session, self._start_us = session, session.host_us
        self._logs: defaultdict[int, Log] = defaultdict(Log)
        self._latest = Log()
        self._waited = False
        # By autograd's number for a node, the line that made it.
        self._sources: dict[int, str | None] = {}
        self._stage: Stage = "forward"
        self._first_call = register_module_forward_pre_hook(self._end_setup)
        self._hooks = [
            self._first_call,
            register_optimizer_step_pre_hook(lambda *_: setattr(self, "_stage", "optimizer")),
            register_optimizer_step_post_hook(lambda *_: setattr(self, "_stage", "forward")),
        ]
        session.observers.append(self)

    def _end_setup(self, *_: Any) -> None:
        """What came before the first call of a module built the model and its inputs."""
        self._first_call.remove()
        for log in self._logs.values():
            for each in log.kernels:
                each.stage = "setup" if each.stage == "forward" else each.stage

    def launched(self, device: Device, kernel: Kernel, entry: Scheduled) -> None:
        log = self._log(device)
        log.end_us = max(log.end_us, entry.end_us - self._start_us)
        log.count += 1
        if log.count > MAX_KERNELS:
            return
        if node := torch._C._current_autograd_node():
            stage: Stage = "backward"
            source = self._sources.get(node._sequence_nr()) or _source()
        else:
            stage, source = self._stage, _source()
            self._sources.setdefault(torch.autograd._get_sequence_nr() - 1, source)
        memory = device.allocator.allocated.current, device.allocator.reserved.current
        start_us = entry.start_us - self._start_us
        log.kernels.append(Launched(kernel, entry, start_us, stage, source, *memory))

    def copied(self, device: Device, time_us: float) -> None:
        self._log(device).copy_us += time_us

    def waited(self, operator: str, time_us: float) -> None:
        waits = self._latest.waits[operator, _source()]
        waits.count += 1
        waits.time_us += time_us
        waits.repeats += self._waited and operator == "synchronize"
        self._waited = True

    def _log(self, device: Device) -> Log:
        self._waited = False
        self._latest = log = self._logs[device.index]
        log.dispatches += 1
        log.peak_bytes = max(log.peak_bytes, device.allocator.allocated.current)
        log.peak_reserved_bytes = max(log.peak_reserved_bytes, device.allocator.reserved.current)
        if device.shortfall and not log.shortfall:
            log.shortfall = f"At {_source()} it would stop: {device.shortfall.message}."
        return log

    def stop(self) -> list[tuple[Device, Log]]:
        self._session.observers.remove(self)
        for hook in self._hooks:
            hook.remove()
        return [(self._session.devices[index], log) for index, log in sorted(self._logs.items())]

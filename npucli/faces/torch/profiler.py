"""`torch_npu.profiler`. It writes the folder that `npu profile --msprof` does."""

import os
import socket
import sys
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, Self

from torch.profiler import ProfilerAction, schedule

from npucli.faces.torch import session
from npucli.faces.torch.recording import Recorder
from npucli.faces.torch.report import combined, profile_of
from npucli.host.writing import write_file
from npucli.profiler.exports.msprof import write_capture
from npucli.profiler.exports.trace import chrome_trace
from npucli.profiler.report import Profile

__all__ = ["ProfilerAction", "profile", "schedule", "tensorboard_trace_handler"]

ProfilerActivity = Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = Enum("ProfilerLevel", "Level_none Level0 Level1 Level2")
ExportType = Enum("ExportType", "Text Db")
AiCMetrics = Enum(
    "AiCMetrics",
    "AiCoreNone PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB MemoryAccess "
    "ResourceConflictRatio L2Cache",
)
_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def supported_activities() -> set[Any]:
    return set(ProfilerActivity)


class _ExperimentalConfig:
    """A capture always has the shapes and the pipes, whatever is asked for."""

    def __init__(self, **settings: Any) -> None:
        self.settings = settings


class profile:
    def __init__(
        self,
        *,
        activities: Iterable[Any] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[["profile"], None] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: _ExperimentalConfig | None = None,
    ) -> None:
        self._schedule = schedule or (lambda step: ProfilerAction.RECORD)
        self._on_trace_ready = on_trace_ready
        self._recorder: Recorder | None = None
        self.step_num = 0
        # Of the latest capture, if any kernel ran in it.
        self.report: Profile | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._recorder is None and self._schedule(self.step_num) in _RECORDING:
            self._recorder = Recorder(session.current())

    def step(self) -> None:
        if self._schedule(self.step_num) is not ProfilerAction.RECORD:
            self.stop()
        self.step_num += 1
        self.start()

    def stop(self) -> None:
        if self._recorder is None:
            return
        logs, self._recorder = self._recorder.stop(), None
        name, wishes = os.path.basename(sys.argv[0]) or "script", session.current().wishes
        profiles = [profile_of(name, device, log, wishes) for device, log in logs if log.kernels]
        if profiles:
            self.report = combined(profiles)
            if self._on_trace_ready:
                self._on_trace_ready(self)

    def export_chrome_trace(self, output_path: str) -> None:
        if self.report is None:
            raise RuntimeError("There is nothing to export: no kernel ran while profiling.")
        write_file(output_path, chrome_trace([self.report], ()))


def tensorboard_trace_handler(
    dir_name: str | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[[profile], None]:
    def write(profiler: profile) -> None:
        assert profiler.report is not None
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        # The real name has the time to the millisecond. The step keeps ours apart.
        digits = "".join(filter(str.isdigit, session.current().server.clock.read().time))
        name = f"{worker}_{int(digits[:17]) + profiler.step_num}_ascend_pt"
        write_capture(profiler.report, os.path.join(dir_name or os.getcwd(), name))

    return write

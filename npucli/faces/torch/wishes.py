"""What `npu run` and `npu profile` ask of a script's processes, and what those leave behind."""

import os

import msgspec
from msgspec import Struct

from npucli.profiler.report import Profile

VARIABLE = "NPU_TORCH_WISHES"


class Wishes(Struct, frozen=True, kw_only=True):
    # Where each process leaves its Outcome, if anywhere.
    folder: str | None = None
    script: str = "script"
    # The server's devices to show, in place of the visible ones.
    devices: list[int] | None = None
    # Only look at the server, and change nothing on it.
    dry: bool = False
    values: bool = True
    level: int | None = None

    @classmethod
    def given(cls) -> "Wishes":
        return msgspec.json.decode(os.environ.get(VARIABLE, "{}"), type=cls)


class Failure(Struct, frozen=True):
    """An NpuError, on its way from a script to the command."""

    exit_code: int
    code: str
    message: str
    hint: str
    acl_code: int | None


class Outcome(Struct, frozen=True):
    # One for each device.
    profiles: list[Profile]
    failure: Failure | None

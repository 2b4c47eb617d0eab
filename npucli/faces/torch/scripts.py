"""Running a script in a process of its own, for `npu run` and `npu profile`. No PyTorch here."""

import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from npucli.errors import BadInput, NpuError
from npucli.faces.environment import tool_environment, tool_variables
from npucli.faces.torch.build import library_path
from npucli.faces.torch.device import Device
from npucli.faces.torch.report import Log, combined, profile_of
from npucli.faces.torch.wishes import VARIABLE, Failure, Outcome, Wishes
from npucli.host.children import child
from npucli.host.folders import scratch_folder
from npucli.profiler.report import Profile
from npucli.server import Server
from npucli.server.visible import visible_devices

_STDERR = 2


class ScriptFailed(BadInput):
    """The script ended badly, and no device was the cause. `status` is as a shell gives it."""

    def __init__(self, script: str, status: int) -> None:
        how = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
        super().__init__("script_failed", f"{script} {how}.", "Its own output is above.")
        self.status = status if status > 0 else 128 - status


def run_script(server: Server, wishes: Wishes, arguments: Sequence[str]) -> Profile:
    """The profile of all its processes. What it prints goes to stderr."""
    library_path()  # What the host lacks is better said here than in the script's traceback.
    variables = tool_variables(server, pinned=True, allow_real_host=True)
    with scratch_folder("script") as folder:
        variables[VARIABLE] = msgspec.json.encode(replace(wishes, folder=folder)).decode()
        command = [sys.executable, "--", wishes.script, *arguments]
        streams = {"stdin": None, "stdout": _STDERR, "stderr": None}
        with child(command, env=tool_environment(variables), **streams) as process:
            status = process.wait()
        paths = sorted(Path(folder).glob("*.outcome"))
        outcomes = [msgspec.msgpack.decode(path.read_bytes(), type=Outcome) for path in paths]
    if status:
        raise _error(wishes.script, status, [each.failure for each in outcomes if each.failure])
    if profiles := [profile for outcome in outcomes for profile in outcome.profiles]:
        return combined(profiles)
    [number, *_] = wishes.devices or visible_devices(server, None)
    idle = profile_of(
        wishes.script, Device(0, server, number, replace(wishes, dry=True)), Log(), wishes
    )
    return replace(idle, notes=("The script ran no PyTorch operator on a device.",))


def _error(script: str, status: int, failures: list[Failure]) -> NpuError:
    if not failures:
        return ScriptFailed(script, status)
    # A rank that timed out is the victim of another.
    first = min(failures, key=lambda failure: failure.code == "collective_timeout")
    kind = next(each for each in NpuError.__subclasses__() if each.exit_code == first.exit_code)
    return kind(first.code, first.message, first.hint, layer="runtime", acl_code=first.acl_code)

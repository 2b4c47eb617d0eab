"""A team's script as a process: starting it, its time limit, and leaving nothing of it behind."""

import os
import select
import shlex
import shutil
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress

from npucli.drills.host_tools import MARK, PROGRAMS
from npucli.errors import BadInput
from npucli.host import processes as host
from npucli.host.children import PIPE, STDOUT, child

_KEPT_OUTPUT_BYTES = 4000
_POLL_S = 0.02


def require_runnable(command: Sequence[str], shims: Sequence[str]) -> None:
    for folder in shims:
        _require_shims(folder)
    name = command[0]
    path = os.pathsep.join([*shims, *os.get_exec_path()])
    if name in (*PROGRAMS, "npu", "npu-smi", "hccn_tool") or shutil.which(name, path=path):
        return
    if os.path.isfile(name) and os.sep in name:
        problem, hint = "it is not executable", f"Run `chmod +x {shlex.quote(name)}`."
    elif os.path.isfile(name):
        problem, hint = "it is not on the PATH", f"Write ./{name}."
    else:
        problem, hint = "there is no such program", "Check its name and its folder."
    raise BadInput("cannot_run", f"Cannot run {name!r}: {problem}.", hint)


def _require_shims(folder: str) -> None:
    """The shell would pass over a shim that it cannot run, and find the site's real command."""
    if os.pathsep in os.path.abspath(folder):
        message = f"{folder} cannot be put on the PATH."
        raise BadInput("bad_shims", message, f"Choose a path with no {os.pathsep!r} in it.")
    for path in (entry.path for entry in os.scandir(folder) if "." not in entry.name):
        if os.path.isfile(path) and not os.access(path, os.X_OK):
            message = f"The shim {path} is not executable, so the real command would be run."
            raise BadInput("bad_shims", message, f"Run `chmod +x {shlex.quote(path)}`.")


def run(
    command: Sequence[str],
    environment: dict[str, str],
    *,
    limit_s: float,
    spared: Callable[[], Collection[int]],
) -> tuple[int | None, str]:
    """The exit code, or None at the time limit, and the end of the output.

    `spared` gives the pids that the script may have started and that must outlive it.
    """
    with ExitStack() as stack:
        try:
            process = stack.enter_context(
                child(command, env=environment, stdout=PIPE, stderr=STDOUT)
            )
        except (OSError, ValueError) as error:
            message = f"Cannot run {command[0]!r}: {getattr(error, 'strerror', error)}."
            hint = "A script must start with #! and an existing interpreter, and have LF line ends."
            raise BadInput("cannot_run", message, hint) from None
        assert process.stdout
        try:
            has_ended, output = _follow(process.pid, process.stdout.fileno(), limit_s)
        finally:
            # It has not been reaped yet, so its pid is still its own.
            _end_strays(process.pid, environment[MARK], spared())
    return process.returncode if has_ended else None, output.decode(errors="replace").expandtabs()


def _follow(pid: int, pipe: int, limit_s: float) -> tuple[bool, bytes]:
    deadline, output, pipes = time.monotonic() + limit_s, b"", [pipe]
    while time.monotonic() < deadline:
        has_ended = host.find(pid) is None
        wait_s = 0 if has_ended else _POLL_S if pipes else _POLL_S / 10
        if select.select(pipes, [], [], wait_s)[0]:
            chunk = os.read(pipe, 1 << 20)
            output, pipes = (output + chunk)[-_KEPT_OUTPUT_BYTES:], pipes if chunk else []
        if has_ended:
            return True, output
    return False, output


def _end_strays(session: int, mark: str, spared: Collection[int]) -> None:
    """Those that left the script's group: known by its session, or by its own environment."""
    import psutil

    def is_stray(process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            is_ours = os.getsid(process.pid) == session or process.environ().get(MARK) == mark
            return is_ours and process.pid not in spared and host.find(process.pid) is not None
        return False

    deadline = time.monotonic() + 5
    while time.monotonic() < deadline and (strays := [*filter(is_stray, psutil.process_iter())]):
        for process in strays:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(_POLL_S / 4)

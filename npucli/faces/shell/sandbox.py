"""bubblewrap: its command line, and what to do when it does not work."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence

from npucli.errors import BadInput
from npucli.faces.shell.exposure import SYSTEM, Shown
from npucli.faces.shell.inside import LAYER, PROGRAMS
from npucli.faces.shell.inside.frames import SOCKET_PATH

HOW_TO_GET = (
    "On Debian and Ubuntu, run `sudo apt-get install bubblewrap`. On Ubuntu 24.04 and GitHub's "
    "runners, also run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. "
    "Or pass --no-sandbox to run on this host, unprotected."
)
# The node's own folders, which bubblewrap makes afresh for each run.
FRESH = ("/dev", "/sys", "/run/npu")
# The host's programs that ours hand over to, since ours take their place under /usr.
ORIGINALS = ("curl", "date", "find", "fuser", "lsof", "ps", "stat", "timeout", "touch", "wget")
_ORIGINALS_FOLDER = "/run/npu/original"
# For the first process alone, and only over the sandbox: to mount, to change root, to choose pids.
_CAPABILITIES = ("CAP_SYS_ADMIN", "CAP_SYS_CHROOT", "CAP_DAC_OVERRIDE")


def unusable(reason: str) -> BadInput:
    return BadInput("no_sandbox", f"The sandbox cannot be started: {reason}.", HOW_TO_GET)


def require() -> str:
    """The path of bubblewrap. Whether the kernel lets it work shows when it is started."""
    if program := shutil.which("bwrap"):
        return program
    raise unusable("bubblewrap is not installed" if sys.platform == "linux" else "it needs Linux")


def original(name: str, *, sandboxed: bool, lent: Mapping[str, str]) -> str | None:
    """Where a script's process finds the host's own program, or one that it is `lent`."""
    found = lent.get(name) or shutil.which(
        name, path="/usr/bin:/bin:/usr/local/bin:/opt/homebrew/bin"
    )
    return f"{_ORIGINALS_FOLDER}/{name}" if found and sandboxed else found


def options(
    shown: Sequence[Shown],
    *,
    hostname: str,
    layer: str,
    programs: str,
    socket: str,
    network: bool,
    lent: Mapping[str, str] = {},
) -> Iterator[str]:
    """All is mounted at its own path in a bare root, from which `inside.tree` builds the node's."""
    yield from ("--unshare-all", "--unshare-user", *(["--share-net"] if network else []))
    yield from ("--uid", "0", "--gid", "0", "--hostname", hostname)
    yield from ("--die-with-parent", "--as-pid-1", "--cap-drop", "ALL")
    for capability in _CAPABILITIES:
        yield from ("--cap-add", capability)
    for path in filter(os.path.islink, SYSTEM):
        yield from ("--symlink", os.readlink(path), path)
    for item in shown:
        yield from ("--bind" if item.writable else "--ro-bind", item.path, item.path)
    # Root could otherwise write to the real kernel's /proc/sys and SysRq.
    yield from ("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev")
    yield from ("--tmpfs", "/sys", "--tmpfs", "/run/npu")
    yield from ("--ro-bind-try", "/sys/devices/system/cpu", "/sys/devices/system/cpu")
    for name in (*ORIGINALS, *lent):
        if found := original(name, sandboxed=False, lent=lent):
            yield from ("--ro-bind", found, f"{_ORIGINALS_FOLDER}/{name}")
    yield from ("--ro-bind", socket, SOCKET_PATH, "--ro-bind", programs, PROGRAMS)
    yield from ("--bind", layer, LAYER, "--chdir", "/")

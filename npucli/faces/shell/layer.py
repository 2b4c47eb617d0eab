"""Where a node's writes go: a folder of the host that only the sandbox uses."""

import hashlib
import os
import shutil
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from npucli.faces.shell.exposure import SYSTEM
from npucli.host.folders import make_private_folder, state_folder
from npucli.server import Server

_FOLDERS = (
    "etc", "home/HwHiAiUser", "mnt", "opt", "root", "run/lock", "srv", "tmp",
    "var/cache", "var/lib", "var/log", "var/spool", "var/tmp",
)  # fmt: skip
_LINKS = {"var/run": "../run", "var/lock": "../run/lock"}
# The kernel stamps a file from a clock that ticks every few milliseconds.
_TICK_NS = 20_000_000
# With more files than this, they are looked at only when a script asks the time.
_FEW_FILES = 500


def upper_name(path: str) -> str:
    """The folder, within a layer, for what is written over a folder of the host."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


class Layer:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._swept_ns = time.time_ns()
        self._stamps: dict[int, int] = {}
        self.is_small = True
        make_private_folder(folder)
        # Only while it is new: afterwards it may hold a script's links, which lead anywhere.
        with suppress(FileExistsError):
            os.mkdir(root := f"{folder}/root")
            for name in _FOLDERS:
                os.makedirs(f"{root}/{name}")
            system = {path[1:]: os.readlink(path) for path in SYSTEM if os.path.islink(path)}
            for name, target in (_LINKS | system).items():
                os.symlink(target, f"{root}/{name}")

    def stamp(self, now_us: Callable[[], int]) -> None:
        """Put the simulated time on each file that was written since the last call."""
        since_ns, self._swept_ns = self._swept_ns - _TICK_NS, time.time_ns()
        count, stamp_ns = 0, None
        for path, folders, files, descriptor in os.fwalk(self.folder):
            if path == self.folder:
                folders[:] = {*folders} & {"root", "upper"}
            for name in (*folders, *files):
                count += 1
                with suppress(OSError):
                    status = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                    if self._is_fresh(status, since_ns):
                        stamp_ns = self._stamps[status.st_ino] = stamp_ns or 1000 * now_us()
                        times = stamp_ns, stamp_ns
                        os.utime(name, ns=times, dir_fd=descriptor, follow_symlinks=False)
        self.is_small = count <= _FEW_FILES

    def _is_fresh(self, status: os.stat_result, since_ns: int) -> bool:
        is_ours = self._stamps.get(status.st_ino) == status.st_mtime_ns
        is_recent = since_ns <= status.st_mtime_ns <= status.st_ctime_ns
        return is_recent and not is_ours and not stat.S_ISCHR(status.st_mode)


def _is_gone(link: str) -> bool:
    """A user may have a drill, and no server of their own yet."""
    state = os.path.realpath(link)
    return os.path.islink(link) and not any(map(os.path.exists, (state, f"{state}.drill")))


def lasting_folder(server: Server) -> str:
    """For the layer of the server's node. Those of nodes and states that are gone are removed."""
    home, address = os.path.join(state_folder(), "layers"), server.address()
    state = address.get("NPU_STATE")
    place = os.path.join(home, upper_name(f"{state or address['NPU_SERVER']} {server.node}"))
    folder = os.path.join(place, server.system.disk())
    if not os.path.isdir(folder):
        make_private_folder(home)
        for entry in os.scandir(home):
            if entry.path == place or _is_gone(os.path.join(entry.path, "state")):
                for old in (each for each in os.scandir(entry.path) if each.path != folder):
                    shutil.rmtree(old.path, ignore_errors=True)
        make_private_folder(folder)
        with suppress(FileExistsError):
            os.symlink(state or place, os.path.join(place, "state"))
    return folder

"""The node's file tree, built from what bubblewrap lets through and then kept in step with it.

This runs with capabilities. They reach no further than the sandbox, and nothing that a script
wrote is ever run with them.
"""

import os
import stat

from . import LAYER, PROGRAMS
from .kernel import MS_BIND, MS_RDONLY, MS_REC, MS_REMOUNT, mount, unmount

_EMPTY_FOLDER, _EMPTY_FILE = "/run/npu/empty", "/run/npu/masked"
# Ours for the kernel's files, and what we last put in those that a script may edit.
_OVER_PROC, _LAST_WRITTEN = "/run/npu", "/var/cache/npu"
_LOGS = (".log", "/messages")
_IN_MEMORY = "/.memory"
# A chip's minor number is its physical id. The other devices come after these.
_CHIP_MINORS = 16
_HOST_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")


def _make_mount_point(source: str, target: str) -> None:
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT))


def _freeze(target: str) -> None:
    kept = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    mount("", target, MS_REMOUNT | MS_BIND | MS_RDONLY | kept)


def _overlay(path: str, lower: str, uppers: list[str], *, is_needed: bool) -> int:
    """Mount with the first of `uppers` that works, and say how many did not.

    Also for a folder that is only read, since a socket cannot be reached through an overlay.
    """
    for failed, upper in enumerate(uppers):
        try:
            mount("overlay", path, 0, "overlay", f"userxattr,lowerdir={lower}{upper}")
        except OSError:
            if is_needed and upper == uppers[-1]:
                raise
            continue
        if upper:
            # The kernel makes it with no permissions, which would keep a plain user from tidying.
            os.chmod(f"{upper.rpartition('=')[2]}/work", 0o700)
        return failed
    return len(uppers)


class Tree:
    def __init__(self) -> None:
        self._handles: list[int] = []
        self._devices: set[str] = set()
        # By number, a pseudo-terminal's inner end. Both ends stay open.
        self._terminals: list[int] = []

    def build(self, shown: list[tuple[str, str, str]], work: str) -> list[str]:
        """Make the layer the root, with (path, access, upper folder) for all that it shows.

        Gives a note on each folder that is not as it was asked for.
        """
        os.mkdir(_EMPTY_FOLDER)
        os.close(os.open(_EMPTY_FILE, os.O_CREAT, 0))
        for name in _HOST_DEVICES:
            # They are the host's own nodes, whose mode their owner could change.
            _freeze(f"/dev/{name}")
        programs, empty = self._handle(f"{PROGRAMS}/usr"), self._handle(_EMPTY_FOLDER)
        sources = [self._handle(path) for path, _, _ in shown]
        uppers = [self._upper_options(upper, work) if upper else [""] for _, _, upper in shown]
        os.makedirs(f"{LAYER}/root/proc", exist_ok=True)
        # So that `df` and `findmnt` know of `/`.
        mount(f"{LAYER}/root", f"{LAYER}/root", MS_BIND)
        mount("/proc", f"{LAYER}/root/proc", MS_BIND | MS_REC)
        os.chroot(f"{LAYER}/root")
        os.chdir("/")
        notes = []
        for (path, access, _), source, upper in zip(shown, sources, uppers, strict=True):
            _make_mount_point(source, path)
            lower = f"{programs}:{source}" if access == "system" else f"{source}:{empty}"
            if access == "direct":
                mount(source, path, MS_BIND | MS_REC)
            elif (failed := _overlay(path, lower, upper, is_needed=access == "system")) == len(
                upper
            ):
                mount(source, path, MS_BIND | MS_REC)
                notes.append(f"{path} holds other mounts: it is read-only, and its sockets work.")
            elif failed and access == "layered":
                notes.append(f"What is written in {path} lasts for this command alone.")
        while self._handles:
            os.close(self._handles.pop())
        return notes

    def _handle(self, path: str) -> str:
        """A name for a file that outlasts a change of root, and has no character to escape."""
        self._handles.append(os.open(path, os.O_PATH))
        return f"/proc/self/fd/{self._handles[-1]}"

    def _upper_options(self, name: str, work: str) -> list[str]:
        """In the layer, or else in memory: NFS and a container's own overlay can carry none."""
        choices = []
        for home in (LAYER, _IN_MEMORY):
            for folder in (upper := f"{home}/upper/{name}", scratch := f"{home}/{work}/{name}"):
                os.makedirs(folder, exist_ok=True)
            choices.append(f",upperdir={self._handle(upper)},workdir={self._handle(scratch)}")
        return choices

    def mask(self, paths: list[str]) -> None:
        for path in paths:
            empty = _EMPTY_FOLDER if os.path.isdir(path) else _EMPTY_FILE
            if os.path.exists(path) and not os.path.samefile(path, empty):
                mount(empty, path, MS_BIND)
                _freeze(path)

    def write(self, files: list[tuple[str, int, int, bytes]]) -> None:
        """Each is (path, mode, offset, data). The mode says the kind, and 0 is a file to remove."""
        for path, mode, offset, data in files:
            try:
                if path.startswith("/proc/"):
                    self._cover(path, mode, data)
                elif path.startswith("/etc/") and stat.S_ISREG(mode):
                    self._configure(path, mode, data)
                else:
                    self._write(path, mode, offset, data)
            except OSError:
                # The script has put something of its own there.
                continue

    def _cover(self, path: str, mode: int, data: bytes) -> None:
        self._write(ours := _OVER_PROC + path, mode, 0, data)
        if not os.path.samefile(ours, path):
            mount(ours, path, MS_BIND)
            _freeze(path)

    def _configure(self, path: str, mode: int, data: bytes) -> None:
        """A script's edit lasts until we have something new to put there."""
        if os.path.isfile(last := _LAST_WRITTEN + path):
            with open(last, "rb") as file:
                if file.read(len(data) + 1) == data:
                    return
        for each in (path, last):
            self._write(each, mode, 0, data)

    def _write(self, path: str, mode: int, offset: int, data: bytes) -> None:
        if path in self._devices:
            unmount(path)
            self._devices.remove(path)
        if stat.S_ISLNK(mode) and os.path.islink(path) and os.readlink(os.fsencode(path)) == data:
            return
        if not stat.S_ISREG(mode) and os.path.lexists(path) and not stat.S_ISDIR(mode):
            (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.remove)(path)
        if not mode:
            return
        if not os.path.isdir(folder := os.path.dirname(path)):
            os.makedirs(folder)
        if stat.S_ISDIR(mode):
            os.makedirs(path, exist_ok=True)
            os.chmod(path, stat.S_IMODE(mode))
        elif stat.S_ISLNK(mode):
            os.symlink(data, path)
        elif stat.S_ISCHR(mode):
            self._add_device(path, mode)
        else:
            flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(path, flags, stat.S_IMODE(mode))
            try:
                # Writing the same again would dirty the disk, which an overlay syncs as it ends.
                # A log is never read here: that would count as the script's look at it.
                if offset or path.endswith(_LOGS) or os.read(descriptor, len(data) + 1) != data:
                    os.pwrite(descriptor, data, offset)
                    # Only now, so that no reader finds it empty.
                    os.ftruncate(descriptor, offset + len(data))
            finally:
                os.close(descriptor)

    def _add_device(self, path: str, mode: int) -> None:
        """A pseudo-terminal is the one character device that anybody may make."""
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))
        number = path.removeprefix("/dev/davinci")
        is_chip = number.isdecimal() and int(number) < _CHIP_MINORS
        minor = int(number) if is_chip else max(_CHIP_MINORS, len(self._terminals))
        while len(self._terminals) <= minor:
            self._terminals.append(os.openpty()[1])
        os.fchmod(self._terminals[minor], stat.S_IMODE(mode))
        mount(f"/proc/self/fd/{self._terminals[minor]}", path, MS_BIND)
        self._devices.add(path)

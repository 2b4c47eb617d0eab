"""The system calls that Python has no wrapper for. The numbers are those of Linux's headers."""

import _signal as signal  # type: ignore[import-not-found]
import ctypes
import os

MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 1, 32, 4096, 16384
_DETACH_NOFOLLOW = 2 | 8
_CLONE3 = 435
IN_ACCESS = 1
_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
_CAPABILITY_VERSION = 0x20080522

# PyDLL keeps the interpreter's lock through a call, which a fork needs.
_libc = ctypes.PyDLL(None, use_errno=True)


def _checked(result: int, subject: str) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number), subject)
    return result


def mount(source: str, target: str, flags: int = 0, kind: str = "", options: str = "") -> None:
    paths = map(os.fsencode, (source, target, kind))
    _checked(_libc.mount(*paths, ctypes.c_ulong(flags), options.encode()), target)


def unmount(target: str) -> None:
    _checked(_libc.umount2(os.fsencode(target), _DETACH_NOFOLLOW), target)


def fork_as(pid: int) -> int:
    """As `os.fork`, with the child's pid chosen. The child may do little more than exec."""
    wanted = ctypes.c_int(pid)
    arguments = (ctypes.c_uint64 * 10)(0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0)
    arguments[8:] = [ctypes.addressof(wanted), 1]
    size = ctypes.c_size_t(ctypes.sizeof(arguments))
    return _checked(_libc.syscall(ctypes.c_long(_CLONE3), arguments, size), f"pid {pid}")


# Made once: in a child, each page that Python touches must first be copied.
_NO_CAPABILITIES = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
_capset = getattr(_libc, "capset", None)


def drop_capabilities() -> None:
    """For good: bubblewrap has set no_new_privs, so that no exec brings one back."""
    _checked(_capset(*_NO_CAPABILITIES) if _capset else -1, "capset")


def adopt_orphans() -> None:
    """Outside a pid namespace, this keeps a process that daemonises among our descendants."""
    if hasattr(_libc, "prctl"):
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def rename_self(name: str) -> None:
    """As `ps` shows this process: its name, and its command line in its own memory."""
    with open("/proc/self/stat", "rb") as file:
        start, end = map(int, file.read().rpartition(b")")[2].split()[45:47])
    ctypes.memmove(start, name.encode().ljust(end - start, b"\0"), end - start)
    _libc.prctl(_PR_SET_NAME, os.path.basename(name).encode())


def watcher() -> int:
    return _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "inotify")


def watch_reads(queue: int, path: str) -> int:
    return _checked(_libc.inotify_add_watch(queue, os.fsencode(path), IN_ACCESS), path)

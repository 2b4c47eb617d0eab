"""A server of one kind of chip, for runs that should leave the user's own alone."""

import os
import shutil
import tempfile
import weakref

from npucli.catalog.chips import Chip
from npucli.catalog.presets import ServerFile, define
from npucli.compiler.arguments import chip_of
from npucli.server import Server, open_file

_USUAL_DEVICES = 8
_SERVERS: "weakref.WeakValueDictionary[tuple[str, int], Server]" = weakref.WeakValueDictionary()


def private_server(chip: Chip | str | os.PathLike[str], devices: int = 1) -> Server:
    """Healthy, idle and on a manual clock. All who ask share it, and it goes when the last does."""
    chosen = chip_of(chip)
    count = max(devices, _USUAL_DEVICES)
    key = repr(chosen), count
    if (server := _SERVERS.get(key)) is None:
        folder = tempfile.mkdtemp(prefix="npu-")
        server = _SERVERS[key] = open_file(os.path.join(folder, "server.db"))
        weakref.finalize(server, _remove, folder, os.getpid())
        described = ServerFile(chip=chosen.name, devices=count)
        server.state.init(define(described, chip=chosen), clock="manual")
    return server


def _remove(folder: str, pid: int) -> None:
    if os.getpid() == pid:  # A forked child's exit must leave its parent's server.
        shutil.rmtree(folder, ignore_errors=True)

"""A server of one kind of chip, for runs that should leave the user's own alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from npucli.catalog.chips import Chip
from npucli.catalog.presets import ServerFile, define
from npucli.compiler.arguments import chip_of
from npucli.host.folders import scratch_folder
from npucli.server import Server, open_file

USUAL_DEVICES = 8


@contextmanager
def server_of(
    chip: Chip | str | os.PathLike[str], devices: int = USUAL_DEVICES
) -> Iterator[Server]:
    """A new server, healthy and on a manual clock, which lasts for the block."""
    chosen = chip_of(chip)
    definition = define(ServerFile(chip=chosen.name, devices=devices), chip=chosen)
    with scratch_folder("chip") as folder, open_file(os.path.join(folder, "server.db")) as server:
        server.state.init(definition, clock="manual")
        yield server

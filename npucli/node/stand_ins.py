"""Starting and stopping the real processes that stand behind jobs."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from npucli.errors import TaskFailed
from npucli.host import children
from npucli.host import processes as host
from npucli.store.database import uri_of


@contextmanager
def started(state_path: str, name: str) -> Iterator[host.HostProcess]:
    """Start a stand-in. It waits until the block ends, then stays only if its job was stored."""
    script = os.path.join(os.path.dirname(__file__), "stand_in_main.py")
    command = [sys.executable, "-I", "-S", script, state_path, uri_of(state_path, "mode=rw"), name]
    reader, writer = os.pipe()
    try:
        try:
            found = host.find(children.start_detached(command, stdin=reader))
        except OSError:
            found = None
        if found is None:
            hint = "Start the job with --virtual, which needs none."
            raise TaskFailed("no_process", "Could not start a process for the job.", hint)
        yield found[0]
    finally:
        os.close(reader)
        os.close(writer)

"""The processes of a node's running services. One that is killed is started again by systemd."""

from msgspec import Struct

from npucli.host.processes import PID_LIMIT
from npucli.server import Server

# Just under the jobs' pids in a sandbox. Outside one, where no process of the host can be.
_FIRST_PID, _FIRST_LABEL = 19_100, 2 * PID_LIMIT
_PROGRAMS = {"docker": "dockerd", "rsyslog": "rsyslogd"}


class Daemon(Struct, frozen=True):
    pid: int
    name: str
    unit: str
    started_us: int


def daemons(server: Server, *, sandboxed: bool) -> list[Daemon]:
    services = enumerate(server.system.status().services, _FIRST_PID if sandboxed else _FIRST_LABEL)
    return [
        Daemon(pid, _PROGRAMS.get(s.unit, s.unit), s.unit, s.since_us)
        for pid, s in services
        if s.active
    ]

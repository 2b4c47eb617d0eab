"""The operator's requests, from the API server's audit log, as the journal's looks and commands."""

import os

import msgspec

from npucli.faces.kubernetes.node import device_info
from npucli.faces.kubernetes.objects import Record
from npucli.faces.kubernetes.plane.programs import AUDIT_LOG
from npucli.server.events import ClusterChanged
from npucli.world import recording
from npucli.world.world import World

# What a drill calls a look at each. Of ConfigMaps, only the device plugin's tell anything.
_LOOKS = {"nodes": "info", "pods": "jobs", "pods/log": "job-logs", "events": "errors"}
# A controller writes these all the time, and they change nothing on a node.
_CHATTER = ("leases", "events", "pods/exec")


class _Subject(Record, frozen=True):
    resource: str = ""
    subresource: str = ""
    name: str = ""


class _Answer(Record, frozen=True):
    code: int = 0


class _Request(Record, frozen=True):
    verb: str
    stage: str
    uri: str = msgspec.field(name="requestURI")
    object_ref: _Subject = _Subject()
    response_status: _Answer = _Answer()


class Audit:
    def __init__(self, folder: str) -> None:
        self._path, self._read = os.path.join(folder, AUDIT_LOG), 0

    def size(self) -> int:
        """It grows before any request of the operator's is served."""
        return os.path.getsize(self._path)

    @property
    def has_news(self) -> bool:
        return self.size() > self._read

    def note(self, world: World, numbers: dict[str, int]) -> None:
        with open(self._path, "rb") as log:
            log.seek(self._read)
            lines = [line for line in log if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        for request in (msgspec.json.decode(line, type=_Request) for line in lines):
            is_done = request.stage == (
                "ResponseStarted" if _streams(request) else "ResponseComplete"
            )
            if is_done and request.response_status.code < 300 and request.object_ref.resource:
                _note(world, request, numbers)


def _streams(request: _Request) -> bool:
    return request.verb == "watch"


def _note(world: World, request: _Request, numbers: dict[str, int]) -> None:
    subject = request.object_ref
    what = "/".join(filter(None, (subject.resource, subject.subresource)))
    if request.verb in ("get", "list", "watch"):
        is_info = what == "configmaps" and device_info.PREFIX.startswith(subject.name[:19])
        if look := "errors" if is_info else _LOOKS.get(what):
            node = numbers.get(subject.name.removeprefix(device_info.PREFIX))
            recording.note_read(world, look, None if node is None else [node], None)
    elif what not in _CHATTER and "review" not in what and "dryRun=" not in request.uri:
        told = f"{request.verb} {what} {subject.name}".strip()
        world.record(ClusterChanged(request.verb, what), f"in Kubernetes: {told}")

"""The log files of a node, which only ever grow."""

from collections.abc import Callable, Iterator

from npucli.faces.logs.jobs import JobScribe
from npucli.faces.logs.lines import Scribe
from npucli.faces.view import View
from npucli.server.operations.system import Log, Records
from npucli.units import stamped

MESSAGES = "/var/log/messages"
PLUGIN = "/var/log/mindx-dl/devicePlugin/devicePlugin.log"
_PLUGIN_START = ("devicePlugin.log's logger init success", "init device manager success")


class LogFiles:
    """`shown` maps a pid to the one that the node shows."""

    def __init__(self, view: View, shown: Callable[[int], int]) -> None:
        self._node = view.summary.node
        self._host = Scribe(view.definition, self._node, shown)
        self._jobs = JobScribe(view, shown)
        self._sizes: dict[str, int] = {}
        # By path, what a drill calls a read of it, and the device that it tells of.
        self.subjects: dict[str, tuple[Log, int | None]] = {
            MESSAGES: ("kernel-log", None),
            PLUGIN: ("device-log", None),
        }

    def additions(self, records: Records) -> Iterator[tuple[str, int, bytes]]:
        """For each file that has grown, its path, its size before, and what follows."""
        added: dict[str, list[str]] = {}
        if not self._sizes:
            added[PLUGIN] = [_plugin_line(records.first_boot_us, text) for text in _PLUGIN_START]
        for line in self._host.lines(records):
            if line.log in ("kernel", "system"):
                added.setdefault(MESSAGES, []).append(line.as_syslog(self._node))
            elif line.log == "plugin":
                added.setdefault(PLUGIN, []).append(_plugin_line(line.time_us, line.text))
        for path, device, text in self._jobs.lines(records):
            added.setdefault(path, []).append(text)
            self.subjects[path] = "job-logs", device
        for path, texts in added.items():
            size, data = self._sizes.get(path, 0), "".join(f"{text}\n" for text in texts).encode()
            self._sizes[path] = size + len(data)
            yield path, size, data


def _plugin_line(time_us: int, text: str) -> str:
    return f"[INFO]     {stamped('%Y/%m/%d %H:%M:%S.%f', time_us)} 1       main.go:160    {text}"

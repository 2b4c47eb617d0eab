"""Stand-ins for the host's programs that a runbook calls. They act on the simulated server alone.

Run as `python -m npucli.drills.host_tools FOLDER PROGRAM ARGS...`, by the scripts in FOLDER/bin.
"""

import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from npucli.drills.events import HostCommand
from npucli.errors import BadInput, NotFound, NpuError, StateError
from npucli.server import LocalServer
from npucli.text import plain
from npucli.units import SECOND, parse_duration
from npucli.world.monitor import monitor

if TYPE_CHECKING:
    from npucli.sip.state import Process

# These signals end no process.
_HARMLESS = {"0", "CHLD", "CONT", "STOP", "TSTP", "URG", "WINCH"}
_RELATIVE_DATE = re.compile(
    r"(\s*([-+]?\s*\d*\s*(sec|second|min|minute|hour|day|week|month|year)s?(\s+ago)?"
    r"|now|today|yesterday|tomorrow)\b)+\s*",
    re.IGNORECASE,
)
_MOST_RECORDED = 500
# It names the stand-ins' folder, which also tells a script's own processes from all others.
MARK = "NPU_HOST_TOOLS"


class Host:
    """The simulated host that a folder of stand-ins belongs to."""

    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, "host.json")) as file:
            settings = json.load(file)
        self.folder = folder
        self.server = LocalServer(settings["state"])
        # The folders whose programs are the site's shims, or ours.
        self.trusted: list[str] = settings["trusted"]

    def record(self, words: Sequence[str]) -> int:
        line = shlex.join(words).encode(errors="replace").decode()[:_MOST_RECORDED]
        with self.server.change(settle=False) as world:
            world.record(HostCommand(), f"recorded, and not run: {line}")
        return 0

    def processes(self) -> "list[Process]":
        """The live ones. Asking takes time, so that a loop on `kill -0` ends."""
        with self.server.change(settle=False) as world:
            live = [
                process for process in world.node(0).sip.state.processes if process.kind != "dead"
            ]
            if world.is_monitored:
                world.run_until(world.now_us + monitor(world).query_us)
        return live

    def send(self, name: str, process: "Process") -> None:
        if name not in _HARMLESS:
            self.server.jobs.kill(str(process.pid))

    def send_to_script(self, name: str, pid: str) -> bool:
        """Signal the script, or a process that it started, and say whether `pid` was one."""
        import psutil

        with suppress(psutil.Error, ValueError, OverflowError):
            process = psutil.Process(int(pid))
            if process.environ().get(MARK) == _programs(self.folder):
                process.send_signal(0 if name == "0" else signal.Signals[f"SIG{name}"])
                return True
        return False


def _programs(folder: str) -> str:
    return os.path.join(folder, "bin")


def install(folder: str, state: str, shims: Sequence[str]) -> list[str]:
    """Write the stand-ins for one state. The PATH must start with the folders that are given back.

    Those are the site's shims, the stand-ins, and the one with npu-smi.
    """
    from npucli.faces.environment import launcher, tools_folder

    os.makedirs(programs := _programs(folder))
    trusted = [*map(os.path.abspath, shims), programs, os.path.join(tools_folder(), "bin")]
    with open(os.path.join(folder, "host.json"), "w") as file:
        json.dump({"state": state, "trusted": trusted}, file)
    for name in PROGRAMS:
        with open(path := os.path.join(programs, name), "wb") as script:
            script.write(os.fsencode(launcher(__spec__.name, folder, name)))
        os.chmod(path, 0o755)
    return trusted


def require_in_place(folder: str) -> None:
    """A shell passes over a stand-in that it cannot run, and finds the real program."""
    programs = _programs(folder)
    if os.pathsep in programs or not all(os.access(f"{programs}/{n}", os.X_OK) for n in PROGRAMS):
        message = f"The stand-ins in {programs} cannot be run, so the script was not started."
        hint = f"Set TMPDIR to a folder that is not mounted noexec, and has no {os.pathsep!r}."
        raise StateError("stand_ins_unusable", message, hint, layer="cli")


def _usage(message: str) -> BadInput:
    return BadInput("bad_usage", message, "This is npu's stand-in. --shims can replace it.")


def _signal_name(text: str) -> str | None:
    names = {str(number.value): number.name[3:] for number in signal.Signals} | {"0": "0"}
    name = text.upper().removeprefix("SIG")
    return names.get(name) or (name if name in names.values() else None)


def _split(arguments: list[str], valued: Sequence[str]) -> tuple[str, set[str], list[str]]:
    """The signal, the other options and the operands. Options in `valued` take a value."""
    name, options, rest = None, set(), list(arguments)
    while rest and rest[0].startswith("-") and not (name and rest[0][1:].isdigit()):
        word, _, value = rest.pop(0).partition("=")
        if word == "--":
            break
        if word in valued and not value and rest:
            value = rest.pop(0)
        if word in ("-s", "-n", "--signal") and word in valued:
            if not (name := _signal_name(value)):
                raise _usage(f"{value}: invalid signal")
        elif found := _signal_name(word[1:]):
            name = found
        else:
            options |= {word} if word.startswith("--") else {f"-{letter}" for letter in word[1:]}
    return name or "TERM", options, rest


def _kill(host: Host, arguments: list[str]) -> int:
    name, options, pids = _split(arguments, ("-s", "-n", "--signal"))
    if options or not pids:
        raise _usage("usage: kill [-s SIGNAL | -SIGNAL] PID...")
    live, failed = {str(process.pid): process for process in host.processes()}, False
    for pid in pids:
        if process := live.pop(pid.removeprefix("-"), None):
            host.send(name, process)
        elif not host.send_to_script(name, pid):
            print(f"kill: ({plain(pid)}): No such process", file=sys.stderr)
            failed = True
    return failed


def _pkill(host: Host, arguments: list[str]) -> int:
    name, options, patterns = _split(arguments, ("--signal", "-u", "-U"))
    known = {"-f", "--full", "-x", "--exact", "-i", "--ignore-case", "-e", "-u", "-U"}
    if len(patterns) != 1 or options - known:
        raise _usage("usage: pkill [-SIGNAL] [-f] [-x] [-i] [-u USER] PATTERN")
    try:
        pattern = re.compile(patterns[0], re.IGNORECASE if options & {"-i", "--ignore-case"} else 0)
    except re.error as error:
        raise _usage(f"bad pattern: {error}") from None
    matches = pattern.fullmatch if options & {"-x", "--exact"} else pattern.search
    found = [process for process in host.processes() if matches(process.name)]
    for process in found:
        host.send(name, process)
    return not found


def _killall(host: Host, arguments: list[str]) -> int:
    name, options, names = _split(arguments, ("-s", "--signal", "-u"))
    if not names or options - {"-q", "-w", "-v", "-e", "-u"}:
        raise _usage("usage: killall [-SIGNAL] [-q] [-w] [-u USER] NAME...")
    found = [process for process in host.processes() if process.name in names]
    for process in found:
        host.send(name, process)
    missing = [wanted for wanted in names if all(p.name != wanted for p in found)]
    for wanted in () if "-q" in options else missing:
        print(f"{plain(wanted)}: no process found", file=sys.stderr)
    return bool(missing)


def _reboot(host: Host, arguments: list[str]) -> int:
    host.server.maintenance.reboot()
    return 0


def _shutdown(host: Host, arguments: list[str]) -> int:
    reboots = {"-r", "--reboot"} & {*arguments}
    return _reboot(host, arguments) if reboots else host.record(["shutdown", *arguments])


def _sudo(host: Host, arguments: list[str]) -> int:
    words = list(arguments)
    while words and (words[0].startswith("-") or re.match(r"\w+=", words[0])):
        word = words.pop(0)
        if word in ("-u", "-g", "-p", "--user", "--group") and words:
            words.pop(0)
        elif not word.startswith("-"):
            variable, _, value = word.partition("=")
            os.environ[variable] = value
    if not words:
        return 0
    # By its last name, so that `sudo /sbin/reboot` is ours too.
    for folder in host.trusted:
        path = os.path.join(folder, os.path.basename(words[0]))
        if os.path.isfile(path) and os.access(path, os.X_OK):
            host.server.close()
            os.execv(path, [path, *words[1:]])
    print(f"sudo: {plain(words[0])} is not simulated, so it was only recorded", file=sys.stderr)
    return host.record(["sudo", *words])


def _sleep(host: Host, arguments: list[str]) -> int:
    if not arguments:
        raise _usage("usage: sleep DURATION...")
    host.server.clock.advance(sum(map(parse_duration, arguments)))
    return 0


def _date(host: Host, arguments: list[str]) -> int:
    """The host's own `date` does the formatting, and is never allowed to set its clock."""
    import shutil
    import time

    given, passed, words = None, [], list(arguments)
    while words:
        word = words.pop(0)
        if match := re.fullmatch(r"(?:-(u?)d|--date=?)(.*)", word, re.DOTALL):
            given = match[2] or (words.pop(0) if words else "")
            passed += ["-u"] * bool(match[1])
        elif re.fullmatch(r"\+.*|-[uR]+|-u?I\w*|--(utc|universal|iso-8601|rfc-)\S*", word, re.S):
            passed.append(word)
        else:
            raise _usage(f"{word}: only -u, -R, -I, --rfc-3339, -d and +FORMAT are simulated")
    seconds, rest_us = divmod(host.server.clock.read().time_us, SECOND)
    now = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds)) + f".{rest_us:06} +0000"
    if given is None or _RELATIVE_DATE.fullmatch(given):
        given = f"{now} {given or ''}"
    when = ["-r", str(seconds)] if sys.platform == "darwin" else ["-d", given]
    if not (program := shutil.which("date", path=os.defpath)):
        raise NotFound("no_date", "This host has no `date`.", "Use `npu clock --json`.")
    host.server.close()
    os.execv(program, ["date", *when, *passed])


def _recorded(name: str) -> Callable[[Host, list[str]], int]:
    return lambda host, arguments: host.record([name, *arguments])


PROGRAMS: dict[str, Callable[[Host, list[str]], int]] = {
    "kill": _kill,
    "pkill": _pkill,
    "killall": _killall,
    "reboot": _reboot,
    "shutdown": _shutdown,
    "sudo": _sudo,
    "sleep": _sleep,
    "date": _date,
    **{name: _recorded(name) for name in ("systemctl", "kubectl", "poweroff", "halt")},
}
DISRUPTIVE = tuple(name for name in PROGRAMS if name not in ("sleep", "date"))


def main(folder: str, name: str, *arguments: str) -> int:
    from npucli.drills.runbook.handover import write_logs

    host = Host(folder)
    with host.server:
        try:
            code = int(PROGRAMS[name](host, list(arguments)))
            write_logs(host.server, folder)
        except NpuError as error:
            print(f"{name}: {plain(error.message)}\n{plain(error.hint)}", file=sys.stderr)
            return 1
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""`systemctl` and `service`, with systemd's exit codes."""

from collections.abc import Callable
from fnmatch import fnmatchcase

from msgspec.structs import replace

from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.faces.shell.call import Call
from npucli.faces.shell.daemons import Daemon, daemons
from npucli.faces.shell.files import memory_kib
from npucli.server.operations.system import Action, Service
from npucli.text import plain
from npucli.units import MIB, stamped

_INACTIVE, _UNKNOWN, _NOT_INSTALLED = 3, 4, 5
_OPTIONS = (
    "-q --quiet", "--now", "--no-pager", "--no-block", "--no-legend", "--plain", "-l --full",
    "-a --all", "-f --force", "-i", "--failed", "--value", "-t --type=", "--state=", "-n --lines=",
    "-p --property=",
)  # fmt: skip
_ALIASES = {"ssh": "sshd", "cron": "crond", "ascend-device-plugin": "device-plugin"}
_ACTIONS: dict[str, Action] = {
    "start": "start",
    "stop": "stop",
    "kill": "stop",
    "restart": "restart",
    "reload-or-restart": "restart",
    "enable": "enable",
    "disable": "disable",
}
_ALSO_NOW: dict[Action, Action] = {"enable": "start", "disable": "stop"}
# What a service holds of the node's memory (ours).
_USUAL_BYTES = 48 * MIB


def unit_name(word: str) -> str:
    name = word.removesuffix(".service")
    return _ALIASES.get(name, name)


def service(call: Call) -> int:
    return _control(call, call.arguments[::-1])


def systemctl(call: Call) -> int:
    return _control(call, call.arguments)


def _control(call: Call, words: list[str]) -> int:
    given = Arguments(words, *_OPTIONS)
    verb, *names = given.operands or ["list-units"]
    known = {each.unit: each for each in call.server.system.status().services}
    units = {plain(unit_name(name)): known.get(unit_name(name)) for name in names}
    if verb == "reboot":
        call.server.maintenance.reboot()
    elif verb in ("poweroff", "halt"):
        call.server.nodes.power(False)
    elif verb in ("list-units", "list-unit-files"):
        _list(call, given, list(known.values()), names, is_files=verb == "list-unit-files")
    elif verb == "is-system-running":
        call.print("running")
    elif verb in ("daemon-reload", "reset-failed"):
        # No unit has a file to read again, and none ever fails.
        pass
    elif verb not in (*_ACTIONS, *_QUERIES):
        raise not_simulated(f"`systemctl {verb}`")
    elif not units:
        call.complain("Too few arguments.")
        return 1
    elif verb in _ACTIONS:
        return max(_act(call, given, verb, name, unit) for name, unit in units.items())
    else:
        codes = [_QUERIES[verb](call, given, name, unit) for name, unit in units.items()]
        return min(codes) if verb.startswith("is-") else max(codes)
    return 0


def _act(call: Call, given: Arguments, verb: str, name: str, unit: Service | None) -> int:
    if unit is None:
        call.complain(f"Failed to {verb} {name}.service: Unit {name}.service not found.")
        return _NOT_INSTALLED
    call.server.system.control(name, action := _ACTIONS[verb])
    if "--now" in given and action in _ALSO_NOW:
        call.server.system.control(name, _ALSO_NOW[action])
    return 0


def _activity(unit: Service | None) -> tuple[str, str]:
    return ("active", "running") if unit and unit.active else ("inactive", "dead")


def _at_boot(unit: Service) -> str:
    return "enabled" if unit.enabled else "disabled"


def _is_active(call: Call, given: Arguments, name: str, unit: Service | None) -> int:
    call.print(*_activity(unit)[: "-q" not in given])
    return 0 if unit and unit.active else _INACTIVE


def _is_failed(call: Call, given: Arguments, name: str, unit: Service | None) -> int:
    call.print(*_activity(unit)[: "-q" not in given])
    return 1


def _is_enabled(call: Call, given: Arguments, name: str, unit: Service | None) -> int:
    if unit is None:
        call.complain(
            f"Failed to get unit file state for {name}.service: No such file or directory"
        )
    elif "-q" not in given:
        call.print(_at_boot(unit))
    return int(not (unit and unit.enabled))


def _since(unit: Service) -> str:
    return stamped("%a %Y-%m-%d %H:%M:%S UTC", unit.since_us)


def _status(call: Call, given: Arguments, name: str, unit: Service | None) -> int:
    if unit is None:
        call.complain(f"Unit {name}.service could not be found.")
        return _UNKNOWN
    call.print(
        f"{'●' if unit.active else '○'} {name}.service - {unit.description}",
        f"     Loaded: loaded (/usr/lib/systemd/system/{name}.service; {_at_boot(unit)})",
        "     Active: {} ({}) since {}".format(*_activity(unit), _since(unit)),
    )
    call.print(*(f"   Main PID: {each.pid} ({each.name})" for each in _daemons_of(call, name)))
    if unit.active:
        mib = _memory_bytes(call, name) / MIB
        call.print(
            f"     Memory: {mib / 2**20:.1f}T" if mib >= 2**20 else f"     Memory: {mib:.1f}M"
        )
    return 0 if unit.active else _INACTIVE


def _memory_bytes(call: Call, unit: str) -> int:
    status = call.server.system.status()
    if status.swollen != unit:
        return _USUAL_BYTES
    well = replace(status, swollen=None)
    return 1024 * (memory_kib(status)["Active"] - memory_kib(well)["Active"])


def _daemons_of(call: Call, unit: str) -> list[Daemon]:
    running = daemons(call.server, sandboxed=call.place.settings.sandbox)
    return [daemon for daemon in running if daemon.unit == unit]


def _show(call: Call, given: Arguments, name: str, unit: Service | None) -> int:
    values = {
        "Id": f"{name}.service",
        "LoadState": "loaded" if unit else "not-found",
        **dict(zip(("ActiveState", "SubState"), _activity(unit), strict=True)),
        "MainPID": next((str(daemon.pid) for daemon in _daemons_of(call, name)), "0"),
        "MemoryCurrent": str(_memory_bytes(call, name)) if unit and unit.active else "[not set]",
        "UnitFileState": _at_boot(unit) if unit else "",
        "ActiveEnterTimestamp": _since(unit) if unit and unit.active else "",
    }
    for key in given.listed("-p") or values:
        if key not in values:
            raise not_simulated(f"The property {key}")
        call.print(values[key] if "--value" in given else f"{key}={values[key]}")
    return 0


def _list(
    call: Call, given: Arguments, units: list[Service], patterns: list[str], *, is_files: bool
) -> None:
    states = {*given.listed("--state"), *["failed"] * ("--failed" in given)}
    rows = []
    for unit in units:
        name, (active, detail) = f"{unit.unit}.service", _activity(unit)
        is_usual = unit.active or is_files or "-a" in given
        is_wanted = states & {active, detail, _at_boot(unit)} if states else is_usual
        if is_wanted and any(fnmatchcase(name, pattern) for pattern in patterns or ["*"]):
            rest = (
                _at_boot(unit) if is_files else f"loaded {active:8} {detail:7} {unit.description}"
            )
            rows.append(f"{name:22} {rest}")
    if "--no-legend" in given:
        call.print(*rows)
    elif is_files:
        call.print(f"{'UNIT FILE':22} STATE", *rows, "", f"{len(rows)} unit files listed.")
    else:
        heading = f"{'UNIT':22} LOAD   ACTIVE   SUB     DESCRIPTION"
        call.print(heading, *rows, "", f"{len(rows)} loaded units listed.")


_QUERIES: dict[str, Callable[[Call, Arguments, str, Service | None], int]] = {
    "is-active": _is_active,
    "is-enabled": _is_enabled,
    "is-failed": _is_failed,
    "show": _show,
    "status": _status,
}

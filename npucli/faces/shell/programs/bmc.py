"""`ipmitool`: a node's power, the chips' temperatures, and the event log."""

from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.faces.logs.lines import all_lines
from npucli.faces.shell.call import Call
from npucli.faces.shell.programs.remote import node_named
from npucli.faces.view import View
from npucli.server import Server
from npucli.server.operations.fabric import Rack
from npucli.units import stamped

_CONTROLS = {"on": "Up/On", "off": "Down/Off", "soft": "Soft", "cycle": "Cycle", "reset": "Reset"}
_HINT = "These are: power, chassis status, sdr, sensor, sel list and dcmi power reading."
_INLET_SENSOR = 0x80
# A sensor's row in each of ipmitool's layouts. The last has six thresholds, from low to high.
_SDR = "{name:16} | {reading:17} | {status}"
_EXTENDED = "{name:16} | {number:02X}h | {status:3} | 11.{number} | {reading}"
_SENSOR = (
    "{name:16} | {value:10} | degrees C  | {status:6}| na        | na        | na        |"
    " {thermal.throttle_c:<10.3f}| {thermal.alarm_c:<10.3f}| na"
)


def ipmitool(call: Call) -> int:
    """With -H NODE or -H NODE-bmc, it is another node's."""
    given = Arguments(call.arguments, "-I=", "-H=", "-U=", "-P=", "-f=", "-C=", "-L=", "-E")
    server, host = call.server, given.get("-H")
    if host:
        node = node_named(server, host.removesuffix("-bmc"))
        if node is None or (node.state == "off" and _rack_of(server.on(node.name)).state == "down"):
            call.complain("Error: Unable to establish IPMI v2 / RMCP+ session")
            return 1
        server = server.on(node.name)
    with server.watching():
        view = View(server)
    is_on = view.summary.node_state != "off"
    match [word.lower() for word in given.operands]:
        case ["power", "status"] | ["chassis", "power", "status"]:
            call.print(f"Chassis Power is {'on' if is_on else 'off'}")
        case ["power", action] | ["chassis", "power", action] if action in _CONTROLS:
            return _control(call, server, action, is_on)
        case ["chassis", "status"]:
            call.print(f"System Power         : {'on' if is_on else 'off'}")
        case ["sel", "list" | "elist"]:
            call.print(*_events(server) or ["SEL has no entries"])
        case ["sel", "list" | "elist", ("first" | "last") as end, count] if count.isdecimal():
            events = _events(server)[:: 1 if end == "first" else -1][: int(count)]
            call.print(*sorted(events) or ["SEL has no entries"])
        case ["sdr"] | ["sdr", "list"]:
            call.print(*_sensors(server, _SDR))
        case ["sdr", "elist"] | ["sdr", "type", "temperature"]:
            call.print(*_sensors(server, _EXTENDED))
        case ["sensor"] | ["sensor", "list"]:
            call.print(*_sensors(server, _SENSOR))
        case ["dcmi", "power", "reading"]:
            watts = sum({d.card: d.card_power_w or 0 for d in view.mounted}.values())
            call.print(f"    Instantaneous power reading: {watts:21.0f} Watts")
        case _:
            raise not_simulated("", _HINT)
    return 0


def _rack_of(server: Server) -> Rack:
    with server.watching():
        return server.fabric.query().racks[0]


def _control(call: Call, server: Server, action: str, is_on: bool) -> int:
    if action not in ("cycle", "reset"):
        server.nodes.power(action == "on")
    elif is_on:
        server.maintenance.reboot()
    else:
        problem = "Command not supported in present state"
        call.complain(f"Set Chassis Power Control to {_CONTROLS[action]} failed: {problem}")
        return 1
    call.print(f"Chassis Power Control: {_CONTROLS[action]}")
    return 0


def _events(server: Server) -> list[str]:
    lines = [line for line in all_lines(server)[0] if line.log == "sel"]
    server.system.note_read("kernel-log")
    return [
        f"{number:4x} | {stamped('%m/%d/%Y | %H:%M:%S', line.time_us)} | {line.text} | Asserted"
        for number, line in enumerate(lines, 1)
    ]


def _sensors(server: Server, form: str) -> list[str]:
    view = View(server)
    rows, thermal = [], view.definition.chip.thermal
    readings = {
        f"NPU{d.physical_id} Temp": (d.physical_id + 1, d.temperature_c) for d in view.mounted
    }
    readings["Inlet Temp"] = _INLET_SENSOR, round(_rack_of(server).inlet_c)
    for name, (number, degrees) in readings.items():
        cells = {
            "reading": "no reading",
            "value": "na",
            "status": "na" if form == _SENSOR else "ns",
        }
        if degrees is not None:
            level = (degrees >= thermal.throttle_c) + (degrees >= thermal.alarm_c)
            cells = {"reading": f"{degrees} degrees C", "value": f"{degrees:.3f}"}
            cells["status"] = ("ok", "nc", "cr")[level]
        rows.append(form.format(name=name, number=number, thermal=thermal, **cells))
    return rows

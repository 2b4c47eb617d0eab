"""`ipmitool`: a node's power, the chips' temperatures, and the event log."""

from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.faces.logs.lines import all_lines, stamped
from npucli.faces.shell.call import Call
from npucli.faces.shell.programs.remote import node_named
from npucli.faces.view import View
from npucli.server import Server

_CONTROLS = {"on": "Up/On", "off": "Down/Off", "soft": "Soft", "cycle": "Cycle", "reset": "Reset"}
_HINT = "These are: power, chassis status, sdr, sensor, sel list and dcmi power reading."


def ipmitool(call: Call) -> int:
    """With -H NODE or -H NODE-bmc, it is another node's."""
    given = Arguments(call.arguments, "-I=", "-H=", "-U=", "-P=", "-f=", "-C=", "-L=", "-E")
    server, host = call.server, given.get("-H")
    if host:
        if (node := node_named(server, host.removesuffix("-bmc"))) is None:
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
        case (
            ["sdr" | "sensor"]
            | ["sdr" | "sensor", "list" | "elist"]
            | ["sdr", "type", "temperature"]
        ):
            call.print(*_sensors(View(server)))
        case ["dcmi", "power", "reading"]:
            watts = sum({d.card: d.card_power_w or 0 for d in view.mounted}.values())
            call.print(f"    Instantaneous power reading: {watts:21.0f} Watts")
        case _:
            raise not_simulated("", _HINT)
    return 0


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


def _sensors(view: View) -> list[str]:
    rows, thermal = [], view.definition.chip.thermal
    for device in view.mounted:
        reading, status = "no reading", "ns"
        if (degrees := device.temperature_c) is not None:
            reading = f"{degrees} degrees C"
            status = ("ok", "nc", "cr")[
                (degrees >= thermal.throttle_c) + (degrees >= thermal.alarm_c)
            ]
        rows.append(f"{f'NPU{device.physical_id} Temp':16} | {reading:17} | {status}")
    return rows

"""Rebooting the node and switching it off. Unlike on a real node, the script goes on afterwards."""

import re

from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.faces.shell.call import Call
from npucli.units import MINUTE, stamped

_FLAGS = "-f --force", "-n --no-sync", "--no-wall", "-p -P --poweroff", "-r --reboot", "-H --halt"


def _stop(call: Call, *, reboots: bool) -> int:
    if reboots:
        call.server.maintenance.reboot()
    else:
        call.server.nodes.power(False)
    return 0


def reboot(call: Call) -> int:
    return _stop(call, reboots="-p" not in Arguments(call.arguments, *_FLAGS))


def poweroff(call: Call) -> int:
    return _stop(call, reboots="-r" in Arguments(call.arguments, *_FLAGS))


halt = poweroff


def shutdown(call: Call) -> int:
    """It returns once it is done, and not when it is only scheduled."""
    given = Arguments(call.arguments, *_FLAGS, "-h")
    when = given.operands[0] if given.operands else "+1"
    if not re.fullmatch(r"now|\+?\d{1,5}", when):
        raise not_simulated("A time of day", "Give `now`, or +MINUTES.")
    call.sleep(0 if when == "now" else int(when) * MINUTE)
    return _stop(call, reboots="-r" in given)


def uptime(call: Call) -> int:
    given, now_us = Arguments(call.arguments, "-s --since", "-p --pretty"), call.now_us()
    booted_us = call.server.system.status().booted_us
    hours, minutes = divmod((now_us - booted_us) // MINUTE, 60)
    days, hours = divmod(hours, 24)
    counts = {"day": days, "hour": hours, "minute": minutes}
    parts = {unit: f"{n} {unit}{'s' * (n != 1)}" for unit, n in counts.items() if n}
    if "-s" in given:
        call.print(stamped("%Y-%m-%d %H:%M:%S", booted_us))
    elif "-p" in given:
        call.print(f"up {', '.join(parts.values()) or '0 minutes'}")
    else:
        span = f"{parts['day']}, " if days else ""
        span += f"{hours:2}:{minutes:02}" if hours else f"{minutes} min"
        load = "1 user,  load average: 0.00, 0.00, 0.00"
        call.print(f" {stamped('%H:%M:%S', now_us)} up {span},  {load}")
    return 0

"""Rebooting the node and switching it off."""

from npucli.faces.shell.call import Call


def reboot(call: Call) -> int:
    call.server.maintenance.reboot()
    return 0

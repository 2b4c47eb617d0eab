"""Setting up a chip's network port."""

from npucli.catalog.ports import refusal
from npucli.errors import BadInput
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.sip import admission
from npucli.sip.lifecycle import OUT_OF_REACH


class PortOperations(Operations):
    subject = "ports"

    @operation(Role.OPERATOR)
    def configure(self, device: Which, values: dict[str, str]) -> None:
        """Set address, netmask, gateway, netdetect, mtu, tls, roce_port or fec.

        The switch expects Reed-Solomon correction, so with `fec` at `no` the link is down.
        """
        with self._change_node() as node:
            configure(node, node.select_one(device), values)

    @operation(Role.OPERATOR)
    def switch(self, device: Which, up: bool) -> None:
        """Shut a port until it is opened, or its chip is reset. Opening one mends no fault."""
        with self._change_node() as node:
            if node.driver.link(chip := _with_port(node, device)).is_shut == up:
                node.driver.shut_port(chip, not up)
                event = events.PortOpened() if up else events.PortShut()
                node.record(event, [chip], f"set the port {'up' if up else 'down'}")


def configure(node: Node, device: int, values: dict[str, str]) -> None:
    for why in filter(None, map(refusal, values.items())):
        raise BadInput("bad_setting", f"{why}.", "Correct it.")
    node.driver.configure_port(_with_port(node, device), values)
    told = ", ".join(f"{key} {value}" for key, value in values.items())
    node.record(events.PortConfigured(values), [device], f"set the port: {told}")


def _with_port(node: Node, which: Which) -> int:
    device = node.select_one(which)
    if not node.definition.chip.links.network_port:
        message = f"A {node.definition.chip.name} has no network port."
        raise BadInput("no_network", message, "Use a server of 910 chips.")
    if node.sip.devices[device].state in OUT_OF_REACH:
        raise admission.not_ready(node.sip, device)
    return device

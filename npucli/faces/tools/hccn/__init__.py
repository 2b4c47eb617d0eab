"""hccn_tool: a chip's network port. Its `-i` is the chip's physical id, which is not its card's."""

from collections.abc import Sequence
from contextlib import suppress

from npucli.errors import BadInput, NotReady
from npucli.faces.console import Console, not_simulated
from npucli.faces.ports import port_of, settings_of
from npucli.faces.tools.hccn import configuration, queries
from npucli.faces.view import ChipView, View
from npucli.server import Server
from npucli.text import plain

_FAILED, _DONE = "Command execute failed!", "Cmd executed successfully!"
_USAGE = (
    f"Usage: hccn_tool -i <devid> <{'|'.join(queries.QUERIES)}> -g",
    "       hccn_tool -i <devid> -ping -g address <ip>",
    f"       hccn_tool -i <devid> <-link|{'|'.join(configuration.SETTERS)}> -s <values>",
    "       hccn_tool <-a|-i <devid>> -cfg recovery",
)


def run(arguments: Sequence[str], server: Server, console: Console) -> int:
    match list(arguments):
        case ["-h" | "--help"]:
            console.print(*_USAGE)
            return 0
        case ["-a", "-cfg", "recovery"]:
            view = View(server)
            return _recover([device.physical_id for device in view.mounted], view, server, console)
        case ["-i", physical_id, *words] if words:
            pass
        case _:
            console.print(*_USAGE)
            return 1
    view = View(server)
    chip = next((c for c in view.chips if str(c.device.physical_id) == physical_id), None)
    if chip is None:
        console.print(f"Invalid device id {physical_id!r}.")
    elif not chip.model.links.network_port:
        console.print("This device does not support the command: it has no network port.")
    else:
        return _on_chip(words, chip, view, server, console)
    return 1


def _on_chip(words: list[str], chip: ChipView, view: View, server: Server, console: Console) -> int:
    if (port := port_of(chip)) is None:
        console.print(_FAILED)
        return 1
    match words:
        case [query, "-g"] if query in queries.QUERIES:
            console.print(*queries.QUERIES[query](queries.Asked(view, chip, port, server)))
        case ["-ping", "-g", "address", address, *rest] if rest[:1] in ([], ["pkt"]):
            console.print(*queries.ping(queries.Asked(view, chip, port, server), address))
        case ["-cfg", "recovery"]:
            return _recover([chip.device.physical_id], view, server, console)
        case ["-link", "-s", ("up" | "down") as state]:
            if state == "down" and not console.agrees("The port will carry no traffic. Continue?"):
                console.print(_FAILED)
                return 1
            server.ports.switch(chip.device.id, state == "up")
            console.print(_DONE)
        case [option, "-s", *pairs] if option in configuration.SETTERS:
            try:
                server.ports.configure(chip.device.id, configuration.values_of(option, pairs))
            except (BadInput, NotReady) as error:
                console.print(plain(error.message), _FAILED)
                return 1
            console.print(_DONE)
        case _:
            raise not_simulated("", "`hccn_tool -h` lists what is.")
    return 0


def _recover(physical_ids: list[int], view: View, server: Server, console: Console) -> int:
    """Apply the configuration file, and open a port that was shut."""
    saved = configuration.read(console)
    chips, failed = {chip.device.physical_id: chip for chip in view.all_chips}, set(physical_ids)
    for physical_id in physical_ids:
        with suppress(BadInput, NotReady):
            chip = chips[physical_id]
            if values := dict(saved.get(physical_id, {}).items() - settings_of(chip).items()):
                server.ports.configure(chip.device.id, dict(sorted(values.items())))
            server.ports.switch(chip.device.id, True)
            failed.remove(physical_id)
        console.print(
            f"dev:{physical_id} recovery {'fail' if physical_id in failed else 'success'}"
        )
    console.print(_FAILED if failed else _DONE)
    return int(bool(failed))

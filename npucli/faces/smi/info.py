"""`npu-smi info` and all that it takes."""

from npucli.faces.console import Console
from npucli.faces.smi import table, usage
from npucli.faces.smi.grammar import Options
from npucli.faces.smi.layouts import layout_of
from npucli.faces.view import View, answered
from npucli.server import Server

# Types that are of the whole server, and so take no card.
_OF_THE_SERVER = ("topo", "phyid-remap", "vnpu-mode", "vnpu-cfg-recover", "template-info")
_REFUSED_BY_REAL_ONES = ("work-mode", "err-count")


def run(arguments: list[str], server: Server, view: View, console: Console) -> None:
    if not arguments:
        view = answered(server, view, None, console.wait)
        console.print(*table.draw(view, layout_of(view)))
        return
    from npucli.faces.smi import listings, queries, vnpu

    if arguments[0] == "watch":
        listings.watch(arguments[1:], server, view, console)
        return
    help_text = usage.info(view.release)
    if arguments[0] == "proc":
        Options(arguments[1:], {"-i": None, "-c": None, "-d": None}, view, help_text).require_card()
        console.lacks_simulation()
        console.print(queries.unsupported("proc"))
        return
    flags = {"-t": usage.info_types(view.release), "-l": (), "-m": (), "-h": ()}
    options = Options(arguments, {**flags, "-i": None, "-c": None, "-p": None}, view, help_text)
    command = next((flag for flag in options.values if flag in flags), None)
    if command is None:
        raise options.missing("type")
    kind = options.values[command]
    if command == "-t":
        options.allow_only("-t", "-i", "-c", *["-p"] * (kind == "phyid-remap"))
        if kind not in _OF_THE_SERVER:
            options.require_card()
    else:
        options.allow_only(command)
    if command == "-h":
        console.print(help_text)
        return
    view = options.view = answered(
        server, view, None if options.card is None else options.chips, console.wait
    )
    if command == "-l":
        console.print(*listings.cards(view))
    elif command == "-m":
        console.print(*listings.mapping(view))
    elif kind == "topo":
        console.print(*listings.topology(server, view))
    elif kind in vnpu.QUERIES:
        console.print(*vnpu.answer(kind, options) or [queries.unsupported(kind)])
    else:
        if kind not in (*queries.SIMULATED, *_REFUSED_BY_REAL_ONES):
            console.lacks_simulation()
        console.print(*queries.answer(kind, server, options))

"""npu-smi: the real program's grammar, text and exit codes over a simulated server."""

from collections.abc import Sequence

from npucli.faces.console import Console
from npucli.faces.smi import info, usage
from npucli.faces.smi.grammar import BAD_PARAMETER, INTERNAL, NOT_FOUND, OCCUPIED, Refusal
from npucli.faces.smi.layouts import layout_of
from npucli.faces.view import View
from npucli.server import Server

_COMMANDS = ("-h", "--help", "-v", "info", "set", "clear", "upgrade")


def run(arguments: Sequence[str], server: Server, console: Console) -> int:
    """Run one command line. Its messages, failures too, go to stdout."""
    try:
        _dispatch(list(arguments), server, console)
    except Refusal as refusal:
        console.print(*refusal.lines)
        return refusal.code % 256
    return 0


def _dispatch(arguments: list[str], server: Server, console: Console) -> None:
    if not arguments:
        raise Refusal(BAD_PARAMETER, usage.TOP)
    command, *rest = arguments
    if command not in _COMMANDS:
        raise Refusal(NOT_FOUND, "Command or option is not found.", usage.TOP)
    # The real program starts DCMI before any known command, so even help can fail.
    view = View(server)
    if not view.has_driver:
        raise Refusal(INTERNAL, f"dcmi module initialize failed. ret is {INTERNAL}")
    if view.is_claimed:
        raise Refusal(
            OCCUPIED,
            "DrvMngGetConsoleLogLevel failed. (g_conLogLevel=3)",
            f"dcmi model initialized failed, because the device is used. ret is {OCCUPIED}",
        )
    if command == "info":
        info.run(rest, server, view, console)
    elif not command.startswith("-"):
        from npucli.faces.smi import changes

        changes.run(command, rest, server, view, console)
    elif rest:
        raise Refusal(BAD_PARAMETER, f"Error parameter of {command}", usage.TOP)
    elif command == "-v":
        console.print(f"npu-smi version: {layout_of(view).tool_version or view.driver_version}")
    else:
        console.print(usage.TOP)

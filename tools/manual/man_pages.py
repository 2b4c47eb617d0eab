"""The man pages."""

import inspect
from collections.abc import Iterator

import click

from npucli.cli.commands import SECTIONS
from npucli.cli.main import root
from npucli.version import __version__
from tools.manual.tree import walk

_EXIT_CODES = [
    "Done.",
    "A check or drill did not pass.",
    "Bad usage or bad input.",
    "No such device, handle or name.",
    "Out of device memory.",
    "The device is not ready, or is busy, halted or isolated.",
    "Firmware was refused or failed to load.",
    "The task failed on the device.",
    "The state or the daemon cannot be used.",
]
_ENVIRONMENT = [
    ("NPU_STATE", "The server's file. By default, $XDG_STATE_HOME/npu/server.db."),
    ("NPU_NODE", "The node, or set of nodes, that commands are about."),
    ("NPU_SERVER", "The URL of a daemon to use in place of a file."),
    ("NPU_TOKEN", "The token for that daemon."),
    ("NPU_ALERTS", "A file of changes to the alert rules, for Prometheus and for drills."),
    ("ASCEND_RT_VISIBLE_DEVICES", "The devices that run and profile see, renumbered from 0."),
    ("NO_COLOR", "If set, nothing is coloured."),
]


def _roff(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace("`", r"\(ga")
    text = "".join(c if c.isascii() else rf"\[u{ord(c):04X}]" for c in text)
    return "\n".join(rf"\&{line}" if line.startswith(".") else line for line in text.splitlines())


def _terms(rows: list[tuple[str, str]]) -> list[str]:
    return [f".TP\n\\fB{_roff(term)}\\fR\n{_roff(text)}".rstrip() for term, text in rows]


def _paragraphs(command: click.Command) -> Iterator[str]:
    for paragraph in inspect.cleandoc(command.help or "").strip().split("\n\n"):
        # click's mark for lines that must not be wrapped.
        if paragraph.startswith("\b\n"):
            yield f".PP\n.nf\n{_roff(paragraph[2:])}\n.fi"
        else:
            yield f".PP\n{_roff(paragraph)}"


def _page(context: click.Context) -> str:
    command, name = context.command, context.command_path.replace(" ", "-")
    summary = command.get_short_help_str(200).rstrip(".")
    usage = " ".join(command.collect_usage_pieces(context))
    options = [row for p in command.get_params(context) if (row := p.get_help_record(context))]
    lines = [
        f'.TH {name.upper()} 1 "" "npu {__version__}" "npu manual"',
        f".SH NAME\n{_roff(name)} \\- {_roff(summary)}",
        f".SH SYNOPSIS\n\\fB{_roff(context.command_path)}\\fR {_roff(usage)}",
        ".SH DESCRIPTION",
        *list(_paragraphs(command)),
        ".SH OPTIONS",
        *_terms(options),
    ]
    if command is root:
        lines.append(".SH COMMANDS")
        for title, commands in SECTIONS.items():
            rows = [(f"npu-{child}(1)", text) for child, (_, text) in commands.items()]
            lines += [f".SS {title}", *_terms(rows)]
        lines += [".SH EXIT STATUS", *_terms([(str(n), t) for n, t in enumerate(_EXIT_CODES)])]
        lines += [".SH ENVIRONMENT", *_terms(_ENVIRONMENT)]
    elif children := [child for child in walk(context) if child.parent is context]:
        rows = [(f"{name}-{c.info_name}(1)", c.command.get_short_help_str(200)) for c in children]
        lines += [".SH COMMANDS", *_terms(rows)]
    examples = "\n".join(getattr(command, "examples", []))
    lines.append(f".SH EXAMPLES\n.nf\n{_roff(examples)}\n.fi")
    if context.parent:
        lines.append(
            f".SH SEE ALSO\n\\fB{_roff(context.parent.command_path.replace(' ', '-'))}\\fR(1)"
        )
    return "\n".join(lines).replace(".SH DESCRIPTION\n.PP", ".SH DESCRIPTION") + "\n"


def pages() -> dict[str, str]:
    return {f"{context.command_path.replace(' ', '-')}.1": _page(context) for context in walk()}

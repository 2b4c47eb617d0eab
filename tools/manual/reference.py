"""The command reference, as one page."""

import re

import click

from npucli.cli.base import shared_options
from npucli.cli.commands import SECTIONS
from tools.manual.tree import walk

_HEAD = """# Command reference

This page is made from `npu COMMAND --help`. The [shared options](commands.md) `--json`, `--node`,
`--state` and `--server` are left out.
"""
_SHARED = {"--help", *(option.opts[0] for option in shared_options())}


def _escaped(text: str) -> str:
    """Outside its code spans, none of the help may count as Markdown."""
    return re.sub(r"(`[^`]*`)|[*<\\$]", lambda found: found[1] or f"\\{found[0]}", text)


def _entry(context: click.Context) -> str:
    command, path = context.command, context.command_path
    usage = " ".join([path, *command.collect_usage_pieces(context)])
    parts = [f"### {path}", f"`{usage}`"]
    for paragraph in (command.help or "").strip().split("\n\n"):
        # click's mark for lines that must not be wrapped.
        is_verbatim = paragraph.startswith("\b\n")
        parts.append(f"```text{paragraph[1:]}\n```" if is_verbatim else _escaped(paragraph))
    own = [option for option in command.get_params(context) if not _SHARED & {*option.opts}]
    if records := [record for option in own if (record := option.get_help_record(context))]:
        cells = [(f"`{term}`", _escaped(" ".join(text.split()))) for term, text in records]
        rows = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in cells]
        parts.append("\n".join(f"| {row} |" for row in ["Option | Meaning", "--- | ---", *rows]))
    examples = "\n".join(getattr(command, "examples", []))
    return "\n\n".join([*parts, f"```shell\n{examples}\n```"])


def page() -> str:
    contexts, index, entries = list(walk())[1:], [], []
    for title, commands in SECTIONS.items():
        index.append(f"- **{title}:** " + ", ".join(f"[{name}](#npu-{name})" for name in commands))
        entries.append(f"## {title}")
        entries += [_entry(c) for c in contexts if c.command_path.split()[1] in commands]
    return "\n\n".join([_HEAD + "\n" + "\n".join(index), *entries]) + "\n"

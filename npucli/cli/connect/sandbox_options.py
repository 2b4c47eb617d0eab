"""The options of each command that runs a script on a node."""

from collections.abc import Callable
from typing import Any

import click

from npucli.cli.options import Parsed, with_options


def _parse_mount(text: str) -> object:
    from npucli.faces.shell.settings import parse_mount

    return parse_mount(text)


_OPTIONS = (
    click.option(
        "--mount",
        "mounts",
        type=Parsed("dir[:rw]", _parse_mount),
        multiple=True,
        help="Show the node one more folder: read-only, or with :rw to write to it.",
    ),
    click.option("--allow-network", is_flag=True, help="Open the host's network to the node."),
    click.option("--no-sandbox", is_flag=True, help="Run on this host, with your own rights."),
    click.option("--real-tools", is_flag=True, help="Hide `npu health` and our advice."),
)


def sandbox_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the parameters `mounts`, `allow_network`, `no_sandbox` and `real_tools`."""
    return with_options(_OPTIONS, function)

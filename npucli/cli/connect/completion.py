"""`npu completion`."""

import click
from click.shell_completion import get_completion_class

from npucli.cli.base import App, command


@command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def completion(app: App, shell: str) -> None:
    """Print the script that completes npu's commands and options in a shell.

    The script asks npu each time, so it never goes stale.

    Examples:
        eval "$(npu completion bash)"
        npu completion fish > npu.fish
    """
    kind = get_completion_class(shell)
    assert kind is not None
    root = click.get_current_context().find_root().command
    script = kind(root, {}, "npu", "_NPU_COMPLETE").source()
    app.show({"shell": shell, "script": script}, lambda _: click.echo(script))

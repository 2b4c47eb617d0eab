"""`npu shell`."""

import shutil
from collections.abc import Sequence

import click

from npucli.cli.base import App, command, words_after_dashes
from npucli.cli.connect.environment import cards_option, exit_unrunnable, real_host_option
from npucli.cli.connect.sandbox_options import sandbox_options
from npucli.cli.progress import end_progress
from npucli.errors import BadInput, NotReady
from npucli.faces.shell.session import Session
from npucli.faces.shell.settings import Mount, Settings

_KILLED = 128


@command(context_settings={"allow_interspersed_args": False})
@sandbox_options
@cards_option
@real_host_option
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def shell(
    app: App,
    mounts: tuple[Mount, ...],
    allow_network: bool,
    no_sandbox: bool,
    real_tools: bool,
    cards: list[int] | None,
    allow_real_host: bool,
    words: tuple[str, ...],
) -> None:
    """Log in to a node, or run one command there, with the files and tools of a real one.

    It is a sandbox. The working folder can be read, and what you write lasts until the node is
    made anew. The exit code is the command's. --json gives it with the command's output, and
    with what the command asked for that is not simulated.

    Examples:
        npu shell
        npu shell -- dmesg -T
        npu shell --mount reports:rw -- ./collect.sh reports
    """
    if words_after_dashes() != len(words) and "--json" in words:
        # With no `--` before the command, its own --json was taken for ours.
        app.json = False
    if app.json and not words:
        raise click.UsageError("--json is for one command: add `-- COMMAND`.")
    settings = Settings(
        sandbox=not no_sandbox,
        mounts=mounts,
        allow_network=allow_network,
        real_tools=real_tools,
        allow_real_host=allow_real_host,
        keeps_layer=True,
    )
    if no_sandbox and words:
        from npucli.faces.shell.checks import warnings

        for warning in warnings(words):
            app.note(f"warning: {warning}")
    _require_up(app)
    with Session(app.server, settings, app.note) as session:
        if app.json:
            code = _run_for_json(app, session, words, cards)
        else:
            login = ["bash" if shutil.which("bash") else "sh"]
            code = _run(app, session, words or login, cards, [0, 1, 2])
    app.exit(code)


def _run_for_json(app: App, session: Session, words: Sequence[str], cards: list[int] | None) -> int:
    from tempfile import TemporaryFile

    with TemporaryFile() as stdout, TemporaryFile() as stderr:
        code = _run(app, session, words, cards, [0, stdout.fileno(), stderr.fileno()])
        told: dict[str, object] = {"exit_code": code}
        for name, file in (("stdout", stdout), ("stderr", stderr)):
            file.seek(0)
            told[name] = file.read().decode(errors="replace")
    app.show(told | {"unsimulated": session.unsimulated}, print)
    return code


def _run(
    app: App, session: Session, words: Sequence[str], cards: list[int] | None, given: list[int]
) -> int:
    """The exit code, as a shell gives it."""
    end_progress()
    try:
        code = session.run(words, cards=cards, given=given).exit_code or 0
    except BadInput as error:
        if error.code != "cannot_run":
            raise
        exit_unrunnable(app, error, error.__cause__)
    return code if code >= 0 else _KILLED - code


def _require_up(app: App) -> None:
    with app.server.watching():
        nodes = app.server.on(app.server.node or "0").nodes.query().nodes
    if len(nodes) > 1:
        message = f"A shell is on one node, and {len(nodes)} were named."
        raise BadInput("bad_node", message, "Name one, and reach the others with ssh.")
    if nodes[0].state == "off":
        hint = f"Switch it on: `npu nodes power on --node {nodes[0].name}`."
        raise NotReady("node_down", f"{nodes[0].name} is off.", hint)

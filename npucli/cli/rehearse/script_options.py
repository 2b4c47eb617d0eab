"""The options that say how a runbook is run, which `npu drill run` and `npu chaos` share."""

import glob
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from npucli.cli.base import App
from npucli.cli.connect.sandbox_options import sandbox_options
from npucli.cli.options import DURATION, Parsed, with_options
from npucli.errors import BadInput, StateError
from npucli.units import SECOND, format_duration

if TYPE_CHECKING:
    from npucli.drills.runbook.attendant import Runbook
    from npucli.faces.shell.settings import Mount

F = Callable[..., Any]
_MOST_WARNINGS = 20


def _parse_exits(text: str) -> tuple[int, ...]:
    codes = text.replace(",", " ").split()
    if not codes or not all(re.fullmatch("[0-9]{1,3}", c) and int(c) < 256 for c in codes):
        hint = "Give numbers up to 255, such as 1 or 1,2."
        raise BadInput("bad_value", f"{text!r} is not a list of exit codes.", hint)
    return tuple(map(int, codes))


def script_options(function: F) -> F:
    """Adds the keywords that `runbook_of` takes."""
    options = [
        click.option(
            "--kubernetes",
            is_flag=True,
            help="Run the jobs as pods under a real control plane, with a real kubectl.",
        ),
        click.option(
            "--controller",
            metavar="COMMAND",
            help="With --kubernetes: a shell line that runs all the while, beside any script.",
        ),
        click.option(
            "--allow-exit",
            type=Parsed("codes", _parse_exits),
            multiple=True,
            help="Exit codes of the script that fail nothing, such as 1,2.",
        ),
        click.option(
            "--shims",
            type=click.Path(exists=True, file_okay=False),
            multiple=True,
            metavar="DIR",
            help="Your own programs, first on the script's PATH.",
        ),
        click.option(
            "--speed",
            type=float,
            metavar="N",
            help="While the script runs, the clock follows wall time, N times as fast.",
        ),
        click.option(
            "--timeout", type=DURATION, help="Wall time for each call of it.  [default: 2m]"
        ),
        click.option(
            "--allow-real-host",
            is_flag=True,
            help="With --no-sandbox: go on though this host has real devices.",
        ),
    ]
    return sandbox_options(with_options(options, function))


def runbook_of(
    app: App,
    words: tuple[str, ...],
    secrets: tuple[str, ...] = (),
    *,
    is_needed: bool = False,
    **options: Any,
) -> "Runbook | None":
    """`secrets` are files that the script must not read. With `is_needed` it may have no script."""
    if options["controller"] is not None and not (options["kubernetes"] and options["controller"]):
        raise click.UsageError("--controller takes a command, and needs --kubernetes.")
    if options["kubernetes"]:
        from npucli.faces.kubernetes.plane import programs

        programs.for_drills()
    if words or options["controller"] or is_needed:
        return _runbook(app, words, secrets, **options)
    del options["kubernetes"]
    if any(value is not None and value is not False and value != () for value in options.values()):
        raise click.UsageError("Those options are for a script: add `-- COMMAND`.")
    return None


def _runbook(
    app: App,
    words: tuple[str, ...],
    secrets: tuple[str, ...],
    *,
    allow_exit: tuple[tuple[int, ...], ...],
    shims: tuple[str, ...],
    speed: float | None,
    timeout: int | None,
    allow_real_host: bool,
    mounts: "tuple[Mount, ...]",
    allow_network: bool,
    no_sandbox: bool,
    real_tools: bool,
    kubernetes: bool,
    controller: str | None,
    every_us: int | None = None,
) -> "Runbook":
    from npucli.drills.runbook.attendant import DEFAULT_LIMIT_S, Runbook
    from npucli.faces.shell import checks, sandbox
    from npucli.faces.shell.settings import Settings
    from npucli.world.clock import MAX_SPEED

    if (speed is not None and not 0 < speed <= MAX_SPEED) or timeout == 0:
        raise click.UsageError(f"--speed is above 0 and up to {MAX_SPEED}, and --timeout above 0.")
    if no_sandbox and (mounts or allow_network):
        raise click.UsageError("--mount and --allow-network are for the sandbox.")
    if words:
        checks.require_runnable(words, shims)
    if not no_sandbox:
        sandbox.require()
    else:
        _refuse_kept_pids(app)
        for warning in list(checks.warnings(words or ["sh", "-c", controller or ""]))[
            :_MOST_WARNINGS
        ]:
            app.note(f"warning: {warning}")
        app.note("warning: this is not a sandbox. The script runs with all of your rights.")
    own_state = (
        f"{glob.escape(path)}{end}" for path in app.state_files[:1] for end in ("", "[-.]*")
    )
    settings = Settings(
        sandbox=not no_sandbox,
        mounts=mounts,
        allow_network=allow_network,
        real_tools=real_tools,
        shims=shims,
        masks=(*secrets, *own_state),
        allow_real_host=allow_real_host,
    )
    return Runbook(
        command=words,
        settings=settings,
        allowed_exits=tuple(sorted({code for codes in allow_exit for code in codes})),
        every_us=every_us or None,
        speed=speed,
        kubernetes=kubernetes,
        controller=controller,
        limit_s=timeout / SECOND if timeout else DEFAULT_LIMIT_S,
    )


def _refuse_kept_pids(app: App) -> None:
    """The script gets a private server, but could still find this one and kill what it lists."""
    from npucli.server import open_file

    with suppress(StateError), open_file(app.state) as server:
        if not server.state.exists():
            return
        with server.database().read():
            world = server.world_in(server.database())
            nodes = (world.node(row.number) for row in world.rows() if row.summary.jobs)
            is_kept = any(node.sip.processes.has_kept_pids for node in nodes)
        if is_kept:
            message = f"{server.path} was made with --keep-pids: its pids may be real processes'."
            hint = "Clone it again without --keep-pids, or name another state with --state."
            raise BadInput("kept_pids", message, hint)


def words_for(runbook: "Runbook") -> Iterator[str]:
    """The options and the command that give this runbook again."""
    from npucli.drills.runbook.attendant import DEFAULT_LIMIT_S

    settings = runbook.settings
    if runbook.every_us:
        yield from ("--trigger", f"every:{format_duration(runbook.every_us)}")
    if runbook.allowed_exits:
        yield from ("--allow-exit", ",".join(map(str, runbook.allowed_exits)))
    if runbook.speed:
        yield from ("--speed", f"{runbook.speed:g}")
    if runbook.limit_s != DEFAULT_LIMIT_S:
        yield from ("--timeout", f"{runbook.limit_s:g}s")
    for folder in settings.shims:
        yield from ("--shims", folder)
    for mount in settings.mounts:
        yield from ("--mount", mount.path + ":rw" * mount.writable)
    if runbook.controller:
        yield from ("--controller", runbook.controller)
    flags = {
        "--kubernetes": runbook.kubernetes,
        "--allow-network": settings.allow_network,
        "--no-sandbox": not settings.sandbox,
        "--allow-real-host": settings.allow_real_host,
        "--real-tools": settings.real_tools,
    }
    yield from (flag for flag, is_set in flags.items() if is_set)
    yield from ("--", *runbook.command) if runbook.command else ()

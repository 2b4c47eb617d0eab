"""Running a command line, and the one place where errors become exit codes."""

from collections.abc import Callable, Sequence

import click

from npucli.cli.app import App
from npucli.cli.progress import end_progress
from npucli.errors import BadInput, Exit, NpuError

_NEGATIVE = "A number here cannot be negative."


def run_line(root: click.Command, arguments: Sequence[str], app: App) -> int:
    arguments = list(arguments)
    # Known before parsing, so that a usage error is JSON too.
    app.json = app.json or "--json" in arguments[: [*arguments, "--"].index("--")]

    def parse_and_invoke() -> None:
        try:
            context = root.make_context("npu", [*arguments], obj=app)
        except click.UsageError:
            if not {"health", "--plugin"} <= {*arguments}:
                raise
            # To a monitor, exit 2 means CRITICAL. The plugin refuses the same words as UNKNOWN.
            context = root.make_context("npu", ["health", *arguments], obj=app)
        with context:
            root.invoke(context)

    return exit_code_of(parse_and_invoke, app)


def exit_code_of(action: Callable[[], None], app: App) -> int:
    try:
        action()
    except click.exceptions.Exit as leaving:
        return leaving.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        if not app.json:
            error.show()
            return Exit.BAD_INPUT
        return _refuse(app, error, "A command is needed.")
    except click.NoSuchOption as error:
        is_number = error.option_name[1:2].isdigit()
        return _refuse(app, error, _NEGATIVE if is_number else error.format_message())
    except click.ClickException as error:
        return _refuse(app, error, error.format_message())
    except NpuError as error:
        app.report(error)
        return error.exit_code
    except OSError as error:
        # With no file's name it is a stream of ours that failed, and the process must end.
        if error.filename is None:
            raise
        return report_os_error(app, error)
    except (KeyboardInterrupt, click.Abort):
        end_progress()
        click.echo(err=True)
        raise KeyboardInterrupt from None
    return Exit.OK


def report_os_error(app: App, error: OSError) -> int:
    subject = f"Cannot use {error.filename}" if error.filename else "Input or output failed"
    hint = "Check the path, its permissions and the free space."
    app.report(BadInput("io_error", f"{subject}: {error.strerror or error}.", hint))
    return Exit.BAD_INPUT


def _refuse(app: App, error: click.ClickException, message: str) -> int:
    context = getattr(error, "ctx", None)
    hint = f"See `{context.command_path if context else 'npu'} --help`."
    app.report(BadInput("bad_usage", message, hint))
    return Exit.BAD_INPUT

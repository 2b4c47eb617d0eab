"""Help, man pages and completion come from one source; and what the quick commands import."""

import os
import pty
import re
import shlex
import subprocess
import sys

import click
import pytest

from npucli.cli.commands import COMMANDS
from tests.support import NPU, ROOT, shell_environment
from tools import manual
from tools.manual.tree import walk

CONTEXTS = {context.command_path: context for context in walk()}


def test_the_man_pages_and_the_reference_are_fresh():
    paths = [*(ROOT / "man").iterdir(), ROOT / "docs" / "reference.md"]
    committed = {str(path.relative_to(ROOT)): path.read_text() for path in paths}
    assert committed == manual.files(), "run: python -m tools.manual"


@pytest.mark.parametrize("path", CONTEXTS)
def test_help_has_examples_that_use_real_commands_and_options(blank, path):
    result = blank(f"{path.removeprefix('npu')} --help")
    assert result.exit_code == 0
    # The stdout of `npu smi` is the real program's.
    shown = result.stderr if path == "npu smi" else result.stdout
    examples = CONTEXTS[path].command.examples
    assert examples
    assert all(line.strip() in shown for line in examples)
    for call in re.findall(r"\bnpu ([^|&;)>#\n]*)", "\n".join(examples)):
        context = CONTEXTS["npu"]
        for word in shlex.split(call.rstrip('\\" ') + '"' * (call.rstrip('\\" ').count('"') % 2)):
            if word == "--" or context.command.context_settings.get("ignore_unknown_options"):
                break
            if child := CONTEXTS.get(f"{context.command_path} {word}"):
                context = child
            elif word.startswith("--"):
                options = [
                    o
                    for p in context.command.get_params(context)
                    for o in p.opts + p.secondary_opts
                ]
                assert word.partition("=")[0] in options, call
        assert context.parent or "--" in call, call


def test_json_is_an_option_of_every_command_but_three():
    without = {
        path
        for path, context in CONTEXTS.items()
        if not any(
            "--json" in option.opts
            for option in context.command.params
            if isinstance(option, click.Option)
        )
    }
    assert without == {"npu smi", "npu exec", "npu env"}


def test_a_mistake_in_usage_is_explained(blank):
    assert "'info'" in blank.fails(2, "inof")["hint"]
    assert blank.fails(2, "drill chek")["hint"] == "Did you mean 'check'? See `npu drill --help`."
    assert blank.fails(2, "help")["hint"] == "See `npu --help`."
    assert blank.fails(2, "info --jsno")["layer"] == "cli"
    blank.fails(2, "job")
    blank.fails(2, "errors --active decode 80E01801")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("npu ''", set(COMMANDS)),
        ("npu inject ecc", {"ecc-correctable", "ecc-uncorrectable"}),
        ("npu job restart --v", {"--virtual"}),
    ],
)
def test_completion_in_bash(line, offered):
    script = f"""
        eval "$(npu completion bash)"
        COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _npu_completion npu; echo "${{COMPREPLY[@]}}"
    """
    output = subprocess.check_output(["bash", "-c", script], env=shell_environment(), text=True)
    assert set(output.split()) == offered


@pytest.mark.parametrize(
    "command", ["--help", "info", "info --json", "alloc 1M", "free --all -i 0"]
)
def test_quick_commands_import_nothing_heavy(npu, command):
    arguments = [sys.executable, "-X", "importtime", *NPU[1:], *npu.arguments(command)]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "onnx", "psutil", "rich", "tomli"}


def test_a_closed_pipe_is_quiet(npu):
    for command in ("errors codes", "info --json"):
        reader, writer = os.pipe()
        os.close(reader)
        process = npu.spawn(command, stdout=writer)
        os.close(writer)
        assert process.communicate(timeout=60)[1] == ""


def on_terminal(npu, command, typed="", **environment):
    ours, theirs = pty.openpty()
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {
        "TERM": "xterm",
        **environment,
    }
    with npu.spawn(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        try:
            while chunk := os.read(ours, 65536):
                shown += chunk
        except OSError:
            pass
        os.close(ours)
    return process.returncode, shown.decode()


def test_a_terminal_gets_colour_unless_it_declines(npu):
    assert "\x1b[32m" in on_terminal(npu, "info")[1]
    assert "\x1b[3" not in on_terminal(npu, "info", NO_COLOR="1")[1]


def test_a_terminal_is_asked_first(npu):
    code, shown = on_terminal(npu, "close -i 3", "n\n")
    assert (code, npu.device(3)["state"]) == (2, "ready")
    assert "[y/N]" in shown
    assert on_terminal(npu, "close -i 3", "y\n")[0] == 0
    assert npu.device(3)["state"] == "uninitialized"


def test_the_help_shows_small_limits_alone_and_an_error_any(blank):
    for context in CONTEXTS.values():
        assert not re.search(r"<=|>=|RANGE", context.get_help()), context.command_path
    assert "--level 1..3" in blank.ok("diag --help")
    for typed in ("0", "x", "1.5", "1001", "9" * 5000):
        message = blank.fails(2, "drill validate link-flap --seeds", typed)["message"]
        assert "--seeds" in message and "is not a whole number from 1 to 1,000." in message
    assert "is not a number" in blank.fails(2, "job start j --rate nan")["message"]


@pytest.mark.parametrize(
    "command", ["check", "doctor", "diag --level 1", "drill validate memory-leak --seeds 1"]
)
def test_a_command_that_judges_says_passed(npu, command):
    assert npu.json(command)["passed"] is True


def test_ctrl_c_during_the_imports_is_quiet(tmp_path):
    (tmp_path / "click.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    done = subprocess.run(
        [*NPU, "info"],
        env=shell_environment(PYTHONPATH=str(tmp_path)),
        capture_output=True,
    )
    assert (done.returncode, done.stderr) == (130, b"")

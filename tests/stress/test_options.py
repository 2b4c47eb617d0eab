"""Every option and argument of every command uses or refuses an odd value."""

import json
import random
import shlex
import shutil

import click
import pytest

from npucli.errors import NpuError
from tests.llm.configs import SHALLOW
from tests.stress.changes import LONG, copy_of
from tests.stress.mutation import ODD
from tests.stress.test_fuzz import capped
from tests.support import ROOT, Npu
from tests.test_formats import FORMATS
from tools.manual.tree import walk

# A command line cannot hold a NUL, but it can hold bytes that are no text.
WORDS = sorted(
    {*map(str, ODD), "nan", "inf", "²", "１", "\udcff", "a\nb", "%s{}", "9" * 5000} - {"\0"}
)
# Of the words that an option's type lets through, how many each is given.
TRIES = len(WORDS) if LONG else 3
# They serve, wait, or take a host or a command to run.
LEFT_OUT = {"serve", "llm serve", "kube up", "shell", "exec", "top", "batch"}
OPTIONS_LEFT_OUT = {"--server", "--state", "--runbook", "--controller", "--kubernetes", "--shims"}
OPTIONS_LEFT_OUT |= {"--follow", "--watch", "--live"}

_MODEL = "matmul 16x16 16x16"
# What a command needs to get past its first check. The odd word takes an argument's place.
SOUND = {
    "nodes cordon": "--node 1",
    "nodes drain": "--node 1 --yes",
    "nodes power": "off --node 1 --yes",
    "nodes restart-service": "kubelet --node 1",
    "nodes uncordon": "--node 1",
    "nodes clean": "--node 1",
    "errors clear": "--node 1",
    "errors decode": "507054",
    "alloc": "1M --node 0",
    "free": "{buffer} --node 0",
    "mem write": "{buffer} config.json --node 0",
    "mem read": "{buffer} --node 0 --size 16",
    "run": _MODEL,
    "profile": _MODEL,
    "compile": _MODEL,
    "profile diff": "report.json report.json",
    "llm": "config.json -i 0",
    "llm plan": "config.json --rate 1 --chip 910B3 --ttft 9s --output-tokens 2",
    "llm train": "config.json -i 0",
    "calibrate": "missing.csv --chip 910B3",
    "job start": "extra --virtual --node 2",
    "job logs": "wide",
    "job kill": "wide",
    "job restart": "wide --virtual",
    "fw-load": "7.7.0.9.220 -i 0 --node 2",
    "fw inspect": "firmware-1.img",
    "fw pack": "manifest.toml",
    "fw rollback": "-i 0 --node 2",
    "rollout": "--firmware 7.7.0.9.220 --node 2 --yes",
    "isolate": "-i 0 --node 2",
    "reset": "-i 0 --node 2 --yes",
    "reboot": "--node 2 --yes",
    "repair": "fan -i 0 --node 2 --yes",
    "ticket open": "hot --node 2",
    "set power-cap": "200 -i 0 --node 2",
    "set core-mask": "1 -i 0 --node 2",
    "set ecc": "off -i 0 --node 2",
    "set mounted": "on -i 0 --node 2",
    "set port": "mtu=1500 -i 0 --node 2",
    "set rank-table": "auto --node 2",
    "set driver-version": "25.2.1 --node 2",
    "set toolkit-version": "8.0.0 --node 2",
    "set torch-npu-version": "2.1.0 --node 2",
    "set torch-version": "2.1.0 --node 2",
    "close": "-i 0 --node 2 --yes",
    "init": "--yes --clock manual",
    "inject": "ecc-correctable -i 0 --node 2",
    "clock advance": "1m",
    "drill start": "false-alarm --virtual",
    "drill answer": "--cause overheat -i 0",
    "drill run": "false-alarm --solution --jobs 1",
    "drill new": "mine",
    "drill validate": "false-alarm --seeds 1",
    "chaos": "--days 1 --jobs 1",
    "token add": "reader --role reader",
    "token remove": "reader",
    "completion": "bash",
}
# Where a word that was stored is shown again.
VIEWS = ("info", "info --node 2", "nodes", "health", "log", "job list", "mem list", "ticket list")
VIEWS += ("snapshot list", "token list", "profile history", "smi info --node 2", "top --count 1")
COMMANDS = {
    name: context
    for context in walk()
    if (name := context.command_path.partition(" ")[2]) and name not in LEFT_OUT
}


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """A small cluster with a job and a buffer, in a folder with the files that SOUND names."""
    folder = tmp_path_factory.mktemp("options") / "outer" / "start"
    npu = Npu(folder / "server.db")
    npu.ok("init --nodes 3 --devices 2 --clock manual")
    npu.ok("job start wide --nodes 2")
    buffer = npu.json("alloc 1M --node 0")["handle"]
    npu.ok(f"profile {_MODEL} -o", folder / "report.json")
    (folder / "config.json").write_text(json.dumps(SHALLOW))
    shutil.copy(FORMATS / "firmware-1.img", folder)
    shutil.copy(ROOT / "firmware" / "main-7.7.0.9.220.toml", folder / "manifest.toml")
    return npu, buffer


def passes_its_type(parameter, word):
    """Any exception but a refusal fails the test."""
    try:
        parameter.type.convert(word, parameter, None)
    except (click.ClickException, NpuError):
        return False
    return True


def odd_lines(name, sound):
    """The sound words, with one odd one each."""
    command, chance = COMMANDS[name].command, random.Random(name)
    given = next((at for at, word in enumerate(sound) if word.startswith("-")), len(sound))
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for parameter in command.params:
        if getattr(parameter, "is_flag", False) or OPTIONS_LEFT_OUT & set(parameter.opts):
            continue
        passing = [word for word in WORDS if passes_its_type(parameter, word)] or WORDS[:1]
        escapes = [word for word in passing if "\x1b]" in word]
        for word in sorted({*escapes, *chance.sample(passing, min(TRIES, len(passing)))}):
            if parameter in arguments:
                at = min(arguments.index(parameter), given)
                yield [*sound[:at], word, *sound[at + (at < given) :]]
            else:
                yield [*sound, f"{max(parameter.opts, key=len)}={word}"]


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_an_odd_value_is_used_or_refused(start, name, monkeypatch):
    origin, buffer = start
    for line in odd_lines(name, shlex.split(SOUND.get(name, "").format(buffer=buffer))):
        npu = copy_of(origin, "copy")
        monkeypatch.chdir(npu.state.parent)
        with capped():
            result = npu(name, *line)
        said = result.stdout + result.stderr
        assert "\x1b" not in said, line
        if not result.exit_code and "\x1b" in "".join(line):
            assert [view for view in VIEWS if "\x1b" in npu(view).stdout] == [], line
        assert said.strip() or not result.exit_code, line
        assert result.exit_code != 8, (line, said)
        assert npu.json("check")["problems"] == [], line

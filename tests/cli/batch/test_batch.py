"""`npu batch`: an answer a line, all or nothing, and its quick way through click."""

import codecs
import io
import json
import random
import subprocess
from contextlib import closing
from itertools import chain
from types import SimpleNamespace

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npucli.cli.app import App
from npucli.cli.connect.batch.script import MAX_LINE_BYTES, Line, Script, read_lines
from npucli.cli.connect.batch.trimming import trimmed_for
from npucli.cli.main import root
from npucli.errors import NpuError, StateError
from npucli.host import processes as host
from npucli.store.database import Database
from tests.support import Npu, eventually

ROOT = click.Context(root, info_name="npu", **root.context_settings)
both_ends = pytest.mark.both_ends


def batch(npu, text, *options):
    result = npu("batch", *options, input=text)
    return result.exit_code, [json.loads(line) for line in result.stdout.splitlines()]


def handles(npu):
    return [buffer["handle"] for buffer in npu.json("mem list")["buffers"]]


@both_ends
def test_each_line_answers_as_the_command_does_alone(npu, tmp_path):
    lines = [
        "alloc 1G -i 2 --name 'kv cache' --priority 7",
        "alloc 3M",
        "alloc 99T",
        "alloc 1G -i 1,2",
        "free buf-1",
        "free buf-1",
        "free buf-2 -i 0",
        "inject overheat -i 3",
        "clock advance 10m",
        "alloc 1M -i 3",
        "health",
        "alloc --size 3",
        "info -i 3",
        "log",
    ]
    alone = Npu(tmp_path / "alone.db")
    alone.ok("init --clock manual")
    exit_code, answers = batch(npu, "\n".join(lines))
    for line, answer in zip(lines, answers, strict=True):
        expected = alone(f"--json {line}")
        assert answer["exit_code"] == expected.exit_code, line
        assert answer.get("result") == (expected.json if expected.stdout else None), line
        assert answer.get("error") == (expected.error if expected.stderr else None), line
    assert exit_code == 4


def test_lines_as_people_write_them(npu):
    text = "\ufeff# set up\r\n\r\n  h=npu alloc 1G --name a#b # why\r\n\tfree  $h \r\nfree $h"
    answers = batch(npu, text.encode())[1]
    assert [(a["line"], a["exit_code"]) for a in answers] == [(3, 0), (4, 0), (5, 3)]
    assert answers[0]["result"]["name"] == "a#b"
    assert [a["exit_code"] for a in batch(npu, "info\r\nlog".encode("utf-16"))[1]] == [0, 0]


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 9))
def test_lines_are_the_same_however_they_end_and_arrive(ending, size):
    source = io.BytesIO(ending.join([codecs.BOM_UTF8 + b"# a", b"", b"info", b"log"]))
    arrivals = read_lines(SimpleNamespace(read1=lambda _: source.read(size)))
    assert [(n.number, n.data) for n in chain(*arrivals)] == [(3, b"info"), (4, b"log")]


WORDS = ["alloc", "free", "npu", "h =", "$h", "1M", "-i", "0", "--name", "--json", "--", "--help"]
WORDS += [
    "'",
    '"',
    "\\",
    "#",
    "=",
    "\0",
    "\t",
    "\x1b",
    "\xa0",
    "\u2028",
    "é",
    "9" * 30,
    "mem",
    "log",
]


@settings(max_examples=40)
@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=5).map(" ".join), max_size=8))
def test_any_line_gets_one_answer(npu, lines):
    answers = batch(npu, "\n".join(lines))[1]
    meant = [n for n, line in enumerate(lines, 1) if line.lstrip(" \t")[:1] not in ("", "#")]
    assert [answer["line"] for answer in answers] == meant
    assert all(("error" in answer) == bool(answer["exit_code"]) for answer in answers)


def test_a_name_in_single_quotes_is_text(npu):
    answers = batch(npu, """h = alloc 1M\nalloc 1M --name '$h'\nfree "$h"\n""")[1]
    assert (answers[1]["result"]["name"], handles(npu)) == ("$h", ["buf-2"])


def test_a_name_does_not_outlive_a_failure(npu):
    answers = batch(npu, "h = alloc 1G\nh = alloc 99T\nfree $h\n")[1]
    assert [answer["exit_code"] for answer in answers] == [0, 4, 3]
    assert handles(npu) == ["buf-1"]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (b"alloc 'open", "bad_line"),
        (b"x = info", "bad_line"),
        (b"alloc \xff", "bad_encoding"),
        (b"alloc " + b"1" * 3 * MAX_LINE_BYTES, "line_too_long"),
        (b"inof", "unknown_command"),
        (b"top", "not_in_batch"),
        (b"--node node-0 top", "not_in_batch"),
        (b"--node=node-0 completion bash", "not_in_batch"),
        (b"shell -- cat", "not_in_batch"),
        (b"llm --json serve config.json", "not_in_batch"),
        (b"errors --follow", "not_in_batch"),
        (b"mem write buf-1", "not_in_batch"),
        (b"alloc 1G --state other.db", "not_in_batch"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_line_spoils_no_other(npu, line, code):
    answers = batch(npu, b"alloc 1M\n" + line + b"\nalloc 1M\n")[1]
    assert [a.get("error", {}).get("code") for a in answers] == [None, code, None]
    assert len(handles(npu)) == 2


def test_a_repeated_line_goes_to_its_node_each_time(npu):
    npu.ok("init --nodes 2 --yes")
    answers = batch(npu, "alloc 1M --node node-1\n" * 3 + "alloc 1M\n")[1]
    assert [answer["result"]["node"] for answer in answers] == ["node-1"] * 3 + ["node-0"]


@both_ends
def test_atomic_keeps_all_or_nothing(npu):
    script = "a = alloc 1G\ninject ecc-correctable -i 1\nreset -i 2 --force --yes\nalloc 2G\n"
    before = npu.json("info"), npu.json("log")
    exit_code, answers = batch(npu, script + "alloc 99T\ninfo\n", "--atomic")
    codes = [answer["error"]["code"] for answer in answers]
    assert (exit_code, codes) == (4, ["undone"] * 4 + ["out_of_memory", "not_run"])
    assert (npu.json("info"), npu.json("log")) == before
    assert batch(npu, script, "--atomic")[0] == 0
    assert handles(npu) == ["buf-2"]
    assert npu.json("check")["passed"]


@both_ends
def test_atomic_refuses_what_it_could_not_undo(npu):
    npu.ok("clock set --wait")
    for line in ("snapshot save a", "kube down", "reset -i 0 --force --yes"):
        answers = batch(npu, f"alloc 1G\n{line}\n", "--atomic")[1]
        assert answers[1]["error"]["code"] == "not_atomic"
    assert (handles(npu), npu.device(0)["state"]) == ([], "ready")


def test_real_processes_follow_the_fate_of_an_atomic_batch(npu):
    pid = batch(npu, "job start kept -i 0\nalloc 1M\n", "--atomic")[1][0]["result"]["pid"]
    assert batch(npu, "job kill kept\nalloc 99T\n", "--atomic")[0] == 4
    assert host.find(pid)
    assert npu.job("kept")["state"] == "running"
    assert batch(npu, "job kill kept\n", "--atomic")[0] == 0
    eventually(lambda: not host.find(pid))


def test_an_answer_comes_at_once_and_is_already_stored(npu):
    with npu.spawn("batch", stdin=subprocess.PIPE) as process:
        process.stdin.write("alloc 1M\n" * 3)
        process.stdin.flush()
        answered = [json.loads(process.stdout.readline())["result"]["handle"] for _ in range(3)]
        process.kill()
    assert handles(npu) == answered


def test_a_shared_commit_that_fails_acknowledges_nothing_false(npu, monkeypatch):
    def fail(database):
        database.connection.rollback()
        raise StateError("state_io", "The disk is full.", "Free some.")

    monkeypatch.setattr(Database, "commit", fail)
    answers = batch(npu, "h = alloc 1M\nalloc 1M\nfree $h\n")[1]
    assert [answer["exit_code"] for answer in answers] == [0, 0, 0]
    assert handles(npu) == [answers[1]["result"]["handle"]]


def test_lines_that_share_a_commit_leave_what_they_would_one_by_one(npu, tmp_path):
    chance, lines = random.Random(1), []
    for number in range(1, 151):
        lines.append(f"alloc {chance.choice(['700', '3M', '1G'])} -i {chance.randrange(8)}")
        lines += [f"free buf-{number - 2}"] * (number % 3 == 0)
    lines.insert(-3, "alloc 99T")
    alone = Npu(tmp_path / "alone.db")
    alone.ok("init --clock manual")
    with alone.server() as server, Script(ROOT, server, is_atomic=False) as script:
        expected = [script.run(Line(1, line.encode())).exit_code for line in lines]
    answers = batch(npu, "\n".join(lines[:-5]))[1] + batch(npu, "\n".join(lines[-5:]))[1]
    assert [answer["exit_code"] for answer in answers] == expected
    for command in ("info", "mem list", "log", "check"):
        assert npu.json(command) == alone.json(command)


def test_changes_in_one_transaction_see_what_came_between(npu):
    with closing(npu.server()) as server, server.atomically():
        server.memory.allocate(0, 1 << 20)
        server.maintenance.close(0)
        assert server.memory.allocate(1, 1 << 20).handle == "buf-2"
    assert (handles(npu), npu.device(0)["state"]) == (["buf-2"], "uninitialized")
    assert npu.json("check")["passed"]


PARTS = ["1G", "buf-1", "x", "-i 0", "-i 1,2", "--device all", "--card 1", "--chip-id 0", "--all"]
PARTS += ["--name -i", "--name a", "--pid 7", "--pid 0", "--priority 6", "--priority=6", "--", "-i"]


PARTS += ["--after 5m", "--for 0", "--permanent", "--json", "-i0", "--name"]


@given(st.sampled_from(["alloc", "free", "inject"]), st.lists(st.sampled_from(PARTS), max_size=4))
@settings(max_examples=300)
def test_a_trimmed_command_reads_a_line_as_the_whole_one_does(name, parts):
    def outcome(read):
        try:
            return read().params
        except (click.UsageError, NpuError) as error:
            return type(error)

    words = " ".join(parts).split()
    if trimmed := trimmed_for(ROOT, [name, *words]):
        whole = root.get_command(ROOT, name)
        expected = outcome(lambda: whole.make_context(name, list(words), ROOT, obj=App()))
        assert outcome(lambda: trimmed.read(tuple(words), App())) == expected


def test_a_connection_that_stays_open_sees_what_others_did(npu):
    with npu.server() as server:
        first = server.memory.allocate(0, 1 << 20)
        npu.ok("alloc 1G -i 0")
        assert server.memory.allocate(0, 1 << 20).handle == "buf-3"
        with pytest.raises(NpuError):
            server.memory.free([first.handle, "buf-9"])
        server.memory.free([first.handle])
        npu.ok("isolate -i 0")
        with pytest.raises(NpuError, match="isolated"):
            server.memory.allocate(0, 1 << 20)
    assert handles(npu) == ["buf-2", "buf-3"] and npu.json("check")["passed"]
    used = sum(device["memory"]["used_bytes"] for device in npu.json("info")["devices"])
    assert npu.json("nodes")["nodes"][0]["memory_used_bytes"] == used

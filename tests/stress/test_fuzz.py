"""Damaged input of every format that we parse is used or refused, under a cap on memory and time.

Checksums are made good again, so that the damage reaches the parser.
"""

import hashlib
import json
import random
import resource
import signal
import struct
import tomllib
import zlib
from contextlib import contextmanager

import msgspec
import psutil
import pytest
import tomli_w

from tests.stress.changes import LONG
from tests.stress.mutation import damage, spoil, spoiled
from tests.support import ROOT
from tests.test_formats import FORMATS

CASES = 2000 if LONG else 40
MOST_SECONDS, MOST_NEW_BYTES = 30, 4 << 30
LOG = b"""[rank3]: RuntimeError: ACL stream synchronize failed, error code:507054
[ERROR] RUNTIME(4711,python):2026-03-14-02:11:05.123.456 [a.cc:1] retCode=0x7020016, device_id=3
[ERROR] 2026-03-14-02:11:06 (PID:4711, Device:3, RankID:3) ERR00100 PTA call acl api failed
[rank0]:[E314 02:13:05.000000 ProcessGroupHCCL.cpp:9] EI0002: remote rank id:[3], timeout 120 s
Mar 14 02:11:05 node-1 kernel: [ 1234.5] event_id=0x80E01801
NPU out of memory. Tried to allocate 2.00 GiB (NPU 3; 60.97 GiB total capacity)
"""


def image(chance):
    data = (FORMATS / "firmware-1.img").read_bytes()
    manifest = json.dumps(spoil(json.loads(data[14:-32]), chance)).encode()
    body = data[:10] + struct.pack("<I", len(manifest)) + manifest
    body = damage(body, chance) if chance.random() < 0.2 else body
    return body + hashlib.sha256(body).digest()


def compiled_model(chance):
    return rewritten_model(lambda description: spoil(description, chance))


def rewritten_model(change):
    data, preamble = (FORMATS / "compiled-model-1.npum").read_bytes(), struct.Struct("<8sIQQI")
    magic, version, offset, _, _ = preamble.unpack_from(data)
    text = msgspec.msgpack.encode(change(msgspec.msgpack.decode(data[offset:])))
    head = preamble.pack(magic, version, offset, len(text), zlib.crc32(text))
    return head + data[preamble.size : offset] + text


def text_of(data):
    return lambda chance: damage(data, chance)


def toml_of(pattern):
    def make(chance):
        document = tomllib.loads(chance.choice(sorted(ROOT.glob(pattern))).read_text())
        return tomli_w.dumps(spoiled(document, chance)).encode()

    return make


PASTE = (FORMATS / "clone-1.txt").read_bytes()
INIT = "init --yes --clock manual"
# The file's name, how to make it, and commands in which {} is its path. Each follows a success.
FILES = {
    "paste": ("a.txt", text_of(PASTE), [f"{INIT} --from-smi {{}}", "smi info", "clock advance 1h"]),
    "log": ("a.log", text_of(LOG), ["errors decode {}"]),
    "firmware image": ("a.img", image, ["fw inspect {}", "fw-load {} -i 0", "info -i 0"]),
    "compiled model": ("a.npum", compiled_model, ["profile {}", "run {}"]),
    "program": ("a.toml", toml_of("tests/fixtures/formats/program-1.toml"), ["run {}"]),
    "server": ("a.toml", toml_of("state/servers/*.toml"), [f"{INIT} --config {{}}", "smi info"]),
    "cluster": ("a.toml", toml_of("state/clusters/a2-16.toml"), [f"{INIT} --config {{}}", "nodes"]),
    "fault": ("a.toml", toml_of("state/faults/*.toml"), ["inject {} -i 0", "clock advance 1h"]),
    "alerts": ("a.toml", toml_of("state/alerts/*.toml"), ["serve --alert-rules --alerts {}"]),
}
# A sound word, and a command in which {} is a damaged one.
WORDS = {
    "size": (b"1.5GiB", "alloc {}"),
    "duration": (b"1h30m15.5s", "clock advance {}"),
    "time": (b"2026-01-01T08:00:00+08:00", "log --since {}"),
    "devices": (b"0,2-4", "info -i {}"),
    "node set": (b"node-[0-0,0],node-0", "nodes --node {}"),
    "code": (b"0x80E01801", "errors decode {}"),
}


@contextmanager
def capped():
    def give_up(*_):
        pytest.fail(f"still at work after {MOST_SECONDS} s of CPU time")

    limits = resource.getrlimit(resource.RLIMIT_AS)
    handler = signal.signal(signal.SIGPROF, give_up)
    in_use = psutil.Process().memory_info().vms
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MOST_NEW_BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def survives(npu, commands, word):
    """Whether it was accepted. `Npu` lets a traceback through as an exception."""
    for number, command in enumerate(commands):
        with capped():
            result = npu("", *(word if part == "{}" else part for part in command.split()))
        assert "\x1b" not in result.stdout + result.stderr
        if result.exit_code:
            assert result.stderr.strip() or result.stdout.strip()
            assert result.exit_code != 8, result.stderr
            return number > 0
    return True


@pytest.mark.slow
@pytest.mark.parametrize("kind", FILES)
def test_a_damaged_file_is_used_or_refused(blank, tmp_path, kind):
    name, make, commands = FILES[kind]
    accepted = 0
    for case in range(CASES):
        blank.ok(f"{INIT} --devices 2" + " --busy --virtual" * (kind == "fault"))
        (path := tmp_path / name).write_bytes(make(random.Random(case)))
        accepted += survives(blank, commands, str(path))
        assert blank.json("check")["problems"] == [], case
    assert accepted, "the damage never got past the first check"


@pytest.mark.slow
@pytest.mark.parametrize("kind", WORDS)
def test_a_damaged_word_is_used_or_refused(npu, kind):
    sound, command = WORDS[kind]
    words = (damage(sound, random.Random(case)) for case in range(CASES * 3))
    typed = (word.replace(b"\0", b"").decode(errors="surrogateescape") for word in words)
    assert sum(survives(npu, [command], word) for word in typed)


def test_a_compiled_model_with_an_input_twice_is_refused(npu, tmp_path):
    (path := tmp_path / "a.npum").write_bytes(rewritten_model(lambda d: d | {"inputs": [0, 0]}))
    assert npu.fails(2, "run", path)["code"] == "bad_model"

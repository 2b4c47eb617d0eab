"""Users' text, whole files, private folders and processes that end with us."""

import os
import signal
import subprocess
import sys
import tempfile

import pytest

from npucli import NpuError
from npucli.host import processes
from npucli.host.folders import scratch_folder
from npucli.host.reading import decode_text
from npucli.host.writing import write_file
from tests.support import ROOT, eventually

DRILL = (ROOT / "state" / "drills" / "fan-failure.toml").read_text()


def killed(code, *arguments):
    """Run code that prints a line, kill it there, and give the line."""
    command = [sys.executable, "-c", f"import sys\n{code}", *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        line = process.stdout.readline().decode().strip()
        process.kill()
    assert process.returncode == -signal.SIGKILL
    return line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize(
    "text", ['name = "训练任务"\n', "时间,设备,事件\n08:00,3,风扇故障\n", f"# 风扇停了\n{DRILL}"]
)
def test_text_is_the_same_however_it_was_saved(text, encoding):
    assert decode_text(text.replace("\n", "\r\n").encode(encoding), "it") == text


@pytest.mark.parametrize("text", ['unit = "°C"', "\u200bx", "é"])
def test_utf8_that_is_also_valid_gbk_stays_utf8(text):
    assert decode_text(text.encode(), "it") == text


def test_other_bytes_are_refused_with_their_line_or_marked():
    with pytest.raises(NpuError, match="it, line 2"):
        decode_text(b'a\n"caf\xe9"', "it")
    assert decode_text(b'"caf\xe9"', "it", lossy=True) == '"caf\ufffd"'


def test_a_batch_and_a_server_file_may_be_gbk(blank, tmp_path):
    server = tmp_path / "mine.toml"
    server.write_bytes('# 我们的训练服务器\nextends = "910b3"\n'.encode("gbk"))
    blank.ok("init --config", server)
    blank.ok("batch", input="alloc 1M --name 训练任务\n".encode("gbk"))
    assert blank.json("mem list")["buffers"][0]["name"] == "训练任务"


WRITER = """
import os
from npucli.host.writing import writing
if sys.argv[2] == "named":
    vars(os).pop("O_TMPFILE", None)
with writing(sys.argv[1]) as file:
    file.write(bytes(1 << 20))
    print(flush=True)
    input()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without a name")
def test_a_killed_write_leaves_nothing(tmp_path):
    (tmp_path / "out").write_text("earlier")
    killed(WRITER, tmp_path / "out", "nameless")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "earlier"}


def test_elsewhere_the_next_write_sweeps_what_it_left(tmp_path):
    killed(WRITER, tmp_path / "out", "named")
    assert len(os.listdir(tmp_path)) == 1
    write_file(str(tmp_path / "other"), b"")
    assert os.listdir(tmp_path) == ["other"]


def test_a_scratch_folder_goes_with_a_killed_process():
    code = "from npucli.host.folders import *\nwith scratch_folder('dead') as f: input(f + '\\n')"
    folder = killed(code)
    assert folder
    eventually(lambda: not os.path.exists(folder))


def test_one_that_stayed_is_swept_and_a_live_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch_folder("live") as live:
        (tmp_path / "npu-dead.npu_scratch" / "logs").mkdir(parents=True)
        with scratch_folder("next") as following:
            assert {str(path) for path in tmp_path.iterdir()} == {live, following}
    assert not os.listdir(tmp_path)


def test_a_child_and_its_children_end_with_a_killed_parent():
    code = """
from npucli.host.children import PIPE, child
with child(["sh", "-c", "sleep 60 & echo $$ $!; wait"], stdout=PIPE) as process:
    input(process.stdout.readline().decode())
"""
    pids = [int(pid) for pid in killed(code).split()]
    assert len(pids) == 2
    eventually(lambda: not any(map(processes.find, pids)))

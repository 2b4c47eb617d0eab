"""`npu top`, in a pipe and on a terminal."""

import json
import signal
import termios

import pytest
from rich.cells import cell_len
from rich.text import Text

from npucli.cli.see.top.frame import View, compose
from npucli.cli.see.top.watch import Watch
from tests.serving import as_process
from tests.support import eventually
from tests.terminal import on_terminal

both_ends = pytest.mark.both_ends
TOP = "top --interval 0.1s"
LEAVES = b"\033[?25h\033[?1049l"


@both_ends
def test_with_no_terminal_it_prints_one_frame(npu):
    npu.ok("job start train -i 2,3 --memory 8G --virtual")
    npu.ok("inject overheat -i 3")
    npu.ok("clock advance 3m")
    frame, hot = npu.ok("top"), npu.device(3)
    assert "\033" not in frame
    assert frame.count("8 x Ascend 910B3") == 1
    (row,) = (line for line in frame.splitlines() if line.split()[1] == "3")
    for figure in (
        hot["health"],
        f"{hot['temperature_c']}°C",
        f"{hot['power_w']:.0f}W",
        "11.3/64G",
    ):
        assert figure in row
    assert "train  on 2-3    16 GiB  running at 40% of its speed" in frame
    assert "CHIP_OVER_TEMPERATURE" in frame
    assert "inject" not in frame


@both_ends
def test_json_is_one_object_a_frame(npu):
    first, second = map(json.loads, npu.ok(f"{TOP} --count 2 -i 1 --json").splitlines())
    assert first["devices"] == npu.json("info -i 1")["devices"]
    assert second["events"] == []
    npu.fails(3, "top -i 9")
    npu.fails(2, "top --interval 0")


def test_a_frame_fits_any_terminal_and_names_stay_text(npu):
    npu.ok("init --preset a3 --yes")
    npu.ok("job start -i 0 --virtual", "[red]训练\033[2J\n" * 9)
    npu.ok("inject card-drop -i 4")
    with npu.server() as server:
        watch = Watch(server, None)
        watch.read()
    for width, height in [
        (1, 1),
        (5, 3),
        (30, 6),
        (59, 12),
        (60, 30),
        (80, 24),
        (99, 23),
        (300, 90),
    ]:
        text = compose(watch, width, View(height=height, chosen=4, footer=Text("q"))).plain
        assert [cell_len(line) for line in text.split("\n")] == [width] * height
        assert "\033" not in text
    assert "[red]训练\\x1b[2J\\n" in text


@both_ends
def test_it_follows_events_and_survives_a_resize(npu):
    npu.ok("job start train -i 5 --virtual")
    with on_terminal(npu, TOP) as terminal:
        terminal.shows("NPU 0 load", "train", "8 OK")
        npu.ok("inject fw-hang -i 5")
        terminal.shows("NPU 5 load", "raised", "7 OK")
        for columns, lines in ((40, 8), (132, 43)):
            terminal.resize(columns, lines)
            eventually(lambda: [terminal.lines()[n][-1] for n in (0, -1)] == ["╮", "╯"])
        terminal.press(b"\033[B")
        terminal.shows("NPU 6 load")
        npu.ok("init --preset 310p3 --devices 2 --yes")
        terminal.shows("2 x Ascend 310P3", "NPU 1 load")
        terminal.press(b" ")
        terminal.shows("PAUSED")
        terminal.press(b"q")
        assert terminal.exit_code() == 0
        assert terminal.written.endswith(LEAVES)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_a_signal_gives_the_terminal_back(npu, number, exit_code):
    with on_terminal(npu, TOP, PYTHONIOENCODING="ascii", NO_COLOR="1") as terminal:
        terminal.shows("+ Events")
        assert not termios.tcgetattr(terminal.theirs)[3] & termios.ECHO
        terminal.process.send_signal(number)
        assert terminal.exit_code() == exit_code
        assert termios.tcgetattr(terminal.theirs)[3] & termios.ECHO
        assert terminal.written.strip().endswith(LEAVES)
        assert b"\033[32m" not in terminal.written


@pytest.mark.slow
def test_it_outlasts_a_restart_of_the_daemon(npu):
    with as_process(npu.state) as daemon, on_terminal(daemon, TOP) as terminal:
        terminal.shows("8 OK")
        daemon.process.kill()
        terminal.shows("STALE")
        npu.ok("inject fw-hang -i 1")
        with as_process(npu.state, port=daemon.url.rpartition(":")[2]):
            terminal.shows("7 OK", "q quit")

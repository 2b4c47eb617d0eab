import json
import time

import pytest

from npucli.units import HOUR, SECOND
from npucli.world import clock
from tests.support import eventually


@pytest.fixture
def host_time(monkeypatch):
    """Set what the host's clocks read, in seconds."""

    def set_to(boot_id, uptime_s, wall_s):
        now = clock.HostTime(boot_id, uptime_s * SECOND, wall_s * SECOND)
        monkeypatch.setattr(clock.HostTime, "now", lambda: now)

    set_to("first", 100, 1_800_000_000)
    return set_to


def now_s(npu):
    return npu.json("clock")["time_us"] / SECOND - 1_800_000_000


def test_a_real_clock_is_wall_time_times_its_speed(blank, host_time):
    blank.ok("init")
    host_time("first", 110, 1_800_000_010)
    assert now_s(blank) == 10
    blank.ok("clock set --speed 60")
    blank.ok("inject fw-hang -i 0 --after 5m")
    host_time("first", 115, 1_800_000_015)
    assert (now_s(blank), blank.device(0)["health"]) == (310, "Alarm")
    blank.ok("clock set --mode manual")
    host_time("first", 999, 1_800_000_899)
    assert now_s(blank) == 310


def test_it_never_goes_back_when_the_hosts_does(blank, host_time):
    blank.ok("init")
    host_time("first", 160, 1_700_000_000)
    blank.ok("alloc 1M")
    assert now_s(blank) == 60
    host_time("another machine", 5, 1_600_000_000)
    blank.ok("alloc 1M")
    assert now_s(blank) == 60
    host_time("another machine", 15, 1_600_000_010)
    assert now_s(blank) == 70


def test_timed_work_moves_a_real_clock_on(blank):
    blank.ok("init")
    blank.ok("repair card -i 0 --yes")
    assert blank.json("clock")["time_us"] > time.time() * SECOND + HOUR / 3


def test_with_waiting_on_others_see_the_state_in_between_and_a_racing_load_joins(blank):
    blank.ok("init --cold --clock manual")
    blank.ok("clock set --wait")
    with blank.spawn("fw-load -i 0 --json") as first:
        eventually(lambda: blank.device(0)["state"] == "loading")
        blank.fails(5, "alloc 1M")
        with blank.spawn("fw-load -i 0-1 --json") as second:
            eventually(lambda: blank.device(1)["state"] == "loading")
            assert first.poll() is None
            blank.ok("clock advance 1m")
            results = [json.loads(p.communicate(timeout=60)[0])["devices"] for p in (first, second)]
    assert [[d["result"] for d in r] for r in results] == [["loaded"], ["already-loaded", "loaded"]]


def test_waiting_on_a_real_clock_ends_by_itself(blank):
    blank.ok("init")
    blank.ok("clock set --wait --speed 600")
    assert blank.json("reset -i 0 --yes")["simulated_s"] >= 60


def test_racing_processes_load_an_image_once(blank):
    blank.ok("init --cold")
    racers = [blank.spawn("fw-load -i 0 --json") for _ in range(4)]
    results = [
        json.loads(racer.communicate(timeout=60)[0])["devices"][0]["result"] for racer in racers
    ]
    assert sorted(results) == ["already-loaded"] * 3 + ["loaded"]


@pytest.mark.parametrize(
    "command",
    ["advance soon", "advance -- -5m", "advance 99999d", "set --speed 0", "set --speed nan", "set"],
)
def test_bad_input_leaves_the_clock(npu, command):
    before = npu.json("clock")
    npu.fails(2, f"clock {command}")
    assert npu.json("clock") == before

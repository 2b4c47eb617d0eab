"""A team's drill through one daemon: a director, trainees, a scraper and a screen."""

import time

import pytest

from npucli.cli.see.top.watch import Watch
from npucli.units import MINUTE, SECOND, parse_time
from tests.prometheus import samples
from tests.serving import Daemon
from tests.support import eventually


@pytest.fixture
def team(npu, daemon):
    roles = {"dana": "director", "omar": "operator", "olga": "operator", "rita": "reader"}
    return {
        name: Daemon(npu.state, daemon.url, token=npu.ok("token add", name, "--role", role).strip())
        for name, role in roles.items()
    }


def unhealthy(daemon):
    found = samples(daemon.http("/metrics")[1])
    return [int(s.labels["id"]) for s in found if s.name.endswith("health_status") and s.value != 1]


def now_us(member):
    with member.server() as server:
        return parse_time(server.clock.read().time)


def start(dana, *options):
    """On a manual clock from then on, so that the test says when time passes."""
    assert dana.ok("drill start fan-failure --live --quiet --seed 1", *options) == ""
    dana.ok("clock set --mode manual")


def test_a_team_hears_the_alert_repairs_and_is_named(npu, daemon, team):
    dana, omar, olga, _ = team.values()
    npu.ok("inject fw-hang -i 7")
    assert unhealthy(daemon) == [7]
    start(dana, "--after", "10m")
    dana.ok("clock advance 9m")
    status = omar.json("drill status")
    assert (unhealthy(daemon), status["alerts"], status["briefing"]) == ([], [], None)

    dana.ok("clock advance 8m")
    (device,) = unhealthy(daemon)
    for command in ("inject --active", "clock advance 1s", "snapshot save a", "drill check"):
        assert omar.fails(8, command)["code"] == "forbidden"
    assert "overheat" not in omar.ok("log") + omar.ok("top") + omar.ok("drill status")
    dana.ok("clock set --mode real --speed 2000")
    omar.ok(f"errors -i {device}")
    omar.ok(f"isolate -i {device}")
    for command in ("repair fan", "reset --force --yes", "isolate --undo", "info"):
        olga.ok(command, "-i", device)
    omar.ok(f"drill answer --cause overheat -i {device}")
    assert unhealthy(daemon) == []

    dana.json("drill check")
    debrief = omar.json("drill debrief")
    assert debrief["passed"]
    # The heat paged them, minutes before the job went down.
    fired = [m for m in debrief["timeline"] if "NpuThrottled fired" in m["message"]]
    assert fired[0]["offset_s"] == 0
    acts = [(m["actor"], m["message"]) for m in debrief["timeline"] if m["lane"] == "action"]
    assert {actor for actor, message in acts if "fan" in message} == {"olga"}
    assert {actor for actor, message in acts if "answered" in message} == {"omar"}
    assert unhealthy(daemon) == [7]


def test_a_live_drill_keeps_real_time(team):
    team["dana"].ok("drill start fan-failure --live --after 10m")
    began_s, began_us = time.monotonic(), now_us(team["rita"])
    team["omar"].ok("errors clear -i 0")
    assert SECOND <= now_us(team["rita"]) - began_us <= (time.monotonic() - began_s + 0.01) * SECOND


@pytest.mark.parametrize("command", ["repair card -i 6 --force --yes", "reboot --yes"])
def test_a_repair_takes_two_minutes_and_skips_nobodys_clock(team, command):
    dana, omar, olga, _ = team.values()
    start(dana, "--after", "1h")
    began_us = now_us(olga)
    with omar.spawn(command) as repair:
        eventually(lambda: olga.device(6)["state"] != "ready")
        assert (now_us(olga), repair.poll()) == (began_us, None)
        dana.ok("clock advance 2m")
        assert repair.wait(60) == 0
    assert (now_us(olga), olga.device(6)["state"]) == (began_us + 2 * MINUTE, "ready")


def test_scrapes_streams_and_screens_earn_no_credit(daemon, team):
    dana, _, _, rita = team.values()
    start(dana)
    device = dana.json("inject --active")["causes"][0]["device"]
    stream = daemon.connect()
    stream.request("GET", "/v1/events?after=0", headers={"Authorization": f"Bearer {rita.token}"})
    with rita.server() as server, stream.getresponse() as events:
        watch = Watch(server, device)
        watch.read()
        dana.ok("clock advance 10m")
        assert unhealthy(daemon) == [device]
        assert watch.read().devices[0].health != "OK"
        next(line for line in events if b"raised" in line)
    passed = {c["name"] for c in dana("drill check --json").json["criteria"] if c["passed"]}
    assert not passed & {"detection", "evidence"}


def test_the_daemon_follows_a_drill_that_starts_on_its_file(npu, daemon):
    npu.ok("drill start two-chip-card --virtual")
    assert len(daemon.json("info")["devices"]) == 16
    assert unhealthy(daemon)
    assert daemon.fails(8, "inject --active")["code"] == "forbidden"
    daemon.ok("drill abort")
    assert (len(npu.json("info")["devices"]), unhealthy(daemon)) == (8, [])


def test_a_drill_for_one_goes_as_it_does_on_the_file(npu, daemon):
    steps = ["drill start sticky-timeout --seed 3 --virtual", "drill hint", "clock advance 5m"]
    steps += ["errors", "inject --active", "drill status", "drill check", "drill debrief"]
    assert [daemon(step) for step in steps] == [npu(step) for step in steps]

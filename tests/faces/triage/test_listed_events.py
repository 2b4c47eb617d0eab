"""An event that we know only by its handling level acts on a device as that level says."""

import pytest

from npucli.catalog.events import load_catalogue
from npucli.catalog.presets import define, load_preset


@pytest.fixture
def busy(blank):
    blank.ok("init --clock manual --yes")
    blank.ok("job start train -i 0 --virtual")
    return blank


@pytest.mark.parametrize(
    ("event_id", "handling", "job"),
    [
        ("0x80CB8001", "RestartNPU", "failed"),
        ("0x8F180200", "SeparateNPU", "failed"),
        ("0x8C044E00", "FreeRestartNPU", "running"),
        ("0x110001024", "PreSeparateNPU", "running"),
    ],
)
def test_it_is_logged_and_treats_jobs_as_its_level_says(busy, event_id, handling, job):
    busy.ok(f"inject {event_id} -i 0")
    (row,) = busy.json("errors")["errors"]
    assert (row["event_id"], row["handling"]) == (event_id, handling)
    assert busy.json("job list")["jobs"][0]["state"] == job


def test_pre_separation_keeps_new_jobs_off_until_the_card_is_replaced(busy):
    busy.ok("inject 8F180220 -i 1")
    busy.ok("reset -i 1 --yes --force")
    assert busy.device(1)["cordoned"]
    assert busy.fails(5, "job start next -i 1 --virtual")["code"] == "device_cordoned"
    busy.ok("repair card -i 1 --yes")
    busy.ok("job start next -i 1 --virtual")


def test_it_is_refused_where_the_chip_lacks_the_part(busy):
    assert busy.fails(2, "inject 80DF8000 -i 0")["code"] == "impossible_fault"


@pytest.mark.slow
def test_each_one_can_be_injected(blank):
    with blank.server() as server:
        for event in load_catalogue().every_event():
            if not event.is_described:
                server.state.init(define(load_preset("910a")), clock="manual", replace=True)
                server.faults.inject(f"{event.id:08X}", 0)
                assert [row.name for row in server.errors.query().errors] == [event.name]


@pytest.mark.slow
@pytest.mark.parametrize("handling", load_catalogue().handling)
def test_each_level_gives_a_drill_that_can_be_won(blank, tmp_path, monkeypatch, handling):
    monkeypatch.chdir(tmp_path)
    events = (e for e in load_catalogue().every_event() if not e.is_described and not e.needs)
    event = next(event for event in events if event.handling == handling)
    (tmp_path / "events.csv").write_text(f"0,2,0x{event.id:08X}\n")
    blank.ok("drill new one --events events.csv")
    assert blank.json("drill validate one.toml --seeds 1")["passed"]


def test_with_no_capture_a_drill_gets_a_chip_that_has_the_part(blank, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "events.csv").write_text("0,2,0x80DF8000\n")
    blank.ok("drill new one --events events.csv")
    assert blank.json("drill validate one.toml --seeds 1")["passed"]

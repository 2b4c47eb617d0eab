"""The catalogue against the real codes, and each event's cure against its handling level."""

import csv

import pytest

from npucli.catalog.events import load_catalogue
from npucli.catalog.presets import define, load_preset
from npucli.errors import NpuError
from npucli.server import events, open_file
from npucli.units import HOUR
from npucli.world.state import JobSpec
from tests.support import reference

REAL_EVENTS = [event for event in load_catalogue().event if event.id]


def test_the_catalogue_has_every_real_code_with_its_severity_handling_and_escalation():
    with reference("faults", "codes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(REAL_EVENTS) == 60
    repeats = define(load_preset()).escalation.repeats
    for row in rows:
        event = load_catalogue().by_id(int(row["code"], 16))
        assert event.severity == (int(row["severity"][0]) if row["npu_smi_health"] else 1)
        assert event.handling == row["handling_level"].replace("not listed", "NotHandleFault")
        counts = "".join(f"{rule.count}x" for rule in repeats if event.id in rule.events)
        assert counts == row["default_escalation"][:2]


def test_no_two_events_share_a_word_or_a_name():
    events = load_catalogue().event
    assert len({(e.source, e.code) for e in events}) == len({e.name for e in events}) == len(events)


@pytest.mark.parametrize("event", REAL_EVENTS, ids=lambda event: event.name)
def test_an_event_is_cured_as_its_handling_level_says(blank, event):
    with blank.server() as server:
        job = JobSpec(name="train", devices=(0,))
        server.state.init(define(load_preset("910a")), clock="manual", running=[job], virtual=True)
        server.faults.inject(f"{event.id:08X}", 0)
        (device,) = server.devices.info(0).devices
        assert device.health == ["OK", "Warning", "Alarm", "Critical"][event.severity]
        survives = event.handling in ("NotHandleFault", "FreeRestartNPU", "SubHealthFault")
        assert (server.jobs.query().jobs[0].state == "running") == survives

        maintenance = server.maintenance
        remedies = {
            "wait": lambda: server.clock.advance(HOUR),
            "restart": lambda: server.jobs.restart("train"),
            "reset": lambda: maintenance.reset(0, force=True),
            "fan": lambda: maintenance.repair("fan", 0),
            "link": lambda: maintenance.repair("link", 0),
            "card": lambda: maintenance.repair("card", 0, force=True),
        }
        cure = event.cured_by or {
            "NotHandleFault": "wait",
            "RestartRequest": "restart",
            "RestartBusiness": "restart",
            "SeparateNPU": "card",
        }.get(event.handling, "reset")
        for name, remedy in remedies.items():
            try:
                remedy()
            except NpuError:
                assert name == "restart"
            assert bool(server.devices.info(0).devices[0].event_ids) == (name != cure), name
            if name == cure:
                break


@pytest.mark.parametrize("event", [events.JobKilled, events.JobRestarted, events.PodEvicted])
def test_the_timeline_names_the_job_of_every_event_that_has_one(blank, event):
    blank.ok("init --devices 1")
    with open_file(blank.state) as server:
        with server.change() as world:
            world.record(event("llama", "running"), "ended llama")
        entries = server.history.entries().entries
    assert [entry.job for entry in entries if entry.job] == ["llama"]

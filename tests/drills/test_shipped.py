"""Every drill that ships can be won, is not won by waiting, and punishes blind remedies."""

from contextlib import suppress
from functools import partial

import pytest

from npucli.drills.runbook import runner
from npucli.drills.scenario.solution import command_of
from npucli.errors import NpuError
from npucli.units import DAY
from tests.drills.playing import NAMES, check, plan_of, start

SEEDS = [pytest.param([0], id="one"), pytest.param(range(1, 10), id="more", marks=pytest.mark.slow)]
# The one drill in which a blind remedy is the cure.
CURES = {("dropped-card", "reboot")}


def reset_all(server):
    for device in server.devices.select():
        with suppress(NpuError):  # It is off the bus.
            server.maintenance.reset(device, force=True)


def shotgun(server):
    """Every remedy at once on each device that has an alert, with no event read."""
    for device in {alert.device for alert in server.drills.status().alerts} - {None}:
        remedies = [partial(server.maintenance.repair, part) for part in ("fan", "link", "supply")]
        remedies += [server.maintenance.isolate, partial(server.maintenance.reset, force=True)]
        for remedy in (*remedies, server.firmware.load, server.maintenance.release):
            with suppress(NpuError):
                remedy(device)


BLIND = {
    "reset": reset_all,
    "reboot": lambda server: server.maintenance.reboot(),
    "replace": lambda server: server.maintenance.repair("card", None, force=True),
}


def met(result):
    return {criterion.name: criterion.passed for criterion in result.criteria}


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("name", NAMES)
def test_its_solution_passes_and_doing_nothing_fails(name, seeds):
    for seed in seeds:
        solved = runner.run_solution(plan_of(name, seed))
        assert (solved.passed, solved.score) == (True, 100), (seed, solved.criteria)
        idle = runner.run_function(plan_of(name, seed), lambda server: None)
        assert idle.passed == (name == "false-alarm"), seed
        assert met(idle)["no_harm"]


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("name", NAMES)
def test_trying_every_remedy_passes_no_drill(name, seeds):
    assert not any(runner.run_function(plan_of(name, seed), shotgun).passed for seed in seeds)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_blind_remedies_fail_on_harm(name):
    for seed in range(10):
        for remedy, apply in BLIND.items():
            result = runner.run_function(plan_of(name, seed), apply)
            is_cure = (name, remedy) in CURES
            assert met(result)["no_harm"] == result.passed == is_cure, (seed, remedy)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if name != "false-alarm"])
def test_waiting_for_days_cures_nothing(name):
    assert not runner.run_function(plan_of(name), lambda s: s.clock.advance(3 * DAY)).passed


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_commands_in_the_debrief_pass_as_they_are_printed(blank, name):
    start(blank, name, seed=3)
    for step in plan_of(name, 3).solution:
        result = blank(command_of(step).removeprefix("npu "))
        # A health check that finds the fault exits with 1, and a load that fails with 6.
        assert result.exit_code in (0, 1, 6), result.stderr
    assert check(blank)["passed"]


def test_the_list_goes_from_easy_to_hard_and_names_sources(blank):
    drills = blank.json("drill list")["drills"]
    assert len(drills) >= 14 and sorted(drill["name"] for drill in drills) == NAMES
    levels = [drill["difficulty"] for drill in drills]
    assert levels == sorted(levels, key=["easy", "medium", "hard"].index)
    assert set(levels) == {"easy", "medium", "hard"}
    assert all(drill["source"] for drill in drills)


def test_the_seed_varies_the_device_the_cards_the_timing_and_the_decoys():
    plans = [plan_of("fan-failure", seed) for seed in range(10)]
    for aspect in (
        lambda plan: plan.fault_meant(None).device,
        lambda plan: tuple(slot.card for slot in plan.definition.slots),
        lambda plan: (plan.calm_us, plan.faults[0].how.after_us),
        lambda plan: tuple(fault.device for fault in plan.faults if fault.decoy),
    ):
        assert len(set(map(aspect, plans))) >= 4

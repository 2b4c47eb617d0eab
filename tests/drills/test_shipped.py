"""Every drill that ships can be won, is not won by waiting, and punishes blind remedies."""

from contextlib import suppress
from functools import partial

import pytest

from npucli.drills.runbook import runner
from npucli.drills.scenario.solution import command_of
from npucli.errors import NpuError
from npucli.units import DAY, HOUR
from tests.drills.playing import IN_ONE_CHIP, NAMES, check, plan_of, start

SEEDS = range(5)
# The quick suite plays these at one seed.
FEW = {*IN_ONE_CHIP, "dead-leaf", "lemon-node", "ecc-then-tls"}
CASES = [pytest.param(name, [0], id=f"{name}-quick") for name in sorted(FEW)] + [
    pytest.param(name, SEEDS[name in FEW :], id=name, marks=pytest.mark.slow) for name in NAMES
]
# The drills in which a blind remedy is the cure. A lone server's reboot harms no other node.
CURES = {("dropped-card", "reboot")}


def on_each_node(server):
    return map(server.on, server.nodes.select())


def reset_all(server):
    for node in on_each_node(server):
        for device in node.devices.select():
            with suppress(NpuError):  # It is off the bus.
                node.maintenance.reset(device, force=True)


def reboot_all(server):
    for node in on_each_node(server):
        with suppress(NpuError):  # It has no power.
            node.maintenance.reboot()


def ticket_all(server):
    server.on("all").tickets.open("something is wrong")
    if server.nodes.count() > 1:
        layout = server.fabric.query()
        for place in (*(each.name for each in (*layout.switches, *layout.racks)), "storage-0"):
            server.tickets.open("something is wrong", place=place)


def shotgun(server):
    """Every remedy at once on each device that has an alert, with no event read."""
    alerts = server.drills.status().alerts
    for name, device in sorted({(a.node, a.device) for a in alerts if a.device is not None})[:4]:
        node = server.on(name)
        remedies = [partial(node.maintenance.repair, part) for part in ("fan", "link", "supply")]
        remedies += [node.maintenance.isolate, partial(node.maintenance.reset, force=True)]
        for remedy in (*remedies, node.firmware.load, node.maintenance.release):
            with suppress(NpuError):
                remedy(device)


def replace_all(server):
    server.on("all").maintenance.repair("card", None, force=True)


def met(result):
    return {criterion.name: criterion.passed for criterion in result.criteria}


@pytest.mark.parametrize(("name", "seeds"), CASES)
def test_only_its_solution_passes(name, seeds):
    for plan in (plan_of(name, seed) for seed in seeds):
        solved = runner.run_solution(plan)
        assert (solved.passed, solved.score) == (True, 100), (plan.seed, solved.criteria)
        idle = runner.run_function(plan, lambda server: None)
        assert (idle.passed, met(idle)["no_harm"]) == (name == "false-alarm", True), plan.seed
        rebooted = runner.run_function(plan, reboot_all)
        assert met(rebooted)["no_harm"] == rebooted.passed == ((name, "reboot") in CURES), plan.seed
        assert not runner.run_function(plan, ticket_all).passed, plan.seed


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_other_blind_remedies_fail(name):
    assert not runner.run_function(plan_of(name), shotgun).passed
    for remedy in (reset_all, replace_all):
        result = runner.run_function(plan_of(name), remedy)
        # With no driver, there is nothing to reset.
        assert not result.passed and (name == "new-kernel" or not met(result)["no_harm"]), remedy


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if name != "false-alarm"])
def test_waiting_cures_nothing(name):
    # A large job that fails again and again is slow to simulate.
    wait_us = 3 * DAY if name in IN_ONE_CHIP else 3 * HOUR
    assert not runner.run_function(plan_of(name), lambda s: s.clock.advance(wait_us)).passed


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_commands_in_the_debrief_pass_as_they_are_printed(sandboxed, name):
    start(sandboxed, name, seed=3)
    for command in map(command_of, plan_of(name, 3).solution):
        result = sandboxed(command.removeprefix("npu "))
        # A health check that finds the fault exits with 1, and a load that fails with 6.
        assert result.exit_code in (0, 1, 6), result.stderr
        assert result.exit_code == 0 or "npu shell" not in command, command
    assert check(sandboxed)["passed"]


def test_the_list_goes_from_easy_to_hard_and_names_sources(blank):
    drills = blank.json("drill list")["drills"]
    assert len(drills) >= 36 and sorted(drill["name"] for drill in drills) == NAMES
    levels = [drill["difficulty"] for drill in drills]
    assert levels == sorted(levels, key=["easy", "medium", "hard"].index)
    assert set(levels) == {"easy", "medium", "hard"}
    assert all(drill["source"] for drill in drills)
    assert sum(drill["nodes"] > 1 for drill in drills) >= 12
    assert sum(plan_of(name).scenario.grading.causes == 2 for name in NAMES) >= 4


def test_the_seed_varies_the_device_the_cards_the_timing_and_the_decoys():
    plans = [plan_of("fan-failure", seed) for seed in range(10)]
    for aspect in (
        lambda plan: plan.fault_meant(None).device,
        lambda plan: tuple(slot.card for slot in plan.definition.slots),
        lambda plan: (plan.calm_us, plan.faults[0].how.after_us),
        lambda plan: tuple(fault.device for fault in plan.faults if fault.decoy),
    ):
        assert len(set(map(aspect, plans))) >= 4


def test_the_seed_varies_the_node_and_the_switch():
    assert len({plan_of("lemon-node", seed).faults[0].node for seed in range(20)}) == 4
    assert len({plan_of("dead-leaf", seed).faults[0].how.place for seed in range(20)}) == 2

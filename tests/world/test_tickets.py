"""Tickets in a cluster and in a drill."""

import pytest

from npucli.world.events import Ticketed, TicketOpened
from tests.faces.shell.nodes import require_sandbox


def test_the_hidden_record_tells_a_right_ticket_from_one_on_a_good_part(blank):
    blank.ok("init --nodes 2 --clock manual")
    blank.ok("inject link-down -i 2 --node node-1")
    assert blank.fails(2, "ticket open -i 2 down")["code"] == "node_needed"
    blank.ok("ticket open -i 2 down --node all")
    with blank.server() as server, server.look() as world:
        entries = world.journal.entries(["command", "cause"])
    assert [e.node for e in entries if e.is_a(TicketOpened)] == [0, 1]
    assert [e.expect(Ticketed).ticket for e in entries if e.is_a(Ticketed)] == [2]
    assert [t["id"] for t in blank.json("ticket list --node node-1")["tickets"]] == [2]


def test_a_trainee_learns_nothing_before_the_visit_and_cannot_hurry_it(blank):
    blank.ok("drill start sticky-timeout --seed 1 --virtual")
    blank.ok("ticket open help")
    assert "is in ticket" not in blank.ok("log")
    assert blank("ticket set --delay 1s").exit_code


@pytest.mark.external
def test_a_script_with_only_real_tools_can_open_one(blank):
    require_sandbox()
    script = "npu ticket open -i 0 help && npu ticket list"
    done = blank("--json drill run sticky-timeout --real-tools -- sh -c", script)
    assert "Opened ticket 1 for node-0 device 0." in done.json["runs"][0]["output"]


def test_a_dead_switch_is_mended_by_its_own_ticket_and_not_by_those_of_its_nodes(blank):
    blank.ok("init --nodes 8 --devices 2 --clock manual")
    blank.ok("inject switch-down --switch leaf-1")
    blank.ok("ticket open --node node-4 'its ports are down'")
    blank.ok("ticket open --switch leaf-1 'all of its ports are down'")
    blank.ok("clock advance 5h")
    findings = [ticket["finding"] for ticket in blank.json("ticket list")["tickets"]]
    assert findings == ["no fault found", "mended the switch (switch-down)"]
    assert {switch["state"] for switch in blank.json("fabric")["switches"]} == {"up"}

"""Tickets: who comes when, what is found, and the stock of parts."""

import pytest


def tickets(npu):
    return npu.json("ticket list")["tickets"]


def test_a_technician_comes_later_and_replaces_the_card_that_is_broken(npu):
    serial = npu.device(3)["serial_number"]
    npu.ok("inject card-drop -i 3 --permanent")
    [right] = npu.json("ticket open -i 3 'off the bus'")["tickets"]
    [wrong] = npu.json("ticket open -i 4 'off the bus'")["tickets"]
    assert right == wrong | {"id": 1, "devices": [3]}
    assert (right["node"], right["state"], right["finding"]) == ("node-0", "open", None)
    npu.ok("clock advance 59m")
    assert [t["state"] for t in tickets(npu)] == ["open", "open"]
    npu.ok("clock advance 5h")
    right, wrong = tickets(npu)
    assert (right["state"], right["parts_fitted"]) == ("closed", ["card"])
    assert right["finding"] == "mended the card of device 3 (card-drop)"
    assert (wrong["state"], wrong["finding"]) == ("closed", "no fault found")
    assert npu.device(3)["health"] == "OK" and npu.device(3)["serial_number"] != serial
    assert "no fault found" in npu.ok("ticket list")
    assert npu.json("ticket list --active")["tickets"] == []


def test_what_a_reset_would_cure_is_no_broken_part(npu):
    npu.ok("inject aicore-timeout -i 1")
    npu.ok("ticket open it hangs")
    npu.ok("clock advance 1d")
    assert tickets(npu)[0]["finding"] == "no fault found" and npu.active(1)


def test_a_second_ticket_for_a_part_shares_the_visit_and_the_part(npu):
    npu.ok("inject link-down -i 2")
    npu.ok("ticket open -i 2 down")
    assert "joins ticket 1" in npu.ok("ticket open -i 2 'still down'")
    npu.ok("clock advance 1d")
    first, second = tickets(npu)
    assert first["finding"] == second["finding"] == "mended the link of device 2 (link-down)"
    assert sum(part["on_order"] for part in npu.json("ticket stock")["parts"]) == 1


def test_an_empty_shelf_makes_a_ticket_wait_for_the_delivery(npu):
    npu.ok("ticket set --stock card=1 --delay 1h --restock 3d")
    npu.ok("inject bad-core -i 0,1")
    npu.ok("ticket open 'wrong results'")
    npu.ok("clock advance 3d")
    [waiting] = tickets(npu)
    assert waiting["state"] == "waiting" and "no part for the card" in waiting["finding"]
    assert len(npu.json("inject --active")["causes"]) == 1
    npu.ok("clock advance 1d")
    # An hour to come, three days for the card, and half an hour to fit it.
    assert tickets(npu)[0]["closed_at"].startswith("2026-01-04T01:30")
    assert npu.json("inject --active")["causes"] == []


def test_a_part_that_is_never_stocked_comes_once_it_is(npu):
    npu.ok("ticket set --stock fan=0")
    npu.ok("inject overheat -i 5")
    npu.ok("ticket open -i 5 hot")
    npu.ok("clock advance 30d")
    assert tickets(npu)[0]["state"] == "waiting"
    npu.ok("ticket set --stock fan=1")
    npu.ok("clock advance 1h")
    assert tickets(npu)[0]["parts_fitted"] == ["fan"]


@pytest.mark.parametrize(
    "words",
    ["open ' '", "open -i 9 x", "open -i 0 --storage x", "open --rack 0 --storage x", "set",
     "open --switch leaf-7 x", "set --stock cards=1", "set --stock card", "set --delay 0"],
)  # fmt: skip
def test_bad_requests_are_refused(npu, words):
    assert npu(f"ticket {words}").exit_code not in (0, 1)
    assert tickets(npu) == []

import json

import pytest


def word(source, severity, code):
    return f"0x{source << 48 | severity << 32 | code:016X}"


def test_a_storm_is_one_row(npu):
    npu.ok("inject ecc-correctable -i 3 --count 100000")
    npu.ok("clock advance 1m")
    npu.ok("inject ecc-correctable -i 3 --count 500")
    (row,) = npu.json("errors")["errors"]
    assert (row["device"], row["count"], row["action"]) == (3, 100500, "REPORT_ONLY")
    assert row["first_seen"] < row["last_seen"]
    assert "100500" in npu.ok("errors")


@pytest.mark.parametrize(
    "text", ["80E01801", "0x80e01801", "2162169857", "A8028802", "hbm_multi_bit_ecc", word(1, 3, 1)]
)
def test_decode_takes_a_code_as_any_tool_prints_it(npu, text):
    decoded = npu.json("errors decode", text)
    assert (decoded["event_id"], decoded["severity_level"]) == ("0x80E01801", 3)
    assert (decoded["source"], decoded["code"], decoded["handling"]) == (1, 1, "RestartBusiness")


def test_decode_reads_the_fields_of_what_it_does_not_know(npu):
    decoded = npu.json("errors decode", word(0xAB, 9, 0xBEEF))
    assert (decoded["source"], decoded["code"], decoded["severity_level"]) == (0xAB, 0xBEEF, 9)
    assert decoded["action"] == "HALT_DEVICE"
    assert "node 0x70, sensor 0xC, state 0x3" in npu.json("errors decode 80E01803")["description"]
    assert npu.json("errors decode 81078603")["name"] == "LINK_DOWN"
    for bad in ("xyz", "", "0x" + "F" * 17, "9" * 20):
        npu.fails(2, "errors decode", bad)


@pytest.mark.parametrize(
    ("severity", "health", "state"),
    [
        (0, "OK", "ready"),
        (1, "Warning", "ready"),
        (2, "Alarm", "ready"),
        (3, "Critical", "ready"),
        (4, "Critical", "halted"),
        (15, "Critical", "halted"),
    ],
)
def test_severity_sets_health_and_a_fatal_word_halts_until_a_reset(npu, severity, health, state):
    npu.ok(f"inject {word(0x20, severity, 7)} -i 1")
    npu.ok("errors clear")
    npu.ok("clock advance 2d")
    assert (npu.device(1)["health"], npu.device(1)["state"]) == (health, state)
    assert npu("alloc 1M -i 1").exit_code == (5 if state == "halted" else 0)
    npu.ok("reset -i 1 --yes --force")
    assert (npu.device(1)["health"], npu.device(1)["state"]) == ("OK", "ready")


def test_filters(npu):
    npu.ok("inject power-fault --variant spike -i 0")
    npu.ok("clock advance 1h")
    npu.ok("inject fw-hang -i 1")

    def devices(options):
        return [error["device"] for error in npu.json(f"errors {options}")["errors"]]

    assert devices("") == devices("--severity minor") == devices("--since 2026-01-01") == [0, 1]
    assert devices("-i 0") == [0]
    for options in ("--active", "--severity major", "--since 10m", "--since 2026-01-01T00:30Z"):
        assert devices(options) == [1]


def test_clearing_cures_nothing_and_keeps_lifetime_counts(npu):
    npu.ok("inject ecc-correctable -i 0 --count 7")
    npu.ok("inject aicore-timeout -i 0")
    npu.ok("clock advance 1h")
    cleared = npu.json("errors clear -i 0 --ecc")
    assert [e["name"] for e in cleared["cleared"]] == ["HBM_CORRECTABLE_ECC"]
    assert npu.active(0) == {"CUBE_TIMEOUT"}
    ecc = npu.device(0)["ecc"]
    assert (ecc["single_bit_errors"], ecc["lifetime_single_bit_errors"]) == (0, 7)


def test_follow_prints_each_change_and_ends_with_its_reader(npu):
    npu.ok("inject ecc-correctable -i 0")
    with npu.spawn("errors --follow --json") as follower:
        try:
            assert json.loads(follower.stdout.readline())["count"] == 1
            npu.ok("inject ecc-correctable -i 0 --count 4")
            assert json.loads(follower.stdout.readline())["count"] == 5
            follower.stdout.close()
            follower.wait(30)
            assert follower.stderr.read() == ""
        finally:
            follower.kill()


@pytest.mark.parametrize("code", ["507054", "207001", "ei0002", "561000", "0x7020016", "-8020"])
def test_a_code_from_software_cannot_be_injected(npu, code):
    assert npu.fails(2, "inject -i 0 --", code)["code"] == "not_an_event"


@pytest.mark.parametrize("number", ["640221", "0x800000", "80E01803", "1750325244673428"])
def test_a_stray_number_is_not_injected_as_a_status_word(npu, number):
    assert npu.fails(2, "inject -i 0", number)["code"] == "unknown_fault"


def test_an_unknown_word_on_a_device_is_not_called_harmless(npu):
    npu.ok(f"inject {word(0x20, 1, 7)} -i 1")
    assert "cannot say" in npu.json("errors")["errors"][0]["advice"]


def test_the_table_says_which_of_two_active_events_came_first(npu):
    npu.ok("inject fw-hang -i 7")
    npu.ok("inject aicore-timeout -i 0 --after 8s")
    npu.ok("clock advance 1m")
    first, second = npu.ok("errors").splitlines()[2:4]
    assert ("00:00:00" in first, "00:00:08" in second) == (True, True)

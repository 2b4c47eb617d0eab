"""For each kind: the symptom, a wrong remedy that fails, and the right one that works."""

import traceback

import pytest

from npucli.catalog.shipped import shipped_names
from npucli.errors import NpuError
from npucli.units import GIB, MIB
from tests.support import ROOT


def start(npu, devices="0", options="", name="train"):
    npu.ok(f"job start {name} -i {devices} --virtual {options}")


def strike(npu, fault):
    """Inject, and advance as far as the command says."""
    (injected,) = npu.json(f"inject {fault}")["injected"]
    npu.ok(f"clock advance {injected['advance']}")


def reset(npu):
    return npu("reset -i 0 --yes --force")


def failed_tests(npu, options=""):
    result = npu(f"diag -i 0 --json {options}")
    failed = {t["name"]: t for t in result.json["devices"][0]["tests"] if t["result"] == "fail"}
    assert result.exit_code == bool(failed)
    return failed


def assert_well(npu):
    assert (npu.device(0)["state"], npu.device(0)["health"]) == ("ready", "OK")
    start(npu, "0,1", "--memory 1G", name="probe")
    npu.ok("clock advance 1h")
    assert npu.job("probe")["state"] == "running"
    npu.ok("check")


def test_ecc_correctable(npu):
    handle = npu.ok("alloc 1K").strip()
    npu.ok("mem write", handle, input=b"x" * 1024)
    start(npu)
    strike(npu, "ecc-correctable -i 0 --count 500")
    assert npu.device(0)["ecc"]["single_bit_errors"] == 500
    assert (npu.ok("mem read", handle), npu.job("train")["state"]) == ("x" * 1024, "running")
    reset(npu)
    assert npu.device(0)["ecc"]["lifetime_single_bit_errors"] == 500
    assert_well(npu)


def test_ecc_uncorrectable(npu):
    start(npu, "3,2,1,0")
    npu.ok("clock advance 10m")
    strike(npu, "ecc-uncorrectable -i 0")
    errors = [line for line in npu.json("job logs train")["lines"] if line["level"] == "ERROR"]
    assert (errors[0]["rank"], errors[1]["rank"]) == (3, 0)
    assert "507054" in errors[0]["message"]
    assert "EI0002" in errors[1]["message"]
    assert (npu.job("train")["state"], npu.job("train")["error_code"]) == ("failed", 507048)
    device = npu.device(0)
    assert (device["event_ids"], device["memory"]["retired_bytes"]) == (["0x80E01801"], 2 * MIB)
    assert device["memory"]["largest_free_bytes"] < device["memory"]["free_bytes"]
    npu.ok("errors clear")
    assert npu.device(0)["health"] == "Critical"
    assert npu.json("job restart train")["step"] == 1000
    assert_well(npu)


def test_a_page_is_not_retired_while_it_is_held(npu):
    start(npu)
    strike(npu, "ecc-uncorrectable --variant hang -i 0")
    start(npu, options="--memory 1G", name="other")
    npu.ok("clock advance 1d")
    assert (npu.job("train")["state"], npu.device(0)["health"]) == ("hung", "Critical")
    assert npu.device(0)["ecc"]["pending_pages"] == 1
    npu.ok("job kill train")
    assert npu.device(0)["ecc"]["retired_pages"] == 1
    assert_well(npu)


def test_only_the_job_that_holds_the_page_dies(npu):
    start(npu, options="--memory 20G", name="big")
    start(npu, options="--memory 1G", name="small")
    npu.ok("inject ecc-uncorrectable -i 0 --address", npu.json("mem list")["buffers"][1]["address"])
    assert (npu.job("big")["state"], npu.job("small")["state"]) == ("running", "failed")


def test_retired_pages_raise_events_at_16_and_64(npu):
    npu.ok("inject ecc-uncorrectable -i 0 --count 15")
    assert "HBM_16_PAGES_RETIRED" not in npu.active(0)
    npu.ok("inject ecc-uncorrectable -i 0")
    assert "HBM_16_PAGES_RETIRED" in npu.active(0)
    npu.ok("inject ecc-uncorrectable -i 0 --count 100000")
    npu.ok("reboot --yes")
    assert npu.active(0) == {"HBM_16_PAGES_RETIRED", "HBM_64_PAGES_RETIRED"}
    assert npu.device(0)["ecc"]["retired_pages"] == 64
    npu.ok("check")
    npu.ok("repair card -i 0 --yes")
    npu.ok("isolate --undo -i 0")
    assert npu.device(0)["ecc"]["lifetime_double_bit_errors"] == 0
    assert_well(npu)


def test_bit_flip(npu):
    handle, data = npu.ok("alloc 1G").strip(), bytes(range(256)) * 4
    npu.ok("mem write", handle, input=data)
    strike(npu, "bit-flip -i 0")
    npu.ok("health")
    npu.ok("mem write", handle, input=data)
    read = npu(f"mem read {handle} --size 1024").stdout_bytes
    assert (int.from_bytes(read) ^ int.from_bytes(data)).bit_count() == 1
    assert not failed_tests(npu, "--level 2")
    assert handle in failed_tests(npu)["memory"]["detail"]
    reset(npu)
    assert not failed_tests(npu)


def test_without_ecc_an_error_corrupts_silently(npu):
    handle = npu.ok("alloc 512").strip()
    npu.ok("set ecc off -i 0")
    npu.ok("inject ecc-correctable -i 0")
    assert npu("mem read", handle).stdout_bytes != bytes(512)
    assert npu.json("errors")["errors"] == []


def test_bad_core(npu):
    strike(npu, "bad-core -i 0")
    npu.ok("health")
    reset(npu)
    (core,) = failed_tests(npu, "--level 2")["cores"]["cores"]
    npu.ok(f"set core-mask {(core + 1) % 20} -i 0")
    assert "cores" in failed_tests(npu)
    npu.ok(f"set core-mask {core} -i 0")
    assert not failed_tests(npu)
    start(npu)
    assert npu.job("train")["steps_per_s"] == pytest.approx(2 * 19 / 20)


@pytest.mark.parametrize(("kind", "code"), [("aicore-timeout", 507014), ("fw-hang", 507010)])
def test_faults_that_stick_until_a_reset(npu, kind, code):
    start(npu)
    strike(npu, f"{kind} -i 0")
    assert npu.job("train")["error_code"] == code
    npu.ok("clock advance 1d")
    assert npu.fails(7, "job restart train")["acl_code"] == code
    assert npu.fails(7, "alloc 1M")["acl_code"] == 507899
    reset(npu)
    assert_well(npu)


def test_overheat(npu):
    (injected,) = npu.json("inject overheat -i 0")["injected"]
    assert npu.device(0)["temperature_c"] < 42
    npu.ok(f"clock advance {injected['advance']}")
    assert (npu.device(0)["health"], npu.device(0)["throttled_by"]) == ("Alarm", "temperature")
    npu.ok("clock advance 30m")
    assert npu.device(0)["state"] == "halted"
    reset(npu)
    assert (npu.device(0)["state"], npu.device(0)["health"]) == ("ready", "OK")
    npu.ok("clock advance 30m")
    assert npu.device(0)["state"] == "halted"
    npu.ok("repair fan -i 0")
    reset(npu)
    assert_well(npu)


@pytest.mark.parametrize("variant", ["weak-fan", "inlet"])
def test_a_throttled_chip_slows_every_rank_with_no_event(npu, variant):
    start(npu, "0-3")
    strike(npu, f"overheat --variant {variant} -i 0")
    npu.ok("clock advance 30d")
    device = npu.device(0)
    assert (device["temperature_c"], device["health"]) == (85, "OK")
    assert npu.job("train")["steps_per_s"] == pytest.approx(
        2 * device["clock_mhz"] / 1800, rel=1e-3
    )
    assert device["clock_mhz"] < 1700
    npu.ok("repair link -i 0")
    assert npu.job("train")["steps_per_s"] < 2
    npu.ok("repair fan -i 0")
    assert npu.job("train")["steps_per_s"] == 2


def test_power_spike(npu):
    start(npu)
    strike(npu, "power-fault --variant spike -i 0")
    assert npu.device(0)["health"] == "Warning"
    npu.ok("clock advance 1m")
    assert npu.job("train")["state"] == "running"
    assert_well(npu)


def test_power_regulator(npu):
    strike(npu, "power-fault -i 0")
    assert npu.device(0)["state"] == "halted"
    npu.ok("repair supply -i 0")
    assert reset(npu).exit_code == 5
    npu.ok("repair card -i 0 --yes")
    assert_well(npu)


@pytest.mark.parametrize("remedy", ["set power-cap 250 -i 0", "repair supply -i 0"])
def test_power_supply(npu, remedy):
    assert npu.json("inject power-fault --variant supply -i 0")["injected"][0]["advance"] is None
    assert not failed_tests(npu)
    start(npu)
    npu.ok("clock advance 1m")
    assert (npu.device(0)["state"], npu.job("train")["state"]) == ("halted", "failed")
    npu.ok("repair card -i 0 --yes")
    assert "stress" in failed_tests(npu, "--stress")
    npu.ok(remedy)
    reset(npu)
    assert_well(npu)


def test_link_down(npu):
    start(npu, "0-1", "--memory 1G")
    start(npu, "0", "--memory 1G", name="alone")
    npu.ok("inject link-down -i 0")
    npu.ok("clock advance 20s")
    assert (npu.job("train")["state"], npu.device(0)["cordoned"]) == ("stalled", False)
    npu.ok("clock advance 2m")
    assert (npu.job("train")["state"], npu.job("alone")["state"]) == ("failed", "running")
    assert npu.fails(5, "job restart train")["code"] == "device_cordoned"
    reset(npu)
    assert npu.active(0) == {"LINK_DOWN"}
    npu.ok("repair link -i 0")
    assert_well(npu)


def test_link_flap(npu):
    start(npu, "0-1")
    strike(npu, "link-flap -i 0")
    assert npu.job("train")["state"] == "stalled"
    npu.ok("repair fan -i 0")
    npu.ok("clock advance 20m")
    assert npu.job("train")["step"] < 2 * 35 * 60 - 60
    assert npu.device(0)["isolated"]
    assert "link" in failed_tests(npu)
    npu.ok("repair link -i 0")
    assert not failed_tests(npu)
    npu.ok("clock advance 47h")
    assert npu.device(0)["isolated"]
    npu.ok("clock advance 1h")
    assert_well(npu)


def test_link_degraded(npu):
    strike(npu, "link-degraded -i 0")
    reset(npu)
    start(npu, "0-1")
    assert npu.job("train")["steps_per_s"] < 1.5
    npu.ok("repair link -i 0")
    assert npu.job("train")["steps_per_s"] == 2
    assert_well(npu)


@pytest.mark.parametrize(
    ("form", "wrong", "right"),
    [
        ("", "reset -i 0 --yes", "reboot --yes"),
        ("--permanent", "reboot --yes", "repair card -i 0 --yes"),
    ],
)
def test_card_drop(npu, form, wrong, right):
    start(npu)
    strike(npu, f"card-drop -i 0 {form}")
    assert npu.job("train")["error_code"] == 507010
    npu.fails(5, wrong)
    device = npu.device(0)
    assert (device["state"], device["health"], device["temperature_c"]) == ("lost", "UNKNOWN", None)
    npu.ok(right)
    assert_well(npu)


def test_query_failure(npu):
    start(npu)
    strike(npu, "query-failure -i 0")
    npu.ok("job restart train")
    assert [d["health"] for d in npu.json("info -i 0-1")["devices"]] == ["UNKNOWN", "OK"]
    assert npu("health --plugin").exit_code == 3
    reset(npu)
    assert_well(npu)


def test_fw_load_failure(npu):
    npu.ok("close -i 0 --yes")
    strike(npu, "fw-load-failure -i 0")
    npu.fails(6, "fw-load -i 0")
    assert npu.device(0)["state"] == "unavailable"
    reset(npu)
    npu.fails(5, "alloc 1M")
    npu.ok("fw-load -i 0")
    assert_well(npu)


@pytest.mark.parametrize("remedy", ["fw-load -i 0", "fw rollback -i 0"])
def test_fw_mismatch(npu, remedy):
    strike(npu, "fw-mismatch -i 0")
    npu.ok("reboot --yes")
    assert (npu.active(0), npu.device(0)["firmware_compatible"]) == ({"FIRMWARE_MISMATCH"}, False)
    npu.fails(7, "job start train --virtual")
    npu.ok(remedy)
    assert_well(npu)


@pytest.mark.parametrize(
    ("kind", "exit_code", "sign", "remedy"),
    [
        ("toolkit-mismatch", 7, "EE1015", "set toolkit-version auto"),
        ("device-busy", 5, "-8020", "job kill other-container"),
        ("device-not-mounted", 5, "207004", "set mounted on -i 0"),
    ],
)
def test_faults_in_which_the_hardware_is_fine(npu, kind, exit_code, sign, remedy):
    strike(npu, f"{kind} -i 0")
    assert npu.device(0)["health"] == "OK"
    reset(npu)
    assert sign in npu.fails(exit_code, "job start train --virtual")["message"]
    npu.ok(remedy)
    assert_well(npu)


def test_memory_leak(npu):
    start(npu)
    before = npu.device(0)["memory"]["used_bytes"]
    npu.ok("inject memory-leak -i 0")
    npu.ok("clock advance 10m")
    npu.ok("free --all -i 0")
    assert npu.device(0)["memory"]["used_bytes"] > before + GIB
    npu.ok("clock advance 2h")
    assert npu.job("train")["error_code"] == 207001
    npu.ok("job restart train")
    npu.ok("clock advance 1d")
    assert npu.device(0)["memory"]["used_bytes"] == before


@pytest.mark.parametrize("with_job", [True, False])
def test_zombie_process(npu, with_job):
    if with_job:
        start(npu)
    strike(npu, "zombie-process -i 0")
    (process,) = npu.device(0)["processes"]
    assert process["pid"] > 4_194_304
    npu.fails(3, "job kill", process["pid"])
    npu.ok("free --all -i 0")
    npu.fails(4, "job start again --virtual")
    npu.ok("reset -i 0 --yes")
    assert npu.device(0)["processes"] == []
    assert_well(npu)


@pytest.mark.parametrize("kind", shipped_names("faults"))
def test_each_kind_can_come_later_and_pass_by_itself(npu, kind):
    before = npu.json("info")["devices"]
    npu.ok(f"inject {kind} -i 0 --after 1h --for 10s")
    npu.ok("clock advance 59m")
    assert npu.json("info")["devices"] == before
    npu.ok("clock advance 65s")
    assert [cause["struck"] for cause in npu.json("inject --active")["causes"]] == [True]
    npu.ok("clock advance 1h")
    assert npu.json("inject --active")["causes"] == []
    if kind == "power-fault":
        reset(npu)  # A halt outlasts its cause.
    assert npu.device(0)["health"] == "OK"
    assert not failed_tests(npu)
    assert kind in npu.ok("inject --list", kind)


def test_a_permanent_ecc_fault_returns_until_the_card_is_replaced(npu):
    npu.ok("inject ecc-uncorrectable -i 0 --permanent")
    npu.ok("reboot --yes")
    npu.ok("clock advance 2h")
    assert npu.device(0)["ecc"]["lifetime_double_bit_errors"] > 2
    npu.ok("repair card -i 0 --yes")
    npu.ok("clock advance 2d")
    assert npu.device(0)["ecc"]["lifetime_double_bit_errors"] == 0


@pytest.mark.parametrize(("gap", "isolated"), [("23h", True), ("25h", False)])
def test_a_listed_fault_twice_in_a_day_isolates_until_released(npu, gap, isolated):
    npu.ok("inject ecc-uncorrectable -i 0")
    reset(npu)
    npu.ok("errors clear")
    npu.ok(f"clock advance {gap}")
    npu.ok("inject ecc-uncorrectable -i 0")
    reset(npu)
    npu.ok("clock advance 30d")
    assert npu.device(0)["isolated"] == isolated
    assert npu("alloc 1M").exit_code == (5 if isolated else 0)
    npu.ok("isolate --undo -i 0")
    assert_well(npu)


def test_what_cannot_be_injected_is_refused_with_the_reason(npu):
    assert "'overheat'" in npu.fails(2, "inject overhaet -i 0")["hint"]
    assert "80E01801" in npu.fails(2, "inject 80E01881 -i 0")["hint"]
    assert "no DDR" in npu.fails(2, "inject 80DE1801 -i 0")["message"]
    for options in ("--permanent", "--count 3", "--core 1", "--address 8G", "--variant ice"):
        npu.fails(2, f"inject overheat -i 0 {options}")
    npu.fails(2, "inject overheat")
    npu.fails(3, "inject overheat -i 0,8")
    assert npu.json("inject --active")["causes"] == []


def test_a_fault_of_ones_own(npu, tmp_path):
    path = tmp_path / "dust.toml"
    text = 'name = "dust"\nsummary = "x"\n[[variant]]\nname = "a"\n'
    text += 'symptom = "x"\ncure = "x"\ncured_by = "fan"\n'
    path.write_text(text + '[variant.effects]\nraises = ["HBM_DEGRADD"]\n')
    error = npu.fails(2, "inject -i 0", path)
    assert "line 9" in error["message"]
    assert "HBM_DEGRADED" in error["hint"]
    path.write_text(text + "[variant.effects]\ninlet_rise_c = 10\n")
    before = npu.device(0)["temperature_c"]
    npu.ok("inject -i 0", path)
    npu.ok("clock advance 1h")
    assert npu.device(0)["temperature_c"] == before + 10


def test_the_manual_has_a_row_for_every_kind():
    rows = [
        line for line in (ROOT / "docs/faults.md").read_text().splitlines() if line[:3] == "| `"
    ]
    listed = {name for row in rows for name in row.split("|")[1].split("`")[1::2]}
    assert set(shipped_names("faults")) <= listed


@pytest.mark.parametrize("kind", ["toolkit-mismatch", "fw-mismatch"])
def test_a_mismatch_that_is_injected_twice_still_passes(npu, kind):
    for _ in range(2):
        npu.ok(f"inject {kind} -i 0,1 --for 1m")
    npu.fails(7, "job start early --virtual")
    npu.ok("clock advance 2m")
    assert_well(npu)


def test_a_second_firmware_mismatch_leaves_the_image_to_roll_back_to(npu):
    for _ in range(2):
        npu.ok("inject fw-mismatch -i 0")
    npu.ok("fw rollback -i 0")
    assert_well(npu)


@pytest.mark.parametrize("kind", ["memory-leak", "job-crash", "zombie-process", "fragmentation"])
def test_a_fault_that_could_do_nothing_is_refused(npu, kind):
    npu.ok(f"alloc {npu.device(0)['memory']['free_bytes']}")
    before = npu.json("log")
    npu.fails(5, f"inject {kind} -i 0")
    assert npu.json("log") == before


@pytest.mark.parametrize("kind", ["overheat", "link-down", "fw-mismatch"])
def test_the_command_that_advice_quotes_can_be_pasted(npu, kind):
    strike(npu, f"{kind} -i 5")
    step = npu("health --json").json["next_step"]
    command = step.split("`")[1].removeprefix("npu ")
    assert f"`npu {command}`" in npu.ok("errors")
    npu.ok(command)
    assert npu.json("inject --active")["causes"] == []


def test_the_advance_that_is_shown_reaches_the_symptom_on_every_device(npu):
    start(npu, "0")
    shown = npu.ok("inject overheat -i 0,1")
    npu.ok(shown.split("after `npu ")[1].split("`")[0])
    assert {npu.device(device)["health"] for device in (0, 1)} <= {"Alarm", "Critical"}
    assert "a longer --for" in npu.ok("inject overheat -i 2 --for 5s")


def test_listing_takes_what_injecting_takes_and_ignores_nothing(npu):
    assert npu.json("inject --list 80E01801")["kinds"][0]["name"] == "0x80E01801"
    for options in ("inject --list -i 0", "inject --active --after 0", "init --list --seed 3"):
        assert "does not go with" in npu.fails(2, options)["message"]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ('host = "leak"\neffects = { heat_factor = 2 }', "line 8, variant[1].effects"),
        ('host = "zombie"\ncan_be_permanent = true', "line 8, variant[1].can_be_permanent"),
        ('permanent_recurs = "1h"', "line 7"),
        ("effects = { link_rate = 0.5 }", "network"),
        ('[[variant]]\nname = "A"\nsymptom = "x"\ncure = "x"', "variant[2].name"),
    ],
)
def test_a_key_of_a_fault_that_could_have_no_effect_is_refused(blank, tmp_path, keys, named):
    head = 'name = "f"\nsummary = "x"\n[[variant]]\nname = "a"\nsymptom = "x"\ncure = "x"\n'
    (path := tmp_path / "f.toml").write_text(head + keys)
    assert named in blank.fails(2, "inject --list", path)["message"]


def test_a_variant_given_as_a_kind_leads_to_its_kind(npu):
    assert npu.fails(2, "inject Fan -i 0")["hint"].startswith("It is a variant of overheat.")


def test_a_traceback_in_a_callers_script_shows_the_hint(npu):
    with npu.server() as server, pytest.raises(NpuError) as caught:
        server.faults.inject("overheet", 0)
    assert "Did you mean 'overheat'?" in "".join(traceback.format_exception(caught.value))

"""npu-smi's grammar, failures and changes. test_captures.py compares its text with real output."""

import signal
import time

import pytest

from tests.faces.helpers import MIB, values
from tests.support import ROOT

pytestmark = pytest.mark.both_ends
OLDER_FIRMWARE = ROOT / "firmware" / "main-7.7.0.9.220.img"


def chip_rows(text):
    """Each chip's two rows as words, read by the bars alone."""
    lines = text.partition("Process id")[0].replace("/", " / ").splitlines()
    rows = [line.replace("|", " ").split() for line in lines if line[2:3].isdigit()]
    return list(zip(rows[::2], rows[1::2], strict=True))


def test_the_table_follows_allocations_jobs_and_faults(npu):
    npu.ok("alloc 1G -i 1")
    npu.ok("job start train -i 2,3 --virtual --memory 20G")
    npu.ok("inject 80E18005 -i 5")
    npu.ok("clock advance 5m")
    text = npu.ok("smi info")
    for (upper, lower), device in zip(chip_rows(text), npu.json("info")["devices"], strict=True):
        readings = [device[key] for key in ("card", "name", "health", "power_w", "temperature_c")]
        assert upper[:5] == [str(reading) for reading in readings]
        assert lower[1:3] == [device["bus_id"], str(device["aicore_percent"])]
        assert int(lower[-3]) == device["memory"]["used_bytes"] // MIB
    rows = [line.replace("|", " ").split() for line in text.splitlines() if "train" in line]
    assert rows == [[card, "0", str(npu.job("train")["pid"]), "train", "20480"] for card in "23"]
    assert npu.device(5)["health"] != "OK"


@pytest.mark.parametrize(
    ("options", "width", "title"),
    [
        ("--driver-version 25.5.1", 98, "Chip   "),
        ("--driver-version 26.0.rc1.b030", 98, "Chip   "),
        ("--driver-version 26.0.rc1", 116, "Process id in container"),
        ("--preset a3", 98, "Chip  Phy-ID"),
        ("--preset a3 --driver-version 26.1.1", 116, "Chip  Phy-ID"),
        ("--preset 910a --driver-version 23.0.rc1", 93, "HBM-Usage"),
        ("--preset 910a --driver-version 21.0.2", 86, "HBM-Usage"),
        ("--preset 310p3-duo", 106, "Chip    Device"),
        ("--preset 310p3 --driver-version 22.0.2", 94, "Hugepages"),
        ("--preset 310", 102, "Hugepages"),
        ("--preset 310 --driver-version 20.2.0", 80, "Memory-Usage"),
    ],
)
def test_the_chip_and_the_driver_pick_the_layout(blank, options, width, title):
    blank.ok(f"init --busy --virtual {options}")
    text = blank.ok("smi info")
    assert {len(line) for line in text.splitlines()} == {width}
    assert title in text


@pytest.mark.parametrize(
    ("arguments", "code", "start"),
    [
        ("", 215, "Usage: npu-smi <Command"),
        ("status", 211, "Command or option is not found.\nUsage"),
        ("info -t board -i 8", 215, "Invalid card id.\nError parameter of -i\nUsage"),
        ("info -t board -i -1", 215, "Invalid card id."),
        ("info -t board -i 0 -c 2", 215, "Invalid chip id.\nError parameter of -c\nUsage"),
        ("info -t board -c 0 -i 0", 215, "Error parameter of -c"),
        ("info -t board -i 0 -i 1", 215, "Error parameter of -i"),
        ("info -t board -i", 215, "Error parameter of -i"),
        ("info -t board -i0", 215, "Error parameter of -i0"),
        ("info -t temperature -i 0", 215, "Error parameter of -t"),
        ("info -l -m", 215, "Error parameter of -m"),
        ("info --json", 215, "Error parameter of --json"),
        ("info -t usages", 215, "\nThis command must input card id.\n\nUsage"),
        ("info -t product -i 0", 0, "This device does not support querying product.\n"),
        ("info -i 0 -t err-count", 0, "This device does not support querying err-count.\n"),
        ("info watch -d 0", 215, "Error parameter of -d"),
        ("info watch -s x", 215, "Error parameter of -s"),
        ("info --help", 0, "Usage: npu-smi info"),
        ("set -t reset", 215, "\nThis command must input card id."),
        ("set -t device-share -i 0 -d 1", 0, "This device does not support"),
        ("upgrade -t mcu -i 0", 215, "\nThis command must input file."),
    ],
)
def test_failures_have_the_real_text_and_exit_code(blank, arguments, code, start):
    blank.ok("init")
    result = blank(f"smi {arguments}")
    assert (result.exit_code, result.stderr) == (code, "")
    assert result.stdout.startswith(start)


@pytest.mark.parametrize("preset", ["910b3", "a3", "910a", "310p3-duo", "310b4", "310"])
def test_every_query_answers_on_every_family_even_of_a_failing_chip(blank, preset):
    card = blank.json(f"init --preset {preset}")["devices"][0]["card"]
    kinds = "board usages memory common temp power health ecc proc-mem topo product".split()  # noqa: SIM905
    for codes in ({0}, {0, 187}):
        asked = [f"-t {kind} -i {card} {chip}" for kind in kinds for chip in ("", "-c 0")]
        results = [blank(f"smi info {query}") for query in [*asked, "", "-l", "-m"]]
        assert {result.exit_code for result in results} == codes
        assert all(result.stdout and "None" not in result.stdout for result in results)
        blank.ok("inject query-failure -i 0")
    assert "UNKNOWN" in results[-3].stdout


def test_health_and_ecc_show_a_fault_and_clearing_keeps_the_lifetime_counts(npu):
    npu.ok("job start train -i 3 --virtual")
    npu.ok("inject ecc-correctable -i 3 --count 7")
    npu.ok("inject ecc-uncorrectable -i 3")
    health = values(npu.ok("smi info -t health -i 3 -c 0"))
    assert health["Health Status"] == "Critical"
    assert health["Error Code"].split()[0] == "80E01801"
    for clearing in ("clear -t ecc-info", "set -t clear-ecc-info"):
        npu.ok("inject ecc-correctable -i 3 --count 7")
        assert values(npu.ok("smi info -t ecc -i 3"))["HBM Single Bit Error Count"] != "0"
        assert values(npu.ok(f"smi {clearing} -i 3"))["Status"] == "OK"
    ecc = values(npu.ok("smi info -t ecc -i 3"))
    assert ecc["HBM Single Bit Error Count"] == ecc["HBM Double Bit Error Count"] == "0"
    assert ecc["HBM Single Bit Aggregate Total Err Cnt"] == "21"
    assert ecc["HBM Double Bit Isolated Pages Count"] == "1"
    assert npu.device(3)["health"] == "Critical"


def test_a_reset_asks_and_then_takes_the_group_with_its_jobs(npu):
    npu.ok("job start bystander -i 6 --virtual")
    npu.ok("inject aicore-timeout -i 2")
    for answer in ("", "n\n", "yes\n"):
        refused = npu("smi set -t reset -i 2 -c 0", input=answer)
        assert refused.exit_code and values(refused.stdout)["Status"] == "Fail"
    assert npu.active(2) and npu.job("bystander")["state"] == "running"
    done = npu.ok("smi set -t reset -i 2 -c 0", input="Y\n")
    assert done.count("(Y/N)") == 1 and values(done)["Status"] == "OK"
    assert not npu.active(2) and npu.job("bystander")["state"] == "failed"


def test_a_card_of_two_asks_twice_and_goes_by_its_own_id(npu):
    npu.ok("init --preset 310p3-duo --clock manual --yes")
    npu.ok("inject aicore-timeout -i 3")
    assert npu("smi set -t reset -i 3 -c 0", input="y\ny\n").exit_code == 215
    assert npu("smi set -t reset -i 1792 -c 1", input="y\n").exit_code != 0
    assert npu.active(3)
    npu.ok("smi set -t reset -i 1792 -c 1", input="y\ny\n")
    assert not npu.active(3)


def test_an_upgrade_takes_effect_when_it_is_activated(npu, tmp_path):
    def version():
        return values(npu.ok("smi upgrade -b mcu -i 1"))["Version"]

    before = version()
    assert values(npu("smi upgrade -a mcu -i 1").stdout)["Status"] == "Fail"
    (corrupt := tmp_path / "bad.img").write_bytes(OLDER_FIRMWARE.read_bytes()[:-1])
    assert "checksum" in npu("smi upgrade -t mcu -i 1 -f", corrupt).stdout
    npu.ok("smi upgrade -t mcu -i 1 -f", OLDER_FIRMWARE)
    assert values(npu.ok("smi upgrade -q mcu -i 1"))["Progress(%)"] == "100"
    assert version() == before
    npu.ok("smi upgrade -a mcu -i 1")
    assert version() == npu.device(1)["firmware_version"] == "7.7.0.9.220"
    assert values(npu.ok("smi upgrade -q mcu -i 1"))["Progress(%)"] == "0"
    assert npu.device(0)["firmware_version"] == before


def test_a_lost_card_leaves_the_table_and_the_logic_ids_close_up(npu):
    npu.ok("inject card-drop -i 2")
    assert [upper[0] for upper, _ in chip_rows(npu.ok("smi info"))] == list("0134567")
    assert npu("smi info -t health -i 2").exit_code == 215
    assert values(npu.ok("smi info -l"))["Total Count"] == "7"
    rows = [line.split() for line in npu.ok("smi info -m").splitlines() if "910B3" in line]
    assert [(row[0], row[2]) for row in rows[1:3]] == [("1", "1"), ("3", "2")]


def test_a_device_that_another_container_holds_fails_every_command(npu, monkeypatch):
    npu.ok("inject device-busy -i 4")
    for arguments in ("info", "-v", "-h", "info -t board -i 0"):
        result = npu(f"smi {arguments}")
        assert result.exit_code == 172 and result.stdout.endswith("ret is -8020\n")
    monkeypatch.setenv("NPU_CONTAINER_CARDS", "5,6")
    npu.ok("smi info")


def test_a_hang_outlasts_a_timeout_and_ends_with_its_cure(npu):
    npu.ok("inject smi-hang -i 1")
    with npu.spawn("smi info") as hung:
        try:
            npu.ok("smi info -t health -i 0")
            npu.ok("info")
            time.sleep(1)
            assert hung.poll() is None
            npu.ok("repair fan -i 1")
            assert [cause["kind"] for cause in npu.json("inject --active")["causes"]] == [
                "smi-hang"
            ]
            npu.ok("reset -i 1 --yes")
            assert len(chip_rows(hung.communicate(timeout=30)[0])) == 8
        finally:
            hung.kill()


def test_help_is_the_real_program_s_however_it_is_asked_for(npu):
    assert npu.ok("smi --help") == npu.ok("smi -h")


def test_a_hang_with_an_end_lasts_that_long_in_wall_time(npu):
    npu.ok("inject smi-hang -i 1 --for 300ms")
    started = time.monotonic()
    npu.ok("smi info -t temp -i 1")
    assert time.monotonic() - started >= 0.3


def test_watch_scrolls_until_it_is_interrupted(blank):
    blank.ok("init --clock manual")
    with blank.spawn("smi info watch -i 2 -s am") as watching:
        try:
            assert watching.stdout.readline().split()[2:] == ["AI", "Core(%)", "Memory(%)"]
            assert watching.stdout.readline().split() == ["2", "0", "0", "5"]
            blank.ok("job start train -i 2 --virtual")
            assert ["2", "0", "90", "55"] in (line.split() for line in watching.stdout)
        finally:
            watching.send_signal(signal.SIGINT)
        assert "Traceback" not in watching.communicate(timeout=30)[1]


def test_a_name_is_the_kernel_s_and_cannot_forge_a_row(npu):
    npu.ok("job start -i 0 --virtual", "VLLM::EngineCore_0")
    npu.ok("job start -i 1 --virtual", "a|b\n| 7\x1b[2J")
    lines = npu.ok("smi info").splitlines()
    assert any("| VLLMEngineCor  " in line for line in lines)
    assert {len(line) for line in lines} == {98}
    assert all(line.isprintable() and line.count("|") <= 5 for line in lines)

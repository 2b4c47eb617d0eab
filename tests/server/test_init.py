import csv

import pytest

from npucli.catalog.chips import load_chip
from npucli.catalog.shipped import shipped_names
from tests.support import Npu, reference


@pytest.mark.parametrize("preset", shipped_names("servers"))
def test_every_preset_boots_and_runs_jobs_without_throttling(blank, preset):
    blank.ok(f"init --preset {preset.upper()} --busy --virtual --clock manual")
    blank.ok("clock advance 1d")
    assert all(device["aicore_percent"] for device in blank.json("info")["devices"])
    assert max(map(len, blank.ok("info").splitlines())) <= 80
    blank.ok("health")
    blank.ok("diag")
    blank.ok("check")


def test_the_chips_have_the_published_figures():
    with reference("timings", "chips.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 21
    for row in rows:
        chip = load_chip(row["chip"])
        cores, buffers = chip.cores, chip.buffers
        ours = (cores.ai_cores, cores.vector_cores, cores.ai_cpus, buffers.l2_bytes)
        ours += (
            buffers.l0a_bytes,
            buffers.l0b_bytes,
            buffers.l0c_bytes,
            buffers.l1_bytes,
            buffers.ub_bytes,
        )
        keys = "ai_core_cnt vector_core_cnt ai_cpu_cnt l2_size"
        keys += " l0_a_size l0_b_size l0_c_size l1_size ub_size"
        assert ours == tuple(int(row[key]) for key in keys.split()), row["chip"]
        # A real 910B4 runs at 1650 MHz, though its platform file says 1500.
        assert cores.clock_mhz in (int(row["cube_freq"]), 1650 * ("910B4" in row["chip"]))


def test_cards_with_two_chips(blank):
    devices = blank.json("init --preset 310p3-duo --devices 4")["devices"]
    assert [(d["card"], d["chip"]) for d in devices] == [(1536, 0), (1536, 1), (1792, 0), (1792, 1)]
    assert devices[0]["memory"]["total_bytes"] != devices[1]["memory"]["total_bytes"]
    assert devices[0]["power_w"] is None
    assert [d["id"] for d in blank.json("reset --card 1792 --chip-id 1 --yes")["devices"]] == [2, 3]
    assert "no network port" in blank.fails(2, "inject link-down -i 0")["message"]
    assert blank.json("inject ecc-uncorrectable -i 0")["injected"][0]["variant"] == "ddr"
    first, second = blank.json("init --preset a3 --devices 2 --yes")["devices"]
    assert 156 <= first["power_w"] <= 189
    assert second["power_w"] is None


def test_a_cold_server_has_no_firmware(blank):
    devices = blank.json("init --cold")["devices"]
    assert {(d["state"], d["firmware_version"]) for d in devices} == {("discovered", None)}


def test_init_over_a_server_needs_yes(npu):
    npu.ok("alloc 1G")
    npu.fails(2, "init")
    assert len(npu.json("mem list")["buffers"]) == 1
    npu.ok("init --yes")
    assert npu.json("mem list")["buffers"] == []


def test_the_default_state_makes_itself_and_a_named_one_does_not(blank, monkeypatch):
    default = Npu(blank.state, "--json")
    assert len(default.json("info")["devices"]) == 8
    assert blank.fails(8, "info")["code"] == "state_missing"
    monkeypatch.setenv("NPU_STATE", str(blank.state))
    default.fails(8, "alloc 1G")
    assert not blank.state.exists()


def test_a_server_and_a_chip_of_ones_own_are_copied_into_the_state(blank, tmp_path):
    (tmp_path / "big.toml").write_text(
        'extends = "910B3"\nname = "big"\n[memory]\ncapacity = "128G"\n'
    )
    config = (
        '\ufeffChip = "big.toml"\r\n[[device]]\r\ncard = 4\r\n[[device]]\r\nmemory = "96 GB"\r\n'
    )
    (tmp_path / "lab.toml").write_text(config, newline="")
    blank.ok("init --config", tmp_path / "lab.toml")
    (tmp_path / "big.toml").unlink()
    devices = blank.json("info")["devices"]
    assert [(d["name"], d["card"], d["memory"]["total_bytes"] >> 30) for d in devices] == [
        ("big", 4, 128),
        ("big", 5, 96),
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('chip = "910B3"\ndevises = 2', "line 2, devises: unknown key. Did you mean 'devices'?"),
        ('chip = "910B3"\ndevices = "two"', "line 2, devices: expected `int`"),
        ('chip = "910B3"\ndevices = 0', "line 2"),
        ("devices = 2", "lacks the key `chip`"),
        ('chip = "910B3', "not valid TOML"),
        ('chip = "910B3"\n[[device]]\n[[device]]\nmemory = "lots"', "line 4, device[2].memory"),
        ('chip = "910B3"\n[[device]]\nmemory = "1G"', "system memory must be less"),
        ('chip = "910B3"\ndevice = [{card = 1}, {card = 1}]', "card 1 has room for 1"),
        ('extends = "bad.toml"', "never lead back"),
    ],
)
def test_a_bad_config_is_explained_and_makes_nothing(blank, tmp_path, text, said):
    (tmp_path / "bad.toml").write_text(text)
    error = blank.fails(2, "init --config", tmp_path / "bad.toml")
    assert said in f"{error['message']} {error['hint']}"
    assert not blank.state.exists()

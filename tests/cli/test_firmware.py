import pytest

OLDER, CURRENT = "7.7.0.9.220", "7.8.0.6.201"


def pack(npu, folder, **changes):
    keys = {
        "kind": "main",
        "version": "9.0",
        "chips": ["910B3"],
        "oldest_driver": "25.0",
        "drivers_below": "26.0",
    }
    manifest = folder / "mine.toml"
    manifest.write_text("".join(f"{key} = {value!r}\n" for key, value in (keys | changes).items()))
    npu.ok("fw pack", manifest)
    return folder / "mine.img"


def test_a_device_goes_round_its_lifecycle(npu):
    npu.ok("alloc 1G -i 2")
    npu.fails(2, "close -i 2")
    npu.ok("close -i 2 --yes")
    closed = npu.device(2)
    assert (closed["state"], closed["firmware_version"]) == ("uninitialized", None)
    assert closed["memory"]["used_bytes"] == closed["memory"]["system_bytes"]
    assert "npu fw-load -i 2" in npu.fails(5, "alloc 1G -i 2")["hint"]
    (loaded,) = npu.json("fw-load -i 2")["devices"]
    assert (loaded["result"], loaded["version"], loaded["attempts"]) == ("loaded", CURRENT, 1)
    steps = [e["message"] for e in npu.json("log -i 2")["entries"] if e["name"] == "state"]
    assert steps[1:] == ["uninitialized -> discovered", "discovered -> loading", "loading -> ready"]
    npu.ok("alloc 1G -i 2")


def test_devices_load_in_parallel_and_only_once(npu):
    npu.ok("close -i all --yes")
    one = npu.json("fw-load -i 0")["simulated_s"]
    rest = npu.json("fw-load -i all")
    assert rest["simulated_s"] == one > 1
    assert [d["result"] for d in rest["devices"]] == ["already-loaded"] + ["loaded"] * 7
    assert npu.json("fw-load -i all")["simulated_s"] == 0


def test_microcode_needs_the_main_firmware_and_enables_bf16(npu):
    npu.ok("close -i 0 --yes")
    assert npu.fails(6, "fw-load 1.0.0 -i 0")["code"] == "no_main_firmware"
    npu.ok(f"fw-load {CURRENT} -i 0")
    assert npu.device(0)["features"] == []
    npu.ok("fw-load 1.0.0 -i 0")
    assert npu.device(0)["features"] == ["bf16"]


def test_an_image_of_ones_own_loads_and_rolls_back(npu, tmp_path):
    assert npu.fails(6, "fw rollback -i 0")["code"] == "no_previous"
    (tmp_path / "blob").write_bytes(b"payload")
    image = pack(npu, tmp_path, payload="blob")
    assert b"payload" in image.read_bytes()
    assert npu.json("fw inspect", image)["version"] == "9.0"
    npu.ok("fw-load -i 0", image)
    assert npu.device(0)["firmware_version"] == "9.0"
    npu.ok("fw rollback -i 0")
    assert npu.device(0)["firmware_version"] == CURRENT


@pytest.mark.parametrize(
    ("changes", "code"),
    [({"chips": ["310P"]}, "wrong_chip"), ({"oldest_driver": "25.6"}, "wrong_driver")],
)
def test_an_image_for_something_else_is_refused_untouched(npu, tmp_path, changes, code):
    before = npu.json("info")
    assert npu.fails(6, "fw-load -i 0", pack(npu, tmp_path, **changes))["code"] == code
    assert npu.json("info") == before


def test_no_damaged_image_reaches_the_device(npu, tmp_path):
    good, before = pack(npu, tmp_path).read_bytes(), npu.json("info")
    flipped = [good[:n] + bytes([good[n] ^ 1]) + good[n + 1 :] for n in range(0, len(good), 13)]
    for damaged in [b"", good[:10], good[:-1], good + b"\0", *flipped]:
        (tmp_path / "bad.img").write_bytes(damaged)
        npu.fails(6, "fw-load -i 0", tmp_path / "bad.img")
    assert npu.json("info") == before


def test_each_devices_result_is_printed_when_one_fails(npu):
    npu.ok("inject fw-load-failure -i 1")
    npu.ok("inject fw-load-failure -i 2 --count 2")
    result = npu(f"fw-load {OLDER} -i 0-2 --json")
    assert (result.exit_code, result.error["code"]) == (6, "load_failed")
    outcomes = [(d["result"], d["attempts"]) for d in result.json["devices"]]
    assert outcomes == [("loaded", 1), ("failed", 3), ("loaded", 3)]


def test_a_failed_load_leaves_a_bootable_image(npu):
    npu.ok("inject fw-load-failure -i 0")
    npu.fails(6, f"fw-load {OLDER} -i 0")
    npu.ok("reset -i 0 --yes")
    device = npu.device(0)
    assert (device["state"], device["health"], device["firmware_version"]) == (
        "ready",
        "OK",
        CURRENT,
    )


def test_a_device_at_work_is_not_reloaded(npu):
    npu.ok("job start train -i 0 --virtual")
    npu.fails(5, f"fw-load {OLDER} -i 0")
    npu.fails(5, "close -i 0 --yes")
    assert npu.job("train")["state"] == "running"


def test_an_upgrade_works_firmware_first_and_not_driver_first(npu):
    npu.ok(f"fw-load {OLDER} -i all")
    npu.ok(f"fw-load {CURRENT} -i 0")
    npu.ok("set driver-version 26.1.1")
    assert (npu.active(0), npu.active(1)) == (set(), {"FIRMWARE_MISMATCH"})
    npu.ok("fw-load -i all")
    npu.ok("health")


MICROCODE = """kind = "microcode"
version = "2.0"
chips = ["A2"]
enables = ["bf16"]
oldest_driver = "25.2"
"""


@pytest.mark.parametrize(
    ("old", "new", "hint"),
    [
        ("kind =", "kind\xa0=", "no-break space"),
        ('"microcode"', "\u201cmicrocode\u201d", "quotation mark"),
        ("kind =", "```toml\nkind =", "Markdown"),
        ('"25.2"', "25.2", "in quotes"),
        ('"25.2"', '"v25"', 'like "25.5.1"'),
    ],
)
def test_a_pasted_manifest_is_refused_with_the_cause(blank, tmp_path, old, new, hint):
    (path := tmp_path / "m.toml").write_text(MICROCODE.replace(old, new), encoding="utf-8")
    assert hint in blank.fails(2, "fw pack", path)["hint"]


def test_packing_reads_any_case_warns_of_unknown_chips_and_overwrites_no_input(blank, tmp_path):
    blank.ok("init --clock manual")
    (payload := tmp_path / "m.bin").write_bytes(b"code")
    text = MICROCODE.replace("bf16", "BF16").replace('"A2"', '"a2", "910B33"')
    (path := tmp_path / "m.toml").write_text(text + 'payload = "m.bin"\n')
    assert "Did you mean '910B3'" in blank("fw pack", path).stderr
    assert blank.json("fw-load -i 0", tmp_path / "m.img")["devices"][0]["result"] == "loaded"
    for kept in (payload, blank.state):
        blank.fails(2, "fw pack", path, "-o", kept)


@pytest.mark.parametrize(
    ("running", "result"), [("7.7.0.9.220", "loaded"), ("7.8.0.6.201", "already-loaded")]
)
def test_without_an_image_an_older_one_is_replaced_by_the_drivers_own(npu, running, result):
    npu.ok(f"fw-load {running} -i 0")
    [device] = npu.json("fw-load -i 0")["devices"]
    assert (device["result"], device["version"]) == (result, "7.8.0.6.201")

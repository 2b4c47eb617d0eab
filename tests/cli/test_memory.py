import base64
import os
import subprocess

import pytest

from npucli.units import GIB, MIB


def address(npu, size):
    made = npu.json(f"alloc {size}")
    return made["handle"], int(made["address"], 16)


def test_alloc_prints_only_the_handle_and_free_returns_the_memory(npu):
    before = npu.device(0)["memory"]
    (handle,) = npu.ok("alloc 4G -i 0").splitlines()
    assert npu.device(0)["memory"]["used_bytes"] == before["used_bytes"] + 4 * GIB
    assert [b["handle"] for b in npu.json("free", handle)["freed"]] == [handle]
    assert npu.device(0)["memory"] == before


@pytest.mark.parametrize(
    ("text", "size", "reserved"),
    [
        ("1", 1, 512),
        ("4096", 4096, 4096),
        ("1M", MIB, MIB),
        ("1048577", MIB + 1, 2 * MIB),
        ("1.5GiB", 3 * GIB // 2, 3 * GIB // 2),
        ("2gb", 2 * GIB, 2 * GIB),
        ("2 GB", 2 * GIB, 2 * GIB),
    ],
)
def test_sizes_and_rounding(npu, text, size, reserved):
    made = npu.json("alloc", text)
    assert (made["size_bytes"], made["reserved_bytes"]) == (size, reserved)


@pytest.mark.parametrize(
    "text", ["0", "-1", "", "lots", "1.5", "1e9", "4 G B", "9" * 30, "nan", "４G"]
)
def test_a_bad_size_changes_nothing(npu, text):
    before = npu.json("mem map")
    npu.fails(2, "alloc --", text)
    assert npu.json("mem map") == before


def test_the_smallest_hole_wins_and_the_lowest_on_a_tie(npu):
    blocks = [address(npu, size) for size in ("8M", "2M", "4M", "2M", "4M", "2M")]
    npu.ok("free", *(blocks[n][0] for n in (0, 2, 4)))
    assert [address(npu, "4M")[1] for _ in range(3)] == [blocks[n][1] for n in (2, 4, 0)]


def test_out_of_memory_says_whether_full_or_fragmented_and_who_holds_it(npu):
    first, _ = address(npu, "25G")
    npu.ok("alloc 10G --name wedge")
    full = npu.fails(4, "alloc 40G")
    assert "full" in full["message"]
    assert "wedge 10 GiB" in full["message"]
    assert full["acl_code"] == 207001
    npu.ok("free", first)
    assert "fragmented" in npu.fails(4, "alloc 40G")["message"]
    assert npu.json("mem map -i 0")["devices"][0]["fragmentation"] == pytest.approx(0.49, abs=0.01)


def test_freeing_twice_is_an_error_that_changes_nothing(npu):
    gone, live = (address(npu, "1G")[0] for _ in range(2))
    npu.ok("free", gone)
    before = npu.json("mem map")
    assert "already been freed" in npu.fails(3, "free", live, gone)["message"]
    npu.fails(3, "free", live, live)
    npu.fails(3, "free nonsense")
    assert npu.json("mem map") == before


def test_free_all_needs_devices_and_leaves_jobs_their_memory(npu):
    npu.ok("job start train -i 0 --virtual")
    npu.ok("alloc 1G -i 0")
    npu.ok("alloc 1G -i 1")
    npu.fails(2, "free --all")
    assert len(npu.json("free --all -i 0")["freed"]) == 1
    job_buffer, _ = npu.json("mem list")["buffers"]
    assert "job kill" in npu.fails(5, "free", job_buffer["handle"])["hint"]


def test_buffers_hold_real_bytes_only_where_written(npu, tmp_path):
    handle, _ = address(npu, "60G")
    data = os.urandom(200_000)
    npu.ok(f"mem write {handle} --offset {50 * GIB - 7}", input=data)
    read = npu(f"mem read {handle} --offset {50 * GIB - 10} --size {len(data) + 6}")
    assert read.stdout_bytes == bytes(3) + data + bytes(3)
    as_json = npu.json(f"mem read {handle} --offset {50 * GIB - 7} --size 9")
    assert base64.b64decode(as_json["data_base64"]) == data[:9]
    npu.ok(f"mem read {handle} --offset {50 * GIB - 7} --size 5 -o", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == data[:5]
    assert npu.state.stat().st_size < MIB


def test_a_new_buffer_never_shows_an_old_ones_bytes(npu):
    handle, where = address(npu, "1K")
    npu.ok("mem write", handle, input=b"secret")
    npu.ok("free", handle)
    handle, same = address(npu, "1K")
    assert (same, npu("mem read", handle).stdout_bytes) == (where, bytes(1024))


def test_access_past_the_end_is_refused(npu):
    handle, _ = address(npu, "100")
    npu.fails(2, f"mem write {handle} --offset 98", input=b"abc")
    npu.fails(2, f"mem read {handle} --size 101")
    assert npu("mem read", handle).stdout_bytes == bytes(100)


def test_the_on_chip_tier_evicts_the_least_important(npu):
    for name, priority in (("low", 6), ("high", 9), ("plain", 5), ("new", 7), ("late", 6)):
        npu.ok(f"alloc 80M --name {name} --priority {priority}")
    tiers = {b["name"]: b["tier"] for b in npu.json("mem list")["buffers"]}
    assert [name for name, tier in tiers.items() if tier == "on_chip"] == ["high", "new"]
    npu.ok("check")


def test_a_long_list_has_every_buffer(npu):
    with npu.server() as server:
        for _ in range(600):
            server.memory.allocate(0, 512)
    assert len(npu.ok("mem list").splitlines()[2:]) == 600


def test_a_handle_named_twice_frees_nothing_and_says_so(npu):
    handle = npu.ok("alloc 1M").strip()
    assert "nothing was freed" in npu.fails(3, "free", handle, handle)["message"]
    npu.ok("free", handle)


def test_freeing_is_not_advised_where_it_could_not_help(npu):
    npu.ok("alloc 40G")
    assert "free some" in npu.fails(4, "alloc 40G")["hint"]
    assert "with every buffer freed" in npu.fails(4, "alloc 64G")["hint"]


def test_mem_write_reads_no_more_than_the_buffer_holds(npu):
    handle = npu.ok("alloc 1M").strip()
    with npu.spawn(f"--json mem write {handle}", stdin=subprocess.PIPE) as process:
        # The input never ends, so only a refusal that comes early comes at all.
        process.stdin.write("x" * ((1 << 20) + 1))
        process.stdin.flush()
        assert process.wait(30) == 2
        assert "out_of_bounds" in process.stderr.read()

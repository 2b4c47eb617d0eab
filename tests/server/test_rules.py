"""The rules of the simulation, over random sequences of commands and faults."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npucli.catalog.faults import load_fault
from npucli.catalog.shipped import shipped_names
from tests.support import Npu

KINDS = [
    f"{name} --variant {v.name}"
    for name in shipped_names("faults")
    for v in load_fault(name).variant
]
KINDS = [kind for kind in KINDS if "slow" not in kind and "smi-hang" not in kind]
KINDS += ["80C98009", "80E18005", "80818C05", "81078603", "0x0020000400000001"]
REMEDIES = [
    "reset --yes --force",
    "isolate",
    "isolate --undo",
    "repair fan",
    "repair link",
    "repair card --yes --force",
    "close --yes --force",
    "fw-load",
    "fw rollback",
    "set power-cap 200",
    "set core-mask 3",
    "set ecc off",
    "errors clear",
    "diag --stress",
    "alloc 3G",
    "alloc 600",
    "free --all",
    "job start extra --virtual --memory 1G --steps 500",
    "job restart serve-0",
]
FORMS = ["", "", "--after 90s", "--for 3m", "--after 7m --for 45s", "--permanent", "--count 3"]

device = st.integers(0, 3)
steps = st.lists(
    st.tuples(
        st.one_of(
            st.builds(
                "inject {} {} -i {}".format, st.sampled_from(KINDS), st.sampled_from(FORMS), device
            ),
            st.builds("{} -i {}".format, st.sampled_from(REMEDIES), device),
            st.sampled_from(["reboot --yes", "job restart pretrain", "job kill finetune"]),
        ),
        # The time that passes after it, in parts.
        st.lists(st.integers(1, 400_000), max_size=3),
    ),
    min_size=3,
    max_size=8,
)


def server(folder, name, seed):
    npu = Npu(Path(folder) / name)
    npu.json(f"init --devices 4 --busy --virtual --clock manual --seed {seed}")
    return npu


def everything(npu):
    """All that can be seen, less the log's record of how the clock was advanced."""
    log = npu.json("log -n 100000")["entries"]
    timeline = [{**entry, "number": 0} for entry in log if entry["name"] != "clock-advance"]
    views = ("info", "errors", "job list", "mem map", "inject --active")
    nodes = npu.json("nodes")["nodes"]
    return (
        [npu.json(f"{view} --node {n['name']}") for n in nodes for view in views],
        nodes,
        timeline,
    )


def check_rules(seed, script):
    with tempfile.TemporaryDirectory() as folder:
        leaping, stepping = (server(folder, name, seed) for name in ("leaping", "stepping"))
        for command, parts_ms in script:
            # Rule 4: the same seed and commands give the same output.
            assert leaping(f"--json {command}") == stepping(f"--json {command}")
            # Rule 2: one step equals many, and looking between them changes nothing.
            leaping.ok(f"clock advance {sum(parts_ms)}ms")
            for part_ms in parts_ms:
                stepping.ok(f"clock advance {part_ms}ms")
                stepping.json("info")
                stepping("health --json")
            assert stepping.json("check")["problems"] == []
        assert everything(leaping) == everything(stepping)


@settings(max_examples=12)
@given(st.integers(0, 99), steps)
def test_steps_and_reads_change_nothing_and_a_seed_replays(seed, script):
    check_rules(seed, script)


@pytest.mark.slow
@settings(max_examples=80)
@given(st.integers(0, 99), steps)
def test_the_same_at_length(seed, script):
    check_rules(seed, script)


def test_an_hour_equals_sixty_minutes(tmp_path):
    leaping, stepping = server(tmp_path, "leaping", 1), server(tmp_path, "stepping", 1)
    for npu in (leaping, stepping):
        for fault in ("overheat -i 3", "link-flap -i 0", "memory-leak -i 2"):
            npu.json(f"inject {fault}")
    leaping.ok("clock advance 1h")
    for _ in range(60):
        stepping.ok("clock advance 1m")
        stepping.json("info")
    assert everything(leaping) == everything(stepping)


def test_another_seed_gives_other_chance(tmp_path):
    maps = []
    for seed in (1, 2):
        npu = server(tmp_path, str(seed), seed)
        npu.json("inject ecc-uncorrectable -i 3")
        maps.append(npu.json("mem map -i 3"))
    assert maps[0] != maps[1]

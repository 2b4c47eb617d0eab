"""Tuning finds the best that the model allows."""

import random

import pytest

from npucli.compiler.codegen import Conditions, Tiling
from npucli.compiler.options import Options
from npucli.compiler.targets import Target, open_target
from npucli.errors import BadInput
from npucli.profiler.placement import Placed, Placement
from npucli.profiler.profile import profile
from tests.compiler.codegen.kernels import CHIPS


def random_target(rng):
    m, n, k = (int(2 ** rng.uniform(2, 9.5)) for _ in range(3))
    side, channels = rng.choice([7, 14, 30]), rng.choice([3, 32, 80])
    return rng.choice(
        [
            Target("matmul", operands=[(m, k), (k, n)]),
            Target("matmul+gelu", operands=[(m, k), (k, n)]),
            Target("matmul+softmax", operands=[(m, k), (k, n)]),
            Target("conv+relu", operands=[(1, channels, side, side), (48, channels, 3, 3)]),
        ]
    )


@pytest.mark.parametrize("seed", range(12))
def test_it_never_loses_to_a_hand_tiling_or_to_masked_cores(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    chip, source = rng.choice(list(CHIPS.values())), open_target(random_target(rng))
    whole, rivals = Placement.of_chip(chip), []
    model = Placed.of(source, whole, Options()).model
    for count in range(1, chip.cores.ai_cores + 1):
        rivals.append(model.schedule(Conditions(chip, cores=tuple(range(count)))).time_us)
    for _ in range(30):
        groups = rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 2, 5])
        m, n, k = (16 * int(2 ** rng.uniform(0, 4.2)) for _ in range(3))
        tiling = Tiling(m * groups[0], n * groups[1], k, *groups)
        try:
            rivals.append(Placed.of(source, whole, Options(tiling=tiling)).time_us)
        except BadInput as error:
            assert error.code == "tiling_overflow"

    monkeypatch.setenv("NPU_TUNINGS", str(tmp_path / "tunings.json"))
    tuned = profile(source, whole, tune=True, advice=False)
    assert tuned.time_ms <= round(min(rivals) / 1e3, 6)
    assert profile(source, whole, advice=False).time_ms == tuned.time_ms, "it was not kept"

"""A whole drill, as one command."""

from npucli.catalog.shipped import shipped_names
from tests.benchmarks.harness import NPU, against_floor


def measure(folder):
    drills = [
        against_floor(
            f"the slowest drill with its solution ({name})",
            [NPU, "drill", "run", name, "--solution"],
            15,
            rounds=3,
        )
        for name in shipped_names("drills")
    ]
    yield max(drills, key=lambda figure: figure.value)

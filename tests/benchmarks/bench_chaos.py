"""Chaos: a year of a large fleet, and how the cost grows with nodes and with days."""

from tests.benchmarks.harness import NPU, Figure, against_floor, medians, peak_megabytes


def chaos(options):
    return [NPU, "chaos", *options.split()]


def measure(folder):
    year = chaos("--nodes 1000 --days 365")
    yield against_floor("a year of chaos on 1,000 nodes", year, 600, rounds=1)
    yield Figure("its peak memory", peak_megabytes(year), 1000, "MB")
    one_job = [*year, "--job-nodes", "960"]
    yield against_floor("the same, with one job on 960 of them", one_job, 600, rounds=1)
    yield against_floor("30 days of chaos on a lone server", chaos("--seed 7"), 80, rounds=3)
    for name, small, large in (
        ("1,000 nodes, from 100", "--nodes 100 --days 365", "--nodes 1000 --days 365"),
        ("3,650 days of 100 nodes, from 365", "--nodes 100 --days 365", "--nodes 100 --days 3650"),
        ("300 days of a lone server, from 30", "--seed 7", "--seed 7 --days 300"),
    ):
        small_s, large_s = medians(chaos(small), chaos(large), rounds=2)
        yield Figure(f"chaos: {name}", large_s / small_s, 12, f"{large_s:.1f} s / {small_s:.2f} s")

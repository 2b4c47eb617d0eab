from tests.benchmarks.bench_everything import without_a_case


def test_every_command_has_a_case_in_the_benchmark():
    assert without_a_case() == []

"""The shipped figures against the measurements that they were fitted to."""

from statistics import median

import pytest

from npucli.catalog.frameworks import load_frameworks
from tests.support import reference
from tools.llm_accuracy.cases import memory_cases, serving_cases, training_cases
from tools.llm_accuracy.scoring import predicted, scores

MEDIANS = {
    "cache tokens": 5,
    "static batch, graph mode": 5,
    "static batch, eager mode": 10,
    "time per token under a rate": 10,
    "time per token on several chips": 20,
    "training throughput": 9,
}


@pytest.mark.slow
def test_the_median_errors_stay_within_their_targets():
    folder, shipped = reference("llm"), load_frameworks()
    found = predicted([*memory_cases(folder), *serving_cases(folder)], shipped.serving)
    found += predicted(list(training_cases(folder)), shipped.training)
    by_kind = {score.kind: score for score in scores(found)}
    assert [by_kind[kind] for kind, most in MEDIANS.items() if by_kind[kind].median > most] == []
    assert by_kind["cache tokens"].worst <= 10


@pytest.mark.slow
def test_the_notes_on_how_far_to_trust_a_load_are_true():
    found = predicted(list(serving_cases(reference("llm"))), load_frameworks().serving)

    def ratios(kind, belongs):
        return [ours / case.measured for case, ours in found if kind in case.kind and belongs(case)]

    recent = ratios("saturated", lambda case: case.source != "gpustack")
    assert 0.85 <= min(recent) <= max(recent) <= 1.15
    assert 2 < max(ratios("saturated", lambda case: case.source == "gpustack")) <= 3
    first = ratios("first token", lambda case: "A3B" in case.model or "Kimi" in case.model)
    assert 2 <= 1 / median(first) <= 3

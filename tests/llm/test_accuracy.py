"""The shipped figures against the measurements that they were fitted to."""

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

"""Promises 7, 8, 10 and 11: exactly what changed is rerun. `make soak` tries many more seeds."""

import pytest

from tests.support.random_pipelines import Trial

SLOW_SEEDS = [pytest.param(seed, marks=pytest.mark.slow) for seed in (2, 3)]


@pytest.mark.parametrize("seed", [0, 1, *SLOW_SEEDS])
def test_edits_give_what_a_run_from_nothing_would(quick_path, seed):
    tally = Trial(quick_path, seed).play(rounds=6)
    print(tally)
    assert tally["ran"]

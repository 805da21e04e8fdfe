"""Promises 7 and 8: exactly what changed is run again. `make soak` tries many more seeds."""

import pytest

from tests.support.random_pipelines import Trial


@pytest.mark.parametrize("seed", range(4))
def test_edits_give_what_a_run_from_nothing_would(quick_path, seed):
    assert Trial(quick_path, seed).play(rounds=6)["ran"]

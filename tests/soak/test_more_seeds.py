"""`make soak`: the seeded tests of `make test`, with more examples."""

from collections import Counter

from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from tests.integration import test_engine
from tests.integration.test_interleavings import Machine
from tests.support.random_pipelines import Trial


def test_random_pipelines(quick_path):
    tally = Counter()
    for seed in range(100, 130):
        (quick_path / str(seed)).mkdir()
        tally.update(Trial(quick_path / str(seed), seed).play(rounds=8))
    print(dict(tally))
    assert all(tally.values())


def test_the_engine():
    examples = settings(max_examples=300, stateful_step_count=40)
    run_state_machine_as_test(test_engine.Machine, settings=examples)


def test_interleavings():
    run_state_machine_as_test(Machine, settings=settings(max_examples=400, stateful_step_count=50))

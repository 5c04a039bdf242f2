"""Random histories of commits, crashes and restarts keep P1 to P9."""

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from txcommit.testing.histories import Histories

QUICK = settings(
    max_examples=20,
    stateful_step_count=25,
    deadline=None,
    database=None,
    # Shrinking a failure takes many minutes.
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.parametrize("number", range(2))
def test_histories_keep_every_promise(number):
    run_state_machine_as_test(seed(number)(lambda: Histories()), settings=QUICK)

"""Every scenario keeps every promise, over at least 20,000 distinct crash states."""

import json
import os
import re
from dataclasses import replace

import pytest
from click.testing import CliRunner

from txcommit.testing import Effort, Report, explore
from txcommit.testing.__main__ import main
from txcommit.testing.catalogue import SCENARIOS

EFFORT = Effort(
    faults=0.007,
    meddling=0.002,
    crashes_after=0.02,
    second_crashes=0.002,
    subsets=4,
    power_cuts=0.04,
)
SHARDS = 12
# It alone takes a fifth of the time. Its barrier has a mutant, and the long run has all of it.
ONLY_IF_LONG = "enough files for two threads"


@pytest.mark.parametrize("shard", range(SHARDS))
def test_no_crash_fault_or_race_breaks_a_promise(request, shard, tmp_path_factory):
    report = Report()
    for seed, (name, scenario) in list(enumerate(SCENARIOS.items()))[shard::SHARDS]:
        if name != ONLY_IF_LONG or request.config.getoption("long"):
            report.add(explore(scenario, EFFORT, seed=seed))
    assert report.faults and report.meddlings

    # Shards pass through some of the same states, so the last one to finish counts their union.
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "crash-states"
    shared.mkdir(exist_ok=True)
    (draft := shared / f"{shard}.draft").write_text(json.dumps(list(report.states)))
    draft.replace(draft.with_suffix(".json"))
    if len(finished := list(shared.glob("*.json"))) == SHARDS:
        states = {state for each in finished for state in json.loads(each.read_text())}
        print(f"{len(states):,} distinct crash states")
        assert len(states) >= 20_000


def test_a_seed_replays_exactly():
    def run(seed):
        return explore(replace(SCENARIOS["save"]), EFFORT, seed=seed)

    assert run(1) == run(1) != run(2)


def test_the_long_run_reports_its_count():
    result = CliRunner().invoke(main, ["--states", "1", "--scenario", "save a new file"])
    assert result.exit_code == 0
    assert re.match(r"seed 0: \d+ distinct crash states.*\nNo promise was broken", result.output)

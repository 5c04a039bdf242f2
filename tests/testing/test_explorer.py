"""Every scenario keeps every promise, over at least 20,000 distinct crash states."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import txcommit
from txcommit.testing import Effort, Report, Scenario, Violation, explore
from txcommit.testing.__main__ import main
from txcommit.testing.catalogue import SCENARIOS

EFFORT = Effort(faults=0.01, meddling=0.003, crashes_after=0.03, second_crashes=0.005, subsets=25)
SHARDS = 12
TWO_FILES = {"/work/a": b"old", "/work/b": b"old"}


@pytest.mark.parametrize("shard", range(SHARDS))
def test_no_crash_fault_or_race_breaks_a_promise(shard, tmp_path_factory):
    report = Report()
    for seed, scenario in list(enumerate(SCENARIOS.values()))[shard::SHARDS]:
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


def test_the_documented_example_runs(capsys):
    page = (Path(__file__).parents[2] / "docs/testing.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert len([line for line in example.splitlines() if line]) <= 10
    exec(example, {})
    assert re.match(r"[1-9][\d,]{2,} distinct crash states", capsys.readouterr().out)


def save_one_by_one(fs):
    for path in TWO_FILES:
        txcommit.save(path, b"new", state_dir="/state", fs=fs)


def overwrite(fs):
    file = fs.open_file(fs.open_path("/work"), "a", write=True)
    fs.truncate(file, 0)
    fs.write(file, b"new")
    fs.sync([file])


def never_sync(fs):
    fs.write(fs.open_file(fs.open_path("/work"), "a", write=True), b"new")


def commit_both(fs):
    with txcommit.transaction("/work", state_dir="/state", fs=fs) as tx:
        tx.write("a", b"new")
        tx.write("b", b"new")


@pytest.mark.parametrize(
    ("scenario", "promise"),
    [
        (Scenario(save_one_by_one, TWO_FILES), "P1"),
        (Scenario(overwrite, TWO_FILES), "P2"),
        (Scenario(never_sync, TWO_FILES), "P3"),
        (Scenario(commit_both, TWO_FILES, key="never passed on"), "P7"),
        (Scenario(commit_both, TWO_FILES, restart=lambda fs: None), "tidy"),
    ],
    ids=["two commits", "torn", "unsynced", "key dropped", "no recovery at start-up"],
)
def test_a_hosts_own_mistake_is_found_and_named(scenario, promise):
    with pytest.raises(Violation) as caught:
        explore(scenario, Effort(faults=0, meddling=0, second_crashes=0))
    assert caught.value.promise == promise


def test_a_seed_replays_exactly():
    def run(seed):
        return explore(replace(SCENARIOS["save"]), EFFORT, seed=seed)

    assert run(1) == run(1) != run(2)


def test_the_long_run_reports_its_count():
    result = CliRunner().invoke(main, ["--states", "1", "--scenario", "save a new file"])
    assert result.exit_code == 0
    assert re.match(r"seed 0: \d+ distinct crash states.*\nNo promise was broken", result.output)

"""What a host author meets: real mistakes are found, and correct hosts raise no alarm."""

import os
import re
from pathlib import Path

import pytest

import txcommit
from txcommit.testing import Effort, Platform, Scenario, Violation, explore

QUICK = Effort(faults=0.01, meddling=0.003, crashes_after=0.03, second_crashes=0.005, subsets=2)
TWO_FILES = {"/work/a": b"old", "/work/b": b"old"}


def test_the_documented_example_runs(capsys, monkeypatch):
    light = Effort(faults=0.005, meddling=0.001, second_crashes=0, subsets=0, power_cuts=0.02)
    monkeypatch.setattr("txcommit.testing.explore", lambda scenario: explore(scenario, light))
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


def read(fs):
    return txcommit.read("/work/a", state_dir="/state", fs=fs).text


def lose_an_update(fs):
    txcommit.save("/work/a", read(fs) + "more", state_dir="/state", fs=fs)


LOST_UPDATE = Scenario(lose_an_update, TWO_FILES, restart=read)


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


def test_a_write_between_a_hosts_read_and_its_blind_save_is_found_by_default():
    with pytest.raises(Violation, match="bytes are nowhere"):
        explore(LOST_UPDATE)


async def commit_in_a_thread(fs):
    tx = txcommit.transaction("/work", state_dir="/state", fs=fs)
    tx.write("a.csproj", b"new")
    await tx.commit_async(key="k")


def wrap_errors(fs):
    try:
        commit_both(fs)
    except txcommit.TxCommitError as error:
        raise RuntimeError("The host's own.") from error


def redo_a_stale_edit(fs):
    def edit():
        with txcommit.transaction("/work", state_dir="/state", fs=fs) as tx:
            document = tx.read("a")
            tx.write("a", document.data if b"theirs" in document.data else b"new")
            tx.write("c", b"new")

    try:
        edit()
    except txcommit.Conflict as error:
        if error.preserved or error.details.get("changes") != {"a": "modified"}:
            raise
        edit()


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario(commit_in_a_thread, {Path("a.csproj"): "old"}, key="k"),
        Scenario(wrap_errors, TWO_FILES, workspace="/work/"),
        Scenario(redo_a_stale_edit, TWO_FILES),
    ],
    ids=["async", "own errors", "retry after a conflict"],
)
def test_a_correct_host_raises_no_false_alarm(scenario):
    report = explore(scenario, QUICK)
    assert report.faults and report.meddlings


def save_with(state_dir="/state", data=lambda: b"new"):
    return lambda fs: txcommit.save("/work/a", data(), state_dir=state_dir, fs=fs)


def commit_below(fs):
    with txcommit.transaction("/work/d", state_dir="/state", fs=fs) as tx:
        tx.write("a", b"new")


@pytest.mark.parametrize(
    ("run", "advice"),
    [
        (lambda: explore(Scenario(lambda fs: None, key="k")), "pass `fs=`"),
        (lambda: explore(Scenario(save_with(data=lambda: b"old"), TWO_FILES)), "must commit"),
        (lambda: explore(Scenario(save_with("/elsewhere"))), "state_dir='/state'"),
        (lambda: explore(Scenario(save_with(data=lambda: os.urandom(8)))), "the same each time"),
        (lambda: explore(Scenario(commit_below, {"d/a": ""})), "workspace='/work/d'"),
        (lambda: explore(Scenario(save_with()), Effort(only="typo")), "No event matches"),
        (lambda: Scenario(commit_both, workspace="/project"), "below"),
        (lambda: Scenario(commit_both, platform="windows"), "LINUX"),
        (lambda: Platform(lacks={"exchnage"}), "exchange"),
        (lambda: Effort(faults=-1), "0 to 1"),
    ],
)
def test_a_scenario_that_would_prove_nothing_is_refused(run, advice):
    with pytest.raises(txcommit.InvalidConfig, match=advice):
        run()


def test_an_event_pasted_from_a_violation_replays_it():
    with pytest.raises(Violation) as first:
        explore(LOST_UPDATE)
    with pytest.raises(Violation) as again:
        explore(LOST_UPDATE, Effort(faults=0, meddling=0, only=str(first.value).split("\n  ")[2]))
    assert str(again.value) == str(first.value)

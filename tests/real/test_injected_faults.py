"""A real process is killed, or refused, at each of its mutating system calls in turn."""

import os
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.real.tracing import (
    FAULTS,
    mutating_calls,
    run_with_failing_syncs,
    run_with_fault,
    why_no_strace,
)
from tests.real.workloads import (
    CRASHES,
    MANY_FILES,
    STORES,
    WORKLOADS,
    check_before_recovery,
    check_retry,
    crashed,
    planted,
    recover_and_check,
    reply_of,
    try_recovery,
)

MEMORY = "/dev/shm"
ONE_ERROR = ("ENOSPC", "EIO")


def takes_marks(folder):
    with TemporaryDirectory(dir=folder) as trial, suppress(OSError):
        os.setxattr(trial, "user.trial", b"")
        return True
    return False


@pytest.fixture
def lay_out(tmp_path, store):
    """Calls `planted` or `crashed` in a new folder, in which the store will lie there.

    In memory where possible: the disk plays no part in these faults, and its syncs are slow.
    """
    if reason := why_no_strace():
        pytest.skip(reason)
    with TemporaryDirectory(dir=MEMORY if os.access(MEMORY, os.W_OK) else tmp_path) as memory:
        tops = [Path(memory).resolve(), tmp_path.resolve()]
        files, other = sorted(tops, key=takes_marks, reverse=True)
        if not takes_marks(files):
            pytest.skip("no temporary folder takes extended attributes")
        if store != "in_state" and files.stat().st_dev == other.stat().st_dev:
            pytest.skip("there is no second mount for the state directory")
        states, names = files if store == "in_state" else other, map(str, count())

        def lay_out(make, what):
            name = next(names)
            state = states / name / "state"
            return make(files / name, what, state=state, checkout=store == "in_checkout")

        yield lay_out


def with_stores(workloads):
    """A store in a checkout differs only in how it is set up and found, which one file shows."""
    return [
        (name, store)
        for name, workload in workloads.items()
        for store in STORES
        if store != "in_checkout" or workload.name == "one_file"
    ]


@contextmanager
def noting(call):
    try:
        yield
    except Exception as error:
        error.add_note(f"With the fault at {call}")
        raise


def every_call(prepare):
    """`prepare` lays out a new place, and returns the action to trace there."""
    prepare()()  # Once here, so that no child spends calls on importing what it needs.
    calls = mutating_calls(prepare())
    assert calls
    return calls


@pytest.fixture
def share_of(request, store, fault):
    """Of a long list each fault gets every sixth call, or with `--long` all of them."""

    def share_of(calls):
        if len(calls) < 30 or request.config.getoption("long"):
            return calls
        return calls[(list(FAULTS).index(fault) + STORES.index(store)) % 6 :: 6]

    return share_of


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("name", "store"), with_stores(WORKLOADS))
def test_a_fault_at_any_call_of_a_commit_keeps_the_promises(
    lay_out, share_of, name, store, fault, record_property
):
    workload = WORKLOADS[name]
    calls = every_call(lambda: partial(reply_of, lay_out(planted, workload), workload, 1))
    ends, is_project = set(), workload.folder.startswith("project/")
    assert not is_project or any(call.name.endswith("setxattr") for call in calls)
    for call in (calls := share_of(calls)):
        with noting(call):
            place = lay_out(planted, workload)
            reply = run_with_fault(partial(reply_of, place, workload, 1), call, fault)
            if fault in ONE_ERROR:
                assert reply != "unknown", "one failed call must not leave a commit undecided"
            check_before_recovery(place, workload, 1, reply)
            ends.add(recover_and_check(place, workload, 1, reply))
            check_retry(place, workload, 1)
            assert not place.draft_journals()
            assert place.stores() == [store] * is_project
    assert ends == {0, 1}
    record_property("faults", len(calls))


@pytest.mark.parametrize("fault", ["SIGKILL", *ONE_ERROR])
@pytest.mark.parametrize(
    ("crash", "store"), with_stores({name: each[0] for name, each in CRASHES.items()})
)
def test_a_fault_at_any_call_of_a_recovery_changes_nothing_in_the_end(
    lay_out, share_of, crash, fault, record_property
):
    calls = every_call(lambda: partial(try_recovery, *lay_out(crashed, crash)))
    verdict = 2 if crash in ("all_landed", "one_file_landed") else 1
    for call in (calls := share_of(calls)):
        with noting(call):
            place, workload = lay_out(crashed, crash)
            run_with_fault(partial(try_recovery, place, workload), call, fault)
            workload.check_whole(place, 2)
            assert recover_and_check(place, workload, 2, None) == verdict
            check_retry(place, workload, 2)
    record_property("faults", len(calls))


@pytest.mark.parametrize("store", STORES)
def test_syncs_that_fail_side_by_side_keep_the_promises(lay_out, monkeypatch):
    monkeypatch.setattr("txcommit.fs.parallel._WORTH_THREADS", 2)
    most_threads = 0
    for first in range(1, 7):
        place = lay_out(planted, MANY_FILES)
        assert reply_of(place, MANY_FILES, 1) == "committed"
        reply, threads = run_with_failing_syncs(partial(reply_of, place, MANY_FILES, 2), first)
        most_threads = max(most_threads, threads)
        check_before_recovery(place, MANY_FILES, 2, reply)
        recover_and_check(place, MANY_FILES, 2, reply)
    assert most_threads > 1

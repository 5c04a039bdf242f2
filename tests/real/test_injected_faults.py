"""A real process is killed, or refused, at each of its mutating system calls in turn."""

import os
from contextlib import contextmanager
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


@pytest.fixture
def folders(tmp_path):
    """In memory where possible: the disk plays no part in these faults, and its syncs are slow."""
    if reason := why_no_strace():
        pytest.skip(reason)
    with TemporaryDirectory(dir=MEMORY if os.access(MEMORY, os.W_OK) else tmp_path) as top:
        yield (Path(top).resolve() / str(number) for number in count())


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


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_fault_at_any_call_of_a_commit_keeps_the_promises(folders, name, fault, record_property):
    workload = WORKLOADS[name]
    calls = every_call(lambda: partial(reply_of, planted(next(folders), workload), workload, 1))
    ends = set()
    for call in calls:
        with noting(call):
            place = planted(next(folders), workload)
            reply = run_with_fault(partial(reply_of, place, workload, 1), call, fault)
            if fault in ("ENOSPC", "EIO"):
                assert reply != "unknown", "one failed call must not leave a commit undecided"
            check_before_recovery(place, workload, 1, reply)
            ends.add(recover_and_check(place, workload, 1, reply))
            check_retry(place, workload, 1)
            assert not place.draft_journals()
    assert ends == {0, 1}
    record_property("faults", len(calls))


@pytest.mark.parametrize("fault", ["SIGKILL", "ENOSPC", "EIO"])
@pytest.mark.parametrize("crash", CRASHES)
def test_a_fault_at_any_call_of_a_recovery_changes_nothing_in_the_end(
    folders, crash, fault, record_property
):
    calls = every_call(lambda: partial(try_recovery, *crashed(next(folders), crash)))
    verdict = 2 if crash in ("all_landed", "one_file_landed") else 1
    for call in calls:
        with noting(call):
            place, workload = crashed(next(folders), crash)
            run_with_fault(partial(try_recovery, place, workload), call, fault)
            workload.check_whole(place, 2)
            assert recover_and_check(place, workload, 2, None) == verdict
            check_retry(place, workload, 2)
    record_property("faults", len(calls))


def test_syncs_that_fail_side_by_side_keep_the_promises(folders):
    most_threads = 0
    for first in range(1, 7):
        place = planted(next(folders), MANY_FILES)
        assert reply_of(place, MANY_FILES, 1) == "committed"
        reply, threads = run_with_failing_syncs(partial(reply_of, place, MANY_FILES, 2), first)
        most_threads = max(most_threads, threads)
        check_before_recovery(place, MANY_FILES, 2, reply)
        recover_and_check(place, MANY_FILES, 2, reply)
    assert most_threads > 1

"""However a run ends, its exit code tells what happened to the files."""

import errno
import os
import signal

import pytest

from tests.cli.running import NEW, OLD, spawn
from tests.faults import Meddled, at_call
from tests.trees import plant, tree_of
from txcommit.cli.exits import Exit

KEYS = pytest.mark.parametrize("key", [[], ["--key", "k"]])


def raising(error):
    def action():
        raise error

    return action


def failing_from_the_second_exchange(first):
    """The disk fails for good in the middle of a commit. `first` is what happens at that moment."""
    exchanges = 0

    def before(name, _):
        nonlocal exchanges
        exchanges += name == "exchange"
        if exchanges == 2 and name == "exchange":
            first()
        if exchanges >= 2 and name in ("exchange", "rename", "replace", "write"):
            raise OSError(errno.EIO, "Input/output error")

    return Meddled(before)


@KEYS
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_mid_commit_rolls_back(cli, root, patch, use_fs, key, number):
    use_fs(at_call("exchange", 2, lambda: signal.raise_signal(number)))
    result = cli("apply", "--json", *key, patch)
    assert (result.code, result.json["outcome"]) == (Exit.INTERRUPTED, "not_committed")
    assert (tree_of(root), cli("status").code) == (OLD, 0)


@KEYS
def test_ctrl_c_after_the_commit_point_reports_the_commit(cli, root, patch, use_fs, key):
    sent = []

    def before(name, _):
        if name == "remove" and tree_of(root) == NEW:
            sent.append(name)
            signal.raise_signal(signal.SIGINT)

    use_fs(Meddled(before))
    result = cli("apply", "--json", *key, patch)
    assert sent
    assert (result.code, [result.json], tree_of(root)) == (0, cli("log", "--json").json, NEW)


@pytest.mark.parametrize("first", [lambda: None, lambda: signal.raise_signal(signal.SIGINT)])
def test_a_commit_that_cannot_be_ended_is_unknown(cli, root, patch, use_fs, first):
    use_fs(failing_from_the_second_exchange(first))
    result = cli("apply", "--json", patch)
    assert (result.code, result.json["outcome"]) == (Exit.UNKNOWN, "unknown")
    assert cli("status").code == Exit.UNFINISHED


def test_a_full_disk_is_an_io_error(cli, root, patch, use_fs):
    use_fs(at_call("exchange", 2, raising(OSError(errno.ENOSPC, "No space left on device"))))
    assert (cli("apply", patch).code, tree_of(root)) == (Exit.IO_ERROR, OLD)


def test_somebody_elses_change_is_a_conflict(cli, root, patch, use_fs):
    use_fs(at_call("lock_folder", 1, lambda: plant(root, {"b": b"theirs\n"})))
    assert cli("apply", patch).code == Exit.CONFLICT
    assert tree_of(root) == OLD | {"b": b"theirs\n"}


def test_a_fault_of_our_own_does_not_pass_for_a_rejection(cli, root, patch, use_fs):
    use_fs(at_call("exchange", 1, raising(ZeroDivisionError())))
    result = cli("apply", patch)
    assert result.code == Exit.UNKNOWN
    assert "ZeroDivisionError" in result.err


@pytest.mark.parametrize(
    ("option", "code", "tree"),
    [("--dry-run", Exit.BROKEN_PIPE, OLD), ("--help", Exit.BROKEN_PIPE, OLD), ("--json", 0, NEW)],
)
def test_a_broken_pipe_is_quiet_and_does_not_deny_a_commit(root, patch, option, code, tree):
    reader, writer = os.pipe()
    os.close(reader)
    result = spawn(root, "apply", option, patch, stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr, tree_of(root)) == (code, b"", tree)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_diff_that_could_not_be_written_is_an_error(root, patch):
    with open("/dev/full", "wb") as full:
        result = spawn(root, "apply", "--dry-run", patch, stdout=full)
    assert result.returncode == Exit.IO_ERROR
    assert b"No space left" in result.stderr

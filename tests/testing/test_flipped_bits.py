"""A flipped bit in a record never leads to wrong content, or to a commit being silently denied."""

from functools import cache

import pytest

import txcommit
from txcommit.journal import frames, records
from txcommit.testing import OtherProgram
from txcommit.testing.catalogue import SCENARIOS, commit, store_of, write
from txcommit.testing.crashes import Moments
from txcommit.testing.outside import tree
from txcommit.testing.promises import users_files
from txcommit.testing.steps import stepped


@cache
def machines():
    """With keys in key files and in the journal: at rest, half way through, and just marked."""
    fs = SCENARIOS["first commit"].machine()
    commit(fs, [write("b")], "compacted")
    while not fs.find_path(f"{store_of(fs)}/keys"):
        commit(fs, [write("b", fs.token().encode()), write("g", fs.token().encode())], None)
    commit(fs, [write("b", b"again")], "logged")
    txcommit.Host("/work", state_dir="/state", fs=fs).open("/work").purge_history()
    moments = Moments(fs := fs.after_kill())
    at_rest = fs.after_kill()
    commit(stepped(fs, moments), [write("a"), write("d/c")], "last")
    half_way = next(each.fs for each in moments.for_kills if "exchange" in each.when)
    marked = next(each.fs for each in moments.for_kills if "sync_data" in each.when)
    return {"at rest": at_rest, "half way": half_way, "marked": marked}


def restart(fs):
    """The files after recovery, each key's outcome, and whether the status tells of damage."""
    with txcommit.Host("/work", state_dir="/state", fs=fs) as host:
        workspace = host.open("/work")
        outcomes = [workspace.outcome(key) for key in ("compacted", "logged", "last")]
        states = {entry.state for entry in host.server_status().recovery}
    return users_files(tree(fs.disk.cached)), outcomes, states


def flips(data):
    """One bit of each byte in use, and of some in the empty rest. Runs of zeros are sampled."""
    for offset, byte in enumerate(data):
        in_use = byte or any(data[max(0, offset - 2) : offset + 3])
        if in_use or offset % (509 if offset > 8192 else 61) == 0:
            yield offset, bytes([byte ^ 1 << offset % 8])


def harm_from_flips(moment, suffix):
    intact = machines()[moment]
    (path,) = (each for each in tree(intact.disk.cached) if each.endswith(suffix))
    untouched = users_files(tree(intact.disk.cached))
    right_files, right_outcomes, _ = restart(intact.after_kill())
    for offset, flipped in flips(OtherProgram(intact).read(path)):
        other = OtherProgram(fs := intact.after_kill())
        other.overwrite(path, flipped, offset)
        damaged = other.read(path)
        files, outcomes, states = restart(fs)
        if states and states <= {"corrupt", "version_unsupported"}:
            harmless = (
                files in (untouched, right_files)
                and other.read(path) == damaged
                and all(
                    found == right or found.state == "unknown"
                    for found, right in zip(outcomes, right_outcomes, strict=True)
                )
            )
        else:
            harmless = (files, outcomes, states) == (right_files, right_outcomes, set())
        yield not harmless


@pytest.mark.parametrize(
    ("moment", "suffix"),
    [
        ("at rest", "/journal"),
        ("half way", "/journal"),
        ("marked", "/journal"),
        ("at rest", ".index"),
        ("at rest", ".receipts"),
        ("at rest", "/mark"),
        ("half way", "/mark"),
    ],
)
def test_a_flipped_bit_is_harmless_or_reported(moment, suffix):
    harm = list(harm_from_flips(moment, suffix))
    assert len(harm) > 50 and not any(harm)


@pytest.mark.parametrize(("module", "suffix"), [(frames, "/journal"), (records, ".index")])
def test_without_checksums_a_flipped_bit_does_harm(module, suffix, monkeypatch, request):
    request.addfinalizer(machines.cache_clear)
    machines.cache_clear()
    monkeypatch.setattr(module, "xxh3_64_digest", lambda *_: b"constant")
    assert any(harm_from_flips("marked", suffix))

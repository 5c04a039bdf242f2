"""Random staging calls give what the same operations give when done one by one on disk."""

import os
import shutil
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import txcommit
from tests.trees import FOLDER, plant, tree_of
from txcommit.staging import delta

START = {"a": b"1", "b/a": b"2", "b/b/a": b"3", "c": FOLDER}
paths = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)
calls = st.one_of(
    st.tuples(st.just("write"), paths, st.sampled_from([b"1", b"2", b"9"])),
    st.tuples(st.just("delete"), paths),
    st.tuples(st.just("move"), paths, paths),
    st.tuples(st.just("chmod"), paths, st.sampled_from([0o644, 0o755])),
    st.tuples(st.just("undo_and_redo")),
)


def by_hand(folder, call, path, *rest):
    target = folder / path
    if call == "chmod":
        target.chmod(rest[0])
    elif call == "delete":
        shutil.rmtree(target) if target.is_dir() else target.unlink()
    else:
        if call == "move":
            parked = target.rename(folder / "parked")
            target = folder / rest[0]
        if target.is_dir():
            assert set(tree_of(target).values()) <= {FOLDER}
            shutil.rmtree(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        if call == "move":
            assert not target.exists()
            parked.rename(target)
        else:
            target.write_bytes(rest[0])


def with_modes(folder):
    return {name: (each, os.stat(folder / name).st_mode) for name, each in tree_of(folder).items()}


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(st.lists(calls, min_size=3, max_size=14), st.booleans())
def test_commit_gives_the_same_tree_and_revert_the_first_one(sequence, rebase):
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours"), Path(scratch, "theirs")
        plant(ours, START)
        plant(theirs, START)
        before = with_modes(ours)
        with txcommit.Host([ours], state_dir=Path(scratch, "state")) as host:
            workspace = host.open(ours)
            tx = workspace.begin()
            for call, *arguments in sequence:
                if call == "undo_and_redo":
                    for _ in range(sum(tx.undo() for _ in range(3))):
                        tx.redo()
                    continue
                try:
                    getattr(tx, call)(*arguments)
                except txcommit.TxCommitError as error:
                    assert error.code in ("NotFound", "NotAFile", "AlreadyExists", "InvalidEdit")
                else:
                    by_hand(theirs, call, *arguments)
            if rebase:
                tx.rebase()
            receipt = tx.commit()
            assert with_modes(ours) == with_modes(theirs)
            if workspace.history():
                workspace.revert(receipt.id).commit()
            assert with_modes(ours) == before


pieces = st.lists(st.sampled_from([b"a" * 70, b"b" * 30, b"line\n", b"", b"0123456789" * 9]))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(pieces.map(b"".join), pieces.map(b"".join))
def test_a_delta_gives_its_target(source, target):
    assert delta.apply(source, delta.between(source, target)) == target

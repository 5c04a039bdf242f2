import pytest

import txcommit
from tests.trees import mode_of, plant, tree_of

LINES = b"1\n2\n3\n4\n5\n"


@pytest.fixture
def tx(root, workspace):
    plant(root, {"f": LINES, "d/g": LINES})
    return workspace.begin()


def test_staged_work_is_carried_over_other_changes(root, tx):
    tx.read("d/g")
    tx.replace("f", "1", "ours")
    tx.move("f", "moved")
    plant(root, {"f": b"1\n2\n3\n4\ntheirs\n", "d/g": b"rewritten"})
    (root / "f").chmod(0o700)
    with pytest.raises(txcommit.Conflict):
        tx.commit()
    edits = tx.edits
    tx.rebase()
    assert (tx.edits, tx.revision) == (edits, 3)
    tx.commit()
    assert tree_of(root) == {"moved": b"ours\n2\n3\n4\ntheirs\n", "d/g": b"rewritten"}
    assert mode_of(root / "moved") == 0o700


def test_overlapping_lines_are_named_and_nothing_changes(root, tx):
    tx.replace("f", "3", "ours")
    tx.replace("d/g", "1", "fine")
    digest = tx.preview().digest
    plant(root, {"f": b"1\n2\ntheirs\n4\n5\n"})
    with pytest.raises(txcommit.Conflict, match="3") as caught:
        tx.rebase()
    assert caught.value.paths == ("f",)
    assert (tx.revision, tx.preview().digest) == (2, digest)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda tx: tx.delete("f"), {"f": b"edited"}),
        (lambda tx: tx.delete("d"), {"d/added": b"new"}),
        (lambda tx: tx.move("d", "e"), {"d/added": b"new"}),
        (lambda tx: tx.create("n", "ours"), {"n": b"theirs"}),
        (lambda tx: tx.create("n/x", "ours"), {"n": b"a file"}),
        (lambda tx: tx.move("f", "n"), {"n": b"theirs"}),
    ],
)
def test_a_rebase_never_covers_other_work(root, tx, ours, theirs):
    ours(tx)
    plant(root, theirs)
    with pytest.raises(txcommit.Conflict):
        tx.rebase()


def test_a_change_that_somebody_else_made_too_is_no_conflict(root, tx):
    tx.write("f", "same")
    tx.create("n", "same")
    tx.delete("d/g")
    plant(root, {"f": b"same", "n": b"same"})
    (root / "d/g").unlink()
    tx.rebase()
    assert tx.commit().files == ()


def test_the_same_new_bytes_under_another_mode_are_a_conflict(root, workspace):
    tx = workspace.begin()
    tx.create("secret", "1")
    tx.chmod("secret", 0o600)
    plant(root, {"secret": b"1"})
    (root / "secret").chmod(0o644)
    with pytest.raises(txcommit.Conflict):
        tx.rebase()

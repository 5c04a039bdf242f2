"""Accepting a change hunk by hunk."""

import random

import pytest

import txcommit
from tests.staging.random_changes import edited, plant_start, stage_some, text, with_modes
from tests.trees import FOLDER, plant, tree_of

OLD = b"".join(b"line %d\r\n" % number for number in range(30)) + b"no ending \xe9"


def hunks(tx):
    return {hunk.id: hunk for file in tx.preview().files for hunk in file.hunks}


def test_one_hunk_goes_and_the_others_stay_to_the_byte(root, workspace):
    plant(root, {"a": OLD})
    new = OLD.replace(b"line 1\r", b"one\n1\r").replace(b"line 15\r\n", b"") + b"\n"
    (tx := workspace.begin()).write("a", new)
    (file,) = tx.preview().files
    first, middle, last = file.hunks
    assert tx.preview().diff.endswith(first.text + middle.text + last.text)
    tx.reject(first.id)
    assert list(hunks(tx)) == [middle.id, last.id]
    assert tx.preview().diff.endswith("".join(hunk.text for hunk in hunks(tx).values()))
    assert tx.undo() and tx.read("a").data == new and tx.redo()
    assert workspace.apply(tx.edits).files
    assert tree_of(root) == {"a": OLD.replace(b"line 15\r\n", b"") + b"\n"}


@pytest.mark.parametrize(
    ("kind", "path", "data", "mode"),
    [
        ("move", "a", b"new\n", 0o755),
        ("mode", "n/b", b"new\n", 0o644),
        ("lines", "n/b", b"old\n", 0o755),
    ],
)
def test_a_move_a_mode_and_an_edit_are_apart(root, workspace, kind, path, data, mode):
    plant(root, {"a": b"old\n"})
    (root / "a").chmod(0o644)
    tx = workspace.begin()
    tx.move("a", "n/b")
    tx.write("n/b", b"new\n")
    tx.chmod("n/b", 0o755)
    tx.reject(*(hunk.id for hunk in hunks(tx).values() if hunk.kind == kind))
    tx.commit()
    assert with_modes(root) == {path: (data, 0o100000 | mode)}


def test_a_file_that_is_made_anew_can_keep_its_mode(root, workspace):
    plant(root, {"a": b"old\n"})
    (root / "a").chmod(0o755)
    (tx := workspace.begin()).delete("a")
    tx.create("a", "new\n")
    tx.reject(*(hunk.id for hunk in hunks(tx).values() if hunk.kind == "mode"))
    tx.commit()
    assert with_modes(root) == {"a": (b"new\n", 0o100755)}


def test_an_id_that_is_not_staged_rejects_nothing(root, workspace):
    (tx := workspace.begin()).write("a", "one\n")
    (stale,) = hunks(tx)
    tx.write("a", "two\n")
    with pytest.raises(txcommit.NotFound, match=stale):
        tx.reject(*hunks(tx), stale)
    with pytest.raises(txcommit.InvalidEdit):
        tx.reject([stale])
    assert tx.revision == 2


def test_a_deletion_cannot_be_rejected_under_what_took_its_place(root, workspace):
    plant(root, {"a": b"1", "b": b"2"})
    (tx := workspace.begin()).delete("a")
    tx.move("b", "a")
    with pytest.raises(txcommit.InvalidEdit, match="in its place"):
        tx.reject(tx.preview().files[0].hunks[0].id)


def test_among_repeated_lines_the_ids_last_until_all_are_rejected(root, workspace):
    for seed in range(300):
        chance = random.Random(seed)
        plant(root, {"a": (old := text(chance))})
        (tx := workspace.begin()).write("a", edited(edited(old, chance), chance))
        left = list(hunks(tx))
        while left:
            tx.reject(left.pop(chance.randrange(len(left))))
            tx = workspace.load(tx.dump()) if seed % 5 == 0 else tx
            assert list(hunks(tx)) == left or tx.read("a").data == old, seed
            left = list(hunks(tx))
        assert tx.read("a").data == old, seed


@pytest.mark.parametrize("seed", range(4))
def test_rejecting_some_and_then_the_rest_changes_no_file(tmp_path, seed):
    for number in range(40):
        chance, root = random.Random(f"{seed} {number}"), tmp_path / str(number)
        plant_start(root, chance)
        before = with_modes(root)
        stage_some(tx := txcommit.Host([root]).open(root).begin(), chance)
        ids = list(hunks(tx))
        assert all(file.hunks for file in tx.preview().files)
        try:
            tx.reject(*chance.sample(ids, len(ids) // 2))
        except txcommit.InvalidEdit as error:
            assert "in its place" in error.message
        preview = tx.preview()
        if any((it.old_path or it.path) in preview.folders_created for it in preview.files):
            continue  # An empty folder, which has no hunk, may be in the way.
        tx.reject(*hunks(tx))
        assert not tx.preview().files, number
        tx.commit()
        files = [
            {at: it for at, it in tree.items() if it[0] != FOLDER}
            for tree in (before, with_modes(root))
        ]
        assert files[0] == files[1], number

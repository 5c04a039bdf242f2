"""A file that only moves, or is deleted, need not fit into the limits or into memory."""

import os
import tracemalloc
from itertools import product

import pytest

import txcommit
from tests.trees import plant, tree_of
from txcommit.plan import version_of

BIG = b"line\n" * 100
START = {"d/big": BIG, "d/small": b"1\n"}


@pytest.fixture
def workspace(root):
    plant(root, START)
    with txcommit.Host([root], limits=txcommit.Limits(100, 200)) as host:
        yield host.open(root)


@pytest.mark.parametrize(("source", "now"), [("d", "e/big"), ("d/big", "e")])
def test_it_is_moved_rebased_and_moved_back_as_the_same_file(root, workspace, source, now):
    inode = (root / "d/big").stat().st_ino
    tx = workspace.begin()
    tx.move(source, "e")
    preview = tx.preview()
    assert f"similarity index 100%\nrename from d/big\nrename to {now}\n" in preview.diff
    tx.rebase()
    receipt = tx.commit(digest=preview.digest)
    assert ((root / now).read_bytes(), (root / now).stat().st_ino) == (BIG, inode)
    workspace.revert(receipt.id).commit()
    assert (tree_of(root), (root / "d/big").stat().st_ino) == (START, inode)


def test_a_change_to_it_is_a_conflict_and_changes_the_digest(root, workspace):
    tx = workspace.begin()
    tx.move("d", "e")
    digest = tx.preview().digest
    plant(root, {"d/big": BIG.upper()})
    with pytest.raises(txcommit.Conflict):
        tx.commit()
    tx.rebase()
    assert tx.preview().digest != digest
    tx.commit()
    assert (root / "e/big").read_bytes() == BIG.upper()


def test_no_two_moves_or_deletions_of_it_share_a_digest(root, workspace):
    calls = [("move", "d/big", "e"), ("move", "d/big", "f"), ("move", "d", "e")]
    calls += [("delete", "d/big"), ("delete", "d")]
    # The last is a small file that holds the large one's version as its text.
    contents = [BIG, BIG[:-1] + b"!", BIG + b"\0", version_of(BIG).encode()]
    digests = []
    for data, mode, (op, *paths) in product(contents, (0o644, 0o600), calls):
        plant(root, {"d/big": data})
        (root / "d/big").chmod(mode)
        tx = workspace.begin()
        getattr(tx, op)(*paths)
        digests.append(tx.preview().digest)
    assert len(set(digests)) == len(digests)


def test_moved_files_leave_the_limits_to_the_edits(root, workspace):
    plant(root, {f"d/{n}": b"x" * 90 for n in range(20)} | {"other": b"y" * 90})
    with workspace.begin() as tx:
        tx.move("d", "e")
        tx.replace("other", "y", "z", count="all")
        tx.replace("e/7", "x", "z", count="all")
    assert (root / "e/7").read_bytes() == (root / "other").read_bytes() == b"z" * 90


@pytest.mark.parametrize(
    "call", [("read",), ("write", "x"), ("replace", "line", "x"), ("chmod", 0o600)], ids=str
)
def test_reading_or_editing_it_is_still_refused(workspace, call):
    tx = workspace.begin()
    tx.move("d", "e")
    with pytest.raises(txcommit.LimitExceeded):
        getattr(tx, call[0])("e/big", *call[1:])


def test_the_diff_of_its_deletion_says_that_the_content_is_left_out(root, workspace):
    tx = workspace.begin()
    tx.delete("d")
    tx.create("d/big", "small now\n")
    tx.rebase()
    preview = tx.preview()
    assert preview.files[0].binary
    for part in ("The old file has 500 bytes", "+small now\n", "-1\n"):
        assert part in preview.diff
    tx.commit()
    assert tree_of(root) == {"d/big": b"small now\n"}


class TestWithinTheLimits:
    SIZE = 20 << 20

    @pytest.fixture
    def tx(self, root, host):
        plant(root, {"f": b"start"})
        os.truncate(root / "f", self.SIZE)
        return host.open(root).begin()

    def test_a_move_holds_little_of_it_in_memory(self, tx):
        tracemalloc.start()
        tx.move("f", "g")
        tx.rebase()
        assert "rename to g" in tx.preview().diff
        tx.commit()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < self.SIZE // 2

    def test_reading_it_changes_no_digest_and_editing_it_works(self, root, tx):
        tx.move("f", "g")
        before = tx.preview()
        assert len(tx.read("g").data) == self.SIZE
        tx.undo()
        tx.redo()
        assert (tx.preview().digest, tx.preview().diff) == (before.digest, before.diff)
        tx.replace("g", b"start", b"begin")
        tx.commit()
        assert (root / "g").read_bytes() == b"begin".ljust(self.SIZE, b"\0")

    def test_it_is_not_loaded_once_it_has_changed(self, root, tx):
        tx.move("f", "g")
        plant(root, {"f": b"other"})
        with pytest.raises(txcommit.Conflict):
            tx.read("g")

    def test_its_deletion_after_a_move_can_be_reverted(self, root, tx):
        tx.move("f", "g")
        tx.delete("g")
        receipt = tx.commit()
        with txcommit.transaction(root) as undo:
            undo.revert(receipt.id)
        assert (root / "f").read_bytes() == b"start".ljust(self.SIZE, b"\0")

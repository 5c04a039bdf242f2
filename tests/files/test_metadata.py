import os

import pytest

import txcommit
from tests.faults import Meddled
from tests.files.users import ORDINARY, STRANGER, TEAM, acting_as, needs_root, run_or_skip
from tests.trees import mode_of, plant, tree_of


def metadata(path):
    stat = os.stat(path)
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return stat.st_mode, stat.st_uid, stat.st_gid, attributes


def decorate(path, user):
    if os.getuid() == 0:
        os.chown(path, STRANGER if user == "root" else -1, TEAM)
    os.setxattr(path, "user.note", b"kept")
    run_or_skip("setfacl", "-m", "u:61009:r", path)
    path.chmod(0o2750)
    return metadata(path)


def test_mode_owner_acl_and_attributes_are_kept(folder, user, change):
    plant(folder, {"f": b"old"})
    before = decorate(folder / "f", user)
    change("f", "new")
    assert (tree_of(folder), metadata(folder / "f")) == ({"f": b"new"}, before)


@pytest.mark.parametrize("edited", [False, True])
def test_they_are_kept_across_a_move(folder, user, edited):
    plant(folder, {"d/f": b"old"})
    before = decorate(folder / "d/f", user), decorate(folder / "d", user)
    with txcommit.transaction(folder) as tx:
        tx.move("d", "n/e")
        if edited:
            tx.write("n/e/f", "new")
    assert (metadata(folder / "n/e/f"), metadata(folder / "n/e")) == before


def test_a_replaced_file_gains_no_acl_from_its_folder(folder, change):
    plant(folder, {"f": b"old"})
    before = metadata(folder / "f")
    run_or_skip("setfacl", "-d", "-m", "u:61009:rw", folder)
    change("f", "new")
    assert metadata(folder / "f") == before


def test_private_content_is_never_readable_by_others(folder, change):
    plant(folder, {"f": b"old secret"})
    (folder / "f").chmod(0o600)
    seen = set()

    def look(*_):
        for path in folder.parent.rglob("*"):
            if path.is_file() and b"secret" in path.read_bytes():
                seen.add((path.read_bytes()[:3], mode_of(path)))

    change("f", "new secret", fs=Meddled(look))
    assert {mode for _, mode in seen} - {0o400} == {0o600}  # A spare is read-only.
    assert {b"old", b"new"} <= {start for start, _ in seen}


@pytest.mark.parametrize("where", [".", "sub"])
@pytest.mark.parametrize("special", ["umask", "default acl", "setgid"])
def test_a_new_file_gets_what_a_plain_open_gives(folder, change, special, where):
    (parent := folder / where).mkdir(exist_ok=True)
    change("first", "so that the slots are older than what the folder gives")
    if special == "default acl":
        run_or_skip("setfacl", "-d", "-m", "u:61009:rw,o::-", parent)
    elif special == "setgid":
        run_or_skip("chgrp", str(STRANGER), parent)
        run_or_skip("chmod", "g+s", parent)
    previous = os.umask(0o027)
    try:
        plant(parent, {"plain": b"", "plain folder/f": b""})
        change(f"{where}/ours", "")
        change(f"{where}/our folder/f", "")
    finally:
        os.umask(previous)
    for plain, ours in [("plain", "ours"), ("plain folder", "our folder")]:
        assert metadata(parent / ours) == metadata(parent / plain)
    assert metadata(parent / "our folder/f") == metadata(parent / "plain folder/f")
    assert not list(parent.glob(".txcommit-*"))


def test_a_file_without_write_permission_is_refused(folder, change):
    plant(folder, {"f": b"old"})
    (folder / "f").chmod(0o444)
    with pytest.raises(txcommit.ReadOnlyFile):
        change("f", "new")
    assert tree_of(folder) == {"f": b"old"}


@pytest.mark.parametrize("mode", [0o644, 0o400, 0o200])
def test_unless_the_transaction_changes_its_mode_too(folder, mode):
    plant(folder, {"f": b"old"})
    (folder / "f").chmod(0o444)
    with txcommit.transaction(folder) as tx:
        tx.write("f", "new")
        tx.chmod("f", mode)
    assert mode_of(folder / "f") == mode
    (folder / "f").chmod(0o600)
    assert tree_of(folder) == {"f": b"new"}


@needs_root
@pytest.mark.parametrize("user", ["ordinary"], indirect=True)
class TestSomebodyElsesFile:
    def give_away(self, path, mode):
        path.write_bytes(b"old content")
        with acting_as(0):
            os.chown(path, STRANGER, TEAM)
            path.chmod(mode)
        return path.stat().st_ino, metadata(path)

    def test_it_is_written_in_place(self, folder, change):
        before = self.give_away(folder / "f", 0o664)
        change("f", "new")
        assert tree_of(folder) == {"f": b"new"}
        assert ((folder / "f").stat().st_ino, metadata(folder / "f")) == before

    def test_it_is_not_taken_over_where_we_may_not_write_it(self, folder, change):
        self.give_away(folder / "f", 0o644)
        with pytest.raises(txcommit.ReadOnlyFile):
            change("f", "new")
        assert tree_of(folder) == {"f": b"old content"}
        change("other", "the workspace is not blocked")

    def test_a_move_that_would_lose_its_owner_is_refused(self, folder):
        before = self.give_away(folder / "f", 0o644)
        with pytest.raises(txcommit.IoError, match="owner"), txcommit.transaction(folder) as tx:
            tx.move("f", "g")
            tx.write("g", "new")
        assert ((folder / "f").stat().st_ino, metadata(folder / "f")) == before

    def test_it_keeps_its_owner_across_a_move(self, folder):
        before = self.give_away(folder / "f", 0o664)
        with txcommit.transaction(folder) as tx:
            tx.move("f", "g")
        assert ((folder / "g").stat().st_ino, metadata(folder / "g")) == before


@needs_root
@pytest.mark.parametrize("user", ["ordinary"], indirect=True)
class TestSeveralUsers:
    def commit(self, folder, text):
        with txcommit.Host([folder]) as host:
            for number in range(70):
                host.open(folder).begin().commit(key=f"{text} {number}")
            with host.open(folder).begin() as tx:
                tx.write("a", text)
                tx.write("b", text)
        txcommit.save(folder / "a", text + " saved")

    def test_a_run_as_root_locks_nobody_out(self, folder):
        plant(folder, {"a": b"", "b": b""})
        with acting_as(0):
            self.commit(folder, "root")
        roots = [path for path in folder.parent.rglob("*") if path.lstat().st_uid != ORDINARY]
        assert [path.suffix for path in roots] == [".pack"], "only what holds content stays root's"
        self.commit(folder, "owner")
        assert tree_of(folder) == {"a": b"owner saved", "b": b"owner"}

    def test_another_user_is_told_why(self, folder):
        self.commit(folder, "owner")
        folder.parent.chmod(0o777)
        folder.chmod(0o777)
        with acting_as(STRANGER):
            tx = txcommit.transaction(folder, state_dir=folder.parent / "theirs")
            tx.create("c")
            with pytest.raises(txcommit.IoError, match="private to one user"):
                tx.commit()


def test_a_patch_that_swaps_two_files_keeps_their_metadata(folder, user):
    plant(folder, {"a": b"A\n", "b": b"B\n"})
    before = decorate(folder / "a", user), metadata(folder / "b")
    rename = "diff --git a/{0} b/{1}\nsimilarity index 100%\nrename from {0}\nrename to {1}\n"
    with txcommit.transaction(folder) as tx:
        tx.apply_patch(rename.format("a", "b") + rename.format("b", "a"))
    assert (metadata(folder / "b"), metadata(folder / "a")) == before


@pytest.mark.parametrize("edit", [("delete", "d"), ("delete", "d/f"), ("move", "d", "e")], ids=str)
def test_an_undo_brings_back_the_owner_acl_and_attributes(folder, user, edit):
    plant(folder, {"d/f": b"old"})
    before = decorate(folder / "d/f", user), decorate(folder / "d", user)
    with txcommit.transaction(folder) as tx:
        getattr(tx, edit[0])(*edit[1:])
    with txcommit.transaction(folder) as undo:
        undo.revert(tx.receipt.id)
    assert (metadata(folder / "d/f"), metadata(folder / "d")) == before


@needs_root
def test_an_undo_that_cannot_give_a_group_back_gives_no_other_group_its_rights(home):
    folder, options = home / "project", {"state_dir": home / "state"}
    with acting_as(ORDINARY):
        plant(folder, {"f": b"secret"})
    os.chown(folder / "f", ORDINARY, STRANGER)
    (folder / "f").chmod(0o2660)
    with acting_as(ORDINARY):
        with txcommit.transaction(folder, **options) as tx:
            tx.delete("f")
        with txcommit.transaction(folder, **options) as undo:
            undo.revert(tx.receipt.id)
    assert (tree_of(folder), mode_of(folder / "f")) == ({"f": b"secret"}, 0o600)


def test_a_private_file_that_is_deleted_and_written_again_stays_as_private(folder, user):
    plant(folder, {".env": b"KEY=1"})
    decorate(folder / ".env", user)
    (folder / ".env").chmod(0o640)
    before = metadata(folder / ".env")
    with txcommit.transaction(folder) as tx:
        tx.delete(".env")
        tx.create(".env", "KEY=2")
    assert metadata(folder / ".env") == before


@pytest.mark.parametrize("rebased", [False, True])
@pytest.mark.parametrize(("moved", "over"), [("private", "public"), ("public", "private")])
def test_a_folder_moved_over_another_keeps_its_own_mode_there_and_back(root, moved, over, rebased):
    plant(root, start := {"private/f": b"secret", "public/f": b"", "public/g": b""})
    modes = {"private": 0o700, "public": 0o755}
    for name, mode in modes.items():
        (root / name).chmod(mode)
    with txcommit.transaction(root) as tx:
        tx.delete(over)
        tx.move(moved, over)
        if rebased:
            tx.rebase()
    assert mode_of(root / over) == modes[moved]
    with txcommit.transaction(root) as undo:
        undo.revert(tx.receipt.id)
    assert (tree_of(root), {name: mode_of(root / name) for name in modes}) == (start, modes)


def test_an_undo_puts_nothing_into_a_folder_that_is_more_open_than_it_was(root):
    plant(root, {"private/f": b"secret"})
    (root / "private").chmod(0o700)
    with txcommit.transaction(root) as tx:
        tx.delete("private")
    (root / "private").mkdir()
    (root / "private").chmod(0o755)
    with pytest.raises(txcommit.Conflict, match="open to more"):
        txcommit.transaction(root).revert(tx.receipt.id)


@needs_root
def test_a_transaction_never_writes_in_place_through_another_hard_link(home):
    with acting_as(ORDINARY):
        plant(home, {"project/f": b"old"})
        os.link(home / "project/f", home / "outside")
    os.chown(home / "outside", -1, STRANGER)
    with acting_as(ORDINARY):
        tx = txcommit.transaction(home / "project", state_dir=home / "state")
        tx.write("f", "new")
        with pytest.raises(txcommit.IoError, match="hard links"):
            tx.commit()
    assert (home / "outside").read_bytes() == b"old"
    assert tree_of(home / "project") == {"f": b"old"}


@needs_root
def test_a_folder_that_cannot_be_emptied_is_not_deleted(home):
    with acting_as(ORDINARY):
        plant(home, {"project/d/mine": b"mine"})
    plant(home, {"project/d/built/theirs": b"theirs"})
    with acting_as(ORDINARY):
        tx = txcommit.transaction(home / "project", state_dir=home / "state")
        tx.delete("d")
        with pytest.raises(txcommit.IoError) as raised:
            tx.commit()
    assert (raised.value.paths, raised.value.outcome) == (("d/built",), "not_committed")
    assert tree_of(home / "project") == {"d/mine": b"mine", "d/built/theirs": b"theirs"}

"""A staged transaction outlives its process."""

import os
import random
import shutil
import subprocess

import msgspec
import pytest

import txcommit
from tests.staging.random_changes import plant_start, stage_some, with_modes
from tests.trees import everything_in, plant, tree_of
from txcommit.journal.records import seal, unseal

LINES = b"".join(b"%d\n" % number for number in range(20))


def loaded(root, data, **options):
    return txcommit.Host([root], **options).open(root).load(data)


def forged(data, change):
    kind, version, plain = unseal(data, list)
    change(plain)
    return b"".join(seal([kind, version, plain]))


@pytest.mark.parametrize("seed", range(4))
def test_any_staged_work_is_the_same_in_a_copy_of_the_project(tmp_path, seed):
    for number in range(30):
        chance, here = random.Random(f"{seed} {number}"), tmp_path / str(number)
        plant_start(here, chance)
        there = shutil.copytree(here, tmp_path / f"{number}-copy", symlinks=True)
        stage_some(tx := txcommit.Host([here]).open(here).begin(), chance)
        again = loaded(there, tx.dump(), require_read=True)
        assert (again.preview(), again.edits) == (tx.preview(), tx.edits), number
        assert again.preview().diff == tx.preview().diff
        assert again.commit().files == tx.commit().files
        assert with_modes(there) == with_modes(here), number


@pytest.mark.parametrize(
    "later",
    [{"a": LINES + b"theirs\n"}, {"read": b"2"}, {"absent": b""}, {"d/new.py": b""}, {"e": b"use"}],
)
def test_all_that_it_relied_on_is_checked_and_can_be_rebased(root, workspace, later):
    plant(root, {"a": LINES, "read": b"1", "d/old.py": b"use"})
    tx = workspace.begin()
    tx.replace("a", "0\n1\n", "use\n")
    answers = tx.read("read").data, tx.exists("absent"), tx.glob("**/*.py"), len(tx.grep("use"))
    assert answers == (b"1", False, ["d/old.py"], 2)
    assert (tx.stat("d").kind, tx.list("d")) == ("folder", ["old.py"])
    data = tx.dump()
    plant(root, later)
    again = loaded(root, data)
    assert again.preview() == tx.preview()
    with pytest.raises(txcommit.Conflict) as refused:
        again.commit()
    assert refused.value.paths == tuple(later)
    again.rebase()
    again.commit()
    assert tree_of(root)["a"] == later.get("a", LINES).replace(b"0\n1\n", b"use\n", 1)


def test_it_can_be_reviewed_where_the_files_are_not(root, workspace, tmp_path):
    plant(root, {"d/a": LINES})
    (tx := workspace.begin()).replace("d/a", "19", "last")
    (empty := tmp_path / "elsewhere").mkdir()
    again = loaded(empty, tx.dump())
    assert again.preview().diff == tx.preview().diff
    with pytest.raises(txcommit.Conflict):
        again.commit()


def test_a_key_names_the_same_request_and_odd_names_survive(root, workspace):
    (tx := workspace.begin()).write(name := os.fsdecode(b"caf\xe9 \xc3\xa9\\n"), "\xe9")
    assert tx.glob("*") == [name]
    data = tx.dump()
    copy = loaded(root, data)
    assert tx.commit(key="k") == copy.commit(key="k") == loaded(root, data).commit(key="k")


def test_what_was_only_read_is_not_in_it(root, workspace):
    plant(root, {"read": b"a secret", "moved": b"another secret"})
    (tx := workspace.begin()).read("read")
    tx.move("moved", "there")
    assert b"secret" not in tx.dump()


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed.")
def test_it_belongs_to_its_branch(root, workspace):
    subprocess.run(["git", "init", "-q", "-b", "main", root], check=True)
    (tx := workspace.begin()).write("a", "new")
    data = tx.dump()
    subprocess.run(["git", "-C", root, "switch", "-q", "-c", "other"], check=True)
    with pytest.raises(txcommit.HeadMoved):
        loaded(root, data).commit()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"protect": ["a"]}, txcommit.ProtectedPath),
        ({"hide": ["b"]}, txcommit.ProtectedPath),
        ({"read_only": True}, txcommit.ReadOnlyHost),
        ({"limits": txcommit.Limits(file_bytes=9)}, txcommit.LimitExceeded),
        ({"approve": lambda _: False}, txcommit.NotApproved),
        ({}, txcommit.OutsideAuthority),
    ],
)
def test_it_passes_the_loading_hosts_authority(root, options, error):
    plant(root, {"b": b""})
    tx = txcommit.transaction(root)
    tx.write("a", LINES)
    tx.move("b", "c")
    if not options:
        tx.symlink("out", "/etc")
    with pytest.raises(error):
        loaded(root, tx.dump(), **options).commit()


@pytest.mark.parametrize(
    "path", ["../out", "/out", ".git/config", "d/../a", "d/.txcommit/journal", "up/out"]
)
def test_a_forged_path_is_refused(root, workspace, path):
    (root / "up").symlink_to("..")
    (tx := workspace.begin()).write("a", "new")

    def rename(plain):
        for entries in (plain["tree"]["relied"], plain["tree"]["staged"]):
            entries[path] = entries.pop("a")

    before = everything_in(root.parent)
    with pytest.raises(txcommit.TxCommitError):
        workspace.load(forged(tx.dump(), rename))
    assert everything_in(root.parent) == before


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("a", {"data": b"other"}),
        ("a", {"metadata": [4242, 4242, {}]}),
        ("d", {"mode": 0o777}),
        ("d", {"metadata": [4242, 4242, {}]}),
    ],
)
def test_what_the_digest_does_not_name_is_refused(root, workspace, path, field):
    (tx := workspace.begin()).write("a", "new")
    tx.mkdir("d", 0o700)
    data = forged(tx.dump(), lambda plain: plain["tree"]["staged"][path].update(field))
    with pytest.raises(txcommit.InvalidEdit, match="digest"):
        workspace.load(data)


def test_forged_edits_do_not_reach_the_journal(workspace):
    (tx := workspace.begin()).write("a", "new")
    data = forged(tx.dump(), lambda plain: plain["edits"][0].update(receipt_id=5))
    assert workspace.load(data).commit(key="k") == workspace.outcome("k").receipt


def test_it_loads_after_a_refused_read_and_a_dropped_part_of_a_move(root):
    plant(root, {"d/a": b"1", "d/b": b"2", ".ssh/key": b"", ".env": b"secret"})
    tx = txcommit.Host([root], hide=txcommit.SECRET_FILES).open(root).begin()
    with pytest.raises(txcommit.ProtectedPath):
        tx.read(".ssh/key")
    tx.read(".env/../d/a")
    tx.move("d", "m")
    tx.drop("d/b")
    assert b".env" not in tx.dump()
    assert loaded(root, tx.dump(), hide=txcommit.SECRET_FILES).preview() == tx.preview()


def test_damage_and_later_versions_are_named(workspace):
    data = workspace.begin().dump()
    for bad in (b"", "text", data[:-1], data[:-1] + b"!", msgspec.msgpack.encode({})):
        with pytest.raises(txcommit.InvalidEdit):
            workspace.load(bad)
    with pytest.raises(txcommit.RecoveryVersionUnsupported):
        workspace.load(b"".join(seal(["transaction", 2, {}])))

"""A state directory that is another user's, or that cannot be written."""

import os
from contextlib import contextmanager
from functools import partial
from itertools import count

import pytest

import txcommit
from tests.faults import crash, crash_applying, dying_before_write, is_killed
from tests.files.users import ORDINARY, mounted, needs_root
from tests.stores import in_both_places
from tests.trees import plant, tree_of

pytestmark = needs_root

SECRET = b"root:$6$hash"


def given_away(folder):
    """The files with the secret that the ordinary user owns or may read."""
    files = (path for path in folder.rglob("*") if path.is_file() and SECRET in path.read_bytes())
    return [path for path in files if path.stat().st_uid or path.stat().st_mode & 0o044]


@in_both_places
@pytest.mark.parametrize("owner", [0, ORDINARY])
@pytest.mark.parametrize("how", ["write", "delete", "save", "save in place"])
def test_root_hands_no_contents_to_the_owner_of_the_state_directory(root, state, owner, how):
    os.chown(state.parent, ORDINARY, ORDINARY)
    os.chown(root, owner, owner)
    edit = {"op": how, "path": "shadow"} | ({"data": "changed"} if how == "write" else {})
    for number in count(1):
        plant(root, {"shadow": SECRET})
        (root / "shadow").chmod(0o600)
        if how == "save in place" and number == 1:
            os.link(root / "shadow", root / "twin")
        fs = dying_before_write(number)
        if how.startswith("save"):
            killed = is_killed(partial(txcommit.save, root / "shadow", "changed", fs=fs))
        else:
            killed = crash_applying(root, [edit], fs, str(number))
        assert given_away(state) + given_away(root) == [], number
        txcommit.Host([root]).close()
        assert given_away(state) + given_away(root) == [], number
        if not killed:
            break
    assert tree_of(root).get("shadow") != SECRET


@contextmanager
def read_only(folder):
    folder.mkdir(exist_ok=True)
    with mounted("mount", "--bind", "-o", "ro", folder, folder):
        yield


@pytest.mark.parametrize("linked", [False, True])
def test_a_save_and_its_recovery_need_no_writable_state_directory(root, state, linked):
    plant(root, {"f": b""})
    if linked:
        os.link(root / "f", root / "twin")
    with read_only(state):
        for number in count(1):
            txcommit.save(root / "f", "the old text")
            killed = is_killed(
                partial(txcommit.save, root / "f", "new", fs=dying_before_write(number))
            )
            assert txcommit.read(root / "f").text in ("the old text", "new"), number
            assert linked or os.listdir(root) == ["f"], number
            if not killed:
                break
    assert ((root / "f").read_bytes(), (root / "f").stat().st_nlink) == (b"new", 1 + linked)


@in_both_places
def test_a_crashed_commit_is_recovered_or_the_state_directory_is_named(root, state):
    plant(root, old := {"a": b"old", "b": b"old"})
    crash(root, state, "tx.write('a', 'new'); tx.write('b', 'new')")
    with read_only(state), txcommit.Host([root]) as host:
        if (root / ".txcommit").exists():
            assert tree_of(root) == old
        else:
            assert len(host.server_status().recovery) == 1
        with pytest.raises(txcommit.TxCommitError) as caught:
            host.open(root).apply([{"op": "create", "path": "later"}])
        assert str(state) in str(caught.value)
    with txcommit.Host([root]) as host:
        assert (tree_of(root), host.server_status().recovery) == (old, ())

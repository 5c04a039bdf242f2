"""What must hold after any sequence of staging calls, on a real folder with private parts."""

import os
import random
import shutil
import stat

import pytest

import txcommit
from tests.trees import FOLDER, Link, plant

SEEDS = range(int(os.environ.get("TXCOMMIT_STAGING_SEEDS", "150")))
START = {
    "a/a/a": b"1\n",
    "a/a/b": b"2\n",
    "a/b": b"3\n",
    "a/c": FOLDER,
    "b/a/a": b"4\n",
    "b/b/c": b"",
    "b/c": Link("a"),
    "c": b"5\n",
}
REFUSALS = ("NotFound", "NotAFile", "AlreadyExists", "InvalidEdit", "InvalidPath")


def paths_in(root):
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if name != ".txcommit")
        yield from (os.path.relpath(f"{folder}/{name}", root) for name in folders + sorted(files))


def state_of(root):
    """For each path, its kind and mode, and its content or target."""
    found = {}
    for name in paths_in(root):
        path = root / name
        mode = path.lstat().st_mode
        content = os.readlink(path) if stat.S_ISLNK(mode) else path.is_file() and path.read_bytes()
        found[name] = stat.filemode(mode), content
    return found


def inodes_of(root):
    return {name: (root / name).lstat().st_ino for name in paths_in(root)}


def plant_start(root, seed):
    chance = random.Random(seed)
    plant(root, START)
    for name in paths_in(root):
        if not (path := root / name).is_symlink():
            modes = [0o755, 0o775, 0o700, 0o750] if path.is_dir() else [0o644, 0o755, 0o600, 0o640]
            path.chmod(chance.choice(modes))


def stage(tx, seed, *, chmod=True):
    """Make calls until some have succeeded. Returns those."""
    chance, made = random.Random(f"calls {seed}"), []

    def path():
        return "/".join(chance.choices("aabbcd", k=chance.choice([1, 1, 2, 2, 3])))

    wanted = chance.randint(1, 9)
    for _ in range(80):
        call, *arguments = chance.choice(
            [
                ("write", path(), chance.choice([b"1\n", b"5\n", b"new\n"])),
                ("write", path(), b"other\n"),
                ("delete", path()),
                ("delete", path()),
                *[("move", path(), path()) for _ in range(5)],
                ("copy", path(), path()),
                ("prune", path()),
                ("symlink", path(), chance.choice("ac")),
                ("drop", path()),
                ("chmod", path(), chance.choice([0o644, 0o600])) if chmod else ("undo",),
                ("undo_and_redo",),
            ]
        )
        try:
            if call == "undo_and_redo":
                for _ in range(sum(tx.undo() for _ in range(3))):
                    tx.redo()
            elif call in ("copy", "prune"):
                tx._stage({"op": call}, lambda tree: getattr(tree, call)(*arguments))  # noqa: B023
            else:
                getattr(tx, call)(*arguments)
        except txcommit.TxCommitError as error:
            assert error.code in REFUSALS
            continue
        made.append((call, *arguments))
        if len(made) == wanted:
            break
    print(made)
    return made


def by_first_path(before, after):
    """For each file that is still the same file, where it was."""
    was_at = {inode: name for name, inode in before.items()}
    return {name: was_at.get(inode) for name, inode in after.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rebase_with_nothing_to_merge_changes_nothing(root, host, seed):
    results = []
    for rebases in (0, 2):
        plant_start(folder := root / str(rebases), seed)
        # Held open, so that no new file gets an old one's number.
        held = [os.open(folder / name, os.O_PATH | os.O_NOFOLLOW) for name in paths_in(folder)]
        before = inodes_of(folder)
        tx = host.open(folder).begin()
        stage(tx, seed)
        for _ in range(rebases):
            tx.rebase()
        preview = tx.preview()
        tx.commit()
        kept = by_first_path(before, inodes_of(folder))
        kept = {name: was for name, was in kept.items() if not (folder / name).is_symlink()}
        results.append((state_of(folder), kept, preview.digest, preview.files, preview.diff))
        for descriptor in held:
            os.close(descriptor)
    assert results[0] == results[1]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_revert_restores_contents_and_modes_exactly(root, workspace, seed):
    plant_start(root, seed)
    states = [state_of(root)]
    tx = workspace.begin()
    stage(tx, seed)
    if (
        not (preview := tx.preview()).files
        and not preview.folders_created + preview.folders_deleted
    ):
        tx.write("unrelated", "")
    receipt = tx.commit()
    states.append(state_of(root))
    # The second round reverts the revert.
    for expected in states:
        undo = workspace.revert(receipt.id)
        if seed % 2:
            undo.rebase()
        receipt = undo.commit()
        assert state_of(root) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_folders_that_were_removed_after_the_commit_come_back_as_they_were(root, workspace, seed):
    plant_start(root, seed)
    before = state_of(root)
    chance = random.Random(seed)
    path = chance.choice([name for name in before if "/" in name])
    tx = workspace.begin()
    tx.delete(path) if seed % 2 else tx.move(path, "elsewhere")
    receipt = tx.commit()
    shutil.rmtree(root / (top := path.partition("/")[0]))
    workspace.revert(receipt.id).commit()
    after = state_of(root)
    assert {top, path} <= after.keys()
    assert after.items() <= before.items()


def readers(state, name):
    """Which of the group and other users may read it."""
    return {at for at in (4, 7) if state[name][0][at] == "r"}


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_that_is_made_again_is_more_open_than_it_was(root, workspace, seed):
    plant_start(root, seed)
    before = state_of(root)
    tx = workspace.begin()
    stage(tx, seed, chmod=False)
    if seed % 2:
        tx.rebase()
    staged = dict(tx._tree.overlay.staged)
    tx.commit()
    after = state_of(root)
    for name, entry in staged.items():
        if entry is not None and entry.kind != "link":
            # What is moved or copied answers to its source, and what is new to what was there.
            source = entry.origin or entry.copy_of or name
            if source in before and before[source][0][0] == after[name][0][0]:
                assert readers(after, name) <= readers(before, source), name

"""What must hold after any sequence of staging calls, on a real folder with private parts."""

import os
import random
import shutil
import stat
from contextlib import suppress

import pytest

import txcommit
from tests.platforms.folding import Simulated
from tests.trees import FOLDER, Link, plant
from txcommit.testing import MACOS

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

    # The hard cases move a folder, and then come back to the paths that it left or took.
    used = ["a", "b"]

    def path():
        near = chance.choice(used[-4:] if chance.random() < 0.7 else used)
        parent, name = near.rpartition("/")[0], chance.choice("aaabbc")
        return chance.choice([near, near, f"{near}/{name}", parent or name, "d"])

    def move_to_the_same_name():
        rest = chance.choice(["a", "b", "a/a"])
        return ("move", *(f"{folder}/{rest}" for folder in chance.sample(used[-3:], 2)))

    wanted = chance.randint(2, 12)
    for _ in range(120):
        call, *arguments = chance.choice(
            [
                ("write", path(), chance.choice([b"1\n", b"3\n", b"new\n"])),
                ("write", f"{path()}/a", b"1\n"),
                ("delete", path()),
                *[("move", path(), path()) for _ in range(6)],
                *[("move", *chance.sample("abd", 2)) for _ in range(2)],
                *[move_to_the_same_name() for _ in range(3)],
                chance.choice(
                    [
                        ("copy", path(), path()),
                        ("prune", path()),
                        ("symlink", path(), chance.choice("ac")),
                        ("drop", path()),
                        ("drop", path()),
                        ("chmod", path(), chance.choice([0o644, 0o600])) if chmod else ("undo",),
                        ("undo_and_redo",),
                    ]
                ),
            ]
        )
        if call == "move" and arguments[0] == arguments[1] and chance.random() < 0.9:
            continue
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
        used += [each for each in arguments if isinstance(each, str)]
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


@pytest.mark.parametrize("seed", range(30))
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


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_rebase_and_revert_keep_spellings_where_the_volume_ignores_case(seed):
    start = {"a/a": b"1", "a/B/a": b"2", "B/b": b"3"}
    results = []
    for rebases in (False, True):
        chance, volume = random.Random(seed), Simulated(MACOS)
        volume.plant(start)
        with volume.host() as host:
            workspace = host.open(volume.root)
            tx = workspace.begin()
            tx.write("unrelated", b"")
            for _ in range(25):
                one, other = (
                    "/".join(chance.choices("aAbB", k=chance.randint(1, 2))) for _ in "12"
                )
                with suppress(
                    txcommit.NotFound,
                    txcommit.NotAFile,
                    txcommit.AlreadyExists,
                    txcommit.InvalidEdit,
                ):
                    call = chance.choice([("delete",), ("write", b"1"), *[("move", other)] * 8])
                    getattr(tx, call[0])(one, *call[1:])
            if rebases:
                tx.rebase()
            digest = tx.preview().digest
            receipt = tx.commit()
            results.append((volume.files(), digest))
            workspace.revert(receipt.id).commit()
            assert volume.files() == start
    assert results[0] == results[1]

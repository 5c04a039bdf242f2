"""Snapshots and rewinds beside a shadow git repository, which is what agents use today."""

import os
import random
import shutil
import time
from itertools import count

import txcommit
from benchmarks.disks import available, disk
from benchmarks.django_trees import NEW, release, unpack
from benchmarks.interfaces import COMMAND, git, run
from benchmarks.timing import Table, ms, timed, times_as_fast
from benchmarks.workload import source
from benchmarks.worktree import check_in

EDITS = 5


class ShadowGit:
    def __init__(self, root, folder):
        self.folder, self._root = folder, root
        run("git", "init", "--bare", folder)

    def __call__(self, *arguments):
        return git(self._root, "--git-dir", self.folder, "--work-tree", ".", *arguments).strip()

    def snapshot(self):
        self("add", "-A")
        return self("write-tree")

    def rewind(self, tree):
        # Without the `add`, a file that was made since would stay.
        self("add", "-A")
        self("restore", "--source", tree, "--staged", "--worktree", ".")


def space(folder):
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))


def compare(title, note, root, folder, *, turns):
    table = Table(title, note, ["Work", "txcommit", "Shadow git", "Ratio"])
    sources, chance = sorted(root.rglob("*.py")), random.Random(0)
    numbers = count()

    def add(work, ours, theirs):
        ours, theirs = sum(ours) / len(ours), sum(theirs) / len(theirs)
        table.add(work, ms(ours), ms(theirs), f"{times_as_fast(ours, theirs)} its speed")

    def take_a_turn():
        for path in chance.sample(sources, EDITS):
            with path.open("ab") as file:
                file.write(b"# turn %d\n" % next(numbers))

    def anew():
        return txcommit.Host([root], state_dir=state).open(root)

    ours, theirs = [], []
    for _ in range(3 if turns >= 100 else 1):
        state = folder / f"state-{next(numbers)}"
        shadow, workspace = ShadowGit(root, folder / f"shadow-{next(numbers)}"), anew()
        for times, action in ((theirs, shadow.snapshot), (ours, workspace.snapshot)):
            os.sync()
            times.append(timed(action))
    add("First snapshot", ours, theirs)

    trees = [shadow.snapshot()]
    ways = {
        f"A snapshot after {EDITS} edits": workspace.snapshot,
        "The same, on a new `Host`": lambda: anew().snapshot(),
        "The same, by `txcommit snapshot`": lambda: run(
            COMMAND, "-C", root, "--state-dir", state, "snapshot"
        ),
    }
    for (work, action), share in zip(ways.items(), (0.8, 0.1, 0.1), strict=True):
        ours, theirs = [], []
        for _ in range(round(turns * share)):
            take_a_turn()
            # Ours would otherwise wait for the edits' own flush, or for git's.
            os.sync()
            ours.append(timed(action))
            theirs.append(timed(lambda: trees.append(shadow.snapshot())))
        add(work, ours, theirs)

    def add_space(work):
        ours, theirs = space(state), space(shadow.folder)
        sizes = (f"{size / 1e6:.1f} MB" for size in (ours, theirs))
        table.add(work, *sizes, f"{ours / theirs:.2f} of its space")

    add_space(f"Space after {turns} such turns")
    for number, tree in enumerate(trees):
        shadow("update-ref", f"refs/turns/{number}", tree)
    shadow("gc")
    add_space("The same, after `git gc`")

    start, tree, ours, theirs = workspace.snapshot().id, shadow.snapshot(), [], []
    for _ in range(max(3, turns // 10)):
        for times, action in (
            (ours, lambda: workspace.rewind(start).commit()),
            (theirs, lambda: shadow.rewind(tree)),
        ):
            take_a_turn()
            os.sync()
            times.append(timed(action))
            assert not workspace.changes(start).files
    add(f"A rewind of {EDITS} edits", ours, theirs)
    return table


def measure():
    with disk(kind := available()[0]) as folder:
        check_in(root := folder / "django", files := release(NEW))
        note = f"{len(files):,} files in a git checkout."
        small = compare(f"Snapshots of Django {NEW}, on {kind}", note, root, folder, turns=100)
        shutil.rmtree(root)
        body, root = source(1024), folder / "large"
        unpack({f"{n // 400}/{n // 20}/{n}.py": b"# %d\n" % n + body for n in range(100_000)}, root)
        (folder := folder / "more").mkdir()
        time.sleep(0.1)
        note = "Files of 1 KB, twenty to a folder. They are nearly alike, which flatters our space."
        return [small, compare("Snapshots of 100,000 files", note, root, folder, turns=20)]

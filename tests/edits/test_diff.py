import os
from itertools import pairwise
from random import Random

import pytest

from tests.edits.trees import Executable, git, random_history, read_tree, write_tree
from tests.trees import Link
from txcommit.edits import lines, textdiff
from txcommit.edits.diff import FileDiff, Side


def git_diff(old, new):
    return FileDiff(old, new).render()


def line_counts(old, new):
    return FileDiff(Side("f", 0o100644, old), Side("f", 0o100644, new)).counts


def stage(tx, before, after):
    """Moves what can be moved, so that the preview has renames."""
    gone = {name: entry for name, entry in before.items() if name not in after}
    clashes = {name.partition("/")[0] for name in before}
    for name, entry in after.items():
        sources = [old for old in gone if gone[old] == entry]
        if sources and name.partition("/")[0] not in clashes:
            tx.move(sources[0], name)
            del gone[sources[0]]
    for name in gone:
        tx.delete(name)
    for name, entry in after.items():
        old = before.get(name)
        if old is not None and isinstance(old, Link) != isinstance(entry, Link):
            tx.delete(name)
        if isinstance(entry, Link):
            tx.symlink(name, str(entry))
        else:
            tx.write(name, entry.data if isinstance(entry, Executable) else entry)
            tx.chmod(name, 0o755 if isinstance(entry, Executable) else 0o644)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TXCOMMIT_TEST_SEEDS", "4"))))
def test_previews_of_random_trees_apply_in_git_and_here(begin, patched, tmp_path, seed):
    for n, (before, after) in enumerate(pairwise(random_history(Random(seed), 8))):
        tx, _ = begin(before)
        stage(tx, before, after)
        patch = tx.preview().diff_bytes
        copy = write_tree(tmp_path / f"copy{n}", before)
        git(copy, "apply", stdin=patch)
        assert read_tree(copy) == after
        assert patched(after, patch, reverse=True) == before


def test_a_diff_reads_as_git_would_write_it():
    old = Side("a b", 0o100644, b"1\n2\n3\n4\n5\n6\n7")
    new = Side("é", 0o100755, b"1\n2\n3\n4\n5\n6\n8\n")
    assert git_diff(old, new) == (
        b'diff --git a/a b "b/\\303\\251"\nold mode 100644\nnew mode 100755\n'
        b'rename from a b\nrename to "\\303\\251"\nindex 0bce9e3..b27b73a\n'
        b'--- a/a b\t\n+++ "b/\\303\\251"\n'
        b"@@ -4,4 +4,4 @@\n 4\n 5\n 6\n-7\n\\ No newline at end of file\n+8\n"
    )
    assert git_diff(old, old) == git_diff(None, None) == b""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        (b"", b"a\nb", (2, 0)),
        (b"a\n", b"a", (1, 1)),
        (b"a\n", b"a\n", (0, 0)),
        (b"a\rb\n", b"", (0, 1)),
        (b"a\n", b"\0", None),
    ],
)
def test_lines_are_counted_as_git_counts_them(old, new, counts):
    assert line_counts(old, new) == counts


@pytest.mark.parametrize("kinds", [2, 10**9])
def test_a_few_changes_in_a_long_file_stay_few(kinds):
    random = Random(0)
    old = [b"%d\n" % random.randrange(kinds) for _ in range(50_000)]
    new = [b"first\n", *old[:20_000], *[b"block\n"] * 10_000, *old[20_000:40_000], *old[40_010:-1]]
    assert line_counts(b"".join(old), b"".join(new)) == (10_001, 11)


def test_a_file_compared_in_pieces_applies_in_git(monkeypatch, tmp_path):
    monkeypatch.setattr(textdiff, "_PIECE_BYTES", 50)
    random = Random(0)
    before, after, patch = {}, {}, b""
    for name in map(str, range(150)):
        kinds = [b"\n", *(b"%d\n" % n for n in range(random.choice([1, 3, 50])))]
        before[name] = after[name] = b"".join(random.choices(kinds, k=200))
        for _ in range(random.randint(1, 12)):
            at = random.randint(0, len(after[name]))
            added = b"".join(random.choices(kinds, k=random.randrange(3)))
            after[name] = after[name][:at] + added + after[name][at + random.randrange(5) :]
        patch += git_diff(*(Side(name, 0o100644, files[name]) for files in (before, after)))
    copy = write_tree(tmp_path / "copy", before)
    assert b"offset" not in git(copy, "apply", "--verbose", stdin=patch).stderr
    assert read_tree(copy) == after


@pytest.mark.parametrize("window", [2, 6, 8192])
def test_changes_turn_the_old_lines_into_the_new(monkeypatch, window):
    monkeypatch.setattr(lines, "_WINDOW_LINES", window)
    random = Random(window)
    for _ in range(1000):
        kinds = [b"%d" % n for n in range(random.choice([2, 5, 40]))]
        old, new = (random.choices(kinds, k=random.randrange(30)) for _ in range(2))
        rebuilt = old.copy()
        for start, end, new_start, new_end in reversed(lines.changes(old, new)):
            rebuilt[start:end] = new[new_start:new_end]
        assert rebuilt == new

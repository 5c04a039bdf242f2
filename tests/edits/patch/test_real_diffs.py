"""What git and diff write applies here, forwards and backwards."""

import os
import subprocess
from itertools import pairwise
from random import Random

import pytest

from tests.edits.trees import (
    Executable,
    git,
    git_history,
    mutated,
    random_data,
    random_history,
    read_tree,
    write_tree,
)
from txcommit.errors import AlreadyExists, InvalidPatch, NoMatch, TxCommitError

SEEDS = range(int(os.environ.get("TXCOMMIT_TEST_SEEDS", "4")))
OPTIONS = [
    ["-M", "-C"],
    ["-M", "-C", "--find-copies-harder"],
    ["-B", "-M", "-C"],
    ["-B", "-M"],
    ["--no-renames", "-U0"],
    ["-M", "--no-prefix", "-U1"],
    ["-M", "--src-prefix=i/", "--dst-prefix=w/", "--stat", "--patch"],
]


def numbered(word, count=60):
    return b"".join(b"%s number %d\n" % (word, n) for n in range(count))


A, B, C = map(numbered, (b"alpha", b"BETA-BETA", b"third one"))


@pytest.fixture
def diff_of(tmp_path):
    def diff_of(before, after, *options):
        repository = git_history(tmp_path / "git", [before, after])
        return git(repository, "diff", "--binary", *options, "v0", "v1").stdout

    return diff_of


@pytest.mark.parametrize("seed", SEEDS)
def test_git_diffs_of_random_trees_apply_both_ways(patched, tmp_path, seed):
    trees = random_history(Random(seed), len(OPTIONS) + 1)
    repository = git_history(tmp_path / "git", trees)
    for n, (before, after) in enumerate(pairwise(trees)):
        patch = git(repository, "diff", "--binary", *OPTIONS[n], f"v{n}", f"v{n + 1}").stdout
        try:
            assert patched(before, patch) == after
        except AlreadyExists:
            # With -B, git can rename onto a file that it never deletes, and then refuses that.
            copy = write_tree(tmp_path / f"copy{n}", before)
            assert "-B" in OPTIONS[n]
            assert b"already exists" in git(copy, "apply", stdin=patch, check=False).stderr
        else:
            assert patched(after, patch, reverse=True) == before


@pytest.mark.parametrize("seed", SEEDS)
def test_a_series_of_mails_applies_whatever_its_messages_quote(patched, tmp_path, seed):
    trees = random_history(Random(seed), 5)
    message = b"Subject\n\n- a list\n+ more\n```\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n"
    repository = git_history(tmp_path / "git", trees, message)
    series = git(repository, "format-patch", "--stdout", "-M", "-C", "v0..v4").stdout
    assert patched(trees[0], series) == trees[-1]
    assert patched(trees[-1], series, reverse=True) == trees[0]
    log = git(repository, "log", "--reverse", "--binary", "v0..v4").stdout
    assert patched(trees[0], log) == trees[-1]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("zone", ["UTC0", "XXX+8"])
def test_recursive_diff_applies_both_ways(patched, tmp_path, seed, zone):
    random = Random(seed)
    names = ["f", "a/f", "b/g h", "é/x/y", "new/z", 'q"']

    def text(data):
        return data.replace(b"\0", b"") + b"."

    before = {name: text(random_data(random)) for name in random.sample(names, 4)}
    after = {name: text(mutated(random, before.get(name, b""))) for name in random.sample(names, 4)}
    write_tree(tmp_path / "v1.orig", before)
    write_tree(tmp_path / "v1", after)
    command = ["diff", "-ruN", "v1.orig", "v1"]
    environment = {"PATH": os.environ["PATH"], "TZ": zone}
    patch = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True).stdout
    assert patched(before, patch) == after
    assert patched(after, patch, reverse=True, strip=1) == before


@pytest.mark.parametrize("seed", SEEDS)
def test_hunks_land_where_git_puts_them_in_a_file_that_has_moved_on(begin, tmp_path, seed):
    random = Random(seed)

    def shifted(lines):
        at = random.randint(0, len(lines))
        return lines[:at] + random.choices([b"x\n", b"y\n"], k=random.randint(1, 5)) + lines[at:]

    bases = [random.choices([b"x\n", b"y\n"], [6, 1], k=30) for _ in range(10)]
    trees = [{"f": b"".join(lines)} for base in bases for lines in (base, shifted(base))]
    repository = git_history(tmp_path / "git", trees)
    for n, base in enumerate(bases):
        patch = git(repository, "diff", f"v{2 * n}", f"v{2 * n + 1}").stdout
        files = {"f": b"".join(shifted(base))}
        tx, _ = begin(files)
        root = write_tree(tmp_path / f"copy{n}", files)
        try:
            tx.apply_patch(patch)
            ours = tx.read("f").data
        except NoMatch:
            ours = None
        is_refused = git(root, "apply", stdin=patch, check=False).returncode
        assert ours == (None if is_refused else read_tree(root)["f"])


@pytest.mark.parametrize(
    ("before", "after", "sign"),
    [
        ({"a": A, "b": Executable(B)}, {"a": Executable(B), "b": A}, b"rename from b"),
        ({"a": A, "b": B}, {"b": A, "c": B}, b"rename from b"),
        ({"a": A, "b": B, "c": C}, {"a": C, "b": A, "c": B + b"!"}, b"rename from c"),
        ({"a": A}, {"a": A + b"1\n", "b": A + b"2\n"}, b"copy from a"),
        ({"a": A}, {"b": A, "c": A + b"2\n"}, b"copy from a"),
        ({"a": A}, {"a/b/c": A}, b"rename to a/b/c"),
        ({"a/b/c": A, "a/d": B}, {"a": A}, b"rename to a\n"),
        ({"a/b/c": A, "a/keep": B}, {"a/keep": B}, b"deleted file"),
        ({"a": b"\0" + A * 99}, {"a": b"\0" + A * 90 + B}, b"delta "),
    ],
)
def test_names_are_given_up_before_they_are_taken(patched, diff_of, before, after, sign):
    patch = diff_of(before, after, "-B", "-M", "-C")
    assert sign in patch
    assert patched(before, patch) == after
    assert patched(after, patch, reverse=True) == before


def test_undoing_a_copy_spares_later_work(patched, diff_of):
    patch = diff_of({"a": A}, {"a": A, "b": A}, "-C", "--find-copies-harder")
    with pytest.raises(NoMatch, match="no longer the copy"):
        patched({"a": A, "b": A + b"later\n"}, patch, reverse=True)


def test_a_rename_keeps_permissions(begin, diff_of):
    tx, root = begin({"a": A, "b": B, "c": C})
    for name in "ac":
        (root / name).chmod(0o600)
    tx.apply_patch(diff_of({"a": A, "b": B, "c": C}, {"a": B, "b": A, "d": C}, "-B", "-M"))
    tx.commit()
    assert [(root / name).stat().st_mode & 0o777 for name in "bd"] == [0o600, 0o600]


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\r\n", "\r\r\n"])
def test_a_patch_saved_on_windows_gives_the_same_files(patched, diff_of, codec, ending):
    before = {"lf": b"a\nb\n", "crlf": b"a\r\nb\r\n", "bin": b"\0a", "to lf": b"a\r\n", "o": A}
    after = {"lf": "a\né".encode(), "crlf": b"a\r\nc\r\n", "bin": b"\0b", "to lf": b"a\n", "n": A}
    after |= {"new crlf": b"x\r\n", "new lf": b"y\n"}
    lines = diff_of(before, after, "-M").decode().split("\n")[:-1]
    saved = "".join(line[:-1] + ending if line.endswith("\r") else line + "\r\n" for line in lines)
    assert patched(before, saved.encode(codec)) == after


def test_a_patch_garbled_by_the_console_says_so(patched, diff_of):
    patch = diff_of({"f": b"a\n"}, {"f": "é\n".encode()})
    with pytest.raises(InvalidPatch, match="altered when it was saved"):
        patched({"f": b"a\n"}, patch.decode("cp437").replace("\n", "\r\n").encode("utf-16"))


def test_a_git_diff_cut_anywhere_never_gives_a_half_made_file(begin, diff_of):
    before = {"bin": b"\0old", "gone": b"x\n", "text": b"a\nb\nc\n"}
    after = {"bin": b"\0" + bytes(range(99)), "new": b"one\ntwo\n", "text": b"a\nb\nc\nlong\n"}
    patch = diff_of(before, after)
    tx, _ = begin(before)
    for cut in range(len(patch)):
        try:
            tx.apply_patch(patch[:cut])
        except TxCommitError as error:
            assert error.code == "InvalidPatch", patch[:cut]
            continue
        for file in tx.preview().files:
            if file.path in after:
                assert tx.read(file.path).data == after[file.path], patch[:cut]
        tx.undo()


def test_a_binary_patch_needs_the_file_that_it_was_made_from(patched, diff_of):
    with pytest.raises(NoMatch):
        patched({"f": b"\0other"}, diff_of({"f": b"\0old"}, {"f": b"\0new"}))


def test_a_diff_between_two_folders_asks_for_strip(patched, tmp_path):
    write_tree(tmp_path / "old", {"f": b"a\n"})
    write_tree(tmp_path / "new", {"f": b"b\n", "g": b"c\n"})
    patch = git(tmp_path, "diff", "--no-index", "old", "new", check=False).stdout
    with pytest.raises(InvalidPatch, match="strip="):
        patched({"f": b"a\n"}, patch)
    assert patched({"f": b"a\n"}, patch, strip=2) == {"f": b"b\n", "g": b"c\n"}

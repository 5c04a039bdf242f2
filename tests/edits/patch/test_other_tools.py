"""What GNU diff, Mercurial and Subversion write is applied whole, or refused."""

import os
import shutil
import subprocess
from pathlib import Path
from random import Random

import pytest

from tests.edits.calls import cases, check, diff, f, patch
from tests.edits.trees import write_tree
from tests.trees import FOLDER, Link, plant
from txcommit import AlreadyExists, InvalidPatch, NoMatch, NotFound, OutsideAuthority

BEFORE = {"f": b"a\n", "d/gone": b"x\n", "emptied": b"y\n"}
AFTER = {"f": b"b\n", "new one": b"n\n", "emptied": b""}
A, B = f(b"a\n"), f(b"b\n")
SWAP = ("@@ -1 +1 @@", "-a", "+b")
ADD, REMOVE = ("@@ -0,0 +1 @@", "+a"), ("@@ -1 +0,0 @@", "-a")
LANGUAGES = ["en"] + [
    path.parts[-3] for path in sorted(Path("/usr/share/locale").glob("*/*/diffutils.mo"))
]


def run(folder, *command, **variables):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed.")
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "LC_ALL": "C.UTF-8"}
    done = subprocess.run(command, cwd=folder, env=environment | variables, capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


def gnu_diff(folder, before, after, *options, **variables):
    write_tree(folder / "old", before)
    write_tree(folder / "new", after)
    return run(folder, "diff", *options, "old", "new", **variables)


@pytest.mark.parametrize("zone", ["XXX-14", "XXX-5:45", "XXX+0:44:30", "XXX+12"])
def test_diff_creates_and_deletes_in_any_time_zone(patched, tmp_path, zone):
    assert patched(BEFORE, gnu_diff(tmp_path, BEFORE, AFTER, "-ruN", TZ=zone)) == AFTER


@pytest.mark.parametrize("name", ["a first", "z last"])
@pytest.mark.parametrize(
    ("old", "new"), [(None, b"n\n"), (b"\0a", b"\0b"), (FOLDER, b""), (Link("x"), Link("y"))]
)
def test_a_notice_of_diff_is_refused_in_every_language(begin, tmp_path, name, old, new):
    gnu_diff(
        tmp_path, A | ({} if old is None else {name: old}), B | {name: new}, "--no-dereference"
    )
    tx, _ = begin(A)
    for language in LANGUAGES:
        text = run(tmp_path, "diff", "-ru", "--no-dereference", "old", "new", LANGUAGE=language)
        with pytest.raises(InvalidPatch) as caught:
            tx.apply_patch(text)
        assert name.encode() in text.splitlines()[caught.value.details["patch_line"] - 1]


@pytest.mark.parametrize("context", ["-U0", "-U1", "-u"])
def test_the_output_of_diff_never_applies_twice(begin, tmp_path, context):
    random = Random(context)
    for n in range(25):
        old = random.choices([b"a\n", b"b\n", b"c\n"], k=2) * random.randint(1, 4)
        at = random.choice([0, len(old), random.randrange(len(old))])
        new = [*old[:at], b"n\n", *old[at + random.randrange(2) :]]
        before, after = f(b"".join(old)), f(b"".join(new))
        text = gnu_diff(tmp_path / str(n), before, after, "-rN", context)
        tx, _ = begin(before)
        tx.apply_patch(text)
        assert tx.read("f").data == after["f"]
        with pytest.raises(NoMatch):
            tx.apply_patch(text)


def test_mercurial(patched, tmp_path):
    root = write_tree(tmp_path / "hg", BEFORE)
    run(root, "hg", "init")
    run(root, "hg", "commit", "-A", "-u", "A", "-m", "First")
    shutil.rmtree(root / "d")
    plant(root, AFTER)
    run(root, "hg", "addremove")
    for options in [], ["--git"], ["--nodates"]:
        assert patched(BEFORE, run(root, "hg", "diff", *options)) == AFTER
    plant(root, {"image": b"\0"})
    run(root, "hg", "add")
    with pytest.raises(InvalidPatch, match="bytes"):
        patched(BEFORE, run(root, "hg", "diff"))


@pytest.mark.parametrize("language", ["en", "de", "sv", "zh_CN", "ja"])
def test_subversion(patched, tmp_path, language):
    run(tmp_path, "svnadmin", "create", "store")
    root = write_tree(tmp_path / "svn", BEFORE)
    run(root, "svn", "checkout", (tmp_path / "store").as_uri(), ".")
    run(root, "svn", "add", "f", "d", "emptied")
    run(root, "svn", "commit", "-m", "First")
    run(root, "svn", "delete", "d")
    plant(root, AFTER | {"empty": b"", "image": bytes(9)})
    run(root, "svn", "add", "new one")
    text = run(root, "svn", "diff", LANGUAGE=language)
    assert patched(BEFORE, text) == AFTER
    with pytest.raises(AlreadyExists):
        patched(BEFORE | {"new one": b"mine\n"}, text)
    for *change, name in ["add", "empty"], ["add", "image"], ["propset", "k", "v", "f"]:
        run(root, "svn", *change, name)
        with pytest.raises(InvalidPatch):
            patched(BEFORE, run(root, "svn", "diff", LANGUAGE=language))
        run(root, "svn", "revert", name)


EPOCHS = [
    "1969-12-31 16:00:00",
    "1970-01-01T00:00:00Z",
    "1970-01-01 05:30:00.000 +05:30",
    "Thu Jan  1 09:00:00 1970",
    "Wed Dec 31 19:00:00 1969 -0500",
    "Thu Jan  1 01:00:00 CET 1970",
    "1 Jan 1970 00:00:00 -0000",
]
REMARKS = ["2024-02-03 04:05", "Sat, 3 Feb 2024 04:05:06 +0100", "(new file)", "(working copy)"]


@cases(
    [
        *(
            ("epoch", A, patch("--- a/f", f"+++ b/f{gap}{date}", *REMOVE), {})
            for date in EPOCHS
            for gap in ("\t", "   ")
        ),
        *(
            ("real date", A, patch("--- a/f", f"+++ b/f\t{date}", *REMOVE), f(b""))
            for date in ("1970-01-01 00:00:01 +0000", "1970-01-01 01:00:00 +0000")
        ),
        ("real date", A, patch(f"--- a/f\t{EPOCHS[0]}", f"+++ b/f\t{EPOCHS[0]}", *SWAP), B),
        *(
            ("null", A, patch("--- a/f", f"+++ {name}", *REMOVE), {})
            for name in ("b/dev/null", "b//dev/null", "dev/null", "NUL", "/dev/null (gone)")
        ),
        ("null", {}, patch("diff --git a/f b/f", "--- a/dev/null", "+++ b/f", *ADD), A),
        ("real null", {}, patch("--- /dev/null", "+++ b/dev/null", *ADD), {"dev/null": b"a\n"}),
        *(("remark", {}, patch("--- /dev/null", f"+++ b/f {text}", *ADD), A) for text in REMARKS),
        ("remark", A, patch("--- a/f (before)", "+++ b/f (after)", *SWAP), B),
        ("remark", {}, patch("--- /dev/null", "+++ b/f (draft)", *ADD), "InvalidPatch"),
        ("name", {}, patch("--- /dev/null", "+++ b/f (new)\t", *ADD), {"f (new)": b"a\n"}),
        ("name", {"f (x)": b"a\n"}, patch("--- a/f (x)", "+++ b/f (x)", *SWAP), {"f (x)": b"b\n"}),
    ]
)
def test_what_follows_a_name(begin, before, call, expected):
    check(begin, before, call, expected)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        "Submodule vendor/x 0123abc..4567def:",
        "Submodule x contains modified content",
        "Files a/g and b/g differ",
        "Seulement dans b/d: g",
        "Index: g\n=====\nIndex: h\n=====",
        "diff -r 0123456789ab g\ndiff -r 0123456789ab h",
        "diff -Nru a/g b/g\ndiff -Nru a/h b/h",
        "rename from g\nrename to h",
        "g\n<<<<<<< ORIGINAL\nc\n=======\nd\n>>>>>>> UPDATED",
        "2c2\n< c\n> d",
        '[{"op": "delete", "path": "g"}]',
        "Then:\n\n    --- a/g\n    +++ b/g\n    @@\n    -c",
    ],
)
def test_a_change_with_no_hunk_is_never_left_out(patched, text, is_first):
    parts = [f"{text}\n", diff(*SWAP)[1][0]]
    with pytest.raises(InvalidPatch):
        patched(A, "".join(parts[:: 1 if is_first else -1]))


@pytest.mark.parametrize(
    "text",
    ["Here is a fix:", "In b/f: one line", "From a/f to b/f", "f(a: int)\n", "修改 a 的内容"],
)
def test_the_senders_own_words_are_skipped(patched, text):
    assert patched(A, f"{text}\n{diff(*SWAP)[1][0]}") == B


@pytest.mark.parametrize("reverse", [False, True])
def test_a_patch_converts_a_file_to_another_encoding(patched, reverse):
    old, new = ("größe\nñ\n".encode(codec) for codec in ("latin-1", "utf-8"))
    lines = [b"-" + line for line in old.splitlines()] + [b"+" + line for line in new.splitlines()]
    text = b"\n".join([b"--- f", b"+++ f", b"@@", *lines, b""])
    assert patched(f(new if reverse else old), text, reverse=reverse) == f(old if reverse else new)


@pytest.mark.parametrize(
    ("text", "error", "strip"),
    [
        ("--- a/project/d/f\n+++ b/project/d/f\n@@\n-a\n", NotFound, 2),
        ("--- p/d/f.orig\n+++ p/d/f\n@@\n-a\n", NotFound, 1),
        ("--- /srv/d/f\n+++ /srv/d/f\n@@\n-a\n", OutsideAuthority, 2),
        ("diff --git a/p/d/f b/p/g\nrename from p/d/f\nrename to p/g\n", NotFound, 2),
        ("*** Begin Patch\n*** Delete File: b/d/f\n*** End Patch\n", NotFound, 1),
    ],
)
def test_a_patch_that_only_lacks_strip_says_so(patched, text, error, strip):
    with pytest.raises(error, match=rf"strip={strip} \(-p{strip}\)"):
        patched({"d/f": b"a\n"}, text)
    assert patched({"d/f": b"a\n"}, text, strip=strip) != {"d/f": b"a\n"}

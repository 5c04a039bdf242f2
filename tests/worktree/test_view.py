"""`exists`, `stat`, `list`, `glob` and `grep`."""

import codecs
import os
import random
import shutil
import time
from contextlib import suppress

import pytest

import txcommit
from tests.faults import Meddled
from tests.trees import FOLDER, Link, everything_in, plant
from txcommit import FileInfo, Limits, Match
from txcommit.testing import MACOS, OtherProgram, SimulatedFileSystem

TREE = {
    ".gitignore": b"build/\n",
    "a.py": b"one\nold_name()\n",
    "a/b.py": b"old_name",
    "a/c.txt": b"text\n",
    "a-b.py": b"",
    "build/out.py": b"old_name",
    "empty": FOLDER,
    "link.py": Link("a.py"),
    "into": Link("a"),
}


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("**/*.py", ["a-b.py", "a.py", "a/b.py", "link.py"]),
        ("*.py", ["a-b.py", "a.py", "link.py"]),
        ("./a/**", ["a/b.py", "a/c.txt"]),
        ("*/?.{py,t{x,y}t}", ["a/b.py", "a/c.txt"]),
        ("{a.py,a*.py}", ["a-b.py", "a.py"]),
        ("*/", ["a", "empty"]),
        ("**/", ["a", "empty"]),
        (".*", [".gitignore"]),
        ("into/*", []),
        ("missing/*", []),
    ],
)
def test_glob(root, workspace, pattern, paths):
    plant(root, TREE)
    assert workspace.glob(pattern) == workspace.glob(f"{root}/{pattern}") == paths


@pytest.mark.parametrize(
    ("pattern", "error"),
    [
        ("../*", txcommit.OutsideAuthority),
        ("/etc/*", txcommit.OutsideAuthority),
        ("[a", txcommit.InvalidPath),
        ("", txcommit.InvalidPath),
        (None, txcommit.InvalidPath),
        ("{a,b}" * 20, txcommit.LimitExceeded),
    ],
)
def test_a_bad_pattern_is_refused(workspace, pattern, error):
    with pytest.raises(error):
        workspace.glob(pattern)


def test_what_is_ignored_shows_when_it_is_asked_for(root, workspace):
    plant(root, TREE)
    assert "build" not in workspace.list() and "build" in workspace.list(ignored=True)
    assert (workspace.list("build"), workspace.exists("build/out.py")) == (["out.py"], True)
    assert workspace.glob("b*/*", ignored=True) == ["build/out.py"]
    assert workspace.grep("old", ignored=True)[-1].path == "build/out.py"


def test_version_control_and_our_own_files_never_show(root):
    plant(root, dict.fromkeys([".git/x", "d/.HG/x", ".txcommit/x", "d/state/x", "d/f"], b"x"))
    workspace = txcommit.Host([root], state_dir=root / "d/state").open(root)
    assert workspace.glob("**", ignored=True) == [it.path for it in workspace.grep("x")] == ["d/f"]
    for folder in (".git", ".txcommit", "d/state"):
        with pytest.raises(txcommit.ProtectedPath):
            workspace.list(folder)


def test_stat_and_exists(root, workspace, tmp_path):
    plant(root, TREE | {"out": Link(tmp_path)})
    (root / "a.py").chmod(0o640)
    assert workspace.stat("a.py") == FileInfo("a.py", "file", 15, 0o640)
    assert workspace.stat("link.py") == FileInfo("link.py", "link", 0, None, "a.py")
    assert workspace.stat("link.py", follow=True) == workspace.stat("into/../a.py")
    assert (workspace.stat(".").kind, workspace.list("into")) == ("folder", ["b.py", "c.txt"])
    assert [workspace.exists(it) for it in ("out", "a.py/x", "no/x")] == [True, False, False]
    for call, error in [
        (lambda: workspace.stat("missing"), txcommit.NotFound),
        (lambda: workspace.list("missing"), txcommit.NotFound),
        (lambda: workspace.list("a.py"), txcommit.NotAFile),
        (lambda: workspace.list("out"), txcommit.OutsideAuthority),
        (lambda: workspace.exists("out/project/../x"), txcommit.OutsideAuthority),
    ]:
        with pytest.raises(error):
            call()


def test_grep_gives_lines_in_path_order_and_follows_no_link(root, workspace):
    plant(root, TREE)
    os.mkfifo(root / "fifo")
    expected = [Match("a.py", 2, "old_name()"), Match("a/b.py", 1, "old_name")]
    assert workspace.grep("old_name") == workspace.grep("OLD_", ignore_case=True) == expected
    assert workspace.grep("old_name", glob="a/*") == expected[1:]
    assert workspace.grep("old_name", limit=1) == expected[:1]
    assert workspace.grep("old.name") == []


TEXT = "first\ncafé costs 1\n\nlast café"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("padding", [0, 200_000])
@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_text_is_found_however_it_was_saved(root, workspace, codec, ending, padding):
    plant(root, {"f": ("\ufeff" + " " * padding + TEXT.replace("\n", ending)).encode(codec)})
    expected = [Match("f", 2, "café costs 1"), Match("f", 4, "last café")]
    assert workspace.grep("café") == workspace.grep(r"^caf.|é$", regex=True) == expected


@pytest.mark.parametrize("codec", ["cp1252", "utf-16-le"])
def test_an_encoding_without_a_mark_can_be_named(root, workspace, codec):
    plant(root, {"f": TEXT.encode(codec)})
    assert [it.line for it in workspace.grep("café", encoding=codec)] == [2, 4]


def test_binary_files_are_skipped(root, workspace):
    plant(root, {"early": b"\0x", "late": b"x" * 200_000 + b"\0", "latin": b"x\xe9"})
    plant(root, {"marked": codecs.BOM_UTF16_LE + b"x\0\0\0"})
    assert workspace.grep("x") == [Match("latin", 1, "x\udce9")]


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "^$",
        r"\s",
        r"a\sb",
        "[^x]*b",
        r"a(?!\s)",
        r"\Ab",
        r"a\Z",
        "(?<!\n)b",
        r"\bb",
        "x{e}",
        "a{1} {,2}b",
    ],
)
def test_a_regular_expression_sees_one_line_at_a_time(root, workspace, pattern):
    import re

    lines = ["a", "b", "", "a b", "ba"]
    plant(root, {"f": "\n".join([*lines, ""]).encode()})
    expected = [n for n, line in enumerate(lines, 1) if re.search(pattern, line)]
    assert [it.line for it in workspace.grep(pattern, regex=True)] == expected


def test_a_search_is_bounded(root):
    plant(root, {f"d{n}/f": b"a\n" * 4 for n in range(9)} | {"slow": b"x" * 60 + b"!"})
    limits = Limits(matches=10, search_seconds=0.05, file_bytes=130_000)
    workspace = txcommit.Host([root], limits=limits).open(root)
    assert [(it.path, it.line) for it in workspace.grep("a", limit=5)][3:] == [
        ("d0/f", 4),
        ("d1/f", 1),
    ]
    for pattern in ("a", r"^(x|xx)+\1$(?<!!)", "((x{999}){999}){999}"):
        with pytest.raises(txcommit.LimitExceeded):
            workspace.grep(pattern, regex=True)
    plant(root, {"large.bin": b"\0" * 140_000})
    assert workspace.grep("b") == []
    plant(root, {"large.txt": b"x" * 140_000})
    with pytest.raises(txcommit.LimitExceeded, match=r"large\.txt"):
        workspace.grep("b")
    for pattern, options in [("(", {"regex": True}), ("a\nb", {}), (b"a", {}), ("a", {"limit": 0})]:
        with pytest.raises(txcommit.InvalidEdit):
            workspace.grep(pattern, **options)


def test_ignored_folders_are_never_entered_and_unchanged_ones_not_listed_again(root):
    plant(root, TREE)
    calls = []
    fs = Meddled(lambda name, arguments: calls.append((name, *arguments[1:2])))
    workspace = txcommit.Host([root], fs=fs).open(root)
    time.sleep(0.03)
    workspace.glob("**")
    workspace.grep("x")
    assert (calls.count(("list_by_kind",)), ("open_folder", "build") in calls) == (3, False)
    plant(root, {"a/new": b""})
    assert "a/new" in workspace.glob("**")


def test_a_folder_that_gets_another_spelling_shows_under_it():
    fs = SimulatedFileSystem(MACOS)
    OtherProgram(fs).write("/work/src/f", b"text")
    tx = txcommit.transaction("/work", state_dir="/state", fs=fs)
    tx.move("src", "Src")
    assert (tx.glob("**"), tx.list("SRC"), tx.grep("x")[0].path) == (["Src/f"], ["f"], "Src/f")
    tx.commit()


PATHS = ["a", "b", "d", "d/a", "d/e", "d/e/a", "n/a", ".gitignore", "d/.gitignore"]
CONTENTS = [b"a\n", b"e/\n!a\n", b"x\na x\n", b"\0a", b""]


def view_of(tree):
    found = [tree.glob("**"), tree.glob("**/", ignored=True), tree.grep("a"), tree.list()]
    for path in PATHS:
        with suppress(txcommit.NotFound, txcommit.NotAFile, txcommit.InvalidPath):
            found.append(tree.exists(path))
            found.append((path, (info := tree.stat(path)).kind, info.size, info.target))
            found.append(tree.list(path))
    return found


@pytest.mark.parametrize("seed", range(40))
def test_the_view_is_what_the_folder_holds_after_the_same_calls(root, tmp_path, seed):
    chance = random.Random(seed)
    plant(root, {"a": b"a\n", "d/a": b"x a", "d/e/a": b"a"})
    shutil.copytree(root, twin := tmp_path / "twin")
    before, tx = everything_in(root), txcommit.transaction(root)
    for _ in range(10):
        one, other = chance.sample(PATHS, 2)
        op, *arguments = chance.choice(
            [
                ("write", one, chance.choice(CONTENTS)),
                ("insert", one, 0, "a"),
                ("symlink", one, chance.choice("ade")),
                *[(op, one) for op in ("delete", "mkdir")],
                *[(op, one, other) for op in ("move", "copy")],
            ]
        )
        try:
            getattr(tx, op)(*arguments)
        except txcommit.TxCommitError:
            continue
        try:
            with txcommit.transaction(twin) as alone:
                getattr(alone, op)(*arguments)
        except (txcommit.AlreadyExists, txcommit.NotAFile):
            tx.undo()  # Only a folder that the same transaction has emptied makes way for a file.
        assert view_of(tx) == view_of(txcommit.transaction(twin)), tx.edits
    assert everything_in(root) == before
    tx.commit()
    assert everything_in(root) == everything_in(twin)


def test_a_class_does_not_run_on_through_a_whole_file(root, workspace):
    plant(root, {"f": b"import module\n" * 200_000 + b";"})
    assert workspace.grep("import[^;]*;", regex=True) == []

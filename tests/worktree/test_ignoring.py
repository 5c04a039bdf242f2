"""What shows is what git shows."""

import os
import random
import shutil

import pytest

import txcommit
from tests.trees import Link, git, plant

NAMES = ["a", "b", "ab", "a.o", "B.O", "a b", "é", "#a", "!a", "[a]", "a*", "b ", "-", "1"]
PIECES = [
    *["a", "b", "ab", "*", "*", "**", "?", "??", "*.o", "a*", "*b", "é", "a b", "*a*b*"],
    *["[ab]", "[!a]", "[^a-b]", "[a-]", "[]a]", "[b-a]", "[[:digit:]]", "[[:upper:]].*", "[[:x:]]"],
    *["\\#a", "#a", "\\!a", "\\[a]", "a\\*", "b\\ ", "b ", "[a", "a\\", "***", "[é]", "[a/]"],
]


def shown_by_git(root):
    listed = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return sorted(os.fsdecode(listed).split("\0")[:-1])


def random_rules(chance):
    def rule():
        body = "/".join(chance.choices(PIECES, k=chance.choice([1, 1, 1, 2, 3])))
        start = chance.choice(["", "", "!"]) + chance.choice(["", "", "", "/"])
        return start + body + chance.choice(["", "", "", "/", "  ", "\r"])

    return "\n".join(rule() for _ in range(chance.randint(1, 6))).encode()


def plant_random_tree(chance, folder, depth=0):
    folder.mkdir(exist_ok=True)
    for name in chance.sample(NAMES, 7 - depth):
        if depth < 3 and chance.random() < 0.35:
            plant_random_tree(chance, folder / name, depth + 1)
        elif chance.random() < 0.1:
            (folder / name).symlink_to(".")
        else:
            (folder / name).touch()


@pytest.mark.parametrize("seed", range(12))
def test_random_rules_hide_what_they_hide_from_git(root, workspace, seed):
    chance = random.Random(seed)
    plant_random_tree(chance, root)
    folders = sorted(path for path, _, _ in os.walk(root))
    git(root, "init", "--template=")
    git(root, "config", "core.ignoreCase", str(seed % 4 == 3))
    tracked = chance.sample(shown_by_git(root), 4)
    git(root, "--literal-pathspecs", "add", "--", *tracked)
    for _ in range(25):
        rules = {f"{it}/.gitignore": random_rules(chance) for it in chance.choices(folders, k=2)}
        rules |= {".gitignore": random_rules(chance), ".git/info/exclude": random_rules(chance)}
        plant(root, rules)
        assert workspace.glob("**") == shown_by_git(root), rules


def test_without_a_repository_the_files_alone_decide(root, workspace, monkeypatch):
    plant_random_tree(chance := random.Random(0), root)
    plant(root, {".gitignore": b"\xef\xbb\xbf" + random_rules(chance) + b"\r\n*.o\r\n!a.o\r\n"})
    git(root, "init")
    expected = shown_by_git(root)
    shutil.rmtree(root / ".git")
    monkeypatch.setenv("PATH", "")
    assert workspace.glob("**") == expected


def test_the_users_own_excludes_count(root, workspace, tmp_path, monkeypatch):
    plant(root, {"a.swp": b"", "b.bak": b"", "c": b""})
    git(root, "init")
    plant(tmp_path, {"home/git/ignore": b"*.swp", "other": b"*.bak"})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    assert workspace.glob("*") == shown_by_git(root) == ["b.bak", "c"]
    git(root, "config", "core.excludesFile", tmp_path / "other")
    assert workspace.glob("*") == shown_by_git(root) == ["a.swp", "c"]


def test_a_file_shows_from_the_moment_that_it_is_tracked(root, workspace):
    plant(root, {".gitignore": b"out/", "out/deep/kept": b"", "out/deep/junk": b"", "out/x/y": b""})
    git(root, "init")
    assert workspace.glob("out/**") == []
    git(root, "add", "--force", "out/deep/kept")
    assert (workspace.glob("out/**"), workspace.list("out")) == (["out/deep/kept"], ["deep"])


def test_a_subfolder_takes_the_rules_above_it(root, host):
    plant(root, {".gitignore": b"*.o\n/app/top\n", "app/.gitignore": b"!keep.o"})
    plant(root / "app", dict.fromkeys(["a.o", "keep.o", "top", "d/top", "d/tracked.o"], b""))
    git(root, "init")
    git(root, "add", "--force", "app/d/tracked.o")
    assert host.open(root / "app").glob("**") == shown_by_git(root / "app")


def test_a_nested_repository_and_a_linked_worktree_have_their_own(root, host):
    plant(root, {".gitignore": b"*.o", "in/a.o": b"", "in/key": b"", "f.o": b""})
    git(root, "init")
    git(root / "in", "init")
    plant(root, {"in/.git/info/exclude": b"key"})
    assert host.open(root).glob("**") == [".gitignore", "in/a.o"]
    git(root, "add", "--force", "f.o", ".gitignore")
    git(root, "commit", "-m", "first")
    git(root, "worktree", "add", "linked")
    plant(root, {"linked/g.o": b""})
    assert host.open(root / "linked").glob("**") == [".gitignore", "f.o"]


def test_a_gitignore_that_is_a_link_is_not_followed(root, workspace):
    plant(root, {"rules": b"*", ".gitignore": Link("rules")})
    assert workspace.glob("*") == [".gitignore", "rules"]


def test_in_a_repository_no_answer_is_given_without_git(root, workspace, monkeypatch):
    plant(root, {".gitignore": b"*.log", "a.log": b""})
    git(root, "init")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(txcommit.IoError, match="only git knows"):
        workspace.glob("*")
    assert workspace.glob("*.log", ignored=True) == ["a.log"]


@pytest.mark.timeout(20)
def test_no_pattern_takes_long(root, workspace):
    deep = "a/" * 60 + "a" * 200
    plant(root, {deep: b"", ".gitignore": b"*a" * 50 + b"b*\n" + b"**/a/" * 30 + b"b*\n"})
    assert workspace.glob("**/a/" * 30 + "*a" * 50) == [deep]

import os
from random import Random

import pytest

from tests.edits.trees import git
from txcommit.edits.merge import merge
from txcommit.errors import Conflict


def edited(random, lines, name):
    lines = lines.copy()
    for n in range(random.randint(1, 3)):
        at = random.randint(0, len(lines))
        added = [b"%s %d %d\n" % (name, n, k) for k in range(random.randrange(3))]
        lines[at : at + random.randrange(3)] = added
    return lines


@pytest.mark.parametrize("seed", range(int(os.environ.get("TXCOMMIT_TEST_SEEDS", "4"))))
def test_merges_agree_with_git(tmp_path, seed):
    random = Random(seed)
    outcomes = set()
    for _ in range(60):
        base = [b"base %d\r\n" % n for n in range(random.randrange(30))]
        shared = edited(random, base, b"both") if random.random() < 0.3 else base
        sides = {"base": base} | {n: edited(random, shared, n.encode()) for n in ("ours", "theirs")}
        data = {name: b"".join(lines) for name, lines in sides.items()}
        for name in data:
            if random.random() < 0.1:
                data[name] = data[name].rstrip()
            (tmp_path / name).write_bytes(data[name])
        judged = git(tmp_path, "merge-file", "-p", "ours", "base", "theirs", check=False)
        try:
            merged = merge(**data, path="f")
        except Conflict:
            merged = None
        assert merged == (None if judged.returncode else judged.stdout), data
        outcomes.add(merged is None)
    assert outcomes == {True, False}


def test_the_same_insertion_among_repeated_lines_is_made_once():
    merged = merge(
        b"a\nb\nx\nx\nc\nd\n", b"A\nb\nx\nx\nx\nc\nd\n", b"a\nb\nx\nx\nx\nc\nD\n", path="f"
    )
    assert merged == b"A\nb\nx\nx\nx\nc\nD\n"


def test_a_conflict_names_the_lines_now_on_disk():
    with pytest.raises(Conflict, match=r"'f', at lines 4-5, 7\b") as caught:
        merge(b"a\nb\nc\nd\n", b"a\nB\nc\nD\n", b"0\n1\na\nx\ny\nc\nz\n", path="f")
    assert caught.value.details == {"lines": [[4, 5], [7, 7]]}


def test_binary_files_merge_only_if_one_side_has_its_way():
    base, ours, theirs = b"a\n\0\nb\n", b"A\n\0\nb\n", b"a\n\0\nB\n"
    for sides in (ours, base), (base, ours), (ours, ours):
        assert merge(base, *sides, path="f") == ours
    with pytest.raises(Conflict, match="binary"):
        merge(base, ours, theirs, path="f")


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf16_merges_by_its_own_lines(codec):
    base, ours, theirs, both = (
        f"\ufeff{first}\r\n\u010a\r\n{last}".encode(codec)
        for first, last in ("ab", "Ab", "aB", "AB")
    )
    assert merge(base, ours, theirs, path="f") == both
    with pytest.raises(Conflict, match="encoding"):
        merge(base, ours, "a\r\n\u010a\r\nB".encode(), path="f")


@pytest.mark.parametrize("seed", range(40))
def test_a_large_file_merges_by_stretches_as_it_would_whole(seed, monkeypatch):
    chance = Random(seed)
    base = [b"line %d\n" % number for number in range(400)]

    def edited(mark):
        lines = list(base)
        for _ in range(chance.randrange(1, 7)):
            at = chance.randrange(len(lines))
            lines[at : at + chance.randrange(4)] = [b"%s %d\n" % (mark, at)] * chance.randrange(3)
        return b"".join(lines)

    sides = b"".join(base), edited(b"ours"), edited(b"theirs")

    def result():
        try:
            return merge(*sides, path="f")
        except Conflict as conflict:
            return conflict.details

    whole = result()
    monkeypatch.setattr("txcommit.edits.merge._WHOLE_BYTES", 0)
    monkeypatch.setattr("txcommit.edits.merge._MARGIN_BYTES", chance.choice([30, 3000]))
    monkeypatch.setattr("txcommit.edits.textdiff._PIECE_BYTES", 300)
    assert result() == whole

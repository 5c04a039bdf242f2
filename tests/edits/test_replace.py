import json

import pytest

from tests.edits.calls import BOM, cases, check, f, replace
from txcommit.errors import AmbiguousMatch, EncodingError, NoMatch

CASES = [
    ("endings", f(b"a\r\n"), replace("a", "b\nc"), f(b"b\r\nc\r\n")),
    ("endings", f(b"a\nb\n"), replace("a\r\nb", "x\r\ny"), f(b"x\ny\n")),
    ("endings", f(b"a\r\nb\r\n"), replace("\nb", ""), f(b"a\r\n")),
    ("endings", f(b"a\rb\r"), replace("a\nb", "x\ny"), f(b"x\ry\r")),
    ("endings", f(b"a\r\nb\nc\r\n"), replace("a\nb\nc", "a\nb\nC"), f(b"a\r\nb\nC\r\n")),
    ("endings", f(b"x\r\nx\nx"), replace("x", "1\n2", count=3), f(b"1\r\n2\r\n1\n2\n1\n2")),
    ("endings", f(b"a\r\nb\na\nb\n"), replace("a\nb", "c"), "AmbiguousMatch"),
    ("endings", f(b"a\r\nb\n"), replace("\r\n", "\n", count="all"), f(b"a\nb\n")),
    ("bytes", f(b"a\r\nb"), replace(b"a\nb", b"c"), "NoMatch"),
    ("bytes", f(BOM + b"a\r\n"), replace(BOM + b"a", b"\xff\n"), f(b"\xff\n\r\n")),
    ("encoding", f(BOM + b"a"), replace("\ufeffa", "\ufeffb"), f(BOM + b"b")),
    ("encoding", f(b"\x95\x5c"), replace("\\", "/", encoding="shift_jis"), "NoMatch"),
    (
        "encoding",
        f(b"\xfa\x5ca\xed\x40"),
        replace("a", "い", encoding="cp932"),
        f(b"\xfa\x5c\x82\xa2\xed\x40"),
    ),
    ("encoding", f(b"a\xfa\x5ca"), replace("a", "b", count=2, encoding="cp932"), "EncodingError"),
    ("encoding", f(b"\xff\xfea\0\0\xd8\n"), replace("a", "b"), f(b"\xff\xfeb\0\0\xd8\n")),
    ("encoding", f(b"\xff a \xc3\xa9"), replace("a", "é"), "EncodingError"),
    ("encoding", f(b"\xff a \xc3\xa9"), replace("a é", "b é"), f(b"\xff b \xc3\xa9")),
    ("encoding", f(b"a"), replace("a", "\ud83d"), "EncodingError"),
    ("encoding", f(b"a\0=\0b\0"), replace("b", "cd"), "EncodingError"),
    ("encoding", f(b"\0a\0=\0b"), replace("a", ""), "EncodingError"),
    ("encoding", f(b"a\0b\0"), replace("b", "cd", encoding="utf-16-le"), f(b"a\0c\0d\0")),
    ("encoding", f(b"a\0b\0"), replace("b", "cd", encoding="utf-8"), f(b"a\0cd\0")),
    ("encoding", f(b"one\0two\0"), replace("t", "TT"), f(b"one\0TTwo\0")),
    ("encoding", f(b"\x95\\ a\\"), replace("\\", "/"), "EncodingError"),
    ("encoding", f(b"\x95\\ a\\"), replace("a\\", "a/"), f(b"\x95\\ a/")),
    ("encoding", f(b"\x95\\"), replace("\\", b"/", encoding="shift_jis"), "EncodingError"),
    ("encoding", f(b'a="\xe9"\n'), replace('"', "'", count=2), f(b"a='\xe9'\n")),
    ("encoding", f(b"\0\0\1v=1\0\xff"), replace("1", "2"), f(b"\0\0\1v=2\0\xff")),
    ("encoding", f(b"x = 1\n\0\n"), replace("x = 1", "y"), f(b"y\n\0\n")),
    ("count", f(b"aaaa"), replace("aa", "b", count=2), f(b"bb")),
    ("count", f(b"aaaaa"), replace("aa", "b", count=2), "AmbiguousMatch"),
    ("count", f(b"a a a"), replace("a", "b", count=2), "AmbiguousMatch"),
    ("count", f(b"a"), replace("a", "b", count=2), "NoMatch"),
    ("count", f(b"a"), replace("x", "b", count="all"), "NoMatch"),
    ("count", f(b"a"), replace("a", "b", count=0), "InvalidEdit"),
]


@cases(CASES)
def test_replace_gives_the_intended_bytes_or_changes_nothing(begin, before, call, expected):
    check(begin, before, call, expected)


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_a_position_in_utf_16_with_no_mark_needs_the_encoding(begin, codec):
    tx, root = begin(f("one two".encode(codec)))
    at = {"line": 0, "character": 3}
    edit = {
        "changes": {(root / "f").as_uri(): [{"range": {"start": at, "end": at}, "newText": ","}]}
    }
    with pytest.raises(EncodingError, match="as UTF-16 does"):
        tx.apply_workspace_edit(edit)
    tx.apply_workspace_edit(edit, encoding=codec)
    assert tx.read("f").data == "one, two".encode(codec)


def test_a_miss_in_a_file_with_nul_bytes_points_to_the_encoding(begin):
    tx, _ = begin(f("one two".encode("utf-16-le")))
    with pytest.raises(NoMatch, match="encoding='utf-16-le'"):
        tx.replace("f", "one", "1")


@pytest.mark.parametrize(
    ("old", "line", "nearest"),
    [
        ("def two():\n    return total\n", 4, "def two():\n\treturn total \n"),
        ("compute(a,b)", 2, "\ttotal = first + compute(a, b) + second + third\n"),
    ],
)
def test_no_match_shows_the_nearest_passage(begin, old, line, nearest):
    data = b"def one():\n\ttotal = first + compute(a, b) + second + third\n\n"
    tx, _ = begin(f(data + b"def two():\n\treturn total \n"))
    with pytest.raises(NoMatch) as caught:
        tx.replace("f", old, "")
    assert caught.value.details == {"line": line, "nearest": nearest}
    assert f"{line}: {nearest.splitlines(True)[0]!r}" in caught.value.message


@pytest.mark.parametrize(
    ("data", "old", "told"),
    [
        (
            "a\ncafe\u0301\n",
            "a\ncaf\xe9",
            r"2 the file has 'cafe\u0301' where the edit has 'caf\xe9'",
        ),
        ("x" * 300 + "1\n", "x" * 300 + "2\n", f"where the edit has ...'{'x' * 40}2'"),
        ("x = f(\n  one,\n)\n", "f(\n  ones,\n)", "At line 2 the file has '  one,'"),
        ("one\ntwo\n", "one\ntwo\nthree\n", r"the edit goes on with 'three\n'"),
    ],
)
def test_no_match_points_at_a_difference_that_the_passage_does_not_show(begin, data, old, told):
    tx, _ = begin(f(data.encode()))
    with pytest.raises(NoMatch) as caught:
        tx.replace("f", old, "")
    assert told in caught.value.message


def test_errors_stay_small_and_free_of_control_characters(begin):
    tx, _ = begin(f((b"\x1b[2J\xff" + b"x" * 5000 + b"\n") * 200))
    with pytest.raises(AmbiguousMatch, match=r"lines 1, 2, .* and more") as many:
        tx.replace("f", "[2J", "")
    with pytest.raises(NoMatch) as none:
        tx.replace("f", ("x" * 5001 + "\n") * 100, "")
    for error in many.value, none.value:
        assert "\x1b" not in error.message
        assert len(json.dumps(error.as_dict(), ensure_ascii=False).encode()) < 6000

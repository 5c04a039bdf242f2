"""Model-written `*** Begin Patch` envelopes."""

from random import Random

import pytest

from tests.edits.calls import BOM, cases, check, envelope, f, patch, update
from tests.edits.trees import Executable
from txcommit import AmbiguousMatch

A = f(b"a\n")
XYX = f(b"x\ny\nx\n")
CLASSES = f(b"class A:\n  def m():\n    v\nclass B:\n  def m():\n    v\n    w\n")
WHOLE = ("*** Begin Patch", "*** Update File: f", "-a", "+b", "*** End Patch")
END = "*** End of File"


def classes(old, new):
    return f(new.join(CLASSES["f"].rsplit(old, 1)))


CASES = [
    ("pinning", XYX, update("@@", "-x", "+z"), "AmbiguousMatch"),
    ("pinning", XYX, update("@@", "-x", "+z", END), f(b"x\ny\nz\n")),
    ("pinning", XYX, update("@@", "-y", END), "NoMatch"),
    ("pinning", f(b"y\nx\nx\n"), update("@@", "-y", "@@", "-x", "+z"), f(b"z\nx\n")),
    ("pinning", f(b"y\nx\nx\n"), update("@@ y", "-x", "+z"), f(b"y\nz\nx\n")),
    ("pinning", f(b"y\n x\n x\n"), update("@@ y", "-x", "+z"), "AmbiguousMatch"),
    ("pinning", f(b"y\n x\nx\n"), update("@@ y", "-x", "+z"), f(b"y\n x\nz\n")),
    ("pinning", XYX, update("@@", "+z"), "AmbiguousMatch"),
    ("pinning", XYX, update("@@", "+z", END), f(b"x\ny\nx\nz\n")),
    ("pinning", f(b""), update("@@", "+z"), f(b"z\n")),
    ("pinning", f(b"a\nb\n"), update("@@", "-b", "@@", "-a"), "NoMatch"),
    ("pinning", f(b"a\nb\nc\n"), update("@@", "-a", " b", "@@", " b", "-c"), f(b"b\n")),
    ("anchors", CLASSES, update("@@ def m():", "-    v"), "AmbiguousMatch"),
    ("anchors", CLASSES, update("@@ def m():", "+    n"), "AmbiguousMatch"),
    ("anchors", CLASSES, update("@@ def m():", "-    w"), classes(b"    w\n", b"")),
    ("anchors", CLASSES, update("@@ class B", "@@ def m", "-    v"), classes(b"    v\n", b"")),
    ("anchors", CLASSES, update("@@ class B:", "-class B:", "+C"), classes(b"class B:", b"C")),
    ("anchors", CLASSES, update("@@ class C:", "-    w"), "NoMatch"),
    ("anchors", CLASSES, update("@@ cla", "-    w"), "NoMatch"),
    ("anchors", f(b"k\na\nb\n"), update("@@ k", "-a", "@@ k", "-b"), f(b"k\n")),
    ("anchors", A, update("@@ -1 +1 @@", "-a", "+b"), f(b"b\n")),
    ("blank lines", f(b"a\n\nb\n"), update("", "@@", " a", "", "-b", "+c", ""), f(b"a\n\nc\n")),
    ("blank lines", {}, envelope("*** Add File: f", "+a", "", "+b", ""), f(b"a\n\nb\n")),
    ("text", f(BOM + b"a\r\nb\n"), update("-a", "+A", "+B"), f(BOM + b"A\r\nB\r\nb\n")),
    ("text", f(b"a\nb"), update(" a", "-b"), f(b"a")),
    ("text", f(b"a\n\xff\n"), update("-a", "+é"), "EncodingError"),
    ("text", {}, envelope("*** Add File: f", "+é", encoding="cp1252"), f(b"\xe9\n")),
    ("files", {}, envelope("*** Add File: f"), f(b"")),
    ("files", f(Executable(b"a\n")), update("*** Move to: d/g"), {"d/g": Executable(b"a\n")}),
    ("files", A, envelope("*** Delete File: f", "*** Add File: f", "+b"), f(b"b\n")),
    ("files", {"d/f": b""}, envelope("*** Delete File: d"), "NotAFile"),
    ("files", {}, envelope("*** Delete File: f"), "NotFound"),
    *(
        ("names", {}, envelope(f"*** Add File: {name}", "+a"), "InvalidPatch")
        for name in ("`d/f`", '"f"', "'f'", "**f**", "\u201cf\u201d", "`f` (new)")
    ),
    ("names", A, update("*** Move to: `g`"), "InvalidPatch"),
    ("names", {"`f`": b""}, envelope("*** Delete File: `f`"), {}),
    ("names", {}, envelope("*** Add File: 'tis"), {"'tis": b""}),
    ("syntax", A, patch("apply_patch <<'EOF'", *WHOLE, "EOF"), f(b"b\n")),
    ("syntax", A, patch(*(line + "\r" for line in WHOLE)), f(b"b\n")),
    ("syntax", A, patch(*WHOLE, WHOLE[0], "*** Delete File: f", WHOLE[-1]), {}),
    ("syntax", A, patch(*WHOLE, WHOLE[0], "*** Delete File: f"), "InvalidPatch"),
    ("syntax", A, patch(*WHOLE, "*** Delete File: f"), "InvalidPatch"),
    ("syntax", A, patch(*WHOLE, "-b"), "InvalidPatch"),
    ("syntax", A, patch(*WHOLE[1:]), "InvalidPatch"),
    ("syntax", A, patch(*WHOLE, reverse=True), "InvalidEdit"),
    ("syntax", A, update("-a", "b"), "InvalidPatch"),
    ("syntax", A, update(), "InvalidPatch"),
    ("syntax", A, envelope(), "InvalidPatch"),
]


@cases(CASES)
def test_the_envelope_gives_the_intended_bytes_or_changes_nothing(begin, before, call, expected):
    check(begin, before, call, expected)


TWICE = f(b"head\nmid\nx\ngap\nx\n")
FIRST, SECOND = f(b"head\nmid\nz\ngap\nx\n"), f(b"head\nmid\nx\ngap\nz\n")
BODIES = f(b"def a():\n  p\n  r\ndef b():\n  q\n  r\n  s\n  r\n")
INI = f(b"[one]\nk\nv\n[two]\nk\nv\nv\n")
X_TO_Z = ("-x", "+z")


def with_line(files, number, text):
    lines = files["f"].splitlines(keepends=True)
    lines[number - 1] = text
    return f(b"".join(lines))


@cases(
    [
        ("later chunk", TWICE, update(" head", "@@", *X_TO_Z), "AmbiguousMatch"),
        ("one on each side", TWICE, update("-gap", "+g", " x", "@@", *X_TO_Z), "AmbiguousMatch"),
        ("one on each side", f(b"x\na\nb\nx\n"), update("-a", "@@", *X_TO_Z), "AmbiguousMatch"),
        ("continues", TWICE, update(" mid", "@@", *X_TO_Z), FIRST),
        ("continues", f(b"a\n}\nb\n}\n"), update("-a", "@@", " }", "+n"), "AmbiguousMatch"),
        ("taken", f(b"x\na\nb\nx\n"), update("-x", " a", "@@", *X_TO_Z), f(b"a\nb\nz\n")),
        ("number", TWICE, update("@@ -5 +5 @@", *X_TO_Z), SECOND),
        ("number", TWICE, update("@@ -3,1 +3,1 @@ no such line", *X_TO_Z), FIRST),
        ("number", TWICE, update("@@ -4 +4 @@", *X_TO_Z), "AmbiguousMatch"),
        ("number", XYX, update("@@ -2,0 +3 @@", "+n"), f(b"x\ny\nn\nx\n")),
        ("heading", TWICE, update("@@ -1 +1 @@ gap", *X_TO_Z), SECOND),
        ("heading", BODIES, update("@@ -8 +8 @@ def b():", "-  r"), with_line(BODIES, 8, b"")),
        ("heading", BODIES, update("@@ -6 +6 @@ def a():", "-  r"), "AmbiguousMatch"),
        ("block", BODIES, update("@@ def a():", "-  r"), with_line(BODIES, 3, b"")),
        ("block", BODIES, update("@@ def b():", "-  r"), "AmbiguousMatch"),
        ("section", INI, update("@@ [one]", "-v"), with_line(INI, 3, b"")),
        ("section", INI, update("@@ [two]", "-v"), "AmbiguousMatch"),
        ("plain line", TWICE, update("@@ head", *X_TO_Z), FIRST),
        ("anchor twice", INI, update(" [one]", "@@ k", "-v"), "AmbiguousMatch"),
        ("anchor is the line", XYX, update("@@ x", *X_TO_Z), "AmbiguousMatch"),
        ("anchor behind", BODIES, update("@@ def b():", "-  s", "@@ def a():", "-  r"), "NoMatch"),
    ]
)
def test_a_chunk_that_fits_twice_needs_something_to_pick_its_place(begin, before, call, expected):
    check(begin, before, call, expected)


def test_the_error_lists_every_place(patched):
    with pytest.raises(AmbiguousMatch, match="lines 1, 4, 6") as caught:
        patched(f(b"x\na\nb\nx\nc\nx\n"), update("-a", "@@", "-x")[1][0])
    assert caught.value.details == {"lines": [1, 4, 6]}


NESTED = f(b"if a:\n    if b:\n        one\n        two\n")


@cases(
    [
        ("shifted", NESTED, update("     one", "-    two", "+    2"), "NoMatch"),
        ("shifted", NESTED, update(" if b:", "+    new"), "NoMatch"),
        ("shifted by one", NESTED, update("    if b:", "+       new"), "NoMatch"),
        ("tabs", f(b"a:\n\tb\n"), update("-a:", "+c:", "+    d", "     b"), "NoMatch"),
        ("removal", NESTED, update(" one", "-two"), with_line(NESTED, 4, b"")),
        (
            "no sign",
            NESTED,
            update("        two", "+        3"),
            f(NESTED["f"] + b"        3\n"),
        ),
        ("dash", f("a \u2014 b\nc\n".encode()), update(" a - b", "-c"), f("a \u2014 b\n".encode())),
        ("quotes", f(b"'a' \"b\"\nc\n"), update("-\u2018a\u2019 \u201cb\u201d"), f(b"c\n")),
        ("space", f("a\xa0b\nc\n".encode()), update("@@ a b", "-c"), f("a\xa0b\n".encode())),
        ("exact first", f("\u2013\n-\n".encode()), update("--"), f("\u2013\n".encode())),
        ("twice", f("\u2013\n\u2014\n".encode()), update("--"), "AmbiguousMatch"),
    ]
)
def test_a_loose_match_writes_only_what_was_meant(begin, before, call, expected):
    check(begin, before, call, expected)


@cases(
    [
        ("stars", A, patch("***Begin Patch***", *WHOLE[1:4], "*** END PATCH ***"), f(b"b\n")),
        ("stars", A, patch("**Begin Patch**", *WHOLE[1:4], "**End Patch**"), f(b"b\n")),
        ("stars", {}, envelope("*** Add File: f ***", "+a", "*** End of File ***"), A),
        ("stars", A, envelope("*** Update File: f ***", "*** Move to: g ***"), {"g": b"a\n"}),
        *(
            ("remark", {}, envelope(f"*** Add File: g.py{remark}", "+a"), "InvalidPatch")
            for remark in (" (new)", " [draft]", "  # a helper", " - a helper", "\t2024-02-03")
        ),
        *(
            ("no remark", {}, envelope(f"*** Add File: {name}"), {name: b""})
            for name in ("a (1)", "a (b).txt", "x/(auth)/[id].ts", "01 - One.md", "v1.x - a.md")
        ),
        ("remark", {"a (old)": b""}, envelope("*** Delete File: a (old)"), {}),
        ("remark", {"a": b""}, envelope("*** Delete File: a (old)"), "InvalidPatch"),
        ("other format", A, patch("<<<<<<< SEARCH", *WHOLE), "InvalidPatch"),
        ("other format", A, patch(*WHOLE, "Binary files a/g and b/g differ"), "InvalidPatch"),
        ("emptied", {"d/e/f": b""}, envelope("*** Delete File: d/e/f"), {}),
        ("emptied", {"d/f": b""}, envelope("*** Update File: d/f", "*** Move to: f"), f(b"")),
        ("emptied", {"f/g": b""}, envelope("*** Delete File: f/g", "*** Add File: f"), f(b"")),
    ]
)
def test_markers_names_and_folders(begin, before, call, expected):
    check(begin, before, call, expected)


@pytest.mark.parametrize("seed", range(4))
def test_a_chunk_lands_where_it_was_taken_from_or_nowhere(begin, seed):
    random = Random(seed)
    outcomes = set()
    for _ in range(40):
        lines = []
        for n in range(4):
            lines += [f"def f{n}():", "  start", *random.choices(["  a", "  b", "  c"], k=3)]
        at = random.choice([n for n in range(5, 20) if n % 5 > 1])
        header = random.choice(["@@", f"@@ def f{at // 5}():", f"@@ -{at + 1} +{at + 1} @@"])
        context = [f" {line}" for line in lines[at + 1 : at + random.randint(1, 3)]]
        tx, _ = begin(f("\n".join(lines).encode()))
        try:
            tx.apply_patch(update(" def f0():", header, f"-{lines[at]}", "+n", *context)[1][0])
        except AmbiguousMatch as error:
            assert at + 1 in error.details["lines"]
            assert not header.endswith(" @@")
            outcomes.add("refused")
        else:
            assert tx.read("f").text.split("\n") == [*lines[:at], "n", *lines[at + 1 :]]
            outcomes.add("applied")
    assert outcomes == {"refused", "applied"}

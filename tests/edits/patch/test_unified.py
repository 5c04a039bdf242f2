"""Model-written diffs, as models and people write and save them."""

import difflib
import os
import re
from random import Random

import pytest

from tests.edits.calls import BOM, cases, check, diff, envelope, f, patch
from tests.edits.trees import Executable
from tests.trees import FOLDER, Link
from txcommit.errors import AmbiguousMatch, InvalidPatch, NoMatch

A, B = f(b"a\n"), f(b"b\n")
ABC = f(b"a\nb\nc\n")
SWAP = ("@@ -1 +1 @@", "-a", "+b")
HEAD = ("--- a/f", "+++ b/f")
GIT = ("diff --git a/f b/f", "index 1234567..89abcde 100644", *HEAD)
OTHER = ("--- a/g", "+++ b/g", *SWAP)
NO_NEWLINE = "\\ No newline at end of file"
TWO, BOTH = {"f": b"a\n", "g": b"a\n"}, {"f": b"b\n", "g": b"b\n"}
PLAIN = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n"


def raw(data, **options):
    return ("apply_patch", (data,), options)


def named(old, new, **options):
    return patch(f"--- {old}", f"+++ {new}", *SWAP, **options)


def rename(old, new):
    return f"diff --git a/{old} b/{new}", f"rename from {old}", f"rename to {new}"


def create(name):
    return "--- /dev/null", f"+++ {name}", "@@ -0,0 +1 @@", "+a"


CASES = [
    ("counts", ABC, diff("@@ -1 +1 @@", "-a", "+A", " b", "-c", "+C"), f(b"A\nb\nC\n")),
    ("counts", f(b"a\n\nc\n"), diff("@@ -1 +1 @@", "-a", "+A", "", "-c"), f(b"A\n\n")),
    ("counts", TWO, diff("@@ -1,2 +1,2 @@", "-a", "+b", *OTHER), BOTH),
    ("counts", TWO, diff("@@ -1,2 +1,2 @@", "-a", "+b", "", *OTHER), BOTH),
    ("counts", ABC, diff("@@ ... @@", "-b", "+B"), f(b"a\nB\nc\n")),
    ("counts", {}, patch(*create("b/f"), "", "+c", ""), f(b"a\n\nc\n")),
    ("counts", A, diff("-a", "+b"), B),
    ("counts", A, patch(*GIT, *SWAP, "+c"), "InvalidPatch"),
    ("counts", ABC, patch(*GIT, *SWAP, " b", "-c"), "InvalidPatch"),
    ("counts", ABC, patch(*GIT, "@@ -1,9 +1,9 @@", "-a", "+A", " b"), "InvalidPatch"),
    ("dropped lines", ABC, diff(*SWAP, "b", "-c", "+C"), "InvalidPatch"),
    ("dropped lines", ABC, diff("@@", "-a", "+A", "...", "@@", "-c"), "InvalidPatch"),
    ("dropped lines", {}, patch(*create("b/f")[:2], "@@", "+a", "b"), "InvalidPatch"),
    ("dropped lines", A, patch("```", *HEAD, *SWAP, "```", "+c", "```"), "InvalidPatch"),
    ("dropped lines", ABC, diff(*SWAP, "", "Then:", "@@ -3 +3 @@", "-c", "+C"), "InvalidPatch"),
    ("dropped lines", A, diff(*SWAP, "*** Begin Patch", "*** Delete File: f"), "InvalidPatch"),
    ("dropped lines", A, diff(*SWAP, "Binary files a/g and b/g differ"), "InvalidPatch"),
    ("dropped lines", A, diff(*SWAP, "Only in b: g"), "InvalidPatch"),
    ("dropped lines", A, patch("Only in a/d: g", *HEAD, *SWAP), "InvalidPatch"),
    ("cut off", ABC, diff("@@ -1,3 +1,3 @@", " a", "-b", ""), "InvalidPatch"),
    ("cut off", ABC, diff("@@ -1,2 +1,2 @@", "-a", "+A", ""), "NoMatch"),
    ("cut off", A, patch("```diff", *HEAD, *SWAP), "InvalidPatch"),
    ("cut off", TWO, diff(*SWAP, *OTHER[:3]), "InvalidPatch"),
    ("cut off", TWO, diff(*SWAP, *OTHER[:2]), "InvalidPatch"),
    ("cut off", A, patch(*rename("f", "g")[:2]), "InvalidPatch"),
    ("cut off", A, patch(*rename("f", "g"), "similarity index 90%"), "InvalidPatch"),
    ("prose", A, patch("Changes:", "- one", "```diff", *HEAD, *SWAP, "```", "- two", "---"), B),
    ("cut off", A, raw("\n".join(rename("f", "ggg"))[:-1]), "InvalidPatch"),
    ("cut off", A, raw("\n".join(rename("f", "ggg"))), {"ggg": b"a\n"}),
    ("prose", A, diff(*SWAP, "", "This does:", "- one thing"), B),
    ("prose", A, diff("@@", "-a", "+b", "", "That is all."), B),
    ("prose", TWO, patch("```", *HEAD, *SWAP, "```", "And:", "~~~", *OTHER, "~~~"), BOTH),
    ("prose", A, patch("1. Apply:", *(f"   {line}" for line in ("```", *HEAD, *SWAP, "```"))), B),
    ("prose", A, patch("Index: f", "=" * 67, "--- f\t(revision 1)", "+++ f\t(work)", *SWAP), B),
    ("prose", A, diff(*SWAP, "-- ", "2.39.5"), B),
    ("syntax", f(b"a\n- \n"), diff(*SWAP, "-- "), B),
    ("syntax", f(b"-- x\nc\n"), diff(*SWAP[:1], "--- x", "+++ y", "@@", "-c"), f(b"++ y\n")),
    ("syntax", A, diff("@@", "-a", "+b", NO_NEWLINE, "+c"), "InvalidPatch"),
    ("syntax", A, patch("diff --cc f", *HEAD, "@@@ -1 -1 +1 @@@", "--a", "++b"), "InvalidPatch"),
    ("syntax", {}, patch("diff --git a/s b/s", "new file mode 160000"), "InvalidPatch"),
    ("syntax", TWO | f(b"a\n-\n"), diff(*SWAP, "--", "diff -u a/g b/g", *OTHER), BOTH),
    ("syntax", A, raw(""), "InvalidPatch"),
    ("saved", A, raw(PLAIN.rstrip()), B),
    ("saved", A, raw(PLAIN.replace("\n", "\r\n")), B),
    ("saved", A, raw("\ufeff" + PLAIN), B),
    ("saved", A, raw(PLAIN.replace("\n", "\r\n").encode("utf-16")), B),
    ("saved", f(b"a\r\n"), raw(PLAIN.replace("\n", "\r\n")), f(b"b\r\n")),
    ("position", ABC, diff("@@ -70 +70 @@", "-b", "+B"), f(b"a\nB\nc\n")),
    ("position", f(b"x\ny\nx\n"), diff("@@ -9 +9 @@", "-x", "+z"), "AmbiguousMatch"),
    ("position", f(b"x\ny\nx\n"), diff("@@", "-y", "+Y", "@@", "-x"), f(b"x\nY\n")),
    ("position", ABC, diff("@@", "-c", "+C", "@@", "-a", "+A"), f(b"A\nb\nC\n")),
    ("position", ABC, diff("@@", "-a", " b", "@@", " b", "-c"), B),
    ("position", f(b"n\na\nx\nx\n"), diff(*SWAP, "@@ -3 +2,0 @@", "-x"), "AmbiguousMatch"),
    ("position", ABC, diff(*SWAP, *SWAP), "InvalidPatch"),
    ("position", ABC, diff("@@", "+N"), "AmbiguousMatch"),
    ("position", ABC, diff("@@ -9,0 +10 @@", "+N"), "NoMatch"),
    ("position", ABC, patch(*GIT, "@@ -1,2 +1,3 @@", " a", " b", "+c"), "NoMatch"),
    ("position", f(b"a \nb\n"), diff("@@", " a", "-b", "+c"), f(b"a \nc\n")),
    ("endings", f(b"x\r\ny\nx\n"), diff("@@ -1 +1 @@", "-x", "+z"), f(b"z\r\ny\nx\n")),
    ("endings", f(b"a\r\nb"), diff("@@", " b", "+c"), f(b"a\r\nb\r\nc")),
    ("endings", f(b"a\r\n"), diff("@@ -1,0 +2 @@", "+b"), f(b"a\r\nb\r\n")),
    ("endings", f(b"a\r\n"), patch(*GIT, *SWAP), f(b"b\r\n")),
    ("endings", f(b"a\rc\r"), diff(*SWAP), f(b"b\rc\r")),
    ("endings", f(b"a\nc\r"), diff(*SWAP), f(b"b\nc\r")),
    ("endings", A, diff(*SWAP, NO_NEWLINE), f(b"b")),
    ("endings", f(b"a"), diff("@@", "-a", NO_NEWLINE, "+a"), A),
    ("endings", f(b"a"), diff(*SWAP), f(b"b")),
    ("encoding", f(BOM + b"a\n"), diff("@@", "-\ufeffa", "+\ufeffb"), f(BOM + b"b\n")),
    ("encoding", f(BOM + b"a\n"), diff("@@", "-\ufeffa", "+a"), A),
    ("encoding", f("a\r\n".encode("utf-16")), diff("@@", "-a", "+é"), f("é\r\n".encode("utf-16"))),
    ("encoding", f(b"a\n\xe7\n"), diff("@@", "-a", "+é"), "EncodingError"),
    ("encoding", f(b"\xe7\n"), diff("@@", "-ç", "+é", encoding="cp1252"), f(b"\xe9\n")),
    ("encoding", A, patch(*GIT, *SWAP[:2], "+é", encoding="cp1252"), f(b"\xe9\n")),
    ("encoding", f(b"\xe7\n"), raw(b"--- f\n+++ f\n@@\n-\xe7\n+\xe9\n"), f(b"\xe9\n")),
    ("encoding", A, diff("@@", "-a", "+\ud83d"), "EncodingError"),
    ("names", A, named("f", "f"), B),
    ("names", A, named("./f", "./f"), B),
    ("names", A, named("f.orig", "f"), B),
    ("names", A, named("f", "f.new"), B),
    ("names", A, named("a/f", "a/f"), B),
    ("names", A, named("/x/old/f", "new/f"), B),
    ("names", {"a/f": b"a\n"}, named("a/f", "a/f"), {"a/f": b"b\n"}),
    ("names", {"d/f": b"a\n"}, named("/x/f", "d/f"), {"d/f": b"b\n"}),
    ("names", {"a/f": b"a\n", **A}, named("a/f", "a/f"), "InvalidPatch"),
    ("names", {"a/f": b"a\n", **A}, named("a/f", "a/f", strip=1), {"a/f": b"a\n", **B}),
    ("names", {"b/x": b""}, patch(*create("b/f")), "InvalidPatch"),
    ("names", A, named("a/f", "b/g"), "InvalidPatch"),
    ("names", A, diff(*SWAP, strip=2), "InvalidPatch"),
    ("names", A, diff(*SWAP, strip=-1), "InvalidEdit"),
    ("names", A, patch("diff --git a/f b/g", "--- a/f", "+++ b/g", *SWAP), {"g": b"b\n"}),
    ("names", TWO, patch(GIT[0], "old mode 100644", "new mode 100755", *OTHER), "InvalidPatch"),
    ("names", {}, patch(*create("`f`")), "InvalidPatch"),
    ("names", {}, patch(*create("'b/f'")), "InvalidPatch"),
    ("names", {}, patch(*create("b/`f`")), "InvalidPatch"),
    ("names", {}, patch(*create('"b/f"')), A),
    ("names", {}, patch(*create('"b/`f`"')), {"`f`": b"a\n"}),
    ("names", A, patch(*rename("f", "g")[:2], "rename to `g`"), "InvalidPatch"),
    ("names", A, patch(*rename("f", "`g`")), {"`g`": b"a\n"}),
    ("files", A, patch(*create("b/f")), "AlreadyExists"),
    ("files", TWO, patch(*rename("f", "g")), "AlreadyExists"),
    ("files", {}, diff("@@ -0,0 +1 @@", "+a"), A),
    ("files", {}, diff(*SWAP), "NotFound"),
    ("files", ABC, patch("--- a/f", "+++ /dev/null", "@@ -1 +0,0 @@", "-a"), "NoMatch"),
    ("files", A, diff("@@ -1 +0,0 @@", "-a"), f(b"")),
    (
        "files",
        {"d/e/f": b"", "k": FOLDER},
        patch(*rename("d/e/f", "f")),
        {"f": b"", "k": FOLDER},
    ),
    ("files", f(Executable(b"a\n")), patch(*GIT, *SWAP), f(Executable(b"b\n"))),
    ("files", {"f": Link("g"), "g": b"a\n"}, diff(*SWAP), {"f": Link("g"), "g": b"b\n"}),
    ("files", {"f": Link("g"), "g": b"a\n"}, patch(*GIT, *SWAP), "NotAFile"),
    ("joined", {}, patch(*create("b/f"), *HEAD, *SWAP), B),
    ("joined", A, patch(*rename("f", "g"), *rename("g", "h")), {"h": b"a\n"}),
    ("joined", A, patch(*HEAD, *SWAP, *rename("f", "g")), {"g": b"b\n"}),
    ("joined", A, patch(*rename("f", "g"), "diff --git a/f b/f", *HEAD, *SWAP), "NotFound"),
    ("joined", A, diff(*SWAP, "--- a/./f", "+++ b/./f", "@@", "-b", "+c"), f(b"c\n")),
    ("joined", B, diff(*SWAP, reverse=True), A),
]


@cases(CASES)
def test_the_diff_gives_the_intended_bytes_or_changes_nothing(begin, before, call, expected):
    check(begin, before, call, expected)


@pytest.mark.skipif(os.sep == "\\", reason="A backslash is a separator here.")
@cases(
    [
        ("label", {}, patch(*create(r"b/d\f")), "InvalidPatch"),
        ("label", {}, patch(*create(r'"b/d\g"')), "InvalidPatch"),
        ("git", {}, patch(r"diff --git a/d\f b/d\f", "new file mode 100644"), "InvalidPatch"),
        ("git", A, patch(*rename("f", "g")[:2], r"rename to d\g"), "InvalidPatch"),
        ("escaped", {}, patch(*create(r'"b/d\\f"')), {r"d\f": b"a\n"}),
        ("envelope", {}, envelope(r"*** Add File: d\f", "+a"), "InvalidPatch"),
        ("envelope", {r"d\f": b""}, envelope(r"*** Delete File: d\f"), {}),
    ]
)
def test_a_windows_path_does_not_become_one_name(begin, before, call, expected):
    check(begin, before, call, expected)


def test_errors_say_where_to_look(patched):
    with pytest.raises(NoMatch, match=r"line 3 of the patch(.|\n)*2: '\\tfirst\(\)") as caught:
        patched(f(b"def f():\n\tfirst()\n"), "--- f\n+++ f\n@@\n-  first()\n")
    assert caught.value.details == {"line": 2, "nearest": "\tfirst()\n"}
    with pytest.raises(AmbiguousMatch, match="lines 1, 3"):
        patched(f(b"x\ny\nx\n"), "--- f\n+++ f\n@@\n-x\n")
    with pytest.raises(InvalidPatch, match="CR alone"):
        patched(A, PLAIN.replace("\n", "\r"))
    with pytest.raises(InvalidPatch, match="colour"):
        patched(A, "\x1b[1mdiff --git a/f b/f\x1b[m\n")


@cases(
    [
        ("cut in context", ABC, diff(*SWAP, "@@ -2,2 +2,3 @@", " b"), "InvalidPatch"),
        ("cut in context", ABC, diff(*SWAP, "@@", " b", " c"), "InvalidPatch"),
        ("cut in context", ABC, diff("@@", " a", "@@", "-c", "+d"), f(b"a\nb\nd\n")),
        ("spaces after", ABC, diff(*SWAP, "    "), f(b"b\nb\nc\n")),
        ("spaces after", ABC, diff(*SWAP, "  ", "@@ -3 +3 @@", "-c", "+d"), f(b"b\nb\nd\n")),
        ("spaces after", TWO, diff(*SWAP, "    ", *OTHER), BOTH),
        ("spaces after", A, raw("--- a/f\n+++ b/f\n@@\n-a\n+b\n    "), B),
        ("spaces after", {}, patch("--- /dev/null", "+++ b/f", "@@ -0,0 +1 @@", "+a", "  "), A),
        ("spaces within", ABC, patch(*GIT, *SWAP, "  ", "- c"), "InvalidPatch"),
        ("spaces within", f(b"a\n  \nc\n"), diff(*SWAP, "   ", "-c"), f(b"b\n  \n")),
    ]
)
def test_where_a_hunk_ends(begin, before, call, expected):
    check(begin, before, call, expected)


XS = f(b"a\nx\nx\nx\n")
GROW = ("@@ -1 +1,2 @@", "-a", "+a", "+n")
NEXT = (GIT[0], "index 89abcde..7654321", *HEAD)
TWINS = f(b"a\nx\nm\na\nx\n")


@cases(
    [
        ("both fit", XS, diff(*GROW, *HEAD, "@@ -3 +4 @@", "-x", "+y"), "AmbiguousMatch"),
        ("both fit", XS, patch(*GIT, *GROW, *GIT, "@@ -3 +4 @@", "-x", "+y"), "AmbiguousMatch"),
        ("both fit", TWINS, diff(*SWAP, *HEAD, "@@ -1,2 +1 @@", " a", "-x"), "AmbiguousMatch"),
        ("unplaced", TWINS, diff(*SWAP, *HEAD, "@@", "-a", "+c"), f(b"b\nx\nm\nc\nx\n")),
        ("agree", XS, diff(*SWAP, *HEAD, "@@ -3 +3 @@", "-x", "+y"), f(b"b\nx\ny\nx\n")),
        ("original", XS, diff(*GROW, *HEAD, "@@ -2 +3 @@", "-x", "+y"), f(b"a\nn\ny\nx\nx\n")),
        ("original", ABC, diff(*SWAP, *HEAD, "@@", " a", " b", "-c"), f(b"b\nb\n")),
        ("changed", XS, diff(*GROW, *HEAD, "@@ -2,2 +2 @@", " n", "-x"), f(b"a\nn\nx\nx\n")),
        (
            "program",
            XS,
            patch(*GIT, *GROW, *NEXT, "@@ -3 +3 @@", "-x", "+y"),
            f(b"a\nn\ny\nx\nx\n"),
        ),
    ]
)
def test_a_file_that_is_named_twice(begin, before, call, expected):
    check(begin, before, call, expected)


def test_a_file_has_a_bounded_number_of_parts(patched):
    parts = [f"--- f\n+++ f\n@@\n-{n}\n+{n + 1}\n" for n in range(201)]
    assert patched(f(b"0\n"), "".join(parts[:200])) == f(b"200\n")
    with pytest.raises(InvalidPatch, match="over 200 parts"):
        patched(f(b"0\n"), "".join(parts))


def test_a_long_hunk_finds_its_place_among_repeated_lines(patched):
    context = " x\n" * 20_000
    patch = f"--- f\n+++ f\n@@ -1 +1 @@\n{context}-y\n{context}"
    assert patched(f(b"x\n" * 60_000 + b"y\n" + b"x\n" * 40_000), patch) == f(b"x\n" * 100_000)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TXCOMMIT_TEST_SEEDS", "4"))))
def test_a_carelessly_written_diff_means_the_same_as_a_careful_one(begin, seed):
    random = Random(seed)
    odd = ["\n", "- \n", "-- x\n", "@@\n", "```\n", "*** End Patch x\n"]
    for _ in range(15):
        old = [line for n in range(20) for line in (f"{n}\n", random.choice(odd))] + ["end\n"]
        new = old.copy()
        for n in range(3):
            at = random.randrange(len(new) - 4)
            new[at : at + random.randrange(3)] = [f"new {n}\n", random.choice(odd)]
        text = "".join(difflib.unified_diff(old, new, "a/f", "b/f")).replace("\n \n", "\n\n")
        header = random.choice(["@@", "@@ -99 +99 @@", "@@ -1,2 +1,2 @@", "@@ -5,50 +5,50 @@"])
        text = re.sub(r"(?m)^@@ .*", header, text)
        # Counts that are too high only pass where the last line is context.
        text = text if text.splitlines()[-1].startswith(" ") else text.replace(",50", "")
        forms = [
            text,
            f"Here:\n```diff\n{text}```\n- Done.\n",
            f"*** Begin Patch\n*** Update File: f\n{text.split('b/f', 1)[1]}*** End Patch",
        ]
        ending = random.choice(["\n", "\r\n"])
        tx, _ = begin(f("".join(old).replace("\n", ending).encode()))
        tx.apply_patch(random.choice(forms))
        assert tx.read("f").text == "".join(new).replace("\n", ending)

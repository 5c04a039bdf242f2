"""Model-written `*** Begin Patch` envelopes."""

from tests.edits.calls import BOM, cases, check, envelope, f, patch, update
from tests.edits.trees import Executable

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

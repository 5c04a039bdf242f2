"""SEARCH/REPLACE blocks."""

import pytest

import txcommit
from tests.trees import plant, tree_of

OLD = b"def f():\n    return 1\n\ndef g():\n    return 1\n"
NEW = OLD.replace(b"g():\n    return 1", b"g():\n    return 2")
ONE, TWO = "1\n", "2\n"


def block(old, new):
    return f"<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n"


BLOCK = block("def g():\n    return 1\n", "def g():\n    return 2\n")


def applied(root, patch, tree):
    plant(root, tree)
    with txcommit.transaction(root) as tx:
        tx.apply_patch(patch)
    return tree_of(root)


@pytest.mark.parametrize(
    "patch",
    [
        f"src/a_b.py\n{BLOCK}",
        f"Here is the change.\n\nsrc/a_b.py\n```python\n{BLOCK}```\n\nThat is all.",
        f"````python\nsrc/a_b.py\n{BLOCK}````\n",
        *(
            f"{name}\n```\n{BLOCK}```"
            for name in (
                "**src/a_b.py**",
                "`src/a_b.py`:",
                "## src/a_b.py",
                "**File:** `src/a_b.py`",
                "1. src/a_b.py",
            )
        ),
        f"src/a_b.py\n{BLOCK}".replace("\n", "\r\n"),
        f"src/a_b.py\n{BLOCK}".encode("utf-16"),
        f"\ufeffsrc/a_b.py\n{BLOCK}".rstrip(),
        "".join(f"  {line}\n" for line in f"src/a_b.py\n{BLOCK}".splitlines()),
        f"src/a_b.py\n{BLOCK}".replace("<<<<<<<", "<<<<<").replace("=======", "======= "),
    ],
)
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_as_models_write_them(root, patch, ending):
    after = applied(root, patch, {"src/a_b.py": OLD.replace(b"\n", ending)})
    assert after == {"src/a_b.py": NEW.replace(b"\n", ending)}


def test_several_apply_in_order_and_an_empty_search_creates(root):
    patch = f"a\n{block(ONE, TWO)}```\n```\n{block(TWO, '')}d/new.py\n{block('', ONE)}"
    assert applied(root, patch, {"a": b"0\n1\n"}) == {"a": b"0\n", "d/new.py": b"1\n"}


def test_a_line_that_looks_like_the_divider(root):
    heading = "Heading\n=======\ntext\n"
    assert applied(root, "a\n" + block(ONE, heading), {"a": b"1\n"}) == {"a": heading.encode()}
    with pytest.raises(txcommit.InvalidPatch, match="more than one could divide"):
        applied(root, "a\n" + block(heading, ONE), {})


@pytest.mark.parametrize(
    ("patch", "error", "cause"),
    [
        (BLOCK, txcommit.InvalidPatch, "path must stand"),
        (f"a\n{BLOCK}Now in the other file:\n{BLOCK}", txcommit.InvalidPatch, "names no file"),
        (f"Then:\n{block('', 'x')}".replace("x", "x\n"), txcommit.InvalidPatch, "names no file"),
        (f"a\n{BLOCK}a\n{BLOCK[:-20]}", txcommit.InvalidPatch, "cut off"),
        (f"a\n{BLOCK}{BLOCK[3:]}", txcommit.InvalidPatch, "outside any block"),
        (f"a\n{BLOCK}--- a/b\n+++ b/b\n", txcommit.InvalidPatch, "outside any block"),
        ("a\n" + BLOCK.replace("=======\n", ""), txcommit.InvalidPatch, "no '======='"),
        ("a\n" + block("    return 1\n", ""), txcommit.AmbiguousMatch, "both halves"),
        ("a\n" + block("def h():\n", ""), txcommit.NoMatch, "'a'"),
        ("a\n" + block("", "more\n"), txcommit.AlreadyExists, "searches for nothing"),
        (f"missing.py\n{BLOCK}", txcommit.NotFound, "missing"),
        *(
            (f"{it}\n{block('', ONE)}", txcommit.InvalidPatch, "names no")
            for it in ("---", "python")
        ),
        ("a\n" + block("def f():\n", "def h():\n=======\n"), txcommit.InvalidPatch, "second"),
    ],
)
def test_what_is_in_doubt_is_refused_whole(root, patch, error, cause):
    with pytest.raises(error, match=cause):
        applied(root, patch, {"a": OLD})
    assert tree_of(root) == {"a": OLD}

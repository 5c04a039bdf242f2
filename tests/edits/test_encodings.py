"""In any encoding, an edit gives what decoding, editing and encoding would, or it is refused."""

from itertools import product
from random import Random

import pytest

import txcommit
from txcommit.edits.positions import Position, Range, TextEdit, apply_text_edits
from txcommit.edits.replace import replace
from txcommit.edits.text import TextFile, decode, encode, is_utf8
from txcommit.errors import AmbiguousMatch, EncodingError, NoMatch

MARKED = ["utf-8-sig", "utf-16", "utf-32"]
WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
NARROW = ["latin-1", "cp1252", "koi8-r", "shift_jis", "cp932", "euc_jp", "iso2022_jp", "gbk"]
NARROW += ["gb18030", "big5", "cp950", "cp949", "johab"]
CODECS = ["utf-8", *MARKED, *WIDE, *NARROW]
# Many of these have an ASCII byte in one encoding or another.
LETTERS = "表能ソ功許蓋本上あい丂乗한똠éüßда€😀"
ASCII = "\\|@A[_ab019 ,"


def alphabet(codec):
    return [c for c in LETTERS if c.encode(codec, "ignore").decode(codec) == c]


def samples(codec, count=300):
    random, letters = Random(codec), [*alphabet(codec), *ASCII]
    for _ in range(count):
        lines = ("".join(random.choices(letters, k=random.randrange(1, 7))) for _ in range(3))
        text = "".join(line + "\n" for line in lines)
        data = text.encode(codec)
        # Bytes that are valid UTF-8 by chance, and show no sign of anything else, are UTF-8.
        if codec not in NARROW or codec == "iso2022_jp" or not is_utf8(data):
            yield random, text, data, "".join(random.choices(letters, k=random.randrange(3)))


def agrees(codec, expected, edit, *arguments):
    """Whether the edit also went through with no encoding named. It may never be wrong."""
    assert edit(codec, *arguments) == expected.encode(codec)
    try:
        result = edit(None, *arguments)
    except (EncodingError, NoMatch, AmbiguousMatch):
        assert codec in WIDE + NARROW
        return False
    assert result == expected.encode(codec)
    return True


def is_seen_as_it_is(text, codec, new):
    """A file of ASCII alone is UTF-8, so new letters go into it as UTF-8."""
    return codec not in NARROW or not text.isascii() or new.isascii()


@pytest.mark.parametrize("codec", CODECS)
def test_a_replacement_is_right_or_refused(codec):
    def edit(encoding, data, old, new):
        return replace(data, old, new, count="all", encoding=encoding, path="f")

    done = 0
    for random, text, data, new in samples(codec):
        start = random.randrange(len(text))
        old = text[start : start + random.randrange(1, 4)]
        if is_seen_as_it_is(text, codec, new):
            done += agrees(codec, text.replace(old, new), edit, data, old, new)
    assert done or codec in (*WIDE, "iso2022_jp")


@pytest.mark.parametrize("unit", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("codec", CODECS)
def test_an_lsp_edit_is_right_or_refused(codec, unit):
    def edit(encoding, data, change):
        return apply_text_edits(TextFile(data, encoding, "f"), [change], unit)

    def position(before):
        line = before.rpartition("\n")[2]
        size = len(line.encode(unit)) - len("".encode(unit))
        return Position(before.count("\n"), size // (int(unit[4:]) // 8))

    done = 0
    for random, text, data, new in samples(codec):
        start, end = sorted(random.choices(range(len(text) + 1), k=2))
        change = TextEdit(Range(position(text[:start]), position(text[:end])), new)
        if is_seen_as_it_is(text, codec, new):
            done += agrees(codec, text[:start] + new + text[end:], edit, data, change)
    assert done or codec in WIDE


@pytest.mark.parametrize("codec", CODECS)
def test_text_that_is_read_changed_and_written_back_is_right_or_refused(codec):
    def edit(encoding, data, change):
        return encode(change(decode(data, encoding)), data, encoding=encoding, path="f")

    for _, text, data, new in samples(codec):
        assert agrees(codec, text, edit, data, str)
        if is_seen_as_it_is(text, codec, new):
            for change in (lambda t, new=new: t + new + "\n", lambda t: t.replace("\\", "/")):
                agrees(codec, change(text), edit, data, change)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_named_encoding_converts_from_any_other(ending):
    for before, after in product(CODECS, repeat=2):
        letter = next((c for c in alphabet(before) if c in alphabet(after)), "")
        text = f"a{letter}{ending}b{ending}"
        old, wanted = text.encode(before), text.encode(after)
        # A file that is in that encoding already keeps its mark.
        if (before, after) in zip(MARKED, ["utf-8", "utf-16-le", "utf-32-le"], strict=True):
            wanted = old
        assert encode(text, old, encoding=after, path="f") == wanted, (before, after)
        if before not in WIDE:
            given = text.replace("\r", "")
            assert encode(given, old, encoding=after, path="f") == wanted, (before, after)


@pytest.mark.parametrize("codec", [*MARKED, "utf-16-be", "cp932"])
def test_each_way_to_write_applies_the_encoding(root, codec):
    for name in ("saved", "written"):
        (root / name).write_bytes(b"old\n")
    txcommit.save(root / "saved", "表\n", encoding=codec)
    with txcommit.transaction(root) as tx:
        tx.write("written", "表\n", encoding=codec)
        tx.create("created", "表\n", encoding=codec)
    for name in ("saved", "written", "created"):
        assert (root / name).read_bytes() == "表\n".encode(codec)
        assert txcommit.read(root / name, encoding=codec).text == "表\n"

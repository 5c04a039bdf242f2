import subprocess
import sys
from random import Random

import pytest

from tests.edits.calls import BOM
from txcommit.edits.text import TextFile, decode, encode
from txcommit.errors import EncodingError, InvalidEdit

UTF16_BE = b"\xfe\xff"


@pytest.mark.parametrize(
    ("like", "text", "options", "expected"),
    [
        (None, "a\r\nb\n", {}, b"a\r\nb\n"),
        (None, "\ufeffa", {}, BOM + b"a"),
        (None, "a", {"encoding": "utf-8-sig"}, BOM + b"a"),
        (None, "a", {"encoding": "utf-16"}, b"\xff\xfea\0"),
        (b"x", "a", {"encoding": "utf-8-sig"}, BOM + b"a"),
        (BOM + b"x", "a", {"encoding": "utf-8"}, BOM + b"a"),
        (UTF16_BE + b"\0x", "a", {"encoding": "utf-16"}, UTF16_BE + b"\0a"),
        (UTF16_BE + b"\0x", "a", {"encoding": "utf-16-le"}, b"a\0"),
        ("x\r\n".encode("utf-32"), "é\n", {}, "é\r\n".encode("utf-32")),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "a", {}, b"a"),
        (b"\0\1\2\3", "a", {}, b"a"),
        (b"caf\xe9\n", "caf\udce9\nmore\n", {}, b"caf\xe9\nmore\n"),
        (b"x", "a\r\n", {}, b"a\r\n"),
        (b"x\n", "a\r\nb", {}, b"a\nb"),
        (b"x\n", "\ufeffa\rb\n", {}, b"a\rb\n"),
        (b"x\r", "a\nb\n", {}, b"a\rb\r"),
        (b"x\r", "a\rb\r", {"newline": "\n"}, b"a\nb\n"),
        (b"x\n", "a\nb\r\n", {"newline": "\r\n"}, b"a\r\nb\r\n"),
        (b"x\r\n", "a\nb\r\n", {"newline": ""}, b"a\nb\r\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc\n", {}, b"a\r\nb\nc\r\n"),
        (b"a\r\nb\nc\r\n", "n\na\nb\nm\nC", {}, b"n\r\na\r\nb\nm\r\nC"),
        (b"a\r\na\nb\r\n", "a\nb\r\n", {}, b"a\nb\r\n"),
        (b"a\nb\r\nc", "a\nb\nc\nd\n", {}, b"a\nb\r\nc\r\nd\r\n"),
        (BOM + b"x", "", {}, BOM),
        (UTF16_BE + b"\0\r\0\n", "é\n", {"encoding": "cp1252"}, b"\xe9\r\n"),
        ("x".encode("utf-32"), "é", {"encoding": "utf-32"}, "é".encode("utf-32")),
        (b"\xc3\xa9\xff", "é\udcff!", {}, b"\xc3\xa9\xff!"),
        (b"\xe9", "ü", {"encoding": "latin-1"}, b"\xfc"),
        (b"\xe9", "ü", {"encoding": "utf-8"}, b"\xc3\xbc"),
    ],
)
def test_text_takes_on_the_form_of_the_file(like, text, options, expected):
    assert encode(text, like, path="f", **options) == expected


@pytest.mark.parametrize(
    ("like", "text", "encoding"),
    [
        (b"\xe9", "ü", None),
        (b"\xe9", "\udce9ü", "utf-8"),
        (b"a", "€", "latin-1"),
        (b"\xe9", "\udce9", "utf-16"),
        (b"\x95\\ a\\", "\udc95/ a/", None),
        ("あい\n".encode("utf-16-le"), "a", None),
        ("да\n".encode("utf-32-be"), "a", None),
        (UTF16_BE, "\ud83d", None),
        *((b"a", "b", name) for name in ("nope", "hex", "rot13", "idna", "a\0", "")),
    ],
)
def test_nothing_is_guessed(like, text, encoding):
    with pytest.raises(EncodingError, match=r"encoding"):
        encode(text, like, encoding=encoding, path="f")


def test_an_unknown_newline_is_refused():
    with pytest.raises(InvalidEdit):
        encode("a", None, newline="crlf", path="f")


@pytest.mark.parametrize("encoding", [None, "cp1252", "cp932", "utf-16-le"])
def test_any_bytes_survive_reading_and_writing_back(encoding):
    random = Random(0)
    pieces = [BOM, b"\xff\xfe", b"\r", b"\n", b"\r\n", b"a", b"\0", b"\xd8", b"\x81", b"\xed\x40"]
    for _ in range(3000):
        data = b"".join(random.choices(pieces, k=random.randrange(7)))
        # A mark decides how a file is read, and a write in another encoding converts it.
        file = TextFile(data, encoding)
        named = None if file.mark and file.codec != encoding else encoding
        if file.codec != "utf-32-le":  # Few bytes are UTF-32, and the rest are refused.
            assert encode(decode(data, encoding), data, encoding=named, path="f") == data


def test_the_usual_edit_imports_no_diff_library():
    code = "import sys, txcommit.edits.replace; sys.exit('rapidfuzz' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

"""The ways in which a line of an envelope may differ from the file's and still mean it."""

import re

from txcommit.edits.patch.model import Hunk

_LOOKALIKES = {
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    "'": "\u2018\u2019\u201a\u201b",
    '"': "\u201c\u201d\u201e\u201f\xab\xbb",
    " ": "\xa0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000",
    "...": "\u2026",
}
_ASCII = {each.encode(): text.encode() for text, group in _LOOKALIKES.items() for each in group}
_TYPOGRAPHIC = re.compile(b"|".join(_ASCII))


def plain(line: bytes) -> bytes:
    """The line with ASCII dashes, quotes and spaces, and no whitespace at its end."""
    if not line.isascii():
        line = _TYPOGRAPHIC.sub(lambda found: _ASCII[found[0]], line)
    return line.rstrip()


def unindented(line: bytes) -> bytes:
    return plain(line).lstrip()


def indentation(line: bytes) -> bytes:
    return line[: len(line) - len(line.lstrip(b" \t"))]


def indents_as_the_file_does(hunk: Hunk, there: list[bytes]) -> bool:
    """Whether the added lines can be trusted, where the old ones stand for the lines `there`."""
    right, wrong = set(), set()
    only_lacks_signs = True
    for sign, line, real in zip(hunk.signs.replace(b"+", b""), hunk.old, there, strict=True):
        given, actual = indentation(plain(line)), indentation(plain(real))
        if given != actual:
            wrong.add(given)
            only_lacks_signs &= sign == ord(" ") and actual == b" " + given
        elif line.strip():
            right.add(given)
    added = {
        indentation(line)
        for sign, line in zip(hunk.signs, hunk.lines, strict=True)
        if sign == ord("+") and line.strip()
    }
    if only_lacks_signs:
        # Context without its sign is one space short. Added lines must not be short as well.
        return not {len(each) % 2 for each in added} & {len(each) % 2 for each in wrong}
    return added <= right - wrong

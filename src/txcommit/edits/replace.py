"""Literal search and replace that must match an exact number of times."""

from collections.abc import Iterable, Iterator
from typing import Literal

from txcommit.edits.endings import CR, CRLF, LF, Endings, sole_ending, with_ending
from txcommit.edits.gitformat import is_binary
from txcommit.edits.mismatch import ambiguous, listed, no_match
from txcommit.edits.text import MARK, Splice, TextFile, splice
from txcommit.errors import EncodingError, InvalidEdit, NoMatch

_SUBJECT = "The text to replace"


def replace(
    data: bytes,
    old: str | bytes,
    new: str | bytes,
    *,
    count: int | Literal["all"] = 1,
    encoding: str | None = None,
    path: str,
) -> bytes:
    """Text takes on the file's encoding and line endings; bytes are matched and written exactly."""
    if count != "all" and (type(count) is not int or count < 1):
        raise InvalidEdit(
            f"count={count!r} for {path!r} must be a positive number or 'all'.", paths=[path]
        )
    file = TextFile(data, encoding, path)
    if isinstance(old, str) and isinstance(new, str):
        return file.with_body(_replace_text(file, old, new, count))
    if isinstance(old, str):
        wanted, old = file.to_body(old), file.encode(old)
        _check_characters(file, file.body, wanted, "")
        if old and data.count(old) > file.body.count(wanted):
            raise EncodingError(
                f"{_SUBJECT} has bytes that are also part of other characters in {path!r}. Give "
                "old and new both as text, or both as bytes.",
                paths=[path],
            )
    if isinstance(new, str):
        file.check_insertion(new, b"")
        new = file.encode(new)
    _check_matches(data, old, count, path)
    return data.replace(old, new)


def _replace_text(file: TextFile, old: str, new: str, count: int | str) -> bytes:
    body, path = file.body, file.path
    if file.mark and old.startswith(MARK) and body.startswith(file.to_body(old[1:])):
        old, new = old[1:], new.removeprefix(MARK)
    wanted, replacement = file.to_body(old), file.to_body(new)
    hint = file.hint_for(wanted)
    if not hint and file.codec == "utf-8" and not file.mark and is_binary(body):
        hint = "The file has NUL bytes. If it is UTF-16, pass encoding='utf-16-le' or 'utf-16-be'."

    def check(searched: bytes, sought: bytes) -> None:
        _check_characters(file, searched, sought, new)
        _check_matches(searched, sought, count, path, hint)

    is_about_endings = old != new and with_ending(wanted, LF) == with_ending(replacement, LF)
    if is_about_endings or (LF not in wanted and LF not in replacement):
        check(body, wanted)
        return body.replace(wanted, replacement)
    endings = Endings(body)
    if endings.sole is not None:
        wanted = with_ending(wanted, endings.sole)
        check(body, wanted)
        return body.replace(wanted, with_ending(replacement, endings.sole))
    plain, wanted = with_ending(body, LF), with_ending(wanted, LF)
    check(plain, wanted)
    return splice(body, _mixed_splices(body, plain, wanted, replacement, endings))


def _check_characters(file: TextFile, body: bytes, wanted: bytes, new: str) -> None:
    """Refuse matches that may be none in the file's true encoding."""
    starts = _offsets(body, wanted, len(wanted) or 1)
    try:
        file.check_insertion(new, wanted)
        file.check_cuts(body, (at for start in starts for at in (start, start + len(wanted))))
    except EncodingError:
        # Searched for only here, to keep the usual edit quick. A miss has a better error.
        if wanted and wanted in body:
            raise


def _mixed_splices(
    body: bytes, plain: bytes, wanted: bytes, new: bytes, endings: Endings
) -> Iterator[Splice]:
    """Matches are found in `plain`, which is the body with LF for every CRLF."""
    dropped = 0
    next_crlf = body.find(CRLF)

    def in_body(offset: int) -> int:
        nonlocal dropped, next_crlf
        while 0 <= next_crlf < offset + dropped:
            dropped += 1
            next_crlf = body.find(CRLF, next_crlf + 2)
        return offset + dropped

    for found in _offsets(plain, wanted, len(wanted)):
        start, end = in_body(found), in_body(found + len(wanted))
        yield start, end, endings.fit(new, start, end)


def _check_matches(body: bytes, wanted: bytes, count: int | str, path: str, hint: str = "") -> None:
    if not wanted:
        raise InvalidEdit(
            f"{_SUBJECT} in {path!r} is empty. Give some text, or write the whole file.",
            paths=[path],
        )
    first = body.find(wanted)
    if first < 0:
        if sole_ending(body) == CR:
            body, wanted = body.replace(CR, LF), wanted.replace(CR, LF)
        raise no_match(_SUBJECT, path, body, wanted, hint)
    if not isinstance(count, int) or (count == 1 and body.find(wanted, first + 1) < 0):
        return
    found = body.count(wanted)
    # Overlapping matches leave a choice, unless searching from either end gives the same ones.
    if found == count and body.split(wanted) == body.rsplit(wanted):
        return
    if found < count:
        lines, words = listed(_line_numbers(body, _offsets(body, wanted, len(wanted))))
        raise NoMatch(
            f"{_SUBJECT} is in {path!r} only at {words}, not {count} times. "
            f"Pass count={found}, or correct the text.",
            paths=[path],
            details={"lines": lines, "count": found},
        )
    advice = "Add surrounding lines to single out one place"
    advice += f", or pass count={found} or 'all'." if found > count else ": these overlap."
    raise ambiguous(
        _SUBJECT, path, _line_numbers(body, _offsets(body, wanted, 1)), advice, count=found
    )


def _offsets(body: bytes, wanted: bytes, step: int) -> Iterator[int]:
    offset = body.find(wanted)
    while offset >= 0:
        yield offset
        offset = body.find(wanted, offset + step)


def _line_numbers(body: bytes, offsets: Iterable[int]) -> Iterator[int]:
    ending = LF if LF in body else CR
    number, done = 1, 0
    for offset in offsets:
        number += body.count(ending, done, offset)
        done = offset
        yield number

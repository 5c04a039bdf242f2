"""Puts whole lines into a file, after a line that is given by its number."""

from txcommit.edits.endings import CR, CRLF, LF, Endings
from txcommit.edits.text import TextFile
from txcommit.errors import InvalidEdit


def insert(data: bytes, line: int, text: str, *, encoding: str | None, path: str) -> bytes:
    """The text takes on the file's encoding and line endings."""
    file = TextFile(data, encoding, path)
    file.check_insertion(text, b"")
    body, new = file.body, file.to_body(text or "\n")
    endings = Endings(body)
    ending = CR if endings.sole == CR else LF
    is_open = bool(body) and not body.endswith(ending)
    count = body.count(ending) + is_open
    if type(line) is not int or not 0 <= line <= count:
        raise InvalidEdit(
            f"line={line!r} is not in {path!r}, which has {count} lines. The text goes after that "
            "line, and 0 is the start of the file.",
            paths=[path],
        )
    at = len(body)
    own_ending = CRLF if CRLF in new else LF
    if is_open and line == count:
        new = own_ending + new
    else:
        at -= len(body.split(ending, line)[-1])
        new += b"" if new.endswith(LF) else own_ending
    return file.with_body(body[:at] + endings.fit(new, at, at) + body[at:])

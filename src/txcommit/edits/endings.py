"""Giving new text the line endings of the text around it."""

from txcommit.edits.lines import changes, join_lines, split_lines, without_ending

LF, CRLF, CR = b"\n", b"\r\n", b"\r"


def sole_ending(data: bytes) -> bytes | None:
    """The ending of every line: empty if there is none, None if they are mixed.

    A lone CR ends a line only in text that has no LF.
    """
    if LF not in data:
        return CR if CR in data else b""
    if CR not in data or not (crlf_count := data.count(CRLF)):
        return LF
    return CRLF if crlf_count == data.count(LF) else None


def with_ending(data: bytes, ending: bytes) -> bytes:
    if not ending:
        return data
    if CR in data:
        data = data.replace(CRLF, LF)
    return data if ending == LF else data.replace(LF, ending)


def ending_of(line: bytes) -> bytes:
    return line[len(without_ending(line)) :]


def inherit_endings(new: bytes, old: bytes, neighbour: bytes) -> bytes:
    """`new`, which replaces `old`: kept lines keep their endings, others take the nearest one.

    `neighbour` is the ending of the line on which `old` ends.
    """
    if LF not in new:
        return new
    if (ending := sole_ending(old) if LF in old else neighbour) is not None:
        return with_ending(new, ending)
    old_lines, new_lines = split_lines(old), split_lines(new)
    bare = list(map(without_ending, new_lines))
    if sole_ending(new) is None:
        # The sender kept the endings, and they tell otherwise equal lines apart.
        changed = changes(old_lines, new_lines)
    else:
        changed = changes(list(map(without_ending, old_lines)), bare)
    old_endings = [ending_of(line) or neighbour for line in old_lines]
    endings: list[bytes] = []
    done = 0
    for start, end, new_start, new_end in changed:
        endings += old_endings[done:start]
        last = max(end - 1, 0)
        endings += (old_endings[min(start + n, last)] for n in range(new_end - new_start))
        done = end
    endings += old_endings[done:]
    if not new.endswith(LF):
        endings[-1] = b""
    return join_lines(map(bytes.__add__, bare, endings))


class Endings:
    """The line endings of one file, for edits that are made from its start to its end."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self.sole = sole_ending(body)
        self._next_lf = -1
        self._last_lf = body.rfind(LF)

    def fit(self, new: bytes, start: int, end: int) -> bytes:
        """`new` with the endings that it should have in place of the bytes from start to end."""
        if self.sole is not None:
            return with_ending(new, self.sole)
        if self._next_lf < min(end, self._last_lf):
            self._next_lf = self._body.find(LF, min(end, self._last_lf))
        neighbour = CRLF if self._body.endswith(CR, 0, self._next_lf) else LF
        return inherit_endings(new, self._body[start:end], neighbour)

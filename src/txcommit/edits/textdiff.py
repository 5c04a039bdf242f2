"""The hunks of a unified diff, made without splitting more of a file into lines than differs."""

from collections.abc import Iterator
from itertools import pairwise

from txcommit.edits.lines import Change, changes, common_ends, split_lines

_CONTEXT_LINES = 3
_NO_NEWLINE = b"\n\\ No newline at end of file\n"
# Lines take several times the memory of their bytes, so a larger file is compared in pieces.
_PIECE_BYTES = 2 << 20
# Enough equal lines between two pieces that their hunks' contexts cannot meet.
_SEAM_LINES = 2 * _CONTEXT_LINES + 2


class TextDiff:
    def __init__(self, old: bytes, new: bytes) -> None:
        self.added = self.removed = 0
        self._parts: list[bytes | _Piece] = []
        is_large = len(old) + len(new) > _PIECE_BYTES
        counted_bytes = counted_lines = 0
        for span in differing_spans(old, new):
            start = _back(old, span[0])
            counted_lines += old.count(b"\n", counted_bytes, start)
            counted_bytes = start
            piece = _Piece(old, new, span, start, counted_lines, self.added - self.removed)
            self.added += piece.added
            self.removed += piece.removed
            self._parts.append(piece.render() if is_large else piece)

    def render(self) -> list[bytes]:
        return [part if isinstance(part, bytes) else part.render() for part in self._parts]


def differing_spans(old: bytes, new: bytes) -> Iterator[Change]:
    """Byte ranges that hold every difference, in order."""
    pending = [(0, len(old), 0, len(new))]
    while pending:
        i, i_end, j, j_end = pending.pop()
        head, tail = common_ends(old[i:i_end], new[j:j_end])
        span = i, i_end, j, j_end = i + head, i_end - tail, j + head, j_end - tail
        if i_end - i + j_end - j > _PIECE_BYTES and (seam := _seam(old, new, span)):
            pending += (seam[1], i_end, seam[3], j_end), (i, seam[0], j, seam[2])
        elif i < i_end or j < j_end:
            yield span


def _seam(old: bytes, new: bytes, span: Change) -> Change | None:
    """Some whole lines, near the middle, that each side of the span has just once."""
    i, i_end, j, j_end = span
    for tenths in 5, 4, 6, 3, 7:
        start = old.find(b"\n", i + (i_end - i) * tenths // 10, i_end)
        end = _forward(old, start + 1, _SEAM_LINES)
        if start < 0 or end >= i_end:
            continue
        seam = old[start:end]
        found = new.find(seam, j, j_end)
        if found >= 0 and new.find(seam, found + 1, j_end) < 0 and old.count(seam, i, i_end) == 1:
            return start + 1, end, found + 1, found + len(seam)
    return None


def _back(data: bytes, offset: int) -> int:
    """The start of the context before the line that holds `offset`."""
    for _ in range(_CONTEXT_LINES + 1):
        offset = max(data.rfind(b"\n", 0, offset), 0)
    return offset + (offset > 0)


def _forward(data: bytes, offset: int, line_count: int) -> int:
    for _ in range(line_count):
        offset = data.find(b"\n", offset) + 1 or len(data)
    return offset


class _Piece:
    """A differing span as lines, with its context."""

    def __init__(
        self, old: bytes, new: bytes, span: Change, start: int, skipped: int, growth: int
    ) -> None:
        end = _forward(old, span[1], _CONTEXT_LINES + 1)
        self._old = split_lines(old[start:end])
        self._new = split_lines(new[start + span[2] - span[0] : end + span[3] - span[1]])
        self._old_skipped, self._new_skipped = skipped, skipped + growth
        # A hunk that lacks context on one side only applies at that edge of the file.
        lead, trail = _CONTEXT_LINES * (start > 0), _CONTEXT_LINES * (end < len(old))
        inner = (lines[lead : len(lines) - trail] for lines in (self._old, self._new))
        self._changes = [
            (i + lead, i_end + lead, j + lead, j_end + lead)
            for i, i_end, j, j_end in changes(*inner)
        ]
        self.removed = sum([i_end - i for i, i_end, _, _ in self._changes])
        self.added = self.removed + len(self._new) - len(self._old)

    def render(self) -> bytes:
        parts: list[bytes] = []
        first = 0
        for index, (change, following) in enumerate(pairwise(self._changes), 1):
            if following[0] - change[1] > 2 * _CONTEXT_LINES:
                parts += self._hunk(self._changes[first:index])
                first = index
        last = self._hunk(self._changes[first:])
        parts += (part if part.endswith(b"\n") else part + _NO_NEWLINE for part in last)
        return b"".join(parts)

    def _hunk(self, group: list[Change]) -> list[bytes]:
        old, new = self._old, self._new
        before = min(group[0][0], _CONTEXT_LINES)
        after = min(len(old) - group[-1][1], _CONTEXT_LINES)
        done, stop = group[0][0] - before, group[-1][1] + after
        new_range = line_range(self._new_skipped, group[0][2] - before, group[-1][3] + after)
        parts = [b"@@ -%s +%s @@\n" % (line_range(self._old_skipped, done, stop), new_range)]
        for i, i_end, j, j_end in [*group, (stop, stop, 0, 0)]:
            if done < i:
                parts.append(b" " + b" ".join(old[done:i]))
            if i < i_end:
                parts.append(b"-" + b"-".join(old[i:i_end]))
            if j < j_end:
                parts.append(b"+" + b"+".join(new[j:j_end]))
            done = i_end
        return parts


def line_range(skipped: int, start: int, end: int) -> bytes:
    number = skipped + start + (end > start)
    return b"%d" % number if end - start == 1 else b"%d,%d" % (number, end - start)

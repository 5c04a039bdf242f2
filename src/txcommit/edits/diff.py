"""One file's change as a diff that `git apply` accepts."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from txcommit.edits.gitformat import (
    FILE_MODE,
    LINK_MODE,
    NO_FILE,
    binary_literal,
    blob_id,
    is_binary,
    quote,
)
from txcommit.edits.lines import Change, changes, common_ends, split_lines

_CONTEXT_LINES = 3
_NO_NEWLINE = b"\n\\ No newline at end of file\n"


class Side(NamedTuple):
    """A file before or after. The mode is git's, and a link's data is its target."""

    path: str
    mode: int
    data: bytes


class _LineDiff:
    """Only the part from the first difference to the last, with its context, is split."""

    def __init__(self, old: bytes, new: bytes) -> None:
        head, tail = common_ends(old, new)
        end = len(old) - tail
        for _ in range(_CONTEXT_LINES + 1):
            head = max(old.rfind(b"\n", 0, head), 0)
            end = old.find(b"\n", end) + 1 or len(old)
        head += head > 0
        self._skipped = old.count(b"\n", 0, head)
        self._old = split_lines(old[head:end])
        self._new = split_lines(new[head : end + len(new) - len(old)])
        # A hunk that lacks context on one side only applies at that edge of the file.
        lead, trail = _CONTEXT_LINES * (head > 0), _CONTEXT_LINES * (end < len(old))
        self.changes = [
            (i + lead, i_end + lead, j + lead, j_end + lead)
            for i, i_end, j, j_end in changes(
                self._old[lead : len(self._old) - trail], self._new[lead : len(self._new) - trail]
            )
        ]

    def render(self) -> list[bytes]:
        parts: list[bytes] = []
        first = 0
        for index, (change, following) in enumerate(pairwise(self.changes), 1):
            if following[0] - change[1] > 2 * _CONTEXT_LINES:
                parts += self._hunk(self.changes[first:index])
                first = index
        last = self._hunk(self.changes[first:])
        return parts + [part if part.endswith(b"\n") else part + _NO_NEWLINE for part in last]

    def _hunk(self, group: list[Change]) -> list[bytes]:
        old, new = self._old, self._new
        before = min(group[0][0], _CONTEXT_LINES)
        after = min(len(old) - group[-1][1], _CONTEXT_LINES)
        done, stop = group[0][0] - before, group[-1][1] + after
        new_range = self._range(group[0][2] - before, group[-1][3] + after)
        parts = [b"@@ -%s +%s @@\n" % (self._range(done, stop), new_range)]
        for i, i_end, j, j_end in [*group, (stop, stop, 0, 0)]:
            if done < i:
                parts.append(b" " + b" ".join(old[done:i]))
            if i < i_end:
                parts.append(b"-" + b"-".join(old[i:i_end]))
            if j < j_end:
                parts.append(b"+" + b"+".join(new[j:j_end]))
            done = i_end
        return parts

    def _range(self, start: int, end: int) -> bytes:
        number = self._skipped + start + (end > start)
        return b"%d" % number if end - start == 1 else b"%d,%d" % (number, end - start)


class FileDiff:
    """Compares once, for both the counts and the diff. None is the side where there is no file."""

    def __init__(self, old: Side | None, new: Side | None) -> None:
        self._old, self._new = old, new
        self._old_data = old.data if old else b""
        self._new_data = new.data if new else b""
        self._is_binary = is_binary(self._old_data) or is_binary(self._new_data)

    @cached_property
    def _lines(self) -> _LineDiff:
        return _LineDiff(self._old_data, self._new_data)

    @property
    def counts(self) -> tuple[int, int] | None:
        """Lines added and removed, or None for a binary file."""
        if self._is_binary:
            return None
        if not self._old_data or not self._new_data:
            return _count_lines(self._new_data), _count_lines(self._old_data)
        found = self._lines.changes
        return sum(c[3] - c[2] for c in found), sum(c[1] - c[0] for c in found)

    def render(self) -> bytes:
        """The diff, which is empty if git would see no change."""
        old, new = self._old, self._new
        either = old or new
        if either is None or old == new:
            return b""
        if old and new and (old.mode == LINK_MODE) != (new.mode == LINK_MODE):
            return git_diff(old, None) + git_diff(None, new)
        old_name, new_name = _name(b"a/", old or either), _name(b"b/", new or either)
        parts = [b"diff --git %s %s\n" % (old_name, new_name), *self._headers()]
        if self._old_data == self._new_data:
            return b"".join(parts)
        if self._is_binary:
            parts.append(b"GIT binary patch\n")
            parts += binary_literal(self._new_data), binary_literal(self._old_data)
        else:
            for sign, side, name in (b"---", old, old_name), (b"+++", new, new_name):
                label = name if side else NO_FILE
                parts.append(b"%s %s%s\n" % (sign, label, b"\t" * (b" " in label)))
            parts += self._lines.render()
        return b"".join(parts)

    def _headers(self) -> Iterator[bytes]:
        old, new = self._old, self._new
        if old and new:
            if old.mode != new.mode:
                yield b"old mode %o\nnew mode %o\n" % (old.mode, new.mode)
            if old.path != new.path:
                if old.data == new.data:
                    yield b"similarity index 100%\n"
                yield b"rename from %s\nrename to %s\n" % (_name(b"", old), _name(b"", new))
            if old.data == new.data:
                return
        elif old:
            yield b"deleted file mode %o\n" % old.mode
        elif new:
            yield b"new file mode %o\n" % new.mode
        # Git applies a binary patch only if the ids are whole.
        digits = 40 if self._is_binary else 7
        ids = (blob_id(side.data)[:digits] if side else b"0" * digits for side in (old, new))
        mode = b" %o" % old.mode if old and new and old.mode == new.mode else b""
        yield b"index %s%s\n" % (b"..".join(ids), mode)


def _name(prefix: bytes, side: Side) -> bytes:
    return quote(prefix + side.path.encode("utf-8", "surrogateescape"))


def _count_lines(data: bytes) -> int:
    return data.count(b"\n") + (bool(data) and not data.endswith(b"\n"))


def line_counts(old: bytes, new: bytes) -> tuple[int, int] | None:
    """Lines added and removed, or None for binary data."""
    return FileDiff(Side("", FILE_MODE, old), Side("", FILE_MODE, new)).counts


def git_diff(old: Side | None, new: Side | None) -> bytes:
    return FileDiff(old, new).render()

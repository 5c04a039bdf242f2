"""One file's change as a diff that `git apply` accepts."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from txcommit.edits.gitformat import LINK_MODE, NO_FILE, binary_literal, blob_id, is_binary, quote
from txcommit.edits.textdiff import TextDiff


class Side(NamedTuple):
    """A file before or after. The mode is git's, and a link's data is its target."""

    path: str
    mode: int
    data: bytes


class FileDiff:
    """Compares once, for both the counts and the diff. None is the side where there is no file."""

    def __init__(self, old: Side | None, new: Side | None) -> None:
        self._old, self._new = old, new
        self._old_data = old.data if old else b""
        self._new_data = new.data if new else b""
        self._is_binary = is_binary(self._old_data) or is_binary(self._new_data)

    @cached_property
    def lines(self) -> TextDiff:
        return TextDiff(self._old_data, self._new_data)

    @property
    def counts(self) -> tuple[int, int] | None:
        """Lines added and removed, or None for a binary file."""
        if self._is_binary:
            return None
        if not self._old_data or not self._new_data:
            return _count_lines(self._new_data), _count_lines(self._old_data)
        return self.lines.added, self.lines.removed

    def render(self) -> bytes:
        """The diff, which is empty if git would see no change."""
        old, new = self._old, self._new
        either = old or new
        if either is None or old == new:
            return b""
        if old and new and (old.mode == LINK_MODE) != (new.mode == LINK_MODE):
            return FileDiff(old, None).render() + FileDiff(None, new).render()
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
            parts += self.lines.render()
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
            # Git lets a folder take a moved link's place only if the `index` line gives its mode.
            if old.data == new.data and old.mode != LINK_MODE:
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

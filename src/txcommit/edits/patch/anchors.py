"""The lines that an envelope's `@@` anchors name, and the part of the file that each one heads."""

from bisect import bisect_left, bisect_right
from functools import cached_property

from txcommit.edits.patch.likeness import indentation, plain

# At the anchor's own depth, these continue it: a brace on its own line, a long signature's end.
_CONTINUATIONS = (b"{", b")")
# Sections of INI, TOML and Markdown files are not indented.
_SECTION_MARKS = (b"[", b"#")


class Anchors:
    def __init__(self, lines: list[bytes]) -> None:
        self._lines = lines
        self._found: dict[bytes, list[list[int]]] = {}
        self._block_ends: dict[int, int | None] = {}

    def lines(self, anchor: bytes, start: int = 0) -> list[int]:
        """The anchor's closest kind of match that occurs from `start` on, or else before it."""
        if anchor not in self._found:
            self._found[anchor] = self._find(anchor)
        kinds = [found for found in self._found[anchor] if found]
        return next((found for found in kinds if found[-1] >= start), kinds[0] if kinds else [])

    def under(self, anchor: bytes, outer: int) -> list[int]:
        """The anchor's lines in the block of line `outer`, or else the first after that line."""
        found = self.lines(anchor, outer + 1)
        first = bisect_right(found, outer)
        return found[first : max(bisect_left(found, self.block_end(outer) or 0), first + 1)]

    def block_end(self, at: int) -> int | None:
        """The line after the block or section that line `at` heads, or None if it heads none."""
        if at not in self._block_ends:
            self._block_ends[at] = self._find_block_end(at)
        return self._block_ends[at]

    def _find_block_end(self, at: int) -> int | None:
        depth, mark = len(indentation(self._lines[at])), self._lines[at].lstrip()[:1]
        is_section, has_body = mark in _SECTION_MARKS, False
        for end in range(at + 1, len(self._lines)):
            line = self._lines[end]
            if not (text := line.lstrip()):
                continue
            deeper = len(line) - len(text) - depth
            if deeper > 0 or (
                deeper == 0
                and (text[:1] != mark if is_section else text.startswith(_CONTINUATIONS))
            ):
                has_body = True
            else:
                return end if has_body else None
        return len(self._lines) if has_body else None

    @cached_property
    def _by_text(self) -> dict[bytes, list[int]]:
        places: dict[bytes, list[int]] = {}
        for at, line in enumerate(self._lines):
            places.setdefault(plain(line).lstrip(), []).append(at)
        return places

    @cached_property
    def _texts(self) -> list[bytes]:
        return sorted(self._by_text)

    def _find(self, anchor: bytes) -> list[list[int]]:
        """The lines that are the anchor exactly, those but for indentation, and those it starts."""
        text = plain(anchor).lstrip()
        alike = self._by_text.get(text, [])
        started: list[int] = []
        for n in range(bisect_right(self._texts, text), len(self._texts)):
            longer = self._texts[n]
            if not longer.startswith(text):
                break
            if not longer[len(text) - 1 : len(text) + 1].replace(b"_", b"x").isalnum():
                started += self._by_text[longer]
        # Senders drop an anchor's indentation, so a lack of it does not rule out indented lines.
        exact = [at for at in alike if indentation(self._lines[at]) == indentation(anchor) != b""]
        return [exact, alike, sorted(started)]

"""Placing an envelope's chunks: each at the next match after its anchors or the chunk before."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from txcommit.edits.lines import without_ending
from txcommit.edits.mismatch import MAX_LISTED, ambiguous
from txcommit.edits.patch.model import Hunk
from txcommit.edits.patch.reader import shown
from txcommit.edits.patch.target import Target

_ADVICE = "Add context lines, an '@@ LINE' anchor that occurs once, or '*** End of File'."


class Chunk(NamedTuple):
    anchors: list[bytes]
    hunk: Hunk
    ends_file: bool


def apply_chunks(data: bytes, chunks: list[Chunk], encoding: str | None, path: str) -> bytes:
    target = Target(data, [chunk.hunk for chunk in chunks], encoding, path)
    placer = _Placer(target)
    for chunk in chunks:
        placer.place(chunk)
    return target.result()


class _Placer:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._is_first = True
        self._done = 0
        self._last_change_end = 0
        self._open_anchors: list[bytes] = []
        self._found_anchors: dict[bytes, list[list[int]]] = {}

    @cached_property
    def _by_text(self) -> dict[bytes, list[int]]:
        places: dict[bytes, list[int]] = {}
        for at, line in enumerate(self._target.lines):
            places.setdefault(line.strip(), []).append(at)
        return places

    @cached_property
    def _texts(self) -> list[bytes]:
        return sorted(self._by_text)

    def place(self, chunk: Chunk) -> None:
        hunk = chunk.hunk
        places = self._places(chunk, self._done)
        if not places and self._last_change_end < self._done:
            # Neighbouring chunks may share context.
            places = self._places(chunk, self._last_change_end)
        if not places:
            raise self._missing(chunk)
        if self._is_first and chunk.anchors and len(places) == 1:
            places += self._rival(chunk, places[0])
        if len(places) > 1:
            raise ambiguous(hunk.name, self._target.path, (at + 1 for at in places), _ADVICE)
        self._target.place(hunk, places[0])
        self._is_first = False
        self._open_anchors = chunk.anchors or self._open_anchors
        self._done = places[0] + len(hunk.old)
        self._last_change_end = self._done - (len(hunk.signs) - len(hunk.signs.rstrip(b" ")))

    def _find_anchor(self, anchor: bytes) -> list[list[int]]:
        """The lines that are the anchor exactly, those but for indentation, and those it starts."""
        lines, text = self._target.lines, anchor.strip()
        alike = self._by_text.get(text, [])
        started: list[int] = []
        for n in range(bisect_right(self._texts, text), len(self._texts)):
            longer = self._texts[n]
            if not longer.startswith(text):
                break
            if not longer[len(text) - 1 : len(text) + 1].replace(b"_", b"x").isalnum():
                started += self._by_text[longer]
        return [
            [at for at in alike if lines[at].rstrip() == anchor.rstrip()],
            alike,
            sorted(started),
        ]

    def _anchor_lines(self, anchor: bytes, start: int, limit: int = 1) -> list[int]:
        """The best matches of the anchor from `start` on."""
        if anchor not in self._found_anchors:
            self._found_anchors[anchor] = self._find_anchor(anchor)
        for places in self._found_anchors[anchor]:
            if (first := bisect_left(places, start)) < len(places):
                return places[first : first + limit]
        return []

    def _after_anchors(self, chunk: Chunk, start: int) -> int | bytes:
        """The line after the last anchor, or the first anchor that is missing."""
        for anchor in chunk.anchors:
            if found := self._anchor_lines(anchor, start):
                start = found[0] + 1
            elif anchor not in self._open_anchors:
                return anchor
        return start

    def _places(self, chunk: Chunk, start: int) -> list[int]:
        """The chunk's place. There are several if nothing says which of them is meant."""
        after = self._after_anchors(chunk, start)
        if isinstance(after, bytes):
            return []
        old, line_count = chunk.hunk.old, len(self._target.lines)
        is_pinned = bool(chunk.anchors or (old and not self._is_first))
        # A chunk may repeat its anchor as its first line.
        starts = [after, after - 1] if after > start else [after]
        for key in without_ending, bytes.rstrip, bytes.strip:
            search = self._target.search(key)
            limit = 1 if is_pinned and (key is without_ending or not old) else MAX_LISTED + 1
            for first in starts:
                if chunk.ends_file:
                    first = max(first, line_count - len(old))
                if places := list(islice(search.places(old, first), limit)):
                    return places
        return []

    def _rival(self, chunk: Chunk, at: int) -> list[int]:
        """Another place that the chunk would have if its anchor meant a later line."""

        def place_from(line: int) -> int:
            return next(iter(self._places(chunk, line)), len(self._target.lines) + 1)

        others = self._anchor_lines(chunk.anchors[0], 0, len(self._target.lines))[1:]
        index = bisect_right(others, at, key=place_from)
        return self._places(chunk, others[index])[:1] if index < len(others) else []

    def _missing(self, chunk: Chunk) -> Exception:
        target, hunk = self._target, chunk.hunk
        anchor = self._after_anchors(chunk, self._last_change_end)
        hint = (
            "It does not come after its anchors and the chunk before, or is not at the end that "
            "'*** End of File' asks for. Give chunks in the order of the file."
        )
        if isinstance(anchor, bytes):
            is_earlier = bool(self._anchor_lines(anchor, 0))
            return target.no_match(f"The anchor {shown(anchor)}", [anchor], hint * is_earlier)
        is_earlier = any(True for _ in target.search(bytes.strip).places(hunk.old))
        return target.no_match(hunk.name, hunk.old, hint * is_earlier)

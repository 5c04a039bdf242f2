"""Placing an envelope's chunks, each only where there is no doubt about the place."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from txcommit.edits.lines import without_ending
from txcommit.edits.mismatch import MAX_LISTED, ambiguous
from txcommit.edits.patch.anchors import Anchors
from txcommit.edits.patch.likeness import indents_as_the_file_does, plain, unindented
from txcommit.edits.patch.model import Hunk
from txcommit.edits.patch.reader import shown
from txcommit.edits.patch.search import Key
from txcommit.edits.patch.target import Target

_ADVICE = "Add context lines, an '@@ LINE' anchor that occurs once, or '*** End of File'."
_OUT_OF_ORDER = (
    "It does not come after its anchors and the chunk before, or is not at the end that "
    "'*** End of File' asks for. Give chunks in the order of the file."
)
_INDENTED = (
    "It fits only with other indentation, so its new lines might be indented wrongly. Copy the "
    "file's indentation."
)
_SIGNS = " Start each line with one more character: a space, '+' or '-'."
_ADVICE_FOR_A_BLOCK = "Add surrounding lines to both halves of the block."
_WORD = re.compile(rb"[\w\x80-\xff]")
# Ways to compare lines, the strictest first. Indentation is given up only when all else fails.
_KEYS: tuple[tuple[Key, ...], ...] = ((without_ending, bytes.rstrip, plain), (unindented,))


class Chunk(NamedTuple):
    anchors: list[bytes]
    hunk: Hunk
    ends_file: bool
    # What follows the line numbers in a unified header. It is an anchor if the file has it.
    heading: bytes = b""
    is_block: bool = False
    """It is a SEARCH/REPLACE block, whose sender needs other advice."""


def apply_chunks(data: bytes, chunks: list[Chunk], encoding: str | None, path: str) -> bytes:
    target = Target(data, [chunk.hunk for chunk in chunks], encoding, path)
    placer = _Placer(target)
    for chunk in chunks:
        placer.place(chunk)
    return target.result()


class _Placer:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._anchors = Anchors(target.lines)
        # Where the chunk before ends, and where its last change does: neighbours may share context.
        self._done: int | None = None
        self._floor = 0
        self._drift = 0
        self._open_anchors: list[bytes] = []
        self._changed: set[int] = set()

    def place(self, chunk: Chunk) -> None:
        target, hunk = self._target, chunk.hunk
        places = []
        if chunk.heading:
            places = self._places(chunk._replace(anchors=[*chunk.anchors, chunk.heading]))
        places = places or self._places(chunk)
        if not places or places[-1] < self._floor:
            raise self._missing(chunk)
        if len(places) > 1:
            advice = _ADVICE_FOR_A_BLOCK if chunk.is_block else _ADVICE
            raise ambiguous(hunk.name, target.path, (at + 1 for at in places), advice)
        at, end = places[0], places[0] + len(hunk.old)
        if not indents_as_the_file_does(hunk, target.lines[at:end]):
            raise target.no_match(
                hunk.name, hunk.old, _INDENTED + ("" if chunk.is_block else _SIGNS)
            )
        target.place(hunk, at)
        old_signs = hunk.signs.replace(b"+", b"")
        self._changed.update(n for n, sign in enumerate(old_signs, at) if sign == ord("-"))
        self._open_anchors = chunk.anchors or self._open_anchors
        self._done = end
        self._floor = end - (len(hunk.signs) - len(hunk.signs.rstrip(b" ")))
        self._drift = 0 if hunk.old_start is None else at - hunk.old_start

    def _places(self, chunk: Chunk) -> list[int]:
        """The chunk's place. There are several if nothing says which of them is meant."""
        old = chunk.hunk.old
        heads = self._heads(chunk.anchors)
        if chunk.anchors and not heads:
            return []
        for keys in _KEYS:
            stated = self._stated(chunk, keys)
            if chunk.ends_file or (stated and all(self._is_under(heads, at) for at in stated)):
                found = stated
            elif not old and heads:
                found = [max(head + 1, self._done or 0) for head in heads]
            elif len(heads) > 1 and (only := self._only_place(chunk, heads, keys[-1])):
                found = stated + only
            else:
                # Lazily, so that a search runs only if those before it found nothing.
                searches = chain(
                    (self._picked(old, heads, key) for key in keys),
                    (self._unpicked(chunk, heads, key) for key in keys),
                )
                found = stated + next(filter(None, map(_first_few, searches)), [])
            if found:
                return sorted(set(found))
        return []

    def _heads(self, anchors: list[bytes]) -> list[int]:
        """The lines that the last anchor may mean, from the one above the chunk before."""
        if not anchors:
            return []
        heads = self._from_here(self._anchors.lines(anchors[0], self._floor))
        for anchor in anchors[1:]:
            inner = {at for head in heads for at in self._anchors.under(anchor, head)}
            heads = self._from_here(sorted(inner))
        if heads and heads[0] < self._floor and anchors[-1] not in self._open_anchors:
            is_closed = (self._anchors.block_end(heads[0]) or 0) <= self._floor
            return heads[is_closed:]
        return heads

    def _from_here(self, lines: list[int]) -> list[int]:
        return lines[max(bisect_left(lines, self._floor) - 1, 0) :]

    def _stated(self, chunk: Chunk, keys: tuple[Key, ...]) -> list[int]:
        """Where the chunk says that it is, if it fits there."""
        old, start = chunk.hunk.old, chunk.hunk.old_start
        if chunk.ends_file:
            places = [len(self._target.lines) - len(old)]
        else:
            places = [] if start is None else [start, start + self._drift]
        return [at for at in places if self._target.search(keys[-1]).fits(old, at)]

    def _is_under(self, heads: list[int], at: int) -> bool:
        """Whether the anchor, if there is one, allows this place."""
        above = bisect_right(heads, at)
        return not heads or (above > 0 and at <= (self._anchors.block_end(heads[above - 1]) or at))

    def _only_place(self, chunk: Chunk, heads: list[int], key: Key) -> list[int]:
        """A short cut, so that many chunks with a common anchor do not each try all its lines."""
        places = list(islice(self._unpicked(chunk, heads, key), 2))
        return places if len(places) == 1 else []

    def _picked(self, old: list[bytes], heads: list[int], key: Key) -> Iterator[int]:
        """The place directly after the chunk before or a head, or else those in a head's block."""
        search = self._target.search(key)
        is_exact = key is without_ending
        # An empty line or a lone bracket stands in too many places to be next by more than chance.
        may_be_next = is_exact and any(map(_WORD.search, old))
        if may_be_next and not heads and self._done is not None and search.fits(old, self._done):
            yield self._done
        for head in heads:
            start, end = max(head, self._floor), self._anchors.block_end(head)
            # A chunk may repeat its anchor as its first line.
            direct = [at for at in (head, head + 1) if at >= start and search.fits(old, at)]
            if direct and may_be_next:
                yield from direct
            elif end is not None:
                yield from search.places(old, start, end)
            elif head >= self._floor and is_exact:
                yield from islice(search.places(old, start), 1)

    def _unpicked(self, chunk: Chunk, heads: list[int], key: Key) -> Iterator[int]:
        """Every place after the anchor. Without one, every place that no chunk has changed."""
        old, search = chunk.hunk.old, self._target.search(key)
        if heads:
            return search.places(old, max(heads[0], self._floor))
        return (
            at
            for at in search.places_around(old, self._floor)
            if self._changed.isdisjoint(range(at, at + len(old)))
        )

    def _missing(self, chunk: Chunk) -> Exception:
        target, hunk = self._target, chunk.hunk
        for count, anchor in enumerate(chunk.anchors, 1):
            if not self._heads(chunk.anchors[:count]):
                hint = _OUT_OF_ORDER * bool(self._anchors.lines(anchor))
                return target.no_match(f"The anchor {shown(anchor)}", [anchor], hint)
        is_earlier = target.search(unindented).occurs(hunk.old)
        return target.no_match(hunk.name, hunk.old, _OUT_OF_ORDER * is_earlier)


def _first_few(places: Iterator[int]) -> list[int]:
    """Enough different places for an error to list."""
    found: set[int] = set()
    for at in places:
        found.add(at)
        if len(found) > MAX_LISTED:
            break
    return list(found)

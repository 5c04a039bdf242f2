"""Finding a run of lines in a file, in time that does not depend on how repetitive it is."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import repeat

Key = Callable[[bytes], bytes]


class Search:
    """Compares lines by `key`. Each sought line becomes one character, for `str.find`."""

    def __init__(self, lines: list[bytes], sought: Iterable[bytes], key: Key = bytes) -> None:
        self._lines = lines
        self._sought = sought
        self._key = key

    @cached_property
    def _symbols(self) -> dict[bytes, str]:
        keys = dict.fromkeys(map(self._key, self._sought))
        # Past a million lines symbols repeat, so every find is confirmed with `fits`.
        return {key: chr(number % sys.maxunicode + 1) for number, key in enumerate(keys)}

    @cached_property
    def _text(self) -> str:
        return "".join(map(self._symbols.get, map(self._key, self._lines), repeat("\0")))

    @cached_property
    def _occurrences(self) -> Counter[str]:
        return Counter(self._text)

    def _spell(self, wanted: list[bytes]) -> str:
        return "".join(map(self._symbols.__getitem__, map(self._key, wanted)))

    def fits(self, wanted: list[bytes], at: int) -> bool:
        if not 0 <= at <= len(self._lines) - len(wanted):
            return False
        there = self._lines[at : at + len(wanted)]
        return there == wanted or list(map(self._key, there)) == list(map(self._key, wanted))

    def places(self, wanted: list[bytes], start: int = 0, end: int | None = None) -> Iterator[int]:
        """Every place from `start` on, and before `end`, in order."""
        return self._scan(wanted, (start, len(self._lines) + 1 if end is None else end))

    def occurs(self, wanted: list[bytes]) -> bool:
        return next(self.places(wanted), None) is not None

    def places_around(self, wanted: list[bytes], start: int) -> Iterator[int]:
        """Every place from `start` on, and then those before it."""
        return self._scan(wanted, (start, len(self._lines) + 1), (0, start))

    def _scan(self, wanted: list[bytes], *spans: tuple[int, int]) -> Iterator[int]:
        word = self._spell(wanted)
        left = min(map(self._occurrences.__getitem__, word), default=len(self._lines) + 1)
        for start, end in spans:
            at = start - 1
            while left and 0 <= (at := self._text.find(word, at + 1, end + len(word))) < end:
                if self.fits(wanted, at):
                    left -= 1
                    yield at

    def nearest(self, wanted: list[bytes], at: int, start: int = 0) -> int | None:
        """The place from `start` on that is closest to `at`. As in git, the later wins a tie."""
        at = max(min(at, len(self._lines)), start)
        if self.fits(wanted, at):
            return at
        word = self._spell(wanted)
        reach = 64
        while True:
            after = self._text.find(word, at, at + reach + len(word))
            low = max(at - reach, start)
            # Unlike `rfind`, `find` is never quadratic.
            behind = self._text[low : at + len(word)][::-1]
            back = behind.find(word[::-1])
            found = [after] * (after >= 0) + [low + len(behind) - back - len(word)] * (back >= 0)
            found = [place for place in found if self.fits(wanted, place)]
            if found or reach > len(self._lines):
                return min(found, key=lambda place: abs(place - at), default=None)
            reach *= 8

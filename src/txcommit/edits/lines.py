"""Lines of bytes, and which of them differ between two versions."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BytesIO
from itertools import chain, count, repeat
from operator import itemgetter
from typing import AnyStr

# Old start, old end, new start, new end.
Change = tuple[int, int, int, int]
# Old start, new start, length.
_Run = tuple[int, int, int]

# An exact comparison costs the product of the two lengths, so longer ones are cut up.
_WINDOW_LINES = 8192
_CHUNK = 1 << 16


def split_lines(data: bytes) -> list[bytes]:
    """Lines with their endings. As in git, only LF ends one."""
    return BytesIO(data).readlines()


def join_lines(*parts: Iterable[bytes]) -> bytes:
    """Unlike `bytes.join`, this needs no record for each line, which outweighs a short one."""
    joined = BytesIO()
    joined.writelines(chain(*parts))
    return joined.getvalue()


def without_ending(line: bytes) -> bytes:
    return line[: -2 if line.endswith(b"\r\n") else -1] if line.endswith(b"\n") else line


def common_ends(old: AnyStr, new: AnyStr) -> tuple[int, int]:
    """The lengths of the longest shared start, and of the longest shared end after it."""
    limit = min(len(old), len(new))
    head = _longest(limit, lambda start, end: old.startswith(new[start:end], start))
    tail = _longest(
        limit - head, lambda start, end: old.endswith(new[-end : -start or None], 0, -start or None)
    )
    return head, tail


def _longest(limit: int, agrees: Callable[[int, int], bool]) -> int:
    """How far a comparison of one stretch after another gets."""
    low = 0
    while (high := min(low + _CHUNK, limit)) > low and agrees(low, high):
        low = high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if agrees(low, middle) else (low, middle)
    return low


def changes(old: Sequence[bytes], new: Sequence[bytes]) -> list[Change]:
    """The stretches that differ, in order, with at least one equal line between any two."""
    if not old or not new:
        return [(0, len(old), 0, len(new))] if old or new else []
    numbers: dict[bytes, int] = {}
    fresh = count()
    a = list(map(numbers.setdefault, old, fresh))
    b = list(map(numbers.setdefault, new, fresh))
    del numbers
    found = []
    i = j = 0
    runs = _exact_runs(a, b) if _is_small(a, b) else _long_runs(a, b)
    for next_i, next_j, length in chain(filter(itemgetter(2), runs), [(len(a), len(b), 0)]):
        if next_i > i or next_j > j:
            found.append((i, next_i, j, next_j))
        i, j = next_i + length, next_j + length
    return _slide(found, a, b)


def _is_small(a: list[int], b: list[int]) -> bool:
    return len(a) * len(b) <= _WINDOW_LINES**2


def _exact_runs(a: list[int], b: list[int]) -> list[_Run]:
    from rapidfuzz.distance import Indel

    return [
        (i, j, end - i) for tag, i, end, j, _ in Indel.opcodes(a, b).as_list() if tag == "equal"
    ]


def _long_runs(a: list[int], b: list[int]) -> Iterator[_Run]:
    """Pin the lines that occur once on each side, and compare what lies between them."""
    i = j = pinned = 0
    for next_i, next_j in [*_pins(a, b), (len(a), len(b))]:
        if next_i > i or next_j > j:
            yield i - pinned, j - pinned, pinned
            pinned = 0
            for run_i, run_j, length in _gap_runs(a[i:next_i], b[j:next_j]):
                yield i + run_i, j + run_j, length
        i, j, pinned = next_i + 1, next_j + 1, pinned + 1
    yield i - pinned, j - pinned, pinned - 1


def _pins(a: list[int], b: list[int]) -> list[tuple[int, int]]:
    """The longest chain of lines that are unique on both sides and in the same order."""
    in_a, in_b = Counter(a), Counter(b)
    # A line's number is the place where it first occurs in `a`.
    places = [j for j, line in enumerate(b) if in_b[line] == 1 and in_a.get(line) == 1]
    del in_a, in_b
    chain_ends: list[int] = []
    depths = []
    for j in places:
        depth = bisect_left(chain_ends, b[j])
        chain_ends[depth : depth + 1] = [b[j]]
        depths.append(depth)
    pins: list[tuple[int, int]] = []
    for j, depth in zip(reversed(places), reversed(depths), strict=True):
        if depth == len(chain_ends) - len(pins) - 1:
            pins.append((b[j], j))
    return pins[::-1]


def _gap_runs(a: list[int], b: list[int]) -> Iterator[_Run]:
    if a == b or _is_small(a, b):
        yield from [(0, 0, len(a))] if a == b else _exact_runs(a, b)
        return
    # Lines that only one side has cannot match, and would put the two windows out of step.
    shared = set(a).intersection(b)
    in_a, in_b = ([n for n, line in enumerate(side) if line in shared] for side in (a, b))
    for i, j, length in _windowed_runs([a[n] for n in in_a], [b[n] for n in in_b]):
        last = length - 1
        if in_a[i + last] - in_a[i] == last == in_b[j + last] - in_b[j]:
            yield in_a[i], in_b[j], length
        else:
            yield from zip(in_a[i : i + length], in_b[j : j + length], repeat(1))


def _windowed_runs(a: list[int], b: list[int]) -> Iterator[_Run]:
    i = j = 0
    half = _WINDOW_LINES // 2
    while i < len(a) and j < len(b):
        is_last = max(len(a) - i, len(b) - j) <= _WINDOW_LINES
        runs = _exact_runs(a[i : i + _WINDOW_LINES], b[j : j + _WINDOW_LINES])
        done_i = done_j = 0
        for run_i, run_j, length in runs:
            # Near a window's far edge, matches are chosen without seeing what follows.
            if not is_last and done_i and max(run_i, run_j) > half:
                done_i, done_j = run_i, run_j
                break
            yield i + run_i, j + run_j, length
            done_i, done_j = run_i + length, run_j + length
        else:
            if is_last:
                return
            if max(done_i, done_j) < half:
                done_i = done_j = half
        i, j = i + done_i, j + done_j


def _slide(found: list[Change], a: list[int], b: list[int]) -> list[Change]:
    """Where repeated lines let a block sit in several places, choose as git does.

    It joins a neighbouring change if it can, and otherwise goes as far down as it can. A merge
    relies on this to see that both sides made the same change.
    """
    placed: list[Change] = []
    for index, (i, i_end, j, j_end) in enumerate(found):
        while placed:
            gap = i - placed[-1][1]
            lines, start, end = (b, j, j_end) if i == i_end else (a, i, i_end)
            is_block = i == i_end or j == j_end
            if gap and not (is_block and lines[start - gap : start] == lines[end - gap : end]):
                break
            i, _, j, _ = placed.pop()
            i_end, j_end = i_end - gap, j_end - gap
        if i == i_end or j == j_end:
            lines, start, end = (b, j, j_end) if i == i_end else (a, i, i_end)
            room = (found[index + 1][0] if index + 1 < len(found) else len(a)) - i_end
            shift = 0
            while shift < room and lines[start + shift] == lines[end + shift]:
                shift += 1
            i, i_end, j, j_end = i + shift, i_end + shift, j + shift, j_end + shift
        placed.append((i, i_end, j, j_end))
    return placed

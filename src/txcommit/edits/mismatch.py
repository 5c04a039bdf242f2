"""Errors for text that is not in a file, or is there too often, that let the sender try again."""

from collections.abc import Iterable
from itertools import islice

from txcommit.edits.lines import split_lines
from txcommit.errors import AmbiguousMatch, NoMatch

MAX_LISTED = 20
_MAX_PASSAGE_LINES = 12
_MAX_LINE_BYTES = 200
_MAX_PROBES = 4
_EXCERPT_CHARACTERS = 80


def listed(numbers: Iterable[int]) -> tuple[list[int], str]:
    """The first few line numbers, and the same in words."""
    first = list(islice(numbers, MAX_LISTED + 1))
    words = ", ".join(map(str, first[:MAX_LISTED])) + (" and more" if first[MAX_LISTED:] else "")
    return first[:MAX_LISTED], f"line{'s' * (len(first) > 1)} {words}"


def ambiguous(
    subject: str, path: str, numbers: Iterable[int], advice: str, **details: object
) -> AmbiguousMatch:
    details["lines"], words = listed(numbers)
    message = f"{subject} fits {path!r} at {words}. {advice}"
    return AmbiguousMatch(message, paths=[path], details=details)


def no_match(subject: str, path: str, body: bytes, wanted: bytes, hint: str = "") -> NoMatch:
    message = f"{subject} is not in {path!r}. {hint or 'Read the file and copy its text exactly.'}"
    lines, wanted_lines = split_lines(body), split_lines(wanted)
    start = _nearest(lines, wanted_lines)
    if start is None:
        return NoMatch(message, paths=[path])
    # A long passage is shown from just before its first difference.
    there = lines[start : start + len(wanted_lines)]
    pairs = [
        (a.rstrip(b"\r\n"), b.rstrip(b"\r\n")) for a, b in zip(there, wanted_lines, strict=False)
    ]
    unequal = [n for n, (a, b) in enumerate(pairs) if a != b]
    # Text may start in the middle of a line, which makes that line a poor suspect.
    if len(unequal) > 1 and pairs[0][0].endswith(pairs[0][1]) and unequal[0] == 0:
        del unequal[0]
    differs = unequal[0] if unequal else len(pairs)
    skipped = differs - 2 if _MAX_PASSAGE_LINES <= differs < len(wanted_lines) else 0
    shown = lines[start + skipped : start + min(len(wanted_lines), skipped + _MAX_PASSAGE_LINES)]
    passage = [line[:_MAX_LINE_BYTES].decode("utf-8", "backslashreplace") for line in shown]
    first = start + skipped + 1
    listing = "".join(f"\n{n:>6}: {line!r}" for n, line in enumerate(passage, first))
    if differs < len(pairs):
        listing += f"\nAt line {start + differs + 1} {_difference(*pairs[differs])}."
    elif differs < len(wanted_lines):
        extra = _excerpt(wanted_lines[differs].decode("utf-8", "surrogateescape"), 0)
        listing += f"\nThe file ends there, and the edit goes on with {extra}."
    return NoMatch(
        f"{message} The nearest passage is at line {first}:{listing}",
        paths=[path],
        details={"line": first, "nearest": "".join(passage)},
    )


def _difference(found: bytes, wanted: bytes) -> str:
    from rapidfuzz.distance import Prefix

    have, want = (line.decode("utf-8", "surrogateescape") for line in (found, wanted))
    start = max(Prefix.similarity(have, want) - _EXCERPT_CHARACTERS // 2, 0)
    return f"the file has {_excerpt(have, start)} where the edit has {_excerpt(want, start)}"


def _excerpt(line: str, start: int) -> str:
    """In ASCII, since different characters can look the same."""
    end = start + _EXCERPT_CHARACTERS
    return f"{'...' * bool(start)}{line[start:end]!a}{'...' * (len(line) > end)}"


def _nearest(lines: list[bytes], wanted: list[bytes]) -> int | None:
    """Where `wanted` comes closest, judged around the best matches of its longest lines."""
    from rapidfuzz import fuzz, process

    def gist(some: list[bytes]) -> list[bytes]:
        return [line.strip()[:_MAX_LINE_BYTES] for line in some]

    have, want = gist(lines), gist(wanted)
    starts = set()
    for probe in sorted(range(len(want)), key=lambda n: -len(want[n]))[:_MAX_PROBES]:
        for _, score, index in process.extract(want[probe], have, scorer=fuzz.ratio, limit=10):
            if score:
                starts.add(max(index - probe, 0))
    if len(want) == 1 and want[0]:
        # Part of a line resembles no whole line.
        for _, score, index in process.extract(
            want[0][:64], have, scorer=fuzz.partial_ratio, limit=50, score_cutoff=80
        ):
            if score and len(have[index]) > len(want[0]):
                return int(index)

    def likeness(start: int) -> float:
        return sum(map(fuzz.ratio, have[start : start + len(want)], want))

    return max(sorted(starts), key=likeness, default=None)

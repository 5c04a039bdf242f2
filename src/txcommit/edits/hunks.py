"""A text's change as separate hunks, each of which can be taken back alone, to the byte."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from txcommit.edits.lines import join_lines, split_lines
from txcommit.edits.textdiff import TextDiff, line_range

_HEADER = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@\n", re.MULTILINE)
_BODY = re.compile(rb"(?:[ +-].*\n|\\ No newline at end of file\n)++")


class LineHunk(NamedTuple):
    """Nothing in it depends on the other hunks."""

    old_start: int
    """How many old lines come before it."""
    old_count: int
    new_count: int
    body: bytes


def split_hunks(diff: TextDiff) -> list[LineHunk]:
    _, *parts = _HEADER.split(b"".join(diff.render()))
    found = []
    for at in range(0, len(parts), 4):
        first, old_count, new_count = (int(number or 1) for number in parts[at : at + 3])
        found.append(LineHunk(first - bool(old_count), old_count, new_count, parts[at + 3]))
    return found


def placed(hunks: Iterable[LineHunk]) -> Iterator[tuple[LineHunk, int]]:
    """Each with the number of new lines before it."""
    growth = 0
    for hunk in hunks:
        yield hunk, hunk.old_start + growth
        growth += hunk.new_count - hunk.old_count


def render(hunk: LineHunk, new_start: int) -> bytes:
    old, new = (
        line_range(hunk.old_start, 0, hunk.old_count),
        line_range(new_start, 0, hunk.new_count),
    )
    return b"@@ -%s +%s @@\n%s" % (old, new, hunk.body)


def with_only(old: bytes, new: bytes, hunks: list[LineHunk], kept: set[LineHunk]) -> bytes:
    old_lines, new_lines, parts, done = split_lines(old), split_lines(new), [], 0
    for hunk, start in placed(hunks):
        if hunk in kept:
            parts += [old_lines[done : hunk.old_start], new_lines[start : start + hunk.new_count]]
            done = hunk.old_start + hunk.old_count
    return join_lines(*parts, old_lines[done:])


def _side(body: bytes, signs: bytes) -> list[bytes]:
    lines = split_lines(body)
    return [
        line[1:].removesuffix(b"\n" * following.startswith(b"\\"))
        for line, following in zip(lines, [*lines[1:], b""], strict=False)
        if line[0] in signs
    ]


def describes(hunks: list[LineHunk], old: bytes, new: bytes) -> bool:
    """Whether they are the whole change, and show just what they do."""
    old_lines, new_lines, done = split_lines(old), split_lines(new), 0
    for (old_start, old_count, new_count, body), start in placed(hunks):
        sides = old_lines[old_start : old_start + old_count], new_lines[start : start + new_count]
        if old_start < done or sides != (_side(body, b" -"), _side(body, b" +")):
            return False
        if not _BODY.fullmatch(body):
            return False
        done = old_start + old_count
    return with_only(old, new, hunks, set(hunks)) == new

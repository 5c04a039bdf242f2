"""Three-way merge by lines. As in git, changes that touch each other overlap."""

from collections.abc import Iterator
from io import BytesIO

from txcommit.edits.gitformat import is_binary
from txcommit.edits.lines import Change, changes, split_lines
from txcommit.edits.mismatch import MAX_LISTED
from txcommit.edits.text import TextFile
from txcommit.edits.textdiff import differing_spans
from txcommit.errors import Conflict

_WHOLE_BYTES = 1 << 20
_MARGIN_BYTES = 16 << 10


def merge(base: bytes, ours: bytes, theirs: bytes, *, path: str) -> bytes:
    """Both sides' changes to `base`. A Conflict gives line ranges in `theirs`."""
    if ours in (base, theirs):
        return theirs
    if theirs == base:
        return ours
    files = [TextFile(data, path=path) for data in (base, ours, theirs)]
    if len({file.codec for file in files}) > 1:
        raise _conflict(path, "and one of them changed its encoding", [])
    if any(is_binary(file.body) for file in files):
        raise _conflict(path, "and it is binary", [])
    if files[0].codec == "utf-8":
        return _merge_lines(base, ours, theirs, path)
    return files[2].with_body(_merge_lines(files[0].body, files[1].body, files[2].body, path))


def _merge_lines(base: bytes, ours: bytes, theirs: bytes, path: str) -> bytes:
    """Only the stretches that both sides changed are split into lines, which are costly to hold."""
    merged = BytesIO()
    overlaps: list[list[int]] = []
    done = counted_bytes = counted_lines = 0
    for in_base, in_ours, in_theirs in _regions(_spans(base, ours), _spans(base, theirs)):
        merged.write(memoryview(base)[done : in_base.start])
        done = in_base.stop
        counted_lines += theirs.count(b"\n", counted_bytes, in_theirs.start)
        counted_bytes = in_theirs.start
        found = _merge_stretch(base[in_base], ours[in_ours], theirs[in_theirs], merged)
        overlaps += ([counted_lines + first, counted_lines + last] for first, last in found)
    if overlaps:
        shown = overlaps[:MAX_LISTED]
        words = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in shown)
        plural = "" if words.isdigit() else "s"
        raise _conflict(path, f"at line{plural} {words}{' and more' * (shown != overlaps)}", shown)
    merged.write(memoryview(base)[done:])
    return merged.getvalue()


def _spans(base: bytes, side: bytes) -> list[Change]:
    """Byte ranges of whole lines that hold every difference, with room for a change to slide."""
    if len(base) <= _WHOLE_BYTES:
        return [(0, len(base), 0, len(side))]
    spans: list[Change] = []
    for i, i_end, j, j_end in differing_spans(base, side):
        before = i - (base.rfind(b"\n", 0, max(i - _MARGIN_BYTES, 0)) + 1)
        after = (base.find(b"\n", i_end + _MARGIN_BYTES) + 1 or len(base)) - i_end
        i, j = i - before, j - before
        if spans and i <= spans[-1][1]:
            i, _, j, _ = spans.pop()
        spans.append((i, i_end + after, j, j_end + after))
    return spans


def _merge_stretch(base: bytes, ours: bytes, theirs: bytes, merged: BytesIO) -> list[list[int]]:
    """Returns the overlapping lines, counted in `theirs`."""
    if base in (ours, theirs):
        merged.write(theirs if ours == base else ours)
        return []
    old, our_lines, their_lines = map(split_lines, (base, ours, theirs))
    overlaps = []
    done = 0
    for in_base, in_ours, in_theirs in _regions(changes(old, our_lines), changes(old, their_lines)):
        merged.writelines(old[done : in_base.start])
        done = in_base.stop
        was, our_part, their_part = old[in_base], our_lines[in_ours], their_lines[in_theirs]
        if our_part in (was, their_part):
            merged.writelines(their_part)
        elif their_part == was:
            merged.writelines(our_part)
        else:
            # Lines that they deleted are named by the line now in their place.
            first = max(min(in_theirs.start + 1, len(their_lines)), 1)
            overlaps.append([first, max(in_theirs.stop, first)])
    merged.writelines(old[done:])
    return overlaps


def _regions(ours: list[Change], theirs: list[Change]) -> Iterator[tuple[slice, slice, slice]]:
    """Each stretch that either side changed: where it is in the base, in ours and in theirs."""
    both = sorted((change, side) for side, found in enumerate((ours, theirs)) for change in found)
    growth = [0, 0]
    index = 0
    while index < len(both):
        start = end = both[index][0][0]
        our_start, their_start = start + growth[0], start + growth[1]
        while index < len(both) and both[index][0][0] <= end:
            (_, old_end, _, new_end), side = both[index]
            end = max(end, old_end)
            growth[side] = new_end - old_end
            index += 1
        yield (
            slice(start, end),
            slice(our_start, end + growth[0]),
            slice(their_start, end + growth[1]),
        )


def _conflict(path: str, where: str, ranges: list[list[int]]) -> Conflict:
    return Conflict(
        f"Both this transaction and somebody else changed {path!r}, {where}. "
        "Read it again and redo the edit.",
        paths=[path],
        details={"lines": ranges},
    )

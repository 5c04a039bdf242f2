"""Three-way merge by lines. As in git, changes that touch each other overlap."""

from collections.abc import Iterator

from txcommit.edits.gitformat import is_binary
from txcommit.edits.lines import Change, changes, join_lines, split_lines
from txcommit.edits.mismatch import MAX_LISTED
from txcommit.edits.text import TextFile
from txcommit.errors import Conflict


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
    old, our_lines, their_lines = map(split_lines, (base, ours, theirs))
    merged: list[bytes] = []
    overlaps = []
    done = 0
    for in_base, in_ours, in_theirs in _regions(changes(old, our_lines), changes(old, their_lines)):
        merged += old[done : in_base.start]
        done = in_base.stop
        was, our_part, their_part = old[in_base], our_lines[in_ours], their_lines[in_theirs]
        if our_part in (was, their_part):
            merged += their_part
        elif their_part == was:
            merged += our_part
        else:
            # Lines that they deleted are named by the line now in their place.
            first = max(min(in_theirs.start + 1, len(their_lines)), 1)
            overlaps.append([first, max(in_theirs.stop, first)])
    if overlaps:
        shown = overlaps[:MAX_LISTED]
        words = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in shown)
        plural = "" if words.isdigit() else "s"
        raise _conflict(path, f"at line{plural} {words}{' and more' * (shown != overlaps)}", shown)
    return join_lines(merged, old[done:])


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

"""A superseded version of a large file, kept as its difference from the next one.

It lets undo remember a thousand edits of one file without a thousand copies. It need not be
minimal, only quick, so it compares bytes at memory speed and never splits lines.
"""

from txcommit.edits.lines import common_ends

Delta = list[bytes | tuple[int, int]]
"""Literal bytes, or the start and end of a run to copy from the source."""

_ANCHOR_BYTES = 48
_MAX_PIECES = 20_000


def between(source: bytes, target: bytes) -> Delta:
    """What makes `target` out of `source`."""
    head, tail = common_ends(source, target)
    pieces: Delta = [(0, head)]
    source_end, target_end = len(source) - tail, len(target) - tail
    at_source = at_target = head
    while at_target < target_end and len(pieces) < _MAX_PIECES:
        limit = min(source_end - at_source, target_end - at_target)
        run = _common_run(source, at_source, target, at_target, limit)
        pieces.append((at_source, at_source + run))
        at_source, at_target = at_source + run, at_target + run
        skip, found = 16, -1
        while at_target + skip + _ANCHOR_BYTES <= target_end:
            anchor = target[at_target + skip : at_target + skip + _ANCHOR_BYTES]
            found = source.find(anchor, at_source, min(source_end, at_source + 64 * skip))
            if found >= 0:
                break
            skip *= 2
        if found < 0:
            break
        pieces.append(target[at_target : at_target + skip])
        at_source, at_target = found, at_target + skip
    return [*pieces, target[at_target:target_end], (source_end, len(source))]


def apply(source: bytes, delta: Delta) -> bytes:
    view = memoryview(source)
    return b"".join(each if isinstance(each, bytes) else view[each[0] : each[1]] for each in delta)


def _common_run(source: bytes, at_source: int, target: bytes, at_target: int, limit: int) -> int:
    view, run, stride = memoryview(target), 0, 64
    while stride and run < limit:
        size = min(stride, limit - run)
        if source.startswith(view[at_target + run : at_target + run + size], at_source + run):
            run, stride = run + size, size * 2
        else:
            stride = size // 4 or size - 1
    return run

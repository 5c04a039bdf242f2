"""A file's change as the hunks that a reviewer accepts or rejects."""

import hashlib

from txcommit.edits import hunks as lines
from txcommit.edits.gitformat import is_binary
from txcommit.edits.textdiff import TextDiff
from txcommit.models import Hunk
from txcommit.plan import Entry, FileChange

Splits = dict[tuple[str, str], list[lines.LineHunk]]
"""By old and new version: the hunks that a rejection left. A new diff might cut them otherwise."""


def _id(file: FileChange, *facts: object) -> str:
    # By the path that it comes from, which stays the same if a move is rejected.
    named = ascii((file.old_path or file.path, *facts)).encode()
    return hashlib.sha256(named).hexdigest()[:12]


def line_id(file: FileChange, hunk: lines.LineHunk) -> str:
    return _id(file, hunk.old_start, hashlib.sha256(hunk.body).digest())


def _is_text(side: Entry | None) -> bool:
    return side is None or (side.kind == "file" and side.size < 0 and not is_binary(side.data))


def line_hunks(file: FileChange, splits: Splits) -> list[lines.LineHunk]:
    """Empty unless it is text before and after."""
    old, new = file.old, file.new
    if old and new and old.version != new.version and _is_text(old) and _is_text(new):
        known = splits.get((old.version, new.version))
        return known or lines.split_hunks(TextDiff(old.data, new.data))
    return []


def _shown(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _whole(file: FileChange) -> str:
    old, new = file.old, file.new
    if _is_text(old) and _is_text(new):
        diff = TextDiff(old.data if old else b"", new.data if new else b"")
        return _shown(b"".join(diff.render())) or f"An empty file is {file.kind}.\n"
    if new and new.kind == "link":
        return f"It is to be a link to {_shown(new.data)!r}.\n"
    if new:
        return f"It is to be a file of {len(new.data):,} bytes.\n"
    return f"A {'link' if old and old.kind == 'link' else 'binary file'} is deleted.\n"


def new_mode(old: Entry, new: Entry) -> int:
    """Of a file that is made anew, only the right to execute it is known."""
    if new.mode is not None:
        return new.mode
    mode = old.mode or 0
    return mode if bool(mode & 0o100) == new.executable else 0o755 if new.executable else 0o644


def hunks_of(file: FileChange, splits: Splits) -> tuple[Hunk, ...]:
    old, new, found = file.old, file.new, []
    if file.old_path is not None:
        found.append(
            Hunk(_id(file, "move", file.path), "move", f"It moves from {file.old_path!r}.\n")
        )
    if old and new and old.kind == new.kind and (mode := new_mode(old, new)) != old.mode:
        told = f"Its mode goes from {old.mode:o} to {mode:o}.\n"
        found.append(Hunk(_id(file, "mode", mode), "mode", told))
    parts = line_hunks(file, splits)
    found += (
        Hunk(line_id(file, hunk), "lines", _shown(lines.render(hunk, start)))
        for hunk, start in lines.placed(parts)
    )
    sides = [side and (side.kind, side.version) for side in (old, new)]
    if not found or (not parts and sides[0] != sides[1]):
        told = _whole(file) if sides[0] != sides[1] else "It is made anew, with the same bytes.\n"
        found.append(Hunk(_id(file, "file", sides), "file", told))
    return tuple(found)

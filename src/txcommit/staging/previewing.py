"""What a staged revision would do: for a person to read, and as a digest for approving it."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from txcommit.fs import Metadata
from txcommit.models import Hunk, Preview, PreviewFile, with_lazy
from txcommit.plan import Entry, FileChange, Summary

if TYPE_CHECKING:
    from txcommit.edits.diff import FileDiff
    from txcommit.staging.hunks import Splits


def _is_unloaded(file: FileChange) -> bool:
    return any(side is not None and side.size >= 0 for side in (file.old, file.new))


def _only_moves(file: FileChange) -> bool:
    old, new = file.old, file.new
    if file.kind != "moved" or old is None or new is None or old.version != new.version:
        return False
    return _is_unloaded(file) or old.data == new.data


def _rights(path: str, mode: int | None, metadata: Metadata | None) -> bytes:
    owners = metadata and (metadata.uid, metadata.gid, sorted(metadata.attributes.items()))
    return b"" if mode is None and owners is None else ascii((path, mode, owners)).encode()


def digest_of(summary: Summary) -> str:
    """SHA-256 over both sides of every change, since an approval rests on it.

    Content that the preview does not show, because it only moves or is too large, goes in by its
    version, which is also what the commit checks. Nobody approves those bytes, only what happens
    to the path, and two contents share a 128-bit version only if they were crafted to.
    """
    digest = hashlib.sha256(ascii((summary.folders_created, summary.folders_deleted)).encode())
    for path in summary.folders_created:
        # One that moves takes its own along.
        mode = None if path in summary.folders_moved else summary.folder_modes.get(path)
        digest.update(_rights(path, mode, summary.folder_metadata.get(path)))
    for file in summary.files:
        digest.update(_rights(file.path, None, file.new.metadata if file.new else None))
        sides = [side for side in (file.old, file.new) if side is not None]
        if _only_moves(file):
            # The same whether or not the file was loaded.
            contents, sizes = [side.version.encode() for side in sides], None
        else:
            contents = [side.data if side.size < 0 else side.version.encode() for side in sides]
            sizes = [side.size for side in sides]
        shapes = [
            (side.kind, side.mode, side.executable, len(content))
            for side, content in zip(sides, contents, strict=True)
        ]
        digest.update(ascii((file.path, file.kind, file.old_path, shapes, sizes)).encode())
        for content in contents:
            digest.update(content)
    return digest.hexdigest()


def _git_mode(entry: Entry) -> int:
    if entry.kind == "link":
        return 0o120000
    executable = entry.executable if entry.mode is None else entry.mode & 0o100
    return 0o100755 if executable else 0o100644


def _diff(file: FileChange) -> "FileDiff":
    # Imported here so that a commit without a preview never loads the diff library.
    from txcommit.edits.diff import FileDiff, Side

    old, new = file.old, file.new
    if old and new and _only_moves(file):
        new = structs.replace(new, data=old.data)  # Only one of them may have been loaded.
    return FileDiff(
        Side(file.old_path or file.path, _git_mode(old), old.data) if old else None,
        Side(file.path, _git_mode(new), new.data) if new else None,
    )


def _render(file: FileChange, diff: "FileDiff") -> bytes:
    old, new = file.old, file.new
    if old is None or old.size < 0 or _only_moves(file):
        return diff.render()
    from txcommit.edits.gitformat import NO_FILE, quote

    # As git shows a file that is too large to compare.
    before = quote(b"a/" + os.fsencode(file.old_path or file.path))
    after = quote(b"b/" + os.fsencode(file.path))
    lines = [
        b"diff --git %s %s" % (before, after),
        b"deleted file mode %o" % _git_mode(old),
        b"Binary files %s and %s differ" % (before, NO_FILE),
        b"The old file has %d bytes, too many to show here or to keep for undo." % old.size,
    ]
    # What takes its place is shown in full, since an approval rests on it.
    created = _diff(FileChange(file.path, "created", None, new)).render() if new else b""
    return b"\n".join([*lines, created])


def _describe(file: FileChange, counts: tuple[int, int] | None) -> PreviewFile:
    old, new = file.old, file.new
    if _is_unloaded(file):
        counts = None
    shown = new or old
    replaced = old is not None and file.kind in ("modified", "mode_changed", "moved")
    same_file = old and new and (old.version, old.mode) == (new.version, new.mode)
    return PreviewFile(
        file.path,
        file.kind,
        *(counts or (0, 0)),
        old_path=file.old_path,
        binary=counts is None,
        link=shown is not None and shown.kind == "link",
        old_mode=old.mode if old and old.kind == "file" else None,
        new_mode=new.mode if new and new.kind == "file" else None,
        other_hard_links=old.links - 1 if old and replaced and not same_file else 0,
    )


def _split(file: FileChange, splits: "Splits") -> tuple[Hunk, ...]:
    from txcommit.staging.hunks import hunks_of

    return hunks_of(file, splits)


def _hidden(file: FileChange) -> PreviewFile:
    described = PreviewFile(file.path, file.kind, 0, 0, file.old_path, hidden=True)
    return with_lazy(described, split=tuple)


def _render_hidden(file: FileChange) -> bytes:
    from txcommit.edits.gitformat import quote

    paths = b"a/" + os.fsencode(file.old_path or file.path), b"b/" + os.fsencode(file.path)
    return b"diff --git %s %s\nThe host hides this file's content.\n" % tuple(map(quote, paths))


def make_preview(
    summary: Summary,
    revision: int,
    undoable: bool = True,
    *,
    splits: "Splits | None" = None,
    is_hidden: Callable[[str], bool] = lambda _: False,
) -> Preview:
    files: list[PreviewFile] = []
    renderers: list[Callable[[], bytes]] = []
    shown = []
    for file in summary.files:
        if is_hidden(file.path) or (file.old_path and is_hidden(file.old_path)):
            files.append(_hidden(file))
            renderers.append(partial(_render_hidden, file))
        else:
            diff, split = _diff(file), partial(_split, file, splits or {})
            files.append(with_lazy(_describe(file, diff.counts), split=split))
            renderers.append(partial(_render, file, diff))
            shown.append(file)
    preview = Preview(
        tuple(files),
        tuple(summary.folders_created),
        tuple(path for path, _ in summary.folders_deleted),
        digest_of(structs.replace(summary, files=shown)),
        revision,
        undoable=undoable,
    )
    return with_lazy(preview, render=lambda: b"".join([render() for render in renderers]))

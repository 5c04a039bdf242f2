"""What a staged revision would do: for a person to read, and as a digest for approving it."""

import hashlib
from typing import TYPE_CHECKING

from txcommit.models import Preview, PreviewFile, with_lazy
from txcommit.plan import Entry, FileChange, Summary

if TYPE_CHECKING:
    from txcommit.edits.diff import FileDiff


def digest_of(summary: Summary) -> str:
    """SHA-256 over both sides of every change, since an approval rests on it."""
    digest = hashlib.sha256(ascii((summary.folders_created, summary.folders_deleted)).encode())
    for file in summary.files:
        sides = [side for side in (file.old, file.new) if side is not None]
        shapes = [(side.kind, side.mode, side.executable, len(side.data)) for side in sides]
        digest.update(ascii((file.path, file.kind, file.old_path, shapes)).encode())
        for side in sides:
            digest.update(side.data)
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
    return FileDiff(
        Side(file.old_path or file.path, _git_mode(old), old.data) if old else None,
        Side(file.path, _git_mode(new), new.data) if new else None,
    )


def _describe(file: FileChange, counts: tuple[int, int] | None) -> PreviewFile:
    old, new = file.old, file.new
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


def make_preview(summary: Summary, revision: int) -> Preview:
    diffs = [_diff(file) for file in summary.files]
    preview = Preview(
        tuple(
            _describe(*pair)
            for pair in zip(summary.files, (each.counts for each in diffs), strict=True)
        ),
        tuple(summary.folders_created),
        tuple(path for path, _ in summary.folders_deleted),
        digest_of(summary),
        revision,
    )
    return with_lazy(preview, render=lambda: b"".join(diff.render() for diff in diffs))

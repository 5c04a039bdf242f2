"""Unified diffs, git diffs and `*** Begin Patch` envelopes, applied to a tree."""

from txcommit.edits.patch.files import apply_commit
from txcommit.edits.patch.names import resolve_names
from txcommit.edits.patch.reader import Reader
from txcommit.edits.patch.unified import parse_diff
from txcommit.edits.text import codec_name
from txcommit.edits.tree import Tree
from txcommit.errors import InvalidEdit

__all__ = ["apply_patch"]


def apply_patch(
    tree: Tree,
    patch: str | bytes,
    *,
    strip: int | None = None,
    reverse: bool = False,
    encoding: str | None = None,
    max_file_bytes: int,
) -> None:
    """`strip` and `reverse` are git's -p and -R; `encoding` is that of the patched files."""
    if not isinstance(patch, str | bytes):
        raise InvalidEdit(f"A patch is text or bytes, not {type(patch).__name__}.")
    if strip is not None and (type(strip) is not int or strip < 0):
        raise InvalidEdit(f"strip={strip!r} must be a number of leading folders, 0 or more.")
    codec_name(encoding)
    reader = Reader(patch)
    if reader.is_envelope:
        # Imported here so that the command starts sooner for a diff.
        from txcommit.edits.patch.envelope import apply_envelopes, parse_envelopes

        if reverse:
            raise InvalidEdit(
                "A '*** Begin Patch' envelope cannot be reversed, since it does not hold the "
                "files that it deletes. Send the opposite patch."
            )
        apply_envelopes(tree, parse_envelopes(reader), strip or 0, encoding)
        return
    commits = parse_diff(reader, max_file_bytes)
    resolve_names([file for commit in commits for file in commit], strip, tree)
    if reverse:
        commits = [[file.reversed() for file in commit[::-1]] for commit in commits[::-1]]
    for commit in commits:
        apply_commit(tree, commit, encoding, max_file_bytes)

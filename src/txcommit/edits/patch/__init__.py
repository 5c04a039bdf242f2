"""Unified diffs, git diffs, `*** Begin Patch` envelopes and SEARCH/REPLACE blocks."""

from txcommit.edits.patch.files import apply_commit
from txcommit.edits.patch.names import check_strip, needed, resolve_names
from txcommit.edits.patch.reader import Reader
from txcommit.edits.patch.subfolder import start_at_workspace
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
    if strip is not None and (type(strip) is not int or strip < 0):
        raise InvalidEdit(f"strip={strip!r} must be a number of leading folders, 0 or more.")
    codec_name(encoding)
    reader = Reader(patch)
    if reader.has_blocks:
        # Imported here so that the command starts sooner for a diff.
        from txcommit.edits.patch.blocks import apply_blocks, parse_blocks

        if reverse:
            raise InvalidEdit("SEARCH/REPLACE blocks cannot be reversed. Send the opposite ones.")
        apply_blocks(tree, parse_blocks(reader), strip or 0, encoding)
        return
    if reader.is_envelope:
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
    files = [file for commit in commits for file in commit]
    # A higher `strip` drops folders of the path itself, so its sender has said where it starts.
    if strip in (None, 0, 1):
        start_at_workspace(files, tree, has_strip=strip is not None)
    if wanted := needed(files):
        check_strip(tree, wanted[0].path, [file.old.label for file in wanted])
    for commit in commits:
        apply_commit(tree, commit, encoding, max_file_bytes)

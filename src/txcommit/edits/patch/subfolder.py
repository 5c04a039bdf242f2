"""A git diff in a workspace that is a subfolder of a checkout.

Git's paths start at the top of the checkout. Those of `git diff --relative`, and of a preview,
start at the workspace, and nothing in the text says which kind it is. The files have to tell.
"""

from txcommit.edits.endings import CRLF, LF, with_ending
from txcommit.edits.gitformat import is_blob
from txcommit.edits.patch.model import End, FilePatch
from txcommit.edits.patch.names import exists, needed
from txcommit.edits.tree import Tree
from txcommit.errors import InvalidPatch

_IS_ABSENT, _HAS_THE_NAME, _IS_THE_FILE = range(3)


def start_at_workspace(files: list[FilePatch], tree: Tree, *, has_strip: bool) -> None:
    """Take the workspace's own folders off paths that start at the top, or refuse to guess."""
    files = [file for file in files if file.has_git_header]
    if not files or not (folder := tree.repository_prefix()):
        return
    prefix = f"{folder}/"
    ends = [end for file in files for end in (file.old, file.new)]
    outside = [end.name for end in ends if not end.name.startswith(prefix)]
    existing = needed(files)
    inside = [file.old for file in existing if file.old.name.startswith(prefix)]
    from_top = sum(_evidence(tree, end.name.removeprefix(prefix), end) for end in inside)
    from_here = sum(_evidence(tree, end.name, end) for end in inside)
    # Only a workspace with a folder of its own name has paths of its own that start so.
    is_from_top = from_top > from_here or (len(outside) < len(ends) and not exists(tree, folder))
    if is_from_top and not outside:
        for end in ends:
            end.name = end.name.removeprefix(prefix)
        return
    if outside:
        is_from_here = any(_fits_only_here(tree, file) for file in existing)
    else:
        is_from_here = from_here > from_top
    if not is_from_top and (is_from_here or has_strip):
        return
    name = (outside or [ends[0].name])[0]
    problem = "is outside the workspace" if outside else "could start there or at the workspace"
    advice = "" if is_from_top else " If its paths start at the workspace, say so: strip=1 (-p1)."
    raise InvalidPatch(
        f"The workspace is the subfolder {folder!r} of a git checkout. A git diff's paths start at "
        f"the top of the checkout, so {name!r} {problem}. Apply the patch at the top.{advice}",
        paths=[name],
    )


def _fits_only_here(tree: Tree, file: FilePatch) -> bool:
    """Whether the patch is about the workspace's file, and not a namesake at the top."""
    path = file.old.name
    evidence = _evidence(tree, path, file.old)
    if evidence == _IS_ABSENT:
        return False
    if (size_at_top := tree.size_at_top(path)) is None:
        return True
    if evidence != _IS_THE_FILE or not file.has_index or tree.kind(path) != "file":
        return False
    # Nothing outside the workspace is read, so only its size can rule the namesake out. It may
    # have other line endings, or have been patched already.
    data = tree.read(path)
    growth = sum(sum(map(len, hunk.new)) - sum(map(len, hunk.old)) for hunk in file.hunks)
    sizes = {len(data), len(with_ending(data, LF)), len(with_ending(data, CRLF))}
    return sizes.isdisjoint({size_at_top, size_at_top - growth})


def _evidence(tree: Tree, path: str, end: End) -> int:
    """How well what is at `path` agrees with the file that the patch was made from."""
    if not exists(tree, path):
        return _IS_ABSENT
    if not end.blob_id or tree.kind(path) != "file":
        return _IS_THE_FILE
    data = tree.read(path)
    # Git may have given the file CRLF endings when it checked it out.
    is_same = is_blob(end.blob_id, data) or is_blob(end.blob_id, with_ending(data, LF))
    return _IS_THE_FILE if is_same else _HAS_THE_NAME

"""From the names in a diff's headers to paths in the tree."""

import posixpath
import re

from txcommit.edits.patch.model import FilePatch
from txcommit.edits.tree import Tree
from txcommit.errors import (
    InvalidPatch,
    InvalidPath,
    NotAFile,
    NotFound,
    OutsideAuthority,
    ProtectedPath,
    TxCommitError,
)

_USUAL_PREFIXES = ("a/", "b/")
_ASK_FOR_STRIP = "Say how many leading folders to drop, with strip= (-p)."


def resolve_names(files: list[FilePatch], strip: int | None, tree: Tree) -> None:
    """Replace each file's names with its paths."""
    for file in files:
        # A rename's names come without the prefix that `strip` counts.
        file.old.label, file.new.label = f"a/{file.old.name}", f"a/{file.new.name}"
        if file.relation == "same":
            # The longer name may be a backup's.
            file.old.label = file.new.label = min(file.old.name, file.new.name, key=len)
    named = [file for file in files if file.relation == "same"]
    if strip is None:
        plain = _PlainNames([file for file in named if not file.has_git_header], tree)
        paths = [_git_paths(file) if file.has_git_header else plain.paths(file) for file in named]
    else:
        paths = [(stripped(f.old.name, strip), stripped(f.new.name, strip)) for f in named]
        for file in files:
            # These names come without the prefix that the others have.
            for end in (file.old, file.new) if file.relation != "same" else ():
                end.name = stripped(end.name, max(strip - 1, 0))
    for file, (old, new) in zip(named, paths, strict=True):
        if old == new or not (file.old.exists and file.new.exists):
            old = new = old if file.old.exists else new
        elif file.has_git_header and not file.has_index:
            file.relation = "rename"
        else:
            old = new = _choose(file, old, new, tree)
        file.old.name, file.new.name = old, new


def stripped(name: str, strip: int) -> str:
    rest = name
    for _ in range(strip):
        rest = rest.partition("/")[2].lstrip("/")
        if not rest:
            raise InvalidPatch(
                f"{name!r} does not have {strip} leading folders to drop. Lower strip= (-p).",
                paths=[name],
            )
    return rest


def needed(files: list[FilePatch]) -> list[FilePatch]:
    """The files that must be there before the patch is applied."""
    found = []
    named: set[str] = set()
    for file in files:
        if file.old.exists and file.old.name not in named and not file.may_create:
            found.append(file)
        named.update((file.old.name, file.new.name))
    return found


def check_strip(tree: Tree, path: str, names: list[str]) -> None:
    """If `path` is missing, but another `strip` would find all `names`, say so. It is the first."""
    error: type[TxCommitError] = NotFound
    try:
        if tree.kind(path):
            return
    except OutsideAuthority:
        error = OutsideAuthority
    for strip in range(min(len(re.findall("/+[^/]", name)) for name in names) + 1):
        if all(exists(tree, stripped(name, strip)) for name in names):
            raise error(
                f"{path!r} is not in the workspace, but {stripped(names[0], strip)!r} is. If the "
                f"patch means that file, pass strip={strip} (-p{strip}).",
                paths=[path],
                details={"strip": strip},
            )


def _git_paths(file: FilePatch) -> tuple[str, str]:
    old, new = file.old.name, file.new.name
    if old == new:
        return old, new
    if "/" in old and "/" in new:
        old, new = stripped(old, 1), stripped(new, 1)
    if old != new and file.has_index and _shared_tail(old, new):
        raise _unclear(f"The patch compares {old!r} with {new!r}.", old, new)
    return old, new


class _PlainNames:
    """The names of a diff that has no git headers. One rule serves all its files."""

    def __init__(self, files: list[FilePatch], tree: Tree) -> None:
        self._tree = tree
        pairs = [file for file in files if file.old.name != file.new.name]
        self._prefixes = compared_folders(files)
        self._has_bare_names = any(not file.old.name.startswith(_USUAL_PREFIXES) for file in files)
        self._keeps_folders = self._compares_in_place(pairs)

    def _compares_in_place(self, pairs: list[FilePatch]) -> bool:
        """Whether `diff old/f new/f` is about one of those very files, and not about `f`."""
        for file in pairs:
            old, new = file.old.name, file.new.name
            tail = _shared_tail(old, new)
            if tail and file.old.exists and not _is_usual(file):
                whole = [name for name in (old, new) if name != tail and exists(self._tree, name)]
                if whole and exists(self._tree, tail):
                    raise _unclear(f"The patch could mean {tail!r} or {whole[0]!r}.", tail, *whole)
                return bool(whole)
        return False

    def paths(self, file: FilePatch) -> tuple[str, str]:
        old, new = file.old.name, file.new.name
        if old == new:
            return (self._only_name(file),) * 2
        if _is_usual(file):
            return stripped(old, 1), stripped(new, 1)
        tail = _shared_tail(old, new)
        return (tail, tail) if tail and not self._keeps_folders else (old, new)

    def _only_name(self, file: FilePatch) -> str:
        name = file.path
        for prefix in () if self._keeps_folders else sorted(self._prefixes, key=len, reverse=True):
            if name.startswith(prefix):
                return name.removeprefix(prefix)
        if not name.startswith(_USUAL_PREFIXES):
            return name
        short = stripped(name, 1)
        if not exists(self._tree, name if file.old.exists else name[0]):
            return short
        if self._prefixes:
            return short
        if self._has_bare_names or (file.old.exists and not exists(self._tree, short)):
            return name
        raise _unclear(f"The patch could mean {short!r} or {name!r}.", short, name)


def compared_folders(files: list[FilePatch]) -> set[str]:
    """What stands before the end that a file's two names share, such as `old/` and `new/`."""
    return {
        name.removesuffix(tail)
        for file in files
        if file.old.name != file.new.name and (tail := _shared_tail(file.old.name, file.new.name))
        for name in (file.old.name, file.new.name)
    } - {""}


def _is_usual(file: FilePatch) -> bool:
    return {file.old.name[:2], file.new.name[:2]} == set(_USUAL_PREFIXES)


def _shared_tail(old: str, new: str) -> str:
    shared = posixpath.commonprefix([old.split("/")[::-1], new.split("/")[::-1]])
    return "/".join(shared[::-1]).lstrip("/")


def _choose(file: FilePatch, old: str, new: str, tree: Tree) -> str:
    """The file that a comparison of two names is about, as in `diff f.orig f`."""
    present = [name for name in (old, new) if exists(tree, name)]
    is_backup = old.startswith(f"{new}.") or new.startswith(f"{old}.") or old == f"{new}~"
    if is_backup and len(present) != 1:
        return min(old, new, key=len)
    may_be_rename = _is_usual(file) and not (is_backup or file.is_from_program)
    if len(present) == 2 or (may_be_rename and present == [old]):
        raise InvalidPatch(
            f"The patch names both {old!r} and {new!r} for one file. Use one name on both lines, "
            "or git's 'rename from' and 'rename to' headers.",
            paths=[old, new],
        )
    return present[0] if present else old


def exists(tree: Tree, name: str) -> bool:
    try:
        return tree.kind(name) is not None
    except (InvalidPath, NotAFile, OutsideAuthority, ProtectedPath):
        return False


def _unclear(problem: str, *paths: str) -> InvalidPatch:
    return InvalidPatch(f"{problem} {_ASK_FOR_STRIP}", paths=paths)

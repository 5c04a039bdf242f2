"""Making a file from another, so that it is as private as that one."""

from collections.abc import Callable, Iterable
from itertools import count

from txcommit.edits.tree import Tree


def private_files(tree: Tree, paths: Iterable[str]) -> dict[bytes, str]:
    """Those of the files that not everyone may read, by their bytes.

    A patch that deletes one, and creates a file with the same bytes, has moved it.
    """
    files = (path for path in paths if tree.kind(path) == "file")
    found = {tree.read(path): path for path in files if not (tree.mode(path) or 0o644) & 0o004}
    found.pop(b"", None)
    return found


def lift_copy(tree: Tree, path: str) -> Callable[[str], None]:
    """Copy the file as it is now. The result puts the copy down, once its path is free."""
    spare = next(name for n in count() if not tree.kind(name := f"{path}~{n}"))
    tree.copy(path, spare)
    return tree.lift(spare)

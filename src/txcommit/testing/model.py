"""What edits should do to a tree, said as plainly as possible and without the engine."""

import os
import posixpath
import stat
from collections.abc import Iterable, Mapping
from typing import Any

from txcommit.testing.machine import ACCESS_ACL, DEFAULT_ACL, USER
from txcommit.testing.outside import File, Tree

Edit = Mapping[str, Any]


def under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def applied(before: Tree, root: str, edits: Iterable[Edit]) -> Tree:
    """The tree after these edits, each of which must be valid."""
    tree = dict(before)
    for edit in edits:
        path = f"{root}/{edit.get('path') or edit['source']}"
        match edit["op"]:
            case "write" if path in tree and stat.S_ISREG(tree[path].mode):
                tree[path] = tree[path]._replace(data=edit["data"])
            case "write":
                _create(tree, path, stat.S_IFREG | 0o644, edit["data"])
            case "symlink":
                _create(tree, path, stat.S_IFLNK | 0o777, os.fsencode(edit["target"]))
            case "chmod":
                tree[path] = tree[path]._replace(mode=stat.S_IFREG | edit["mode"])
            case "mkdir":
                _create(tree, path, stat.S_IFDIR | 0o755, b"")
            case "copy":
                _make_parent(tree, to := f"{root}/{edit['destination']}")
                tree |= {
                    to + at.removeprefix(path): it for at, it in tree.items() if under(at, path)
                }
            case "delete":
                tree = {each: file for each, file in tree.items() if not under(each, path)}
            case "move":
                to = f"{root}/{edit['destination']}"
                _make_parent(tree, to)
                for each in [each for each in tree if under(each, path)]:
                    tree[to + each.removeprefix(path)] = tree.pop(each)
            case op:
                raise ValueError(f"The model has no {op!r}.")
    return tree


def _make_parent(tree: Tree, path: str) -> File:
    parent = posixpath.dirname(path)
    if parent not in tree:
        _create(tree, parent, stat.S_IFDIR | 0o755, b"")
    return tree[parent]


def _create(tree: Tree, path: str, mode: int, data: bytes) -> None:
    folder = _make_parent(tree, path)
    setgid, acl = folder.mode & stat.S_ISGID, dict(folder.attributes).get(DEFAULT_ACL)
    names = (ACCESS_ACL, DEFAULT_ACL) if stat.S_ISDIR(mode) else (ACCESS_ACL,)
    tree[path] = File(
        data,
        mode | setgid if stat.S_ISDIR(mode) else mode,
        gid=folder.gid if setgid else USER,
        attributes=tuple((name, acl) for name in names) if acl else (),
    )

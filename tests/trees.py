"""Folders as dictionaries: bytes for a file, `Link` for a link, `FOLDER` for an empty folder."""

import os
import subprocess
from pathlib import Path

FOLDER = "an empty folder"


class Link(str):
    def __repr__(self):
        return f"Link({str(self)!r})"


def plant(root, tree):
    for name, content in tree.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content)
        elif content == FOLDER:
            path.mkdir(exist_ok=True)
        else:
            path.write_bytes(content)


def tree_of(root, skip=(".txcommit", ".git")):
    found = {}
    for path in Path(root).iterdir():
        if path.name in skip:
            continue
        if path.is_symlink():
            found[path.name] = Link(os.readlink(path))
        elif path.is_dir():
            inside = {f"{path.name}/{name}": each for name, each in tree_of(path, skip).items()}
            found.update(inside or {path.name: FOLDER})
        else:
            found[path.name] = path.read_bytes()
    return found


def everything_in(root):
    return tree_of(root, skip=())


def mode_of(path):
    return os.stat(path).st_mode & 0o7777


def git(root, *arguments, stdin=None):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", str(root), *identity, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout

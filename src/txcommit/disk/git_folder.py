"""Finds a checkout's repository, as gitrepository-layout(5) describes it."""

import os

from txcommit.disk.files import GONE, Closing, read_file, split_absolute
from txcommit.fs import FileSystem


def follow_marker(fs: FileSystem, marker: str) -> str:
    """For a `.git` that is a link, or the file by which a worktree or submodule names its own."""
    target = fs.resolve(marker)
    pointer = read_text(fs, target) or ""
    if pointer.startswith("gitdir:") and "\0" not in pointer:
        named = pointer.removeprefix("gitdir:").strip()
        return fs.resolve(os.path.join(split_absolute(marker)[0], named))
    return target


def common_folder(fs: FileSystem, git_dir: str) -> str:
    """The part of a repository that its linked worktrees share."""
    return fs.resolve(os.path.join(git_dir, read_text(fs, f"{git_dir}/commondir") or "."))


def read_text(fs: FileSystem, path: str) -> str | None:
    parent, name = split_absolute(path)
    try:
        with Closing(fs, fs.open_path(parent)) as folder:
            return os.fsdecode(read_file(fs, folder, name)).strip()
    except OSError as error:
        if error.errno not in GONE:
            raise
        return None

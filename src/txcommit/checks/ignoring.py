"""Which of a workspace's files git ignores."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from txcommit.git import GitFailed, run_git


@dataclass(frozen=True)
class Ignored:
    """What holds in one folder. Paths are the workspace's, and a folder's ends in a slash."""

    listed: frozenset[str] | None = None
    """Git's own answer, which alone knows of tracked files and of the user's excludes."""
    files: tuple[tuple[str, GitIgnoreSpec], ...] = ()
    """Outside a repository: each .gitignore with its folder, the deepest first."""

    def __contains__(self, path: str) -> bool:
        if self.listed is not None:
            return path in self.listed
        for prefix, spec in self.files:
            if (verdict := spec.check_file(path[len(prefix) :]).include) is not None:
                return verdict
        return False

    def with_file(self, prefix: str, data: bytes) -> "Ignored":
        valid = []
        for line in data.decode("utf-8-sig", "surrogateescape").splitlines():
            with suppress(ValueError, re.error):  # Git too passes over a pattern that is not valid.
                GitIgnoreSpec.from_lines([line])
                valid.append(line)
        return Ignored(None, ((prefix, GitIgnoreSpec.from_lines(valid)), *self.files))


def ask_git(root: str, prefix: str) -> Ignored | None:
    """None where there is no repository, or the folder itself is ignored."""
    folder = Path(root, prefix)
    # A `.git` folder with no HEAD is no repository to git either.
    marks = (each / ".git" for each in (folder, *folder.parents))
    if not any(os.path.isfile(mark) or os.path.lexists(mark / "HEAD") for mark in marks):
        return None
    options = "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    try:
        names = run_git("-C", str(folder), "ls-files", *options).split("\0")[:-1]
    except GitFailed as error:
        # The .gitignore files alone would leave tracked files, such as tests, out of the copy.
        raise GitFailed(
            f"only git knows which files of {str(folder)!r} to copy, and {error}."
        ) from error
    return None if "./" in names else Ignored(frozenset(prefix + name for name in names))

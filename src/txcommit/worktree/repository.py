"""What a git repository adds to the .gitignore files: its excludes, and the files that it tracks.

Git itself is asked, since only it reads every form of the index and of its configuration.
"""

import os
from bisect import bisect_left
from collections.abc import Container
from contextlib import suppress
from functools import cached_property

from txcommit.disk.files import read_path, stat_path
from txcommit.disk.git_folder import common_folder, follow_marker
from txcommit.disk.stamps import is_settled, stamp_of
from txcommit.errors import IoError
from txcommit.fs import FileSystem
from txcommit.git import GitFailed, run_git

_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "PATH", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_COUNT")


def _users_file(name: str) -> str:
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return f"{home}/git/{name}"


class Repository:
    """As it was when this was made. `current` gives the same object while nothing has changed."""

    def __init__(self, fs: FileSystem, top: str, git_dir: str) -> None:
        self._fs = fs
        self.top = top
        self.git_dir = git_dir
        self.common = common_folder(fs, git_dir)
        self.stamps = self._stamps_now()
        keys = r"^core\.(excludesfile|ignorecase)$"
        lines = self._ask("config", "-z", "--get-regexp", keys, ok=(0, 1)).split("\0")
        settings = {key: value for key, _, value in (line.partition("\n") for line in lines)}
        self.folds_case = settings.get("core.ignorecase", "0").lower() in (
            "true",
            "yes",
            "on",
            "1",
            "",
        )
        own = os.path.expanduser(settings.get("core.excludesfile", _users_file("ignore")))
        self._exclude_files = [f"{self.common}/info/exclude", os.path.join(top, own)]
        self.excludes = self._excludes_now()

    @classmethod
    def current(cls, fs: FileSystem, top: str, known: "Repository | None") -> "Repository | None":
        """As for git, a `.git` that leads to no HEAD is no repository."""
        with suppress(PermissionError):
            git_dir = follow_marker(fs, f"{top.rstrip('/')}/.git")
            if stat_path(fs, f"{git_dir}/HEAD"):
                holds = known is not None and known.git_dir == git_dir and known._holds()
                return known if holds else cls(fs, top, git_dir)
        return None

    def _holds(self) -> bool:
        return self.stamps == self._stamps_now() and self.excludes == self._excludes_now()

    def _stamps_now(self) -> list[object]:
        fs, stamps = self._fs, list[object](map(os.environ.get, _VARIABLES))
        own = os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig")
        for path in (f"{self.git_dir}/index", f"{self.common}/config", own, _users_file("config")):
            with suppress(PermissionError):
                if stat := stat_path(fs, fs.resolve(path)):
                    stamps.append(stamp_of(stat) if is_settled(stat, fs.now_ns()) else fs.token())
        return stamps

    def _excludes_now(self) -> list[bytes]:
        return [read_path(self._fs, self._fs.resolve(path)) for path in self._exclude_files]

    def _ask(self, *arguments: str, ok: Container[int] = (0,)) -> str:
        try:
            where = "-C", self.top, f"--git-dir={self.git_dir}", f"--work-tree={self.top}"
            return run_git(*where, *arguments, ok=ok)
        except GitFailed as error:
            # The .gitignore files alone would hide tracked files, such as tests.
            raise IoError(
                f"In {self.top!r}, only git knows which files are ignored, and {error}.",
                action="ask_user",
            ) from error

    @cached_property
    def tracked(self) -> list[str]:
        """Sorted paths from its top."""
        return sorted(self._ask("ls-files", "-z", "--cached").split("\0")[:-1])

    def tracks(self, path: str) -> bool:
        """The path itself, or anything under it."""
        tracked = self.tracked
        at, under = bisect_left(tracked, path), bisect_left(tracked, path + "/")
        return tracked[at : at + 1] == [path] or (
            under < len(tracked) and tracked[under].startswith(path + "/")
        )

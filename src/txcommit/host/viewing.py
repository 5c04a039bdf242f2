"""The calls that look at the tree. A workspace shows the disk, and a transaction what is staged."""

import builtins
from typing import TYPE_CHECKING, Any

from txcommit.disk.files import typed_errors
from txcommit.errors import NotFound
from txcommit.host.context import Context
from txcommit.models import FileInfo, Match
from txcommit.staging.paths import StrPath, as_text

if TYPE_CHECKING:
    from txcommit.worktree.answers import Question


class Viewing:
    """The scanner is imported at the first call, so that a plain commit never loads it."""

    _context: Context

    def _answer(self, question: "Question") -> Any:
        raise NotImplementedError

    def _ask_about(self, name: str, first: str, **options: object) -> Any:
        from txcommit.host.questions import question

        asked = question(self._context, name, first, options)
        with typed_errors("look at", asked.subject):
            return self._answer(asked)

    def exists(self, path: StrPath) -> bool:
        """Whether anything is at the path: a file, a folder, or a link wherever it leads."""
        return bool(self._ask_about("exists", as_text(path)))

    def stat(self, path: StrPath, *, follow: bool = False) -> FileInfo:
        """What is at the path. With `follow`, what a link there leads to."""
        given = as_text(path)
        found: FileInfo | None = self._ask_about("stat", given, follow=follow)
        if found is None:
            raise NotFound(f"{given!r} does not exist.", paths=[given])
        return found

    def list(self, path: StrPath = ".", *, ignored: bool = False) -> builtins.list[str]:
        """The sorted names in a folder. With `ignored`, also those that git ignores."""
        given = as_text(path)
        paths = self._ask_about("list", given, ignored=ignored)
        if paths is None:
            raise NotFound(f"The folder {given!r} does not exist.", paths=[given])
        return [each.rpartition("/")[2] for each in paths]

    def glob(self, pattern: str, *, ignored: bool = False) -> builtins.list[str]:
        """The sorted paths of the files and links that match. End it in `/` to find folders."""
        paths: builtins.list[str] = self._ask_about("glob", as_text(pattern), ignored=ignored)
        return paths

    def grep(
        self,
        pattern: str,
        *,
        glob: str | None = None,
        regex: bool = False,
        ignore_case: bool = False,
        ignored: bool = False,
        encoding: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[Match]:
        """The lines that hold the pattern, in path order: all of them, or the first `limit`."""
        matching = {"regex": regex, "ignore_case": ignore_case, "encoding": encoding}
        matches: builtins.list[Match] = self._ask_about(
            "grep", pattern, glob=glob, ignored=ignored, limit=limit, **matching
        )
        return matches

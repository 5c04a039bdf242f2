"""The calls that look at the tree. A workspace shows the disk, and a transaction what is staged."""

import builtins
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from txcommit.disk.files import typed_errors
from txcommit.errors import InvalidEdit, NotFound
from txcommit.host.context import Context
from txcommit.models import FileInfo, Match
from txcommit.staging.paths import StrPath, as_text

if TYPE_CHECKING:
    from txcommit.worktree.answers import Question
    from txcommit.worktree.layer import Layer
    from txcommit.worktree.view import View


class Viewing:
    """The scanner is imported at the first call, so that a plain commit never loads it."""

    _context: Context

    def _answer(self, question: "Question") -> Any:
        raise NotImplementedError

    def _question(self, call: str, subject: str, ask: Callable[["Layer"], object]) -> Any:
        from txcommit.worktree.answers import Question

        with typed_errors("look at", subject):
            return self._answer(Question(call, subject, ask))

    def _view(self) -> "View":
        from txcommit.worktree.view import View

        context = self._context
        return View(context.scanner(), context.rules, context.limits)

    def exists(self, path: StrPath) -> bool:
        """Whether anything is at the path: a file, a folder, or a link wherever it leads."""
        given = as_text(path)
        return bool(
            self._question(f"exists({given!r})", given, partial(self._view().exists, given))
        )

    def stat(self, path: StrPath, *, follow: bool = False) -> FileInfo:
        """What is at the path. With `follow`, what a link there leads to."""
        given = as_text(path)
        ask = partial(self._view().stat, given, follow)
        found: FileInfo | None = self._question(_call("stat", given, follow=follow), given, ask)
        if found is None:
            raise NotFound(f"{given!r} does not exist.", paths=[given])
        return found

    def list(self, path: StrPath = ".", *, ignored: bool = False) -> builtins.list[str]:
        """The sorted names in a folder. With `ignored`, also those that git ignores."""
        given = as_text(path)
        ask = partial(self._view().list, given, ignored)
        paths = self._question(_call("list", given, ignored=ignored), given, ask)
        if paths is None:
            raise NotFound(f"The folder {given!r} does not exist.", paths=[given])
        return [each.rpartition("/")[2] for each in paths]

    def glob(self, pattern: str, *, ignored: bool = False) -> builtins.list[str]:
        """The sorted paths of the files and links that match. End it in `/` to find folders."""
        from txcommit.worktree.globbing import Glob, find_paths

        scanner = self._context.scanner()
        ask = partial(find_paths, scanner, glob=Glob(scanner, pattern), ignored=ignored)
        paths: builtins.list[str] = self._question(
            _call("glob", pattern, ignored=ignored), ".", ask
        )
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
        from txcommit.worktree.globbing import Glob
        from txcommit.worktree.grepping import Grep
        from txcommit.worktree.matching import Matcher

        if limit is not None and (type(limit) is not int or limit < 1):
            raise InvalidEdit(f"limit={limit!r} must be a positive number.")
        scanner, limits = self._context.scanner(), self._context.limits
        matcher = Matcher(pattern, regex=regex, ignore_case=ignore_case, encoding=encoding)
        files = None if glob is None else Glob(scanner, glob)
        ask = Grep(scanner, limits, matcher, files, ignored=ignored, limit=limit)
        options = {"regex": regex, "ignore_case": ignore_case, "ignored": ignored}
        call = _call("grep", pattern, glob=glob, encoding=encoding, limit=limit, **options)
        matches: builtins.list[Match] = self._question(call, ".", ask)
        return matches


def _call(name: str, first: object, **options: object) -> str:
    given = "".join(f", {option}={value!r}" for option, value in options.items() if value)
    return f"{name}({first!r}{given})"

"""Searches the text of a tree's files, within limits of time and size."""

import time
from collections.abc import Callable, Iterable
from itertools import islice, repeat
from operator import attrgetter

from txcommit.disk.files import read_file
from txcommit.errors import LimitExceeded
from txcommit.fs import Handle
from txcommit.models import Limits, Match
from txcommit.plan import Entry
from txcommit.worktree.globbing import Glob
from txcommit.worktree.layer import Layer
from txcommit.worktree.matching import WIDE_MARKS, Matcher
from txcommit.worktree.scanner import UNREADABLE, Folder, Scanner

# Most files end within it, and it is below the size from which malloc maps fresh pages.
_START_BYTES = 120_000
_NARROW_IT = "Narrow the search with glob=, or with a more exact pattern."


class Grep:
    """One search, which can be made again once the staged contents are gone."""

    def __init__(
        self,
        scanner: Scanner,
        limits: Limits,
        matcher: Matcher,
        glob: Glob | None,
        is_hidden: Callable[[str], bool],
        *,
        ignored: bool,
        limit: int | None,
    ) -> None:
        self._scanner = scanner
        self._limits = limits
        self._matcher = matcher
        self._glob = glob
        self._is_hidden = is_hidden
        self._ignored = ignored
        self._limit = limit if limit is not None and limit <= limits.matches else None
        self._in_staged: dict[str, list[Match]] = {}
        self._found: list[Match] = []
        self._characters = 0
        self._cutoff: str | None = None
        """No path after this one can be among the first `limit` matches."""

    def __call__(self, layer: Layer) -> list[Match]:
        seconds = self._limits.search_seconds
        self._found, self._characters, self._cutoff = [], 0, None
        self._matcher.deadline = time.monotonic() + seconds
        try:
            self._scanner.scan(layer, self._visit, with_rules=not self._ignored)
        except TimeoutError as error:
            if error.errno is not None:
                raise
            raise LimitExceeded(
                f"The search took over {seconds:g} seconds. {_NARROW_IT}",
                details={"seconds": seconds},
            ) from None
        self._keep_the_first()
        return self._found

    def recall(self, staged: Iterable[str], matches: list[Match]) -> None:
        """What an earlier process found in files that were staged then."""
        self._in_staged = {path: [] for path in staged}
        for match in matches:
            if match.path in self._in_staged:
                self._in_staged[match.path].append(match)

    def _keep_the_first(self) -> None:
        self._found.sort(key=attrgetter("path"))
        if self._limit is not None and len(self._found) >= self._limit:
            del self._found[self._limit :]
            self._cutoff = self._found[-1].path
            self._characters = sum(len(match.text) for match in self._found)

    def _visit(self, folder: Folder) -> list[str]:
        prefix, names, glob = folder.prefix, folder.names.shown.files, self._glob
        if self._cutoff is not None and prefix > self._cutoff:
            return []
        if time.monotonic() > self._matcher.deadline:
            raise TimeoutError
        if glob is not None:
            names = glob.among(prefix, names)
        if folder.staged:
            for name in names:
                if entry := folder.staged.get(name):
                    self._search_staged(prefix + name, entry)
            names = [name for name in names if name not in folder.staged]
        if names and folder.handle is not None:
            self._search_files(folder, folder.handle, names)
        inner = folder.names.shown.folders if glob is None else glob.to_enter(folder)
        return inner if self._limit is None else sorted(inner)

    def _search_staged(self, path: str, entry: Entry) -> None:
        if path not in self._in_staged:
            is_large = entry.size > self._limits.file_bytes
            data = self._scanner.content(entry, _START_BYTES if is_large else 1 << 32)
            if is_large and not self._matcher.is_binary(data):
                raise self._too_large(path)
            self._in_staged[path] = self._matches(path, data)
        self._add(self._in_staged[path])

    def _search_files(self, folder: Folder, handle: Handle, names: list[str]) -> None:
        needle, fs = self._matcher.needle, self._scanner.fs
        # Elsewhere a short read may not be the end of the file.
        starts = (
            fs.read_starts(handle, names, _START_BYTES) if folder.keeps_stamps else repeat(None)
        )
        for name, data in zip(names, starts, strict=False):
            if data is None or len(data) == _START_BYTES:
                data = self._read_whole(handle, name, folder.prefix + name, data)
            if needle in data or data.startswith(WIDE_MARKS):
                self._add(self._matches(folder.prefix + name, data))

    def _read_whole(self, folder: Handle, name: str, path: str, start: bytes | None) -> bytes:
        """Empty for a file that is binary, has gone or may not be read."""
        fs, most = self._scanner.fs, self._limits.file_bytes
        if time.monotonic() > self._matcher.deadline:
            raise TimeoutError
        try:
            start = read_file(fs, folder, name, _START_BYTES) if start is None else start
            if len(start) < _START_BYTES:
                return start
            if self._matcher.is_binary(start) or self._is_hidden(path):
                return b""
            if (stat := fs.stat(folder, name)) and stat.st_size > most:
                raise self._too_large(path)
            return read_file(fs, folder, name, most)
        except OSError as error:
            if error.errno not in UNREADABLE:
                raise
            return b""

    def _too_large(self, path: str) -> LimitExceeded:
        return LimitExceeded(
            f"{path!r} is text, and has over {self._limits.file_bytes} bytes, which is too much to "
            "search. Leave it out with glob=, or have git ignore it.",
            paths=[path],
        )

    def _matches(self, path: str, data: bytes) -> list[Match]:
        if (self._cutoff is not None and path > self._cutoff) or self._is_hidden(path):
            return []
        lines = islice(self._matcher.lines(data), self._limit or self._limits.matches + 1)
        return [Match(path, number, text) for number, text in lines]

    def _add(self, matches: list[Match]) -> None:
        self._found += matches
        self._characters += sum([len(match.text) for match in matches])
        if self._limit is not None and len(self._found) >= 2 * self._limit:
            self._keep_the_first()
        limits = self._limits
        if self._limit is None and len(self._found) > limits.matches:
            raise LimitExceeded(
                f"More than {limits.matches} lines match. {_NARROW_IT} Or pass limit= for the "
                "first few."
            )
        if self._characters > limits.file_bytes:
            raise LimitExceeded(
                f"The lines that match have over {limits.file_bytes} characters. {_NARROW_IT}"
            )

"""A backend for LangChain's deepagents. Its path `/` is the workspace."""

import base64
import posixpath
from collections.abc import Callable
from typing import TypeVar

from deepagents.backends import protocol
from deepagents.backends.utils import compile_grep_include_glob, slice_read_response

from txcommit import (
    AmbiguousMatch,
    InvalidEdit,
    TxCommitError,
    escape_glob,
)
from txcommit.integrations.tools import FileTools, explain, printable

__all__ = ["Backend"]

T = TypeVar("T")
# deepagents cuts a longer result, by default at 20,000 tokens of four characters.
_UNCUT_CHARACTERS = 75_000
_CODES = {
    "NotFound": protocol.FILE_NOT_FOUND,
    "NotAFile": protocol.IS_DIRECTORY,
    "InvalidPath": protocol.INVALID_PATH,
    "OutsideAuthority": protocol.INVALID_PATH,
    "ProtectedPath": protocol.PERMISSION_DENIED,
    "ReadOnlyFile": protocol.PERMISSION_DENIED,
    "ReadOnlyHost": protocol.PERMISSION_DENIED,
}


def _failure(error: TxCommitError) -> str:
    return f"Error: {explain(error)}"


class Backend(FileTools, protocol.BackendProtocol):
    """Listing and searching show what a turn has staged. Searches leave out what git ignores."""

    def _inside(self, path: str | None) -> str:
        """A model that has learnt the real path means the same file by it."""
        inner = f"{path or ''}/".removeprefix(f"{self.workspace.root}/")[:-1]
        # With `./`, so that a first folder called `~` is just that.
        return "./" + inner.lstrip("/")

    def ls(self, path: str) -> protocol.LsResult:
        try:
            base = self._view.stat(self._inside(path), follow=True).path
            names = self._view.list(base, ignored=True)
            folders = set(self._view.glob(f"{escape_glob(base)}/*/", ignored=True))
        except TxCommitError as error:
            return protocol.LsResult(error=_failure(error))
        paths = [posixpath.normpath(f"{base}/{name}") for name in names]
        return protocol.LsResult(
            entries=[
                {"path": printable(f"/{it}{'/' * (it in folders)}"), "is_dir": it in folders}
                for it in paths
            ]
        )

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> protocol.ReadResult:
        try:
            document = self._view.read(self._inside(file_path), whole=False)
        except TxCommitError as error:
            return protocol.ReadResult(error=explain(error))
        if "\0" in document.text or document.data.startswith(b"%PDF-"):
            encoded = base64.b64encode(document.data).decode()
            result = protocol.ReadResult(file_data={"content": encoded, "encoding": "base64"})
        else:
            content = printable(document.text)
            result = slice_read_response({"content": content, "encoding": "utf-8"}, offset, limit)
        if result.start_line and result.end_line and result.file_data:
            size = len(result.file_data["content"]) + 8 * (result.end_line - result.start_line)
            if size <= _UNCUT_CHARACTERS:
                self._note_lines(
                    document, result.start_line, result.end_line, result.total_lines or 0
                )
        elif not (result.error or result.no_lines_requested):
            self._view.note_shown(document)
        return result

    def _search(
        self, path: str | None, pattern: str | None, find: Callable[[str, bool], list[T]]
    ) -> tuple[list[T], Callable[[str], bool]]:
        """What `find` gives for a glob of ours, and the test of a path by deepagents' own rules."""
        place = self._view.stat(self._inside(path), follow=True)
        base, literal = place.path, escape_glob(place.path)
        if place.kind != "folder":
            return find(literal, True), lambda _: True
        try:
            matches = compile_grep_include_glob(pattern) if pattern else lambda _: True
        except ValueError as error:
            raise InvalidEdit(f"The pattern {pattern!r} is not valid: {error}") from error
        pattern = pattern or "*"
        below = pattern.lstrip("/") if "/" in pattern else f"**/{pattern}"
        # A folder that git ignores is searched when it is asked for by name.
        is_ignored = base != "." and not self._view.glob(f"{literal}/")
        start = 0 if base == "." else len(base) + 1
        return find(f"{literal}/{below}", is_ignored), lambda found: matches(found[start:])

    def glob(self, pattern: str, path: str | None = None) -> protocol.GlobResult:
        try:
            paths, matches = self._search(
                path, pattern, lambda glob, ignored: self._view.glob(glob, ignored=ignored)
            )
        except TxCommitError as error:
            return protocol.GlobResult(error=_failure(error))
        return protocol.GlobResult(
            matches=[{"path": printable(f"/{it}"), "is_dir": False} for it in paths if matches(it)]
        )

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
        ignore_case: bool = False,
    ) -> protocol.GrepResult:
        limit = None if max_count is None else max(max_count, 0) + 1
        try:
            found, matches = self._search(
                path,
                glob,
                lambda glob, ignored: self._view.grep(
                    pattern, glob=glob, ignore_case=ignore_case, ignored=ignored, limit=limit
                ),
            )
        except TxCommitError as error:
            return protocol.GrepResult(error=_failure(error))
        lines: list[protocol.GrepMatch] = [
            {"path": printable(f"/{it.path}"), "line": it.line, "text": printable(it.text)}
            for it in found
            if matches(it.path)
        ]
        return protocol.GrepResult(matches=lines[:max_count], truncated=len(found) == limit)

    def write(self, file_path: str, content: str) -> protocol.WriteResult:
        try:
            self._apply({"op": "write", "path": self._inside(file_path), "data": content})
        except TxCommitError as error:
            return protocol.WriteResult(error=_failure(error))
        return protocol.WriteResult(path=file_path)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> protocol.EditResult:
        edit = {
            "op": "replace",
            "path": self._inside(file_path),
            "old": old_string,
            "new": new_string,
        }
        count = 1
        try:
            with self._editing() as view:
                try:
                    view.apply([edit])
                except AmbiguousMatch as error:
                    if not replace_all:
                        raise
                    count = error.details["count"]
                    view.apply([edit | {"count": "all"}])
        except AmbiguousMatch as error:
            return protocol.EditResult(f"{_failure(error)} In this tool, that is replace_all=True.")
        except TxCommitError as error:
            return protocol.EditResult(error=_failure(error))
        return protocol.EditResult(path=file_path, occurrences=count)

    def delete(self, file_path: str) -> protocol.DeleteResult:
        try:
            self._apply({"op": "delete", "path": self._inside(file_path)})
        except TxCommitError as error:
            return protocol.DeleteResult(error=_failure(error))
        return protocol.DeleteResult(path=file_path)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[protocol.FileUploadResponse]:
        """Each by itself, since the protocol asks for partial success."""
        responses = []
        for path, data in files:
            responses.append(response := protocol.FileUploadResponse(path))
            try:
                self._apply({"op": "write", "path": self._inside(path), "data": data})
            except TxCommitError as error:
                response.error = _CODES.get(error.code) or explain(error)
        return responses

    def download_files(self, paths: list[str]) -> list[protocol.FileDownloadResponse]:
        responses = []
        for path in paths:
            responses.append(response := protocol.FileDownloadResponse(path))
            try:
                response.content = self._view.read(self._inside(path)).data
            except TxCommitError as error:
                response.error = _CODES.get(error.code) or explain(error)
        return responses

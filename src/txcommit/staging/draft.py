"""A transaction's staging calls. Each is one revision, which applies whole or not at all."""

import os
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from txcommit.disk.files import typed, typed_errors
from txcommit.edits import text
from txcommit.edits.insert import insert
from txcommit.edits.replace import replace
from txcommit.errors import AlreadyExists, Conflict, InvalidEdit, TransactionClosed
from txcommit.fs import FileSystem
from txcommit.models import ABSENT, Absent, Document, Limits, Preview, with_lazy
from txcommit.plan import Entry, Plan, Summary
from txcommit.staging.baseline import Baseline, file_too_large, transaction_too_large
from txcommit.staging.drop import drop
from txcommit.staging.overlay import Log, Overlay
from txcommit.staging.paths import StrPath, as_text
from txcommit.staging.planning import make_plan, summarise
from txcommit.staging.previewing import make_preview
from txcommit.staging.reapply import rebase
from txcommit.staging.request import Edit, as_edit
from txcommit.staging.resolver import Rules
from txcommit.staging.tree import StagedTree, require_file

if TYPE_CHECKING:
    from txcommit.staging.hunks import Splits

Content = str | bytes
Expected = str | Absent | None


def _content(data: object, what: str) -> Content:
    if isinstance(data, str | bytes):
        return data
    if isinstance(data, bytearray | memoryview):
        return bytes(data)
    raise InvalidEdit(f"{what} must be str or bytes, not {type(data).__name__}.")


class Draft:
    def __init__(self, fs: FileSystem, root: str, rules: Rules, limits: Limits) -> None:
        self._fs = fs
        self._root = root
        self._limits = limits
        self._rules = rules
        self._tree = self._new_tree()
        self._mutex = threading.RLock()
        self._edits: list[Edit] = []
        self._done: list[Log] = []
        self._undone: list[tuple[Edit, Log]] = []
        self._rebases = 0
        self._splits: Splits = {}
        self._preview: Preview | None = None
        self._closed: str | None = None

    @property
    def revision(self) -> int:
        """One more for each staging call and rebase, and one less for each undo."""
        return len(self._edits) + self._rebases

    @property
    def edits(self) -> list[Edit]:
        """The staging calls so far, as data that `Workspace.apply` takes."""
        return [dict(part) for edit in self._edits for part in edit.get("parts", [edit])]

    def _new_tree(self) -> StagedTree:
        return StagedTree(Overlay(Baseline(self._fs, self._root, self._limits)), self._rules)

    def _check_open(self) -> None:
        if self._closed is not None:
            raise TransactionClosed(f"This transaction was {self._closed}. Begin a new one.")

    def _stage(self, edit: Edit, change: Callable[[StagedTree], None]) -> None:
        with self._mutex:
            self._check_open()
            overlay = self._tree.overlay
            if overlay.log is not None:  # It is one part of a revision.
                change(self._tree)
                return
            log = overlay.log = Log()
            try:
                change(self._tree)
            except BaseException as error:
                overlay.take_back(log)
                if isinstance(error, OSError):
                    raise typed(error, "read the workspace") from error
                raise
            overlay.log = None
            overlay.compress(log)
            self._edits.append(edit)
            self._done.append(log)
            self._undone.clear()
            self._preview = None

    def read(self, path: StrPath, *, encoding: str | None = None, whole: bool = True) -> Document:
        """The file as staged. The commit then relies on it, or on its absence."""
        given = as_text(path)
        text.decode(b"", encoding)
        with self._mutex:
            self._check_open()
            tree = self._tree
            try:
                located, entry = tree.file(given)
            except OSError as error:
                raise typed(error, "read", given) from error
            if entry.origin is not None and (original := tree.overlay.base(entry.origin)):
                self._rules.note_read(entry.origin, original.version, whole)
        document = Document(located, entry.data, entry.version)
        return with_lazy(document, decode=partial(text.decode, encoding=encoding))

    def note_shown(self, document: Document) -> None:
        """The reader has now seen all of a document that it read with `whole=False`."""
        with self._mutex:
            self._check_open()
            entry = self._tree.overlay.peek(document.path)
            if entry is not None and entry.version == document.version:
                self.read(document.path)

    def write(
        self,
        path: StrPath,
        data: Content,
        *,
        expected: Expected = None,
        encoding: str | None = None,
        newline: str | None = None,
    ) -> None:
        """Create or overwrite a file. Text takes on the file's encoding and line ending."""
        given, data = as_text(path), _content(data, "data")
        edit = as_edit(
            "write", path=given, data=data, expected=expected, encoding=encoding, newline=newline
        )

        def change(tree: StagedTree) -> None:
            located, old = tree.resolve(given, writing=True)
            if expected is not None:
                self._expect(located, old, expected)
            self._write(tree, located, edit, old)

        self._stage(edit, change)

    def create(
        self,
        path: StrPath,
        data: Content = b"",
        *,
        encoding: str | None = None,
        newline: str | None = None,
    ) -> None:
        """Create a file where there is nothing."""
        given, data = as_text(path), _content(data, "data")
        edit = as_edit("create", path=given, data=data, encoding=encoding, newline=newline)

        def change(tree: StagedTree) -> None:
            located = tree.locate(given, follow=False, writing=True)
            if tree.vacate(located) is not None:
                raise AlreadyExists(f"{given!r} already exists.", paths=[located or "."])
            self._write(tree, located, edit, None)

        self._stage(edit, change)

    def _write(self, tree: StagedTree, path: str, edit: Edit, old: Entry | None) -> None:
        data, encoding, newline = edit["data"], edit.get("encoding"), edit.get("newline")
        if len(data) > self._limits.file_bytes:
            raise file_too_large(len(data), self._limits, path)
        if isinstance(data, str):
            like = old.data if old is not None and old.kind == "file" else None
            data = text.encode(data, like, encoding=encoding, newline=newline, path=path)
        elif encoding is not None or newline is not None:
            raise InvalidEdit(
                "Bytes are written exactly; encoding and newline are for text.", paths=[path]
            )
        tree.write_at(path, edit["path"], old, data, whole=True)

    def _expect(self, path: str, entry: Entry | None, expected: object) -> None:
        overlay = self._tree.overlay
        entry = entry if path else None
        if not isinstance(expected, str | Absent):
            raise InvalidEdit("expected takes a document's version, or txcommit.ABSENT.")
        wanted = expected.value if expected is ABSENT else expected
        # A version from before this transaction's own edits is not stale.
        moved_here = entry is not None and entry.origin not in (None, path)
        for known in (entry, overlay.base(path) if path and not moved_here else entry):
            if wanted == (known.version if known else ABSENT.value):
                return
        what = "deleted" if entry is None else "created" if wanted == ABSENT.value else "modified"
        raise Conflict(
            f"{path!r} was {what} since the expected version was read. Nothing was written. "
            "Read it again.",
            paths=[path],
            details={"changes": {path: what}, "version": entry.version if entry else None},
        )

    def replace(
        self,
        path: StrPath,
        old: Content,
        new: Content,
        *,
        count: int | Literal["all"] = 1,
        expected: Expected = None,
        encoding: str | None = None,
    ) -> None:
        """Replace literal text, which must occur exactly `count` times."""
        given, old, new = as_text(path), _content(old, "old"), _content(new, "new")

        def change(tree: StagedTree) -> None:
            located, entry = self._file_to_edit(tree, given, expected)
            if count != 1:
                self._check_growth(located, entry.data, old, new, encoding)
            data = replace(entry.data, old, new, count=count, encoding=encoding, path=located)
            tree.write_at(located, given, entry, data, whole=False)

        options = {"count": count, "expected": expected, "encoding": encoding}
        self._stage(as_edit("replace", path=given, old=old, new=new, **options), change)

    def _check_growth(
        self, path: str, data: bytes, old: Content, new: Content, encoding: str | None
    ) -> None:
        """Refuse many long replacements before they are made."""
        growth = len(new) - len(old)
        if not old or len(data) // len(old) * growth <= self._limits.file_bytes:
            return
        if isinstance(old, bytes):
            matches = data.count(old)
        else:
            decoded = text.decode(data, encoding).replace("\r\n", "\n")
            matches = decoded.count(old.replace("\r\n", "\n"))
        if (size := len(data) + matches * growth) > self._limits.file_bytes:
            raise file_too_large(size, self._limits, path)

    def insert(
        self,
        path: StrPath,
        line: int,
        text: str,
        *,
        expected: Expected = None,
        encoding: str | None = None,
    ) -> None:
        """Put whole lines after line number `line`. 0 is the start of the file."""
        given = as_text(path)
        if not isinstance(text, str):
            raise InvalidEdit(f"text must be str, not {type(text).__name__}.", paths=[given])

        def change(tree: StagedTree) -> None:
            located, entry = self._file_to_edit(tree, given, expected)
            data = insert(entry.data, line, text, encoding=encoding, path=located)
            tree.write_at(located, given, entry, data, whole=False)

        options = {"expected": expected, "encoding": encoding}
        self._stage(as_edit("insert", path=given, line=line, text=text, **options), change)

    def _file_to_edit(self, tree: StagedTree, given: str, expected: Expected) -> tuple[str, Entry]:
        located, entry = tree.resolve(given, writing=True)
        if expected is not None:
            self._expect(located, entry, expected)
        entry = require_file(entry, located, given)
        tree.check_known(entry, whole=False)
        return located, entry

    def delete(self, path: StrPath, *, expected: Expected = None) -> None:
        """Delete a file, a link itself, or a folder with all that it holds."""
        given = as_text(path)

        def change(tree: StagedTree) -> None:
            if expected is not None:
                self._expect(*tree.resolve(given, lookup=tree.overlay.get_if_it_fits), expected)
            tree.delete(given)

        self._stage(as_edit("delete", path=given, expected=expected), change)

    def move(self, source: StrPath, destination: StrPath) -> None:
        """Move a file, a link itself, or a folder. It never overwrites."""
        start, end = as_text(source), as_text(destination)
        edit = as_edit("move", source=start, destination=end)
        self._stage(edit, lambda tree: tree.move(start, end))

    def copy(self, source: StrPath, destination: StrPath) -> None:
        """Copy a file, a link itself, or a folder, with their permissions. It never overwrites."""
        start, end = as_text(source), as_text(destination)
        edit = as_edit("copy", source=start, destination=end)
        self._stage(edit, lambda tree: tree.copy(start, end, recursive=True))

    def mkdir(self, path: StrPath, mode: int | None = None) -> None:
        """Make a folder and those above it. One that exists stays as it is."""
        given = as_text(path)
        if mode is not None and (type(mode) is not int or mode & ~0o7777 or ~mode & 0o700):
            raise InvalidEdit(
                f"{mode!r} is not a new folder's mode. Pass an octal number from 0o700 up, or in "
                'an edit given as data, a string such as "750".',
                paths=[given],
            )
        self._stage(as_edit("mkdir", path=given, mode=mode), lambda tree: tree.mkdir(given, mode))

    def chmod(self, path: StrPath, mode: int) -> None:
        given = as_text(path)
        # The sticky bit means nothing on a file, and is what 644 or 755 in decimal comes to.
        if type(mode) is not int or mode & ~0o6777:
            raise InvalidEdit(
                f"{mode!r} is not a file's mode. Pass an octal number such as 0o755, or in an "
                'edit given as data, "755".',
                paths=[given],
            )
        self._stage(as_edit("chmod", path=given, mode=mode), lambda tree: tree.chmod(given, mode))

    def symlink(self, path: StrPath, target: StrPath) -> None:
        """Make `path` a link to `target`, or retarget the link that it is."""
        given, to = as_text(path), as_text(target)
        self._stage(as_edit("symlink", path=given, target=to), lambda tree: tree.symlink(given, to))

    def apply_patch(
        self,
        patch: Content,
        *,
        strip: int | None = None,
        reverse: bool = False,
        encoding: str | None = None,
    ) -> None:
        """Apply a unified or git diff, a `*** Begin Patch` envelope or SEARCH/REPLACE blocks."""
        from txcommit.edits.patch import apply_patch

        patch = _content(patch, "A patch")
        if len(patch) > self._limits.transaction_bytes:
            raise transaction_too_large(self._limits, "the patch")
        options: dict[str, Any] = {"strip": strip, "reverse": reverse, "encoding": encoding}
        self._stage(
            as_edit("apply_patch", patch=patch, **options),
            partial(apply_patch, patch=patch, max_file_bytes=self._limits.file_bytes, **options),
        )

    def apply_workspace_edit(
        self,
        edit: object,
        *,
        position_encoding: str = "utf-16",
        versions: Mapping[str, int] | None = None,
        expected: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        """Apply an LSP WorkspaceEdit, given as JSON or as lsprotocol objects."""
        from txcommit.edits.lsp import apply_workspace_edit, as_json, path_of

        options: dict[str, Any] = {
            "edit": as_json(edit),
            "position_encoding": position_encoding,
            "versions": versions and {os.fspath(name): at for name, at in versions.items()},
            "encoding": encoding,
        }
        if not isinstance(expected, Mapping | None):
            raise InvalidEdit("Here expected maps each path to its document's version.")
        by_path = {as_text(name): version for name, version in (expected or {}).items()}

        def change(tree: StagedTree) -> None:
            for name, version in by_path.items():
                found = tree.resolve(as_text(path_of(name)), lookup=tree.overlay.look)
                self._expect(*found, version)
            apply_workspace_edit(tree, **options)

        self._stage(as_edit("apply_workspace_edit", expected=by_path or None, **options), change)

    def drop(self, path: StrPath) -> None:
        """Forget what is staged and what was read at a path, and the other end of its move."""
        given = as_text(path)
        self._stage(as_edit("drop", path=given), lambda tree: drop(tree, given))

    def reject(self, *hunk_ids: str) -> None:
        """Take these hunks of the preview out of what is staged. The others keep their ids."""
        from txcommit.staging.rejecting import reject

        if not all(isinstance(each, str) for each in hunk_ids):
            raise InvalidEdit("reject takes hunks' ids, each as an argument of its own.")

        def change(tree: StagedTree) -> None:
            with tree.as_known():
                reject(tree, frozenset(hunk_ids), self._splits)

        self._stage(as_edit("reject", hunk_ids=list(hunk_ids)), change)

    def undo(self) -> bool:
        """Take back the last staging call since the last rebase. False if there is none."""
        with self._mutex:
            self._check_open()
            if not self._done:
                return False
            self._undone.append((self._edits.pop(), self._take_back(self._done.pop())))
            return True

    def redo(self) -> bool:
        with self._mutex:
            self._check_open()
            if not self._undone:
                return False
            edit, log = self._undone.pop()
            self._done.append(self._take_back(log))
            self._edits.append(edit)
            return True

    def _take_back(self, log: Log) -> Log:
        inverse = self._tree.overlay.take_back(log)
        self._tree.overlay.compress(inverse)
        self._preview = None
        return inverse

    def rebase(self) -> None:
        """Carry the staged work over other people's changes. A Conflict changes nothing."""
        with self._mutex:
            self._check_open()
            tree = self._new_tree()
            with typed_errors("read the workspace"):
                rebase(self._tree, tree)
            self._tree, self._preview = tree, None
            self._rebases += 1
            self._done.clear()
            self._undone.clear()

    def preview(self) -> Preview:
        with self._mutex:
            self._check_open()
            if self._preview is None:
                summary = summarise(self._tree.overlay)
                undoable, splits = self._can_undo(summary), dict(self._splits)
                self._preview = make_preview(summary, self.revision, undoable, splits=splits)
            return self._preview

    def _can_undo(self, summary: Summary) -> bool:
        return False

    def rollback(self) -> None:
        """Discard what is staged. It does nothing once the transaction has ended."""
        with self._mutex:
            self._close("rolled back")

    def _close(self, how: str) -> None:
        if self._closed is None:
            self._closed, self._tree, self._preview = how, self._new_tree(), None
            self._done.clear()
            self._undone.clear()

    def _plan(self) -> Plan:
        """Step 1 of a commit: what to do, before any lock or record exists."""
        tree = self._tree
        for path, entry in list(tree.overlay.staged.items()):
            # A later call may have changed where a link leads.
            if entry is not None and entry.kind == "link":
                tree.check_link(path)
        return make_plan(tree.overlay)

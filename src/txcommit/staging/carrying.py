"""Stages changes that were made against other content, by a three-way merge.

A rebase carries a transaction's own changes onto the files as they are now. An undo carries the
inverse of an earlier commit.
"""

from collections.abc import Mapping

from msgspec import structs

from txcommit.errors import Conflict, InvalidPath
from txcommit.models import ChangeKind
from txcommit.plan import Entry, FileChange, Summary, version_of
from txcommit.staging.tree import NEW_FOLDER, StagedTree

_OPPOSITE: dict[ChangeKind, ChangeKind] = {"created": "deleted", "deleted": "created"}
_REASONS_IN_A_MESSAGE = 10


def inverse(summary: Summary) -> tuple[Summary, dict[str, Entry]]:
    files = [
        FileChange(
            file.old_path or file.path,
            _OPPOSITE.get(file.kind, file.kind),
            file.new,
            file.old and structs.replace(file.old, metadata=summary.metadata.get(file.path)),
            file.path if file.old_path else None,
        )
        for file in summary.files
    ]
    folders = {
        path: Entry("folder", mode, metadata=summary.metadata.get(path))
        for path, mode in summary.folders_deleted
    }
    return Summary(files, list(folders), [(path, 0) for path in summary.folders_created]), folders


class Carrier:
    def __init__(self, tree: StagedTree) -> None:
        self._tree = tree
        self._get = tree.overlay.get
        self._clashes: dict[str, str] = {}
        self._lines: dict[str, object] = {}

    def carry(self, summary: Summary, folders: Mapping[str, Entry], *, undoing: bool) -> None:
        """`folders` has the entry for each folder to create. Raises one Conflict for all."""
        tree = self._tree
        arrivals = [(file, self._take(file)) for file in summary.files]
        for path, _ in sorted(summary.folders_deleted, reverse=True):
            located = self._locate(path)
            entry = self._get(located)
            if entry is not None and entry.kind == "folder":
                if tree.overlay.looks_empty(located):
                    tree.put(located, None)
                elif not undoing:  # An undo leaves a folder to the later work in it.
                    self._clashes[path] = f"The folder {path!r} has other entries now."
        for path in sorted(summary.folders_created):
            entry = folders[path]
            if entry.origin is not None and not tree.overlay.snapshot.is_folder(entry.origin):
                entry = NEW_FOLDER
            if not self._is_free(path):
                continue
            now = self._get(located := self._locate(path))
            if now is None:
                tree.put(located, entry)
            elif now.kind == "folder" and _is_more_open(now, entry):
                self._clashes[path] = f"The folder {path!r} exists now, and is open to more users."
        for file, arrival in arrivals:
            if arrival is not None:
                self._place(file.path, arrival)
        if self._clashes:
            reasons = list(self._clashes.values())[:_REASONS_IN_A_MESSAGE]
            raise Conflict(
                f"{' '.join(reasons)} Nothing was changed.",
                paths=self._clashes,
                details={"files": self._lines},
            )

    def _locate(self, path: str) -> str:
        located = self._tree.locate(path, follow=False, writing=True)
        if not located:
            raise InvalidPath(f"{path!r} is the workspace itself.", paths=[path])
        return located

    def _take(self, file: FileChange) -> Entry | None:
        """Remove the file from where it was, and return what is to be at its path."""
        old, new, source = file.old, file.new, file.old_path or file.path
        if old is None:
            assert new is not None
            return structs.replace(new, origin=None)
        located = self._locate(source)
        now = self._get(located)
        if new is not None and now is not None and not file.old_path and _same(now, new, old):
            return None
        if now is None or now.kind != old.kind:
            if now is not None or new is not None:
                self._clashes[source] = f"{source!r} has since been moved, deleted or replaced."
            return None
        if new is None or new.kind != old.kind or old.kind == "link":
            if now.version != old.version and (new is None or new.version != old.version):
                self._clashes[source] = f"{source!r} has since been changed."
                return None
            unchanged = new is not None and (new.kind, new.version) == (old.kind, old.version)
            result = now if unchanged else new and structs.replace(new, origin=None)
        else:
            result = self._merge(source, old, new, now)
        self._tree.put(located, None)
        return result

    def _merge(self, path: str, old: Entry, new: Entry, now: Entry) -> Entry:
        from txcommit.edits.merge import merge

        data, mode = now.data, now.mode
        if new.version != old.version:
            try:
                data = merge(old.data, new.data, now.data, path=path)
            except Conflict as overlap:
                self._clashes[path], self._lines[path] = overlap.message, overlap.details
        if new.mode is not None and new.mode != old.mode:
            if old.mode is not None and now.mode not in (old.mode, new.mode):
                self._clashes[path] = f"{path!r} has since been given another mode."
            mode = new.mode
        return structs.replace(now, data=data, version=version_of(data), mode=mode)

    def _is_free(self, path: str) -> bool:
        """Whether only folders are on the way to the path."""
        above = self._locate(path).split("/")[:-1]
        for depth in range(len(above)):
            entry = self._get("/".join(above[: depth + 1]))
            if entry is not None and entry.kind != "folder":
                self._clashes[path] = f"A file is now in the way of {path!r}."
                return False
        return True

    def _place(self, path: str, entry: Entry) -> None:
        if not self._is_free(path):
            return
        located = self._locate(path)
        now = self._get(located)
        if now is None:
            self._tree.put(located, entry)
            self._tree.check_link(located)
        elif (
            entry.origin is not None
            or (now.kind, now.version) != (entry.kind, entry.version)
            or entry.mode not in (None, now.mode)
        ):
            self._clashes[path] = f"{path!r} has since been created."


def _is_more_open(now: Entry, wanted: Entry) -> bool:
    return wanted.mode is not None and bool((now.mode or 0) & ~wanted.mode & 0o055)


def _same(now: Entry, new: Entry, old: Entry) -> bool:
    """Somebody has made this very change already."""
    mode_agrees = new.mode in (None, old.mode, now.mode)
    return (now.kind, now.version) == (new.kind, new.version) and mode_agrees

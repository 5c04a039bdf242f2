"""Stages changes that were made against other content, by a three-way merge.

A rebase applies a transaction's own changes to the files as they are now. A revert applies the
inverse of an earlier commit. Both take away the old files, remove the old folders, make the new
folders and put down the new files, in that order, so that any of them may take another's place.
"""

from collections.abc import Collection, Iterable, Mapping

from msgspec import structs

from txcommit.errors import Conflict, InvalidPath
from txcommit.models import ChangeKind
from txcommit.plan import Entry, FileChange, Summary, version_of
from txcommit.staging import privacy
from txcommit.staging.overlay import Overlay
from txcommit.staging.paths import above_store, parents
from txcommit.staging.planning import summarise
from txcommit.staging.tree import StagedTree

_OPPOSITE: dict[ChangeKind, ChangeKind] = {"created": "deleted", "deleted": "created"}
_REASONS_IN_A_MESSAGE = 10


def revert(tree: StagedTree, commit: Summary) -> None:
    files = [
        FileChange(
            file.old_path or file.path,
            _OPPOSITE.get(file.kind, file.kind),
            file.new,
            file.old and structs.replace(file.old, metadata=commit.metadata.get(file.path)),
            file.path if file.old_path else None,
        )
        for file in commit.files
    ]
    folders = {
        path: Entry("folder", mode, metadata=commit.metadata.get(path))
        for path, mode in commit.folders_deleted
    }
    tree.restored_links |= {
        (file.path, file.new.data) for file in files if file.new and file.new.kind == "link"
    }
    merger = _Merger(tree, commit.folders_above, reverting=True)
    moved = {
        path: (origin, tree.overlay.look(merger.locate(path)))
        for path, origin in commit.folders_moved.items()
        if origin in folders
    }
    for origin, now in moved.values():  # It may have been made private since it was moved.
        folders[origin] = privacy.no_more_open(folders[origin], now)
    merger.take_files(files, commit.files_kept)
    # A revert leaves a folder to the later work in it.
    merger.remove_folders(commit.folders_created, must_go=())
    for path, (origin, now) in moved.items():
        if now and now.kind == "folder" and tree.overlay.look(merger.locate(path)) is None:
            # It moves back, and so is still the project that it was.
            folders[origin] = structs.replace(folders[origin], origin=now.origin)
    merger.finish(folders)


def rebase(old_tree: StagedTree, tree: StagedTree) -> None:
    """Stage in `tree`, which has seen nothing yet, what is staged in `old_tree`."""
    old, overlay, tree.restored_links = old_tree.overlay, tree.overlay, old_tree.restored_links
    summary, seen = summarise(old), old.baseline.entries
    seen_folders = {path: entry for path, entry in seen.items() if entry and entry.kind == "folder"}
    deleted = {path for path, _ in summary.folders_deleted}
    # What is staged as it already was comes along too, since later calls can tell.
    same_folders = [path for path in old.staged if path in seen_folders and path not in deleted]
    changed = {file.old_path or file.path for file in summary.files}
    same_files = [
        path
        for path, entry in old.staged.items()
        if entry and entry.kind != "folder" and seen[path] and path not in changed
        if path not in seen_folders
    ]
    above = {path: privacy.stand_in(entry) for path, entry in seen_folders.items()}
    merger = _Merger(tree, above, reverting=False)
    merger.take_files(summary.files, same_files)
    merger.remove_folders([*deleted, *same_folders], must_go=deleted)
    folders = {}
    for path in (*summary.folders_created, *same_folders):
        entry = old.staged[old_tree.locate(path, follow=False, lookup=old.peek)]
        assert entry is not None
        if entry.origin is not None:
            now = overlay.base(entry.origin)
            entry = now if now is not None and now.kind == "folder" else above[entry.origin]
        folders[path] = entry
    merger.finish(folders)
    _follow_new_modes(old, overlay)
    # What was only read is relied on as it is now.
    for path in sorted(old.read):
        overlay.base(path)


def _follow_new_modes(old: Overlay, overlay: Overlay) -> None:
    """What was copied or moved out of something that has since been made private follows suit."""

    def if_changed(path: str) -> Entry | None:
        was, now = old.baseline.entries.get(path), overlay.base(path)
        return now if was and now and was.mode != now.mode else None

    for path, entry in list(overlay.staged.items()):
        if entry is None or not (source := entry.origin or entry.copy_of) or source == path:
            continue
        if entry.origin is None:
            overlay.put(path, privacy.no_more_open(entry, if_changed(source)))
        privacy.narrow_new_folders(overlay, path, privacy.private_folders_above(source, if_changed))


class _Merger:
    """Collects every clash, so that `finish` can raise one Conflict for all."""

    def __init__(self, tree: StagedTree, above: Mapping[str, Entry], *, reverting: bool) -> None:
        """`above` says how to make a folder that is needed and has gone."""
        self._tree = tree
        self._overlay = tree.overlay
        self._above = above
        self._reverting = reverting
        self._arrivals: list[tuple[str, Entry | None]] = []
        self._clashes: dict[str, str] = {}
        self._lines: dict[str, object] = {}

    def locate(self, path: str) -> str:
        above, within = above_store(path)
        if self._tree.rules.is_hidden(above):  # A link on the way must not lead it into the open.
            self._tree.rules.check_read(above)
        located = self._tree.locate(above, follow=False, writing=True) + within
        if not located:
            raise InvalidPath(f"{path!r} is the workspace itself.", paths=[path])
        return located

    def take_files(self, files: Iterable[FileChange], unchanged: Iterable[str]) -> None:
        self._arrivals += ((file.path, self._take(file)) for file in files)
        for path in unchanged:
            now = self._overlay.look(located := self.locate(path))
            if now is not None and now.kind in ("file", "link"):
                self._tree.put(located, None)
                self._arrivals.append((path, now))

    def remove_folders(self, paths: Iterable[str], must_go: Collection[str]) -> None:
        for path in sorted(paths, reverse=True):
            now = self._overlay.look(located := self.locate(path))
            if now is not None and now.kind == "folder":
                if self._overlay.looks_empty(located):
                    self._tree.put(located, None)
                elif path in must_go:
                    self._clashes[path] = f"The folder {path!r} has other entries now."

    def finish(self, folders: Mapping[str, Entry]) -> None:
        """Make these folders, and put down the files."""
        for path in sorted(folders):
            self._make_folder(path, folders[path])
        placed = [self._place(path, entry) for path, entry in self._arrivals if entry is not None]
        if self._clashes:
            reasons = list(self._clashes.values())[:_REASONS_IN_A_MESSAGE]
            raise Conflict(
                f"{' '.join(reasons)} Nothing was changed.",
                paths=self._clashes,
                details={"files": self._lines},
            )
        # Last, because one link may lead through another.
        for path in filter(None, placed):
            self._tree.check_link(path)

    def _take(self, file: FileChange) -> Entry | None:
        """Remove the file from where it was, and return what is to be at its path."""
        old, new, source = file.old, file.new, file.old_path or file.path
        if old is None:
            assert new is not None
            return structs.replace(new, origin=None)
        located = self.locate(source)
        only_moves = new is not None and (new.version, new.mode) == (old.version, old.mode)
        now = (self._overlay.look if only_moves else self._overlay.get_if_it_fits)(located)
        result: Entry | None
        if new is not None and now is not None and not file.old_path and _is_done(old, new, now):
            result = now
        elif now is None or now.kind != old.kind:
            if now is not None or new is not None:
                self._clashes[source] = f"{source!r} has since been moved, deleted or replaced."
            return None
        elif new is not None and old.kind == new.kind == "file":
            result = self._merge(source, located, old, new, now)
        elif new is not None and (new.kind, new.version) == (old.kind, old.version):
            result = now
        elif now.version == old.version:
            result = new and structs.replace(new, origin=None)
        else:
            self._clashes[source] = f"{source!r} has since been changed."
            return None
        self._tree.put(located, None)
        return result

    def _merge(self, path: str, located: str, old: Entry, new: Entry, now: Entry) -> Entry:
        # A file that was deleted and created again stays a new file, unless its mode was changed.
        is_new = not self._reverting and new.origin is None and now.mode == old.mode
        if is_new and now.version == old.version:
            return new
        new_mode = new.mode is not None and new.mode != old.mode
        if new.version == old.version and not new_mode:
            return now
        if old.size >= 0:  # Its content was never loaded, so there is nothing to merge from.
            self._clashes[path] = f"{path!r} has since been changed."
            return now
        from txcommit.edits.merge import merge

        now = self._overlay.get(located) or now
        data, mode = now.data, now.mode
        if new.version != old.version:
            try:
                data = merge(old.data, new.data, now.data, path=path)
            except Conflict as overlap:
                self._clashes[path], self._lines[path] = overlap.message, overlap.details
        if new_mode:
            mode = new.mode
            if old.mode is not None and now.mode not in (old.mode, new.mode):
                self._clashes[path] = f"{path!r} has since been given another mode."
            elif old.mode is None and privacy.is_private(now):
                # It was given the default mode, so somebody may have made it private since.
                mode = privacy.no_more_open(new, now).mode
        merged = new if is_new else structs.replace(now, mode=mode)
        return structs.replace(merged, data=data, version=version_of(data))

    def _make_way(self, path: str) -> str | None:
        """Make the missing folders above the path. Returns it located, or None after a clash."""
        located = self.locate(path)
        for folder in reversed(list(parents(located))):
            entry = self._overlay.look(folder)
            if entry is None and folder in self._above:
                self._tree.put(folder, self._above[folder])
            elif entry is not None and entry.kind != "folder":
                self._clashes[path] = f"A file is now in the way of {path!r}."
                return None
        return located

    def _make_folder(self, path: str, entry: Entry) -> None:
        if (located := self._make_way(path)) is None:
            return
        now = self._overlay.look(located)
        if now is None:
            self._tree.put(located, entry)
        elif now.kind != "folder":
            self._clashes[path] = f"A file is now in the way of {path!r}."
        elif entry.mode is not None and (now.mode or 0) & ~entry.mode & 0o055:
            self._clashes[path] = f"The folder {path!r} exists now, and is open to more users."

    def _place(self, path: str, entry: Entry) -> str | None:
        if (located := self._make_way(path)) is None:
            return None
        now = self._overlay.look(located)
        if now is None:
            self._tree.put(located, entry)
        elif (
            entry.origin is not None
            or (now.kind, now.version) != (entry.kind, entry.version)
            or entry.mode not in (None, now.mode)
        ):
            is_kept = now.kind == "folder" and self._reverting
            what = "is now a folder that holds other files" if is_kept else "has since been created"
            self._clashes[path] = f"{path!r} {what}."
        return located


def _is_done(old: Entry, new: Entry, now: Entry) -> bool:
    """Somebody has made this very change already."""
    has_changed = (now.kind, now.version, now.mode) != (old.kind, old.version, old.mode)
    mode_agrees = new.mode in (None, old.mode, now.mode)
    return has_changed and mode_agrees and (now.kind, now.version) == (new.kind, new.version)

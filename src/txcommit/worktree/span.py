"""What happened between two states of the tree, as a summary that can be shown or reverted."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from txcommit.disk.ancestors import ancestors_of
from txcommit.edits.merge import merge
from txcommit.errors import Conflict, NotFound
from txcommit.history.trees import Node, Pair, Trees, is_left_out
from txcommit.models import ChangeKind
from txcommit.plan import Entry, FileChange, Summary, version_of
from txcommit.worktree.snapshotting import too_much

_REASONS_IN_A_MESSAGE = 10


class Span:
    """`paths` are the files and folders to look at. The empty one is the whole workspace."""

    def __init__(
        self, trees: Trees, start: Node, end: Node, paths: Sequence[str], max_bytes: int
    ) -> None:
        self._trees = trees
        self._roots = start, end
        self._paths = set(paths)
        self._room = max_bytes
        self._before: dict[str, Entry | None] = {}
        self._after: dict[str, Entry | None] = {}
        self._clashes: dict[str, str] = {}
        self._changed: set[str] = set()
        self.skipped: dict[str, str] = {}
        """The paths that may have changed and that it says nothing of, with the reasons."""
        self.gone: dict[str, str] = {}
        """The paths that were left out at the start and are no longer there, by identity."""
        self.end_modes: dict[str, int | None] = {}
        """Of the folders in `folder_modes`. None for one that holds something left out."""
        for path in sorted(self._paths):
            pair = self._find(path)
            if pair == (None, None):
                raise NotFound(f"{path!r} is in neither of the two snapshots.", paths=[path])
            if path and all(map(is_left_out, pair)):
                self.skipped[path] = "was left out of both snapshots"
            for each, found in trees.differences(*pair, path):
                if any(map(is_left_out, found)):
                    self._note_uncovered(each, *found)
                else:
                    self._load(each, found)
                    self._changed.add(each)

    def _note_uncovered(self, path: str, old: Node | None, new: Node | None) -> None:
        if old is None:
            return
        if not is_left_out(old):
            assert new is not None
            self.skipped[path] = f"has since been left out: {new.kind.replace('_', ' ')}"
        elif not is_left_out(new):
            reason = f"was left out of the snapshot: {old.kind.replace('_', ' ')}"
            self.skipped[path] = reason if new else f"is gone, and {reason}"
        if is_left_out(old) and old.version and not (new and new.version == old.version):
            self.gone[old.version] = path

    def _find(self, path: str) -> Pair:
        return self._trees.find(self._roots[0], path), self._trees.find(self._roots[1], path)

    def _load(self, path: str, pair: Pair) -> None:
        if path not in self._before:
            self._before[path], self._after[path] = (self._entry(path, node) for node in pair)

    def _entry(self, path: str, node: Node | None) -> Entry | None:
        if node is None:
            return None
        if node.kind == "folder":
            return Entry("folder", node.mode, metadata=node.metadata)
        self._room -= node.size
        if self._room < 0:
            raise too_much()
        data = self._trees.read(node.version, path)
        if node.kind == "link":
            return Entry("link", 0, data, node.version)
        return Entry("file", node.mode, data, node.version, metadata=node.metadata)

    def _covers(self, path: str) -> bool:
        """Whether both ends looked at the path. It is then loaded."""
        if path not in self._before:
            pair = self._find(path)
            if any(map(is_left_out, pair)):
                return False
            self._load(path, pair)
        return True

    def leave_out(self, commit: Summary, author: str) -> None:
        """Carry the start forward over a commit, which is then no part of what happened."""
        gone = [path for path, _ in commit.folders_deleted]
        results: dict[str, Entry | None] = dict.fromkeys(filter(self._covers, gone))
        results.update(
            (it.old_path, None) for it in commit.files if it.old_path and self._covers(it.old_path)
        )
        for file in commit.files:
            if self._covers(file.path) and (file.new or not results.get(file.path)):
                results[file.path] = self._carried(file, author)
        for path in filter(self._covers, commit.folders_created):
            at_end = self._after[path]
            results[path] = at_end if at_end and at_end.kind == "folder" else Entry("folder")
        self._before |= results

    def _carried(self, file: FileChange, author: str) -> Entry | None:
        old, new, source = file.old, file.new, file.old_path or file.path
        at_end = self._after[file.path]
        if new is None:
            return None
        if new.mode is None:  # It got the default, which only the disk knows.
            is_file = at_end is not None and at_end.kind == "file"
            new = structs.replace(new, mode=at_end.mode if at_end and is_file else None)
        if old is None:
            return new
        if not self._covers(source):
            return at_end
        ours = self._before[source]
        overlap = f"{author!r} changed {source!r} on top of what would be taken back."
        if ours is None or ours.kind != old.kind or source in self._clashes:
            self._clashes[file.path] = overlap
            return at_end
        if ours.kind != "file" or new.kind != "file":
            return ours if (old.kind, old.version) == (new.kind, new.version) else new
        data = ours.data
        try:
            if old.version != new.version:
                data = merge(old.data, new.data, data, path=source)
        except Conflict:
            self._clashes[file.path] = overlap
        mode = ours.mode if new.mode in (None, old.mode) else new.mode
        return structs.replace(ours, data=data, version=version_of(data), mode=mode)

    def leave_out_unknown(self, paths: Iterable[str] | None, reason: str) -> None:
        """For a commit whose contents are gone. None: so is the list of its files."""
        for path in self._changed if paths is None else self._changed.intersection(paths):
            self._clashes[path] = f"{path!r} {reason}"

    def _is_chosen(self, path: str) -> bool:
        return "" in self._paths or not self._paths.isdisjoint([path, *ancestors_of([path])])

    def summary(self) -> Summary:
        """A folder that only got another mode is in `folder_modes`, with its earlier one."""
        if clashes := {path: it for path, it in self._clashes.items() if self._is_chosen(path)}:
            raise Conflict(
                f"{' '.join(list(clashes.values())[:_REASONS_IN_A_MESSAGE])} Nothing was staged. "
                "Leave that out with paths=, or take back every author's commits with "
                "all_authors=.",
                paths=clashes,
                action="ask_user",
            )
        metadata, modes = {}, dict[str, int | None]()
        summary = Summary([], [], [], folder_modes=modes)
        for path in filter(self._is_chosen, sorted(self._before)):
            old, new = self._before[path], self._after[path]
            if old and new and old.kind == new.kind == "folder":
                if old.mode not in (None, new.mode):
                    modes[path], node = old.mode, self._find(path)[1]
                    self.end_modes[path] = None if node and node.size else new.mode
                continue
            if old and old.metadata and not (new and new.kind == old.kind):
                metadata[path] = old.metadata
            if old and old.kind == "folder":
                summary.folders_deleted.append((path, 0o755 if old.mode is None else old.mode))
                old = None
            if new and new.kind == "folder":
                summary.folders_created.append(path)
                new = None
            if kind := _kind_of_change(old, new):
                summary.files.append(FileChange(path, kind, _bare(old), _bare(new)))
        summary.files, summary.metadata = _with_moves(summary.files), metadata
        summary.folders_above = self._folders_above(summary)
        return summary

    def _folders_above(self, summary: Summary) -> dict[str, Entry]:
        needed = [file.old_path or file.path for file in summary.files if file.old]
        found = {}
        for path in ancestors_of([*needed, *dict(summary.folders_deleted)]):
            node = self._trees.find(self._roots[0], path)
            if path and node and node.kind == "folder":
                found[path] = Entry("folder", node.mode, metadata=node.metadata)
        return found


def _bare(entry: Entry | None) -> Entry | None:
    return entry and structs.replace(entry, metadata=None)


def _kind_of_change(old: Entry | None, new: Entry | None) -> ChangeKind | None:
    if old is None or new is None:
        return "deleted" if old else "created" if new else None
    if (old.kind, old.version) != (new.kind, new.version):
        return "modified"
    return None if old.mode in (None, new.mode) else "mode_changed"


def _with_moves(files: list[FileChange]) -> list[FileChange]:
    """Where one file went and one came with the same bytes, so that later edits follow it back."""
    ends: dict[object, list[FileChange]] = {}
    for file in files:
        side = file.old or file.new
        if side and side.data and not (file.old and file.new):
            ends.setdefault((side.kind, side.mode, side.version), []).append(file)
    replaced: dict[str, FileChange | None] = {}
    for pair in ends.values():
        if sorted(file.kind for file in pair) == ["created", "deleted"]:
            came, went = sorted(pair, key=lambda file: file.kind)
            replaced[went.path] = None
            replaced[came.path] = FileChange(came.path, "moved", went.old, came.new, went.path)
    return [each for file in files if (each := replaced.get(file.path, file))]

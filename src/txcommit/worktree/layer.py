"""What a transaction has staged, as a layer that the scanner lays over the disk."""

from collections.abc import Callable, Iterable, Mapping

from msgspec import structs

from txcommit.plan import Entry, Summary, join, split
from txcommit.worktree.ignoring import IGNORE_FILE

Entries = Mapping[str, Entry | None]
"""None is a deletion."""


class Layer:
    """Notes which entries were looked at, so that a question can be asked again as it was."""

    def __init__(
        self, entries: Entries, names: Callable[[str], Iterable[str]] | None = None
    ) -> None:
        """`names` gives the staged names in a folder. Without it they are worked out here."""
        self.entries = entries
        self.used: dict[str, Entry | None] = {}
        self._keys: dict[str, str] = {}
        """For a folder that gets another spelling, the one under which it is staged."""
        by_folder: dict[str, list[str]] = {}
        for folder, name in map(split, entries if names is None else ()):
            by_folder.setdefault(folder, []).append(name)
        self._names = names or (lambda folder: by_folder.get(folder, ()))

    @classmethod
    def of(cls, summary: Summary) -> "Layer":
        entries: dict[str, Entry | None] = dict.fromkeys(dict(summary.folders_deleted))
        entries.update((file.old_path or file.path, None) for file in summary.files)
        modes = summary.folder_modes
        entries.update((path, Entry("folder", modes.get(path))) for path in summary.folders_created)
        new = ((file.path, file.new) for file in summary.files)
        entries.update((path, structs.replace(it, spelling=None)) for path, it in new if it)
        return cls(entries)

    def use(self, path: str) -> Entry | None:
        entry = self.used[path] = self.entries[path]
        return entry

    def in_folder(self, prefix: str) -> dict[str, Entry | None]:
        """By name. `prefix` is a folder's path and a slash, or empty for the root."""
        found: dict[str, Entry | None] = {}
        folder = self._keys.get(prefix, prefix[:-1])
        for name in self._names(folder):
            entry = self.use(path := join(folder, name))
            shown = (entry and entry.spelling) or name
            found[name] = None
            found[shown] = entry
            if path != prefix + shown:
                self._keys[f"{prefix}{shown}/"] = path
        return found

    def as_used(self) -> dict[str, Entry | None]:
        """Without the content of files, which would keep every revision in memory."""
        return {
            path: structs.replace(entry, data=b"", size=len(entry.data))
            if entry and entry.kind == "file" and entry.size < 0 and not path.endswith(IGNORE_FILE)
            else entry
            for path, entry in self.used.items()
        }

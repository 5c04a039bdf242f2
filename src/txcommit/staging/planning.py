"""From staged entries to the fewest independent steps, and to the story that a preview tells."""

from collections.abc import Container
from contextlib import suppress
from operator import attrgetter

from msgspec import structs

from txcommit.errors import Conflict, ReadOnlyFile
from txcommit.fs import Metadata
from txcommit.models import ChangeKind
from txcommit.plan import Change, Entry, FileChange, Plan, Summary, join, split
from txcommit.staging.overlay import Overlay
from txcommit.staging.paths import parents


def _unchanged(path: str, old: Entry, new: Entry) -> bool:
    return (
        old.kind == new.kind
        and old.version == new.version
        and (old.mode == new.mode if new.origin or new.kind == "link" else _as_if_new(old, new))
        and (new.origin in (path, None) or new.kind == "link")
    )


def _as_if_new(old: Entry, new: Entry) -> bool:
    """Whether a file that is deleted and then created again could as well stay."""
    mode = (0o755 if new.executable else 0o644) if new.mode is None else new.mode
    return old.mode == mode and old.links == 1 and new.metadata is None


def is_same_folder(overlay: Overlay, path: str) -> bool:
    """One that was deleted and is then needed again stays, unless it is to have other permissions.

    One that is moved there from elsewhere does not.
    """
    old, new = overlay.baseline.entries[path], overlay.staged[path]
    if old is None or new is None or not old.kind == new.kind == "folder":
        return False
    if new.origin is not None:
        return new.origin == path
    return new.mode is None or (
        new.mode == old.mode and new.metadata == overlay.baseline.metadata(path)
    )


def make_plan(overlay: Overlay) -> Plan:
    on_disk, staged = overlay.baseline.entries, overlay.staged
    changes, unchanged, respellings = [], [], []
    covered: set[str] = set()
    for path in sorted(staged):
        old, new = on_disk[path], staged[path]
        parent = path.rpartition("/")[0]
        if parent in covered:
            covered.add(path)
            continue
        if old is None and new is None:
            continue
        if old is not None and new is not None:
            if new.spelling is not None:
                respellings.append((path, new.spelling))
            if old.kind == "folder" and is_same_folder(overlay, path):
                continue
            moved_away = old.kind == "file" and path in overlay.moved_to
            if old.kind != "folder" and not moved_away and _unchanged(path, old, new):
                if old.kind == "file":
                    unchanged.append(path)
                continue
        covered.add(path)
        target = join(parent, new.spelling) if old is None and new and new.spelling else path
        if old is not None and old.kind == "folder":
            old = _old_tree(overlay, path)
        if new is not None and new.kind == "folder":
            new = _new_tree(overlay, path)
        changes.append(Change(target, old, new))
    manifest = {path: on_disk[path] for path in overlay.relied}
    implied = frozenset(
        parent
        for path, entry in manifest.items()
        if entry is None and manifest.get(parent := split(path)[0], True) is None
    )
    listings = {path: names for path, names in overlay.baseline.listings.items() if path in staged}
    summary = summarise(overlay)
    summary.folders_above = _folders_above(overlay, summary)
    stamps = overlay.baseline.stamps
    return Plan(changes, manifest, listings, implied, unchanged, respellings[::-1], summary, stamps)


def _folders_above(overlay: Overlay, summary: Summary) -> dict[str, Entry]:
    """Read afresh: the commit does not rely on their modes, which may have changed since."""
    gone = {path for path, _ in summary.folders_deleted}
    left = [file.old_path or file.path for file in summary.files if file.old_path or not file.new]
    found = {}
    for folder in sorted({each for path in (*gone, *left) for each in parents(path)} - gone):
        # The commit reports a folder that has gone or cannot be opened, under the lock.
        with suppress(OSError, Conflict):
            found[folder] = overlay.baseline.folder_now(folder)
    return found


def _old_tree(overlay: Overlay, path: str) -> Entry | None:
    entry = overlay.baseline.entries[path]
    if entry is None or entry.kind != "folder":
        return entry
    names = overlay.baseline.listing(path)
    children = {name: _old_tree(overlay, join(path, name)) for name in names}
    return structs.replace(entry, children={name: each for name, each in children.items() if each})


def _new_tree(overlay: Overlay, path: str) -> Entry | None:
    entry = overlay.staged[path]
    if entry is None or entry.kind != "folder":
        return entry
    children = {}
    for name in overlay.staged_names(path):
        if (child := _new_tree(overlay, join(path, name))) is not None:
            children[child.spelling or name] = child
    return structs.replace(entry, children=children)


def summarise(overlay: Overlay) -> Summary:
    on_disk, staged = overlay.baseline.entries, overlay.staged
    folders_moved: dict[str, str] = {}
    modes: dict[str, int | None] = {}
    metadata: dict[str, Metadata] = {}
    summary = Summary(
        [], [], [], folders_moved=folders_moved, folder_modes=modes, folder_metadata=metadata
    )
    # The folders that are made, or made again, each with the spelling that it gets.
    created: dict[str, str] = {}
    for path in sorted(staged):
        old, new = on_disk[path], staged[path]
        parent, _, name = path.rpartition("/")
        shown = path
        if parent in created or (new and new.spelling):
            shown = join(created.get(parent, parent), (new and new.spelling) or name)
        was_folder = old is not None and old.kind == "folder"
        if was_folder and shown == path and parent not in created and is_same_folder(overlay, path):
            continue
        if old is not None and was_folder:
            summary.folders_deleted.append((path, old.mode or 0))
        if new is not None and new.kind == "folder":
            summary.folders_created.append(shown)
            created[path], modes[shown] = shown, new.mode
            if new.origin is not None:
                folders_moved[shown] = new.origin
            elif new.metadata is not None:
                metadata[shown] = new.metadata
            new = None
        if was_folder or path in overlay.moved_to:
            old = None
        changes = _file_changes(overlay, path, shown, old, new)
        summary.files += changes
        if new is not None and not changes and parent in created:
            summary.files_kept.append(path)
    # By the spelling that is shown, so that the digest does not depend on earlier ones.
    summary.files.sort(key=attrgetter("path"))
    summary.folders_created.sort()
    return summary


def _file_changes(
    overlay: Overlay, path: str, shown: str, old: Entry | None, new: Entry | None
) -> list[FileChange]:
    if new is None:
        return [] if old is None else [FileChange(path, "deleted", old, None)]
    if new.origin is not None and (new.origin != path or shown != path):
        moved = FileChange(shown, "moved", overlay.baseline.entries[new.origin], new, new.origin)
        displaced = old is not None and new.origin != path
        return [FileChange(path, "deleted", old, None), moved] if displaced else [moved]
    if old is None:
        return [FileChange(shown, "created", None, new)]
    if shown != path:
        return [FileChange(shown, "moved", old, new, path)]
    if _unchanged(path, old, new):
        return []
    only_mode = old.kind == new.kind and old.version == new.version and new.mode is not None
    kind: ChangeKind = "mode_changed" if only_mode and old.mode != new.mode else "modified"
    return [FileChange(path, kind, old, new)]


def check_writable(summary: Summary, restored: Container[str] = ()) -> None:
    """At commit and no sooner, since a later edit may still change the mode.

    `restored` are read-only files that a revert or a rewind puts back as they were.
    """
    locked = [
        file.path
        for file in summary.files
        if (old := file.old) is not None
        and (new := file.new) is not None
        and old.kind == "file"
        and not (old.mode or 0) & 0o222
        and old.mode == new.mode
        and old.version != new.version
        and file.path not in restored
    ]
    if locked:
        raise ReadOnlyFile(
            f"{locked[0]!r} has no write permission. Nothing was committed. To change it all "
            "the same, chmod it in the same transaction.",
            paths=locked,
        )

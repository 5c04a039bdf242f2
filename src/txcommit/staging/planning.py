"""From staged entries to the fewest independent steps, and to the story that a preview tells."""

from msgspec import structs

from txcommit.errors import ReadOnlyFile
from txcommit.models import ChangeKind
from txcommit.plan import Change, Entry, FileChange, Plan, Summary, join, split
from txcommit.staging.overlay import Overlay


def _unchanged(path: str, old: Entry, new: Entry) -> bool:
    return (
        old.kind == new.kind
        and old.version == new.version
        and old.mode == new.mode
        and (new.origin == path or new.kind == "link")
    )


def _same_folder(path: str, old: Entry | None, new: Entry | None) -> bool:
    """One that was deleted and is then needed again stays. One moved or restored there does not."""
    if old is None or new is None or not old.kind == new.kind == "folder":
        return False
    return new.origin == path or (new.origin is None and new.mode is None)


def make_plan(overlay: Overlay) -> Plan:
    on_disk, staged = overlay.snapshot.entries, overlay.staged
    changes, settled, respellings = [], [], []
    covered: set[str] = set()
    for path in sorted(staged):
        old, new = on_disk[path], staged[path]
        parent = split(path)[0]
        if parent in covered:
            covered.add(path)
            continue
        if old is None and new is None:
            continue
        if old is not None and new is not None:
            if new.spelling is not None:
                respellings.append((path, new.spelling))
            if old.kind == "folder" and _same_folder(path, old, new):
                continue
            if old.kind != "folder" and _unchanged(path, old, new):
                if old.kind == "file":
                    settled.append(path)
                continue
        covered.add(path)
        target = join(parent, new.spelling) if old is None and new and new.spelling else path
        changes.append(Change(target, _old_tree(overlay, path), _new_tree(overlay, path)))
    manifest = {path: on_disk[path] for path in overlay.relied}
    implied = frozenset(
        parent
        for path, entry in manifest.items()
        if entry is None and manifest.get(parent := split(path)[0], True) is None
    )
    listings = {path: names for path, names in overlay.snapshot.listings.items() if path in staged}
    return Plan(
        changes, manifest, listings, implied, settled, respellings[::-1], summarise(overlay)
    )


def _old_tree(overlay: Overlay, path: str) -> Entry | None:
    entry = overlay.snapshot.entries[path]
    if entry is None or entry.kind != "folder":
        return entry
    names = overlay.snapshot.listing(path)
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
    on_disk, staged = overlay.snapshot.entries, overlay.staged
    moved_away = {new.origin for path, new in staged.items() if new and new.origin != path}
    summary = Summary([], [], [])
    respelled: dict[str, str] = {}
    for path in sorted(staged):
        old, new = on_disk[path], staged[path]
        parent, name = split(path)
        shown = path
        if parent in respelled or (new and new.spelling):
            shown = join(respelled.get(parent, parent), (new and new.spelling) or name)
            respelled[path] = shown
        was_folder = old is not None and old.kind == "folder"
        is_folder = new is not None and new.kind == "folder"
        stays = was_folder and shown == path and _same_folder(path, old, new)
        if old is not None and was_folder and not stays:
            summary.folders_deleted.append((path, old.mode or 0))
        if is_folder and not stays:
            summary.folders_created.append(shown)
        old = None if was_folder or path in moved_away else old
        summary.files += _file_changes(overlay, path, shown, old, None if is_folder else new)
    return summary


def _file_changes(
    overlay: Overlay, path: str, shown: str, old: Entry | None, new: Entry | None
) -> list[FileChange]:
    if new is None:
        return [] if old is None else [FileChange(path, "deleted", old, None)]
    if new.origin is not None and (new.origin != path or shown != path):
        moved = FileChange(shown, "moved", overlay.snapshot.entries[new.origin], new, new.origin)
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


def check_writable(summary: Summary) -> None:
    """At commit and no sooner, since a later edit may still change the mode."""
    locked = [
        file.path
        for file in summary.files
        if (old := file.old) is not None
        and (new := file.new) is not None
        and old.kind == "file"
        and not (old.mode or 0) & 0o222
        and old.mode == new.mode
        and old.version != new.version
    ]
    if locked:
        raise ReadOnlyFile(
            f"{locked[0]!r} has no write permission. Nothing was committed. To change it all "
            "the same, chmod it in the same transaction.",
            paths=locked,
        )

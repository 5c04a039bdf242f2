"""Checks, by content, that all that a transaction relied on still holds."""

from collections.abc import Iterator
from stat import S_IMODE, S_ISDIR

from txcommit.disk.fingerprint import NOTHING, Seen, observe, of_entry, version_in
from txcommit.disk.folders import Folders
from txcommit.errors import Conflict, FileBusy, IoError
from txcommit.fs import Stat
from txcommit.plan import Change, Entry, Plan, join, split

_PATHS_IN_A_MESSAGE = 20
_BUSY_PAUSE_S = 0.005


def conflict(stale: dict[str, str]) -> Conflict:
    """The error for these paths, given what happened to each."""
    told = [f"{path!r} was {what}" for path, what in list(stale.items())[:_PATHS_IN_A_MESSAGE]]
    if len(stale) > len(told):
        told.append(f"and {len(stale) - len(told)} more")
    return Conflict(
        f"Changed since it was read: {', '.join(told)}. Nothing was committed. "
        "Read again, or rebase.",
        paths=stale,
        details={"changes": stale},
    )


def busy(*paths: str) -> FileBusy:
    return FileBusy(
        f"Another program has {paths[0]!r} open for writing. Nothing was committed. "
        "Try again when it has finished.",
        paths=paths,
    )


def what_happened(expected: str, found: str) -> str:
    """In words, between two different fingerprints."""
    if not expected or not found:
        return "created" if found else "deleted"
    if expected[0] != found[0]:
        return "replaced"
    if version_in(expected) == version_in(found):
        return "given another mode"
    return "retargeted" if found[0] == "l" else "modified"


def revalidate(
    folders: Folders, plan: Plan, busy_timeout_s: float
) -> tuple[list[Change], dict[str, Stat]]:
    """The changes to make, and how the paths that they replace looked when they passed."""
    replaced = {change.path for change in plan.changes}
    for change in plan.changes:
        if change.old is not None and change.old.children:
            replaced.update(_paths_in(change.path, change.old))
    stale: dict[str, str] = {}
    stats: dict[str, Stat] = {}
    appeared: set[str] = set()
    patience_s = busy_timeout_s
    for path in sorted(plan.manifest):
        entry = plan.manifest[path]
        if entry is None or entry.kind == "folder":
            if what := _check_folder_or_absence(folders, plan, path, appeared):
                stale[path] = what
            continue
        seen = _look(folders, path, path in replaced)
        while seen.busy and patience_s > 0:
            folders.fs.sleep(_BUSY_PAUSE_S)
            patience_s -= _BUSY_PAUSE_S
            seen = _look(folders, path, True)
        expected = of_entry(entry)
        if seen.fingerprint != expected:
            stale[path] = what_happened(expected, seen.fingerprint)
        elif seen.busy and not stale:
            raise busy(path)
        elif seen.stat is not None:
            stats[path] = seen.stat
    changes = plan.changes
    if appeared:
        changes = [part for change in changes for part in _descend(change, appeared, stale)]
    if stale:
        raise conflict(stale)
    return changes, stats


def _paths_in(path: str, entry: Entry | None) -> Iterator[str]:
    if entry is not None:
        yield path
        for name, child in (entry.children or {}).items():
            yield from _paths_in(join(path, name), child)


def _look(folders: Folders, path: str, writers: bool) -> Seen:
    parent, name = split(path)
    folder = folders.find(parent)
    return NOTHING if folder is None else observe(folders.fs, folder, name, writers=writers)


def _check_folder_or_absence(
    folders: Folders, plan: Plan, path: str, appeared: set[str]
) -> str | None:
    fs, entry = folders.fs, plan.manifest[path]
    parent, name = split(path)
    above = folders.find(parent)
    stat = None if above is None else fs.stat(above, name)
    if stat is None:
        return None if entry is None else "deleted"
    if entry is None:
        if path not in plan.implied or not S_ISDIR(stat.st_mode):
            return "created"
        appeared.add(path)
        return None
    if not S_ISDIR(stat.st_mode):
        return "replaced"
    if path not in plan.listings:
        return None
    if fs.mount(folders.get(parent)) != fs.mount(folders.get(path)):
        raise IoError(
            f"The folder {path!r} is a mount point, which cannot be moved or deleted.",
            paths=[path],
            action="fix_edit",
        )
    if set(fs.list_folder(folders.get(path))) != plan.listings[path]:
        return "given other entries"
    return None if S_IMODE(stat.st_mode) == entry.mode else "given another mode"


def _descend(change: Change, appeared: set[str], stale: dict[str, str]) -> Iterator[Change]:
    """Where somebody has made a folder that we would have made on the way, use theirs."""
    new = change.new
    if change.path not in appeared:
        yield change
    elif new is None or new.kind != "folder" or new.origin is not None:
        stale[change.path] = "created"
    else:
        for name, child in (new.children or {}).items():
            yield from _descend(Change(join(change.path, name), None, child), appeared, stale)

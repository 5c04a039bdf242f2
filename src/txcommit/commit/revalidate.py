"""Checks, by content, that all that a transaction relied on still holds."""

import errno
from collections.abc import Iterator
from stat import S_IMODE, S_ISDIR, S_ISREG

from txcommit.disk.files import GONE, typed
from txcommit.disk.fingerprint import (
    NOTHING,
    Fingerprint,
    Kind,
    Seen,
    observe,
    observe_file,
    of_entry,
    walk_entry,
)
from txcommit.disk.folders import Folders
from txcommit.errors import Conflict, FileBusy, IoError, TxCommitError
from txcommit.fs import Handle, Stat
from txcommit.plan import Change, Plan, Stamp, join, split

_PATHS_IN_A_MESSAGE = 20
_BUSY_PAUSE_S = 0.005
_NO_PLAIN_FILE = GONE | {errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENXIO}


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


def failed_step(error: OSError, doing: str, path: str) -> TxCommitError:
    if error.errno == errno.EEXIST and doing == "replace":
        return conflict({path: "created"})
    return (
        conflict({path: "moved or deleted"}) if error.errno in GONE else typed(error, doing, path)
    )


def what_happened(expected: Fingerprint, found: Fingerprint) -> str:
    """In words, between two different fingerprints."""
    if not expected or not found:
        return "created" if found else "deleted"
    if expected.kind is not found.kind:
        return "replaced"
    if expected.version == found.version:
        return "given another mode"
    return "retargeted" if found.kind is Kind.LINK else "modified"


def revalidate(
    folders: Folders, plan: Plan, busy_timeout_s: float, held: dict[str, Handle] | None = None
) -> tuple[list[Change], dict[str, Stat]]:
    """The changes to make, and how the paths that they replace looked when they passed.

    Files that are replaced stay open in `held`, as far as there are handles to spare.
    """
    replaced = {change.path for change in plan.changes}
    inside: set[str] = set()
    spare_below = 0 if held is None else folders.handle_limit // 4
    for change in plan.changes:
        if change.old is not None and change.old.children:
            inside.update(path for path, _ in walk_entry(change.path, change.old))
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
        if held is not None and spare_below and path in replaced and entry.kind == "file":
            seen = _look_and_hold(folders, path, plan.stamps.get(path), held)
            spare_below *= held.get(path, 0) < spare_below
        else:
            seen = _look(folders, path, path in replaced or path in inside)
        while seen.busy and patience_s > 0:
            folders.fs.sleep(_BUSY_PAUSE_S)
            patience_s -= _BUSY_PAUSE_S
            seen = _look(folders, path, True)
            if held and path in held:  # It may be another file by now.
                folders.fs.close(held.pop(path))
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


def _look_and_hold(
    folders: Folders, path: str, stamp: Stamp | None, held: dict[str, Handle]
) -> Seen:
    fs, (parent, _, name) = folders.fs, path.rpartition("/")
    try:
        file = held[path] = fs.open_file(folders.get(parent), name)
    except OSError as error:
        if error.errno not in _NO_PLAIN_FILE:
            raise
        return _look(folders, path, True)
    stat = fs.fstat(file)
    # A file on another volume may be one that must not be held.
    if not S_ISREG(stat.st_mode) or stat.st_dev != folders.device:
        fs.close(held.pop(path))
        return _look(folders, path, True)
    if stamp is None or stamp[0] != stat.st_ino or stamp[1] != stat.st_ctime_ns:
        return observe_file(fs, file, stat, writers=True)
    # A write can leave the stamp as it was. The step finds that out, as it does a later write.
    return Seen(Fingerprint(Kind.FILE, S_IMODE(stat.st_mode), stamp[2]), stat, fs.has_writer(file))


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

"""Forgets what is staged or known at and under a path, and at the other end of its moves."""

from txcommit.errors import InvalidEdit
from txcommit.plan import join, split
from txcommit.staging.overlay import UNSTAGED, Overlay
from txcommit.staging.tree import NEW_FOLDER, StagedTree


def drop(tree: StagedTree, given: str) -> None:
    overlay = tree.overlay
    path = tree.locate(given, follow=False, lookup=overlay.peek)
    if path not in overlay.staged:
        path = tree.locate(given, follow=True, lookup=overlay.peek)
    dropped = _with_partners(overlay, path)
    for each in dropped:
        overlay.set(each, UNSTAGED)
    for each in sorted(dropped):
        _mend_parents(overlay, each, given)
    origins = {entry.origin for entry in overlay.staged.values() if entry}
    for each in dropped - origins:
        overlay.release(each)


def _with_partners(overlay: Overlay, path: str) -> set[str]:
    """Half a move would lose the file or double it."""
    staged = overlay.staged
    moved_to = {entry.origin: at for at, entry in staged.items() if entry and entry.origin}
    prefix = join(path, "")
    pending = [path, *(each for each in overlay.relied if each.startswith(prefix))]
    dropped: set[str] = set()
    while pending:
        if not (each := pending.pop()) or each in dropped:
            continue
        dropped.add(each)
        pending += [join(each, name) for name in overlay.staged_names(each)]
        if each in moved_to:
            pending.append(moved_to[each])
        entry = staged.get(each)
        if entry is not None and entry.origin is not None:
            at_origin = staged.get(entry.origin)
            # Something written there afresh is an edit of its own.
            if at_origin is None or at_origin.origin is not None:
                pending.append(entry.origin)
    return dropped


def _mend_parents(overlay: Overlay, path: str, given: str) -> None:
    """Bring back the folders of what came back, and take away those made only for what went."""
    on_disk = overlay.snapshot.entries
    came_back = on_disk.get(path) is not None
    while path := split(path)[0]:
        entry = overlay.staged.get(path, UNSTAGED)
        if entry is UNSTAGED:
            continue
        if not came_back:
            if entry == NEW_FOLDER and on_disk[path] is None and not overlay.staged_names(path):
                overlay.set(path, UNSTAGED)
        elif entry is None:
            overlay.set(path, UNSTAGED)
        elif entry.kind != "folder" or entry.origin not in (None, path):
            raise InvalidEdit(
                f"Cannot drop {given!r} alone, because {path!r} is replaced. Drop that instead.",
                paths=[given, path],
            )

"""Forgets what is staged or known at and under a path, and at the other end of its moves."""

from msgspec import structs

from txcommit.errors import InvalidEdit
from txcommit.plan import join
from txcommit.staging.overlay import UNSTAGED, Overlay
from txcommit.staging.paths import parents
from txcommit.staging.planning import is_same_folder
from txcommit.staging.tree import StagedTree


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
    # Deepest first, so that a folder is released once nothing under it is relied on.
    for each in sorted(dropped, reverse=True):
        if each not in overlay.moved_to:
            overlay.release(each)


def _with_partners(overlay: Overlay, path: str) -> set[str]:
    """Half a move would lose the file or double it."""
    staged = overlay.staged
    pending = [path, *overlay.relied_under(path)]
    dropped: set[str] = set()
    while pending:
        if not (each := pending.pop()) or each in dropped:
            continue
        dropped.add(each)
        pending += [join(each, name) for name in overlay.staged_names(each)]
        pending += overlay.moved_to.get(each, ())
        entry = staged.get(each)
        if entry is not None and entry.origin is not None:
            at_origin = staged.get(entry.origin)
            # Something written there afresh is an edit of its own.
            if at_origin is None or at_origin.origin is not None:
                pending.append(entry.origin)
    return dropped


def _mend_parents(overlay: Overlay, path: str, given: str) -> None:
    """Bring back the folders of what came back, and take away those made only for what went."""
    on_disk = overlay.baseline.entries
    came_back = on_disk.get(path) is not None
    for folder in parents(path):
        entry = overlay.staged.get(folder, UNSTAGED)
        if entry is UNSTAGED:
            continue
        original = on_disk[folder]
        if not came_back:
            is_new = entry and entry.kind == "folder" and entry.origin is None and original is None
            if is_new and not overlay.has_staged_names(folder):
                overlay.set(folder, UNSTAGED)
        elif entry is None:
            overlay.set(folder, UNSTAGED)
        elif original is not None and is_same_folder(overlay, folder):
            # It holds something that is not staged now, so it can no longer pass for a new folder.
            overlay.set(folder, structs.replace(original, spelling=entry.spelling))
        else:
            raise InvalidEdit(
                f"Cannot drop {given!r} alone, because {folder!r} is replaced. Drop that instead.",
                paths=[given, folder],
            )

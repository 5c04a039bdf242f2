"""Unfinished commits of other workspaces that lie above a commit's paths, or in what it removes."""

from contextlib import suppress

from txcommit.commit.location import is_unfinished
from txcommit.commit.mark import may_have_a_store
from txcommit.commit.project import Project
from txcommit.disk.ancestors import ancestors_of
from txcommit.disk.files import Closing
from txcommit.disk.fingerprint import walk_entry
from txcommit.disk.folders import Folders
from txcommit.errors import RecoveryPending, TxCommitError
from txcommit.fs import FileSystem
from txcommit.plan import Plan

_PAUSE_S = 0.01


def _is_unfinished(fs: FileSystem, root: str, state_dir: str) -> bool:
    """Takes no lock and writes nothing. A damaged record blocks only its own workspace."""
    ignored = PermissionError, FileNotFoundError, NotADirectoryError, TxCommitError
    with suppress(*ignored), Closing(fs, fs.open_path(root)) as folder:
        return is_unfinished(fs, Project(fs, root, state_dir, None).locate(folder).store)
    return False


def check_overlaps(
    folders: Folders, above: tuple[str, ...], plan: Plan, state_dir: str, patience_s: float
) -> None:
    fs = folders.fs
    inside = ancestors_of([*(change.path for change in plan.changes), *dict(plan.respellings)])
    for change in plan.changes:
        if change.old is not None and change.old.kind == "folder":
            found = walk_entry(change.path, change.old)
            inside.update((path, None) for path, entry in found if entry.kind == "folder")
    for root in [*map(folders.absolute, filter(None, inside)), *above]:
        while may_have_a_store(fs, root) and _is_unfinished(fs, root, state_dir):
            if patience_s <= 0:
                raise RecoveryPending(
                    f"The overlapping workspace {root!r} has an unfinished commit. Open that "
                    "workspace to recover it, then try again.",
                    action="recover",
                )
            fs.sleep(_PAUSE_S)  # Its process may be alive, and about to finish.
            patience_s -= _PAUSE_S

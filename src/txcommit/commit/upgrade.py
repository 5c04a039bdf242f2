"""Finds the history of the first release, which went by a workspace's path.

It lay in `<state>/history/<hash of the path>/`. A project takes it over when it is registered.
"""

from txcommit.commit.location import path_id
from txcommit.commit.mark import HISTORY, checkout_ns
from txcommit.disk.files import is_there, list_path
from txcommit.disk.identity import keeps_identities
from txcommit.fs import FileSystem, Handle
from txcommit.history.store import History
from txcommit.models import HistoryLimits


def history_by_path(
    fs: FileSystem,
    state_dir: str,
    root: Handle,
    path: str,
    limits: HistoryLimits | None,
    *,
    has_store: bool,
) -> History | None:
    """A folder that has a store may have been renamed, so all histories are searched for it."""
    top = f"{state_dir}/{HISTORY}"
    if not is_there(fs, top):
        return None
    identity, lasting = fs.identity(root), keeps_identities(fs, root)
    for name in [path_id(path), *(list_path(fs, top) if has_store and lasting else ())]:
        history = History(fs, f"{top}/{name}", limits, lambda it: it == identity or not lasting)
        index = history.index()
        # A fresh clone into the same folder is newer than all of it.
        if not has_store and index.packs and checkout_ns(fs, root) > index.packs[-1].sequence:
            continue
        if any(each[1] for each in history.headings([*index.pending, *reversed(index.packs)])):
            return history
    return None

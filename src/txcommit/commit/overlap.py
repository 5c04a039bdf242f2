"""Unfinished commits of other workspaces that lie above a commit's paths."""

from collections.abc import Iterable
from contextlib import suppress

from txcommit.commit.store import CONTROL, Control
from txcommit.disk.files import folders_above
from txcommit.disk.folders import Folders
from txcommit.errors import RecoveryPending, TxCommitError
from txcommit.fs import FileSystem
from txcommit.plan import split

_PAUSE_S = 0.01


def is_unfinished(fs: FileSystem, root: str) -> bool:
    """Takes no lock and writes nothing. A record that cannot be read blocks only its own."""
    path = f"{root.rstrip('/')}/{CONTROL}"
    if not fs.exists(path):
        return False
    with suppress(OSError, TxCommitError), Control(fs, path) as control:
        ledger = control.read_ledger()
        return ledger is not None and ledger.unfinished is not None
    return False


def check_overlaps(folders: Folders, paths: Iterable[str], patience_s: float) -> None:
    fs = folders.fs
    inside: set[str] = set()
    for path in paths:
        while (path := split(path)[0]) and path not in inside:
            inside.add(path)
    for root in [*map(folders.absolute, sorted(inside)), *folders_above(folders.root_path)]:
        while is_unfinished(fs, root):
            if patience_s <= 0:
                raise RecoveryPending(
                    f"The overlapping workspace {root!r} has an unfinished commit. Nothing was "
                    "committed. Open that workspace to recover it, then try again.",
                    action="recover",
                )
            fs.sleep(_PAUSE_S)  # Its process may be alive, and about to finish.
            patience_s -= _PAUSE_S

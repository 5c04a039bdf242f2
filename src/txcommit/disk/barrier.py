"""Every wait for the disk, by name. Each member says what a crash could do without it."""

import enum
from collections.abc import Iterable

from txcommit.fs import FileSystem, Handle


class Barrier(enum.Enum):
    # A commit.
    CLAIM = "leave a slot in the user's folders that no record, or no save's marker, leads to"
    PREPARE = "keep a replacement, and lose its content or the record that takes it back"
    APPLY = "keep the commit mark, and lose a replacement"
    END = "deny an outcome that was reported"
    CLEAN_UP = "bring back a slot, a spare or a save's store that no record names any more"
    UNCHANGED = "lose bytes that were already right, but that their writer never synced"
    # Its routes.
    BACKUP = "keep an overwrite or a rename, and lose the only way back from it"
    IN_PLACE = "keep the end mark, and leave a file half written"
    DRAIN = "lose the files of a folder that is moved one file at a time"
    # A rollback.
    UNDOING = "let recovery finish a commit that is half rolled back"
    CAPTURE = "keep an overwrite, and lose the bytes that it covered"
    ROLL_BACK = "bring back a step after the commit was reported undone"
    PRESERVE = "lose bytes that were set aside, or put them back among the slots"
    # Recovery.
    LAST_FRAME = "take back a frame that recovery has acted on"
    RECOVER = "take back what a dead process did, after recovery has relied on it"
    GAP = "bring back a pack that says a commit happened, which nothing shows"
    # Snapshots.
    SNAPSHOT = "keep a pack's name, and lose its content or a pack that it refers to"
    SNAPSHOT_NAME = "lose a snapshot that was reported"
    PRUNE = "lose contents that a snapshot needs, or bring one back without them"
    # The store and the project.
    NEW_JOURNAL = "keep a journal's name, and lose its content, its keys or its slots"
    JOURNAL_NAME = "bring back the previous journal, or none"
    SLOT_FOLDER = "take away the slots' folder, with originals in it"
    REGISTER = "cut a project off from its journal, keys or history"


def barrier(fs: FileSystem, why: Barrier, handles: Iterable[Handle] | Handle) -> None:
    """Secure these files and folders, and close them. Of a lone handle, secure only the data."""
    if isinstance(handles, int):
        fs.sync_data(handles)
    else:
        fs.sync(handles)

"""Where a workspace's records are, and a look at its journal that takes no lock."""

import os
from contextlib import suppress

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from txcommit.commit.mark import IN_TREE
from txcommit.commit.store import Store
from txcommit.errors import TxCommitError
from txcommit.fs import FileSystem
from txcommit.history.store import History
from txcommit.journal.file import Image
from txcommit.journal.keys import KeyLog
from txcommit.journal.ledger import Ledger


class Location(Struct, frozen=True):
    """The store need not exist yet. A `save` has a store and nothing else."""

    store: str
    history: History | None = None
    keys: KeyLog | None = None
    folder: str = ""
    """The project's, in the state directory."""
    id: str = ""
    has_store: bool = False
    registered: bool = True
    lost: bool = False
    """It had a journal, and nothing is left that knows its keys."""
    crashed_origin: str = ""
    """The store of the project that this is a copy of, if that was in the middle of a commit."""

    @property
    def exposed(self) -> bool:
        """Whether `git clean` would take the store."""
        return self.store.endswith(f"/{IN_TREE}")


def path_id(path: str) -> str:
    return xxh3_64_hexdigest(os.fsencode(path))


def peek(fs: FileSystem, store: str, known: Image | None = None) -> Ledger | None:
    """None for a journal that is missing, damaged or another user's. A disk error is raised."""
    missing = FileNotFoundError, NotADirectoryError
    with suppress(*missing, PermissionError, TxCommitError), Store(fs, store) as found:
        return found.read(known)
    return None


def is_unfinished(fs: FileSystem, store: str) -> bool:
    ledger = peek(fs, store)
    return ledger is not None and ledger.unfinished is not None

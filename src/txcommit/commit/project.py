"""Which project a folder is, and where its store, keys and history are. Nothing here writes.

    <state>/projects/<id>/mark      a copy of the `mark`, written once all else is durable
                          key-log   see `journal.keys`
                          history/  see `history.store`
                          spare     see `spare`
                          store/    see `store`
    <state>/folders/<identity>      the id, for a folder that loses its mark or can hold none

Slots must be on the workspace's mount. Where the state directory is not, the store is
`.git/txcommit` or `.hg/txcommit`, or failing those `.txcommit`. A folder that has neither a mark
nor a lasting identity is known by the id of the journal in it.
"""

import os
import re
from contextlib import suppress

from msgspec import structs

from txcommit.commit.location import Location, is_unfinished, path_id, peek
from txcommit.commit.mark import (
    HISTORY,
    IN_TREE,
    INSIDE,
    MARK,
    NO_ID,
    PROJECTS,
    STORE,
    Mark,
    Origin,
    checkout_ns,
    decode_mark,
    is_for,
    recorded_mark,
    registered_mark,
)
from txcommit.commit.store import Store
from txcommit.commit.upgrade import history_by_path
from txcommit.disk.files import is_there, read_path, split_absolute, stat_path
from txcommit.disk.identity import identify, keeps_identities
from txcommit.errors import IoError
from txcommit.fs import FileSystem, Handle
from txcommit.history.store import History
from txcommit.journal.file import JOURNAL
from txcommit.journal.keys import KeyLog
from txcommit.models import HistoryLimits

FOLDERS = "folders"


class Project:
    def __init__(
        self, fs: FileSystem, root: str, state_dir: str, limits: HistoryLimits | None
    ) -> None:
        self.fs = fs
        self.root = root
        self.state_dir = state_dir
        self.prefix = root.rstrip("/") + "/"
        self._limits = limits
        self._known: tuple[object, Location] | None = None

    def locate(self, root: Handle) -> Location:
        """A host that has been here before only tests what it knows."""
        fs, known = self.fs, self._known
        data = fs.read_mark(self.root)
        signs = data, fs.identity(root), checkout_ns(fs, root)
        if known is not None and known[0] == signs:
            location = known[1]
            if fs.exists(f"{location.folder}/{MARK}") and fs.exists(location.store):
                return location
        mark, origin = self.identify(root, found := decode_mark(data))
        location = self._location(root, mark, found)
        if origin is not None and not location.registered:
            location = self._as_a_copy(location, origin)
        # An id that comes from the journal can change with no sign on the folder.
        if location.registered and mark is not None:
            self._known = signs, location
        return location

    def identify(self, root: Handle, found: Mark | None) -> tuple[Mark | None, Origin | None]:
        """Given the mark on the folder: its own mark, and the project that it may be a copy of."""
        fs = self.fs
        mark = found if found and is_for(fs, found, root, self.root) else self._remembered(root)
        if mark is not None and self._is_same_checkout(root, mark):
            return mark, mark.origin
        source = found
        if mark is not None:
            # Unless a clone has packed its references, this may be a first `git init` after all.
            refilled = mark.checkout_ns or fs.exists(f"{self.prefix}.git/packed-refs")
            source = None if refilled else mark
        if source is None:
            return None, None
        return None, source.origin or Origin(source.id, source.store, fs.fstat(root).st_ctime_ns)

    def pointer(self, root: Handle) -> str | None:
        """The file that holds the folder's id. None where a later folder could pass for it."""
        fs = self.fs
        lasting = keeps_identities(fs, root)
        if lasting and (fs.birth_ns(root, ".") or fs.read_mark(self.root) is None):
            return f"{self.state_dir}/{FOLDERS}/{path_id(fs.identity(root))}"
        return None

    def _remembered(self, root: Handle) -> Mark | None:
        """`cp -a` onto a folder overwrites its mark, and other tools strip it."""
        project_id = os.fsdecode(
            read_path(self.fs, pointer) if (pointer := self.pointer(root)) else b""
        )
        if not re.fullmatch("[0-9a-f]{16}", project_id):
            return None
        mark = recorded_mark(self.fs, self.folder(project_id))
        if mark is None:  # It has not yet been registered.
            return self.current(root, self.blank(root, project_id), "")
        return mark if is_for(self.fs, mark, root, self.root) else None

    def _is_same_checkout(self, root: Handle, mark: Mark) -> bool:
        """`git init` and `rm -rf .git` leave older files. A folder that is refilled has none."""
        fs, made_ns = self.fs, checkout_ns(self.fs, root)
        if made_ns == mark.checkout_ns:
            return True
        before_ns = History(fs, f"{self.folder(mark.id)}/{HISTORY}", None).used_ns() or made_ns - 1
        # One that has been wiped, `.git` and all, is what a rewind is for.
        births = [fs.birth_ns(root, name) for name in fs.list_folder(root)]
        return before_ns < 0 or not births or any(0 < birth_ns <= before_ns for birth_ns in births)

    def folder(self, project_id: str) -> str:
        return f"{self.state_dir}/{PROJECTS}/{project_id}"

    def blank(self, root: Handle, project_id: str) -> Mark:
        return Mark(project_id, identify(self.fs, root, self.root), 0, b"")

    def current(self, root: Handle, mark: Mark, store: str) -> Mark:
        """The mark as it should be for this folder and store."""
        fs, inside = self.fs, store.removeprefix(self.prefix)
        return structs.replace(
            mark,
            folder=identify(fs, root, self.root),
            checkout_ns=checkout_ns(fs, root),
            store=os.fsencode(inside if inside in INSIDE else store),
            origin=None,
        )

    def named_store(self, root: Handle, mark: Mark) -> str:
        """Empty if there is none, or it was left behind when the folder was given to this user."""
        fs, store = self.fs, os.fsdecode(mark.store)
        if store in INSIDE:
            return self.prefix + store
        theirs = store and not store.startswith(f"{self.state_dir}/")
        if theirs and fs.fstat(root).st_uid == fs.user() and fs.exists(store):
            return store if is_there(fs, store) else ""
        return store

    def _stores(self, root: Handle, mark: Mark | None) -> list[str]:
        """Those that exist. Hosts that cannot see each other's state directories make two."""
        fs, places = self.fs, [self.prefix + name for name in INSIDE]
        if mark is not None:
            places = [self.named_store(root, mark), *places, f"{self.folder(mark.id)}/{STORE}"]
        # One in a state directory that this user may not enter is not absent.
        found = [
            path
            for path in dict.fromkeys(places)
            if path and is_there(fs, path, if_hidden=path.endswith(STORE))
        ]
        if len(found) > 1:
            found.sort(key=lambda path: not is_unfinished(fs, path))
        return found

    def id_of_journal(self, store: str) -> str:
        if ledger := peek(self.fs, store):
            with Store(self.fs, store) as opened:
                if not opened.is_foreign(ledger):
                    return ledger.checkpoint.journal_id
        return NO_ID

    def _location(self, root: Handle, mark: Mark | None, on_folder: Mark | None) -> Location:
        fs, stores = self.fs, self._stores(root, mark)
        store = (
            stores[0]
            if stores
            else (mark and self.named_store(root, mark)) or self.prefix + IN_TREE
        )
        project_id = mark.id if mark else self.id_of_journal(store)
        folder = self.folder(project_id)
        recorded = registered_mark(fs, folder)
        current = self.current(root, mark or self.blank(root, project_id), store)
        registered = bool(stores) and recorded == current
        registered &= on_folder == current or not current.is_on_folder
        history = History(fs, f"{folder}/{HISTORY}", self._limits)
        if recorded is None:
            state, limits, has_store = self.state_dir, self._limits, bool(stores)
            history = (
                history_by_path(fs, state, root, self.root, limits, has_store=has_store) or history
            )
        elif mark is not None and mark.state_token != recorded.state_token:
            history.last_gap = mark.state_token
        lost = bool(mark and mark.store) and not stores and recorded is None
        keys = KeyLog(fs, folder)
        return Location(store, history, keys, folder, project_id, bool(stores), registered, lost)

    def _as_a_copy(self, location: Location, origin: Origin) -> Location:
        """Its files may hold whatever its origin had committed, or begun to, when it was made."""
        fs, store = self.fs, os.fsdecode(origin.store)
        in_state = store.endswith(STORE)
        folder = split_absolute(store)[0] if in_state else self.folder(origin.id)
        inherited, crashed = b"", False
        with suppress(PermissionError, IoError):  # Another user's.
            later = History(fs, f"{folder}/{HISTORY}", None).keyed(origin.copied_ns)
            inherited = KeyLog(fs, folder).without(later)
        if in_state and not location.has_store and is_unfinished(fs, store):
            journal = stat_path(fs, f"{store}/{JOURNAL}")
            crashed = journal is not None and journal.st_mtime_ns <= origin.copied_ns
        keys = KeyLog(fs, location.folder, inherited)
        return structs.replace(location, keys=keys, crashed_origin=store if crashed else "")

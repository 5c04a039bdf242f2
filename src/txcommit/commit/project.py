"""Which project a folder is, and where its store, keys and history are.

A project's id is in its `mark`. Where a volume takes no marks, the id comes from the folder's
identity, or else from the journal.

    <state>/projects/<id>/mark      a copy of the mark, written once all else is durable
                          key-log   see `journal.keys`
                          history/  see `history.store`
                          spare     see `spare`
                          store/    see `store`

Slots must be on the workspace's mount. Where the state directory is not, the store is
`.git/txcommit` or `.hg/txcommit`, or failing those `.txcommit`.
"""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from stat import S_ISDIR

from msgspec import Struct, structs
from xxhash import xxh3_64_hexdigest

from txcommit.commit.mark import (
    CHECKOUTS,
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
    has_older_files,
    judge_mark,
    recorded_mark,
    write_mark,
)
from txcommit.commit.store import PRESERVED, LockedStore, Store
from txcommit.disk.ancestors import private_ancestors
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import (
    Closing,
    copy_tree,
    handles_under,
    is_there,
    list_path,
    open_private_folder,
    open_private_path,
    remove_tree,
    split_absolute,
    state_errors,
    write_private,
)
from txcommit.disk.identity import identify, keeps_identities
from txcommit.disk.lock import Locked
from txcommit.errors import IoError, TxCommitError
from txcommit.fs import FileSystem, Handle
from txcommit.history.store import History
from txcommit.journal.file import JOURNAL, Image
from txcommit.journal.keys import KeyLog
from txcommit.journal.ledger import Ledger
from txcommit.journal.records import seal
from txcommit.models import HistoryLimits

_NO_MARKS = frozenset({errno.ENOTSUP, errno.ENOSYS, errno.EINVAL, errno.EPERM, errno.EACCES})


class Location(Struct, frozen=True):
    """Where a workspace's records are, or will be."""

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
    """Without the lock. None also for a record that cannot be read."""
    with suppress(OSError, TxCommitError), Store(fs, store) as found:
        return found.read(known)
    return None


def _is_beside(fs: FileSystem, state_dir: str, root: Handle, owner: int) -> bool:
    """Whether slots can lie in the state directory. Root's must not lie in another user's."""
    with Closing(fs, open_private_path(fs, state_dir)) as state:
        trusted = fs.user() != 0 or fs.fstat(state).st_uid == owner
        return trusted and fs.mount(state) == fs.mount(root)


class Project:
    def __init__(
        self,
        fs: FileSystem,
        root: str,
        state_dir: str,
        limits: HistoryLimits | None,
        on_registered: Callable[[], object] = int,
    ) -> None:
        self._on_registered = on_registered
        self._fs = fs
        self._root = root
        self._prefix = root.rstrip("/") + "/"
        self._state = state_dir
        self._limits = limits
        self._known: tuple[object, Location] | None = None

    def locate(self, root: Handle) -> Location:
        """Changes nothing. A host that has been here before only tests what it knows."""
        fs, known = self._fs, self._known
        signs = fs.read_mark(self._root), fs.identity(root), checkout_ns(fs, root)
        if known is not None and known[0] == signs:
            location = known[1]
            if fs.exists(f"{location.folder}/{MARK}") and fs.exists(location.store):
                return location
        mark, origin = judge_mark(fs, root, self._root)
        stores = self._stores(mark)
        project_id = mark.id if mark else self._unmarked_id(root, stores)
        location = self._location(root, project_id, mark, stores)
        if origin is not None and not location.registered:
            location = self._as_a_copy(location, origin)
        # An id that comes from the journal can change with no sign on the folder.
        if location.registered and (mark or keeps_identities(fs, root)):
            self._known = signs, location
        return location

    def _absolute(self, mark: Mark) -> str:
        store = os.fsdecode(mark.store)
        return self._prefix + store if store in INSIDE else store

    def _stores(self, mark: Mark | None) -> list[str]:
        """Those that exist. Hosts that cannot see each other's state directories make two."""
        places = [self._prefix + name for name in INSIDE]
        if mark is not None:
            places = [self._absolute(mark), *places, f"{self._folder(mark.id)}/{STORE}"]
        found = [path for path in dict.fromkeys(places) if path and self._is_store(path)]
        if len(found) > 1:
            found.sort(key=lambda path: not ((it := peek(self._fs, path)) and it.unfinished))
        return found

    def _is_store(self, path: str) -> bool:
        """One in a state directory that this user may not enter is not absent."""
        return is_there(self._fs, path, if_hidden=path.endswith(STORE))

    def _unmarked_id(self, root: Handle, stores: list[str]) -> str:
        fs = self._fs
        if keeps_identities(fs, root):
            folder = f"{fs.identity(root)} {fs.birth_ns(root, '.')}"
            made_ns = checkout_ns(fs, root)
            now, before = path_id(f"{folder} {made_ns}"), path_id(f"{folder} 0")
            known = [each for each in (now, before) if is_there(fs, self._folder(each))]
            return before if known == [before] and has_older_files(fs, root, made_ns) else now
        with suppress(IndexError, OSError, TxCommitError), Store(fs, stores[0]) as store:
            if (ledger := store.read()) and not store.is_foreign(ledger):
                return ledger.checkpoint.journal_id
        return NO_ID

    def _folder(self, project_id: str) -> str:
        return f"{self._state}/{PROJECTS}/{project_id}"

    def _location(
        self, root: Handle, project_id: str, mark: Mark | None, stores: list[str]
    ) -> Location:
        fs, folder = self._fs, self._folder(project_id)
        recorded = recorded_mark(fs, folder)
        former = self._absolute(mark) if mark else ""
        store = stores[0] if stores else former or self._prefix + IN_TREE
        current = self._mark(root, project_id, store, mark)
        registered = bool(stores) and recorded == current and mark in (None, current)
        history = History(fs, f"{folder}/{HISTORY}", self._limits)
        if recorded is None:
            history = self._history_by_path(root, stores) or history
        elif mark is not None and mark.turn != recorded.turn:
            history.last_gap = mark.turn
        lost = bool(mark and mark.store) and not stores and recorded is None
        keys = KeyLog(fs, folder)
        return Location(store, history, keys, folder, project_id, bool(stores), registered, lost)

    def _as_a_copy(self, location: Location, origin: Origin) -> Location:
        """Its files may hold whatever its origin had committed, or begun to, when it was made."""
        fs, store = self._fs, os.fsdecode(origin.store)
        in_state = store.endswith(STORE)
        folder = split_absolute(store)[0] if in_state else self._folder(origin.id)
        inherited, crashed = b"", False
        with suppress(PermissionError, IoError):  # Another user's.
            later = History(fs, f"{folder}/{HISTORY}", None).keyed(origin.copied_ns)
            inherited = KeyLog(fs, folder).without(later)
        if in_state and not location.has_store and (it := peek(fs, store)) and it.unfinished:
            with Closing(fs, fs.open_path(store)) as opened:
                journal = fs.stat(opened, JOURNAL)
            crashed = journal is not None and journal.st_mtime_ns <= origin.copied_ns
        keys = KeyLog(fs, location.folder, inherited)
        return structs.replace(location, keys=keys, crashed_origin=store if crashed else "")

    def _mark(self, root: Handle, project_id: str, store: str, like: Mark | None) -> Mark:
        fs, inside = self._fs, store.removeprefix(self._prefix)
        name = os.fsencode(inside if inside in INSIDE else store)
        folder = identify(fs, root, self._root)
        return Mark(project_id, folder, checkout_ns(fs, root), name, like.turn if like else NO_ID)

    def _history_by_path(self, root: Handle, stores: list[str]) -> History | None:
        """The first release named a history after the path, which the project may have left."""
        fs, top = self._fs, f"{self._state}/{HISTORY}"
        if not is_there(fs, top):
            return None
        lasting = keeps_identities(fs, root)
        is_ours = partial(_is_same_inode, fs.identity(root), lasting)
        for name in [path_id(self._root), *(list_path(fs, top) if stores and lasting else ())]:
            history = History(fs, f"{top}/{name}", self._limits, is_ours)
            index = history.index()
            if any(each[1] for each in history.headings([*index.pending, *reversed(index.packs)])):
                return history
        return None

    def place(self, locked: Locked, location: Location) -> Location:
        """Choose where a project that has no store gets one."""
        if location.has_store:
            return location
        store = self._best_store(locked.root, self._claim(locked.root, location))
        if location.crashed_origin:
            self._copy_store(location.crashed_origin, store)
        return structs.replace(self.locate(locked.root), store=store)

    def _copy_store(self, source: str, target: str) -> None:
        """As if it had come with the copy, where it is foreign and waits to be resolved."""
        fs, (above, name) = self._fs, split_absolute(target)
        with (
            Closing(fs, fs.open_path(source)) as store,
            Closing(fs, open_private_path(fs, above)) as parent,
        ):
            remove_tree(fs, parent, draft := f"{name}-preserved-copy")
            with Closing(fs, open_private_folder(fs, parent, draft)) as copy:
                for each in sorted(set(fs.list_folder(store)) - {PRESERVED}):
                    copy_tree(fs, store, each, copy, each, exact=True)
            barrier(fs, Barrier.NEW_JOURNAL, handles_under(fs, parent, draft))
            fs.replace(parent, draft, parent, name)

    def _claim(self, root: Handle, location: Location) -> Mark | None:
        """The folder's mark, which is made if need be. None where it takes none."""
        fs = self._fs
        mark, origin = judge_mark(fs, root, self._root)
        if mark is not None:
            return mark
        project_id = location.id if is_there(fs, location.folder) else fs.token()
        try:
            write_mark(
                fs, root, structs.replace(self._mark(root, project_id, "", None), origin=origin)
            )
        except OSError as error:
            if error.errno not in _NO_MARKS:
                raise
        return judge_mark(fs, root, self._root)[0]

    def _best_store(self, root: Handle, mark: Mark | None) -> str:
        fs = self._fs
        # Without a mark, a host with another state directory could not find the store there.
        if mark and not self._state.startswith(self._prefix):
            with state_errors(self._state):
                if _is_beside(fs, self._state, root, fs.fstat(root).st_uid):
                    return f"{self._folder(mark.id)}/{STORE}"
        for name, store in zip(CHECKOUTS, INSIDE[1:], strict=True):
            if (stat := fs.stat(root, name)) and S_ISDIR(stat.st_mode):
                with suppress(PermissionError), Closing(fs, fs.open_folder(root, name)) as folder:
                    if fs.may_write(folder) and fs.mount(folder) == fs.mount(root):
                        return self._prefix + store
        return self._prefix + IN_TREE

    def register(self, locked: Locked, location: Location, store: LockedStore) -> Location:
        """Tie the project to its clean store, durably. Each part can be done again."""
        fs, root = self._fs, locked.root
        mark = self._claim(root, location)
        project_id = mark.id if mark else self._unmarked_id(root, [store.path])
        path = self._folder(project_id)
        with state_errors(self._state), Closing(fs, open_private_path(fs, path)) as folder:
            self._take_over(location, store, folder, path)
            if mark is not None:
                if (recorded := recorded_mark(fs, path)) is None or recorded.turn != mark.turn:
                    mark = structs.replace(mark, turn=fs.token())
                if location.exposed and self._absolute(mark) != store.path:
                    self._move_out(root, mark, store)
                self._write_mark(root, mark, store.path)
            with suppress(FileNotFoundError):
                fs.remove(folder, MARK)
            write_private(fs, folder, MARK, *seal(self._mark(root, project_id, store.path, mark)))
            barrier(fs, Barrier.REGISTER, (fs.open_file(folder, name) for name in [MARK]))
        with suppress(OSError):
            self._on_registered()
        return self.locate(root)

    def _take_over(self, old: Location, store: LockedStore, folder: Handle, path: str) -> None:
        """Fill the project's folder with the keys and the history that it had before."""
        fs, ledger, history = self._fs, store.journal.ledger, old.history
        assert history is not None and old.keys is not None
        log = old.keys.moved_to(path)
        keys: list[bytes] = []
        if recorded_mark(fs, path) is None:
            moved_out = [each.receipt.key or b"" for it in store.receipts(ledger) for each in it]
            keys = [*history.keyed(), *moved_out, *ledger.keys]
        with Closing(fs, open_private_folder(fs, folder, HISTORY)) as packs:

            def handles() -> Iterator[Handle]:
                yield log.add(keys, None)
                if history.last_gap:
                    history.write_last_gap(packs)
                    yield fs.open_folder(packs, ".")
                yield from private_ancestors(fs, f"{path}/{HISTORY}")

            barrier(fs, Barrier.REGISTER, handles())
            if history.path.startswith(f"{self._state}/{HISTORY}/"):
                history.move_to(packs)
                barrier(fs, Barrier.REGISTER, [fs.open_folder(packs, ".")])

    def _move_out(self, root: Handle, mark: Mark, store: LockedStore) -> None:
        """The first release kept every store in `.txcommit`."""
        fs, target = self._fs, self._best_store(root, mark)
        if is_there(fs, target):
            return
        self._write_mark(root, mark, target)
        above, name = split_absolute(target)
        with Closing(fs, fs.open_path(above)) as folder:
            try:
                fs.rename(root, IN_TREE, folder, name)
            except OSError as error:
                if error.errno != errno.EXDEV:  # It is in a lower layer of overlayfs.
                    raise
            else:
                store.path = target

    def _write_mark(self, root: Handle, mark: Mark, store: str) -> None:
        write_mark(self._fs, root, self._mark(root, mark.id, store, mark))
        barrier(self._fs, Barrier.REGISTER, [self._fs.open_folder(root, ".")])


def _is_same_inode(identity: str, lasting: bool, recorded: str) -> bool:
    return recorded == identity or not lasting

"""Gives a project its id and its store, under the lock. A crash can repeat any part of it."""

import errno
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from stat import S_ISDIR

from msgspec import structs

from txcommit.commit.location import Location
from txcommit.commit.mark import (
    CHECKOUTS,
    HISTORY,
    IN_TREE,
    INSIDE,
    MARK,
    STORE,
    Mark,
    decode_mark,
    recorded_mark,
    registered_mark,
    write_mark,
)
from txcommit.commit.project import Project
from txcommit.commit.store import PRESERVED, LockedStore
from txcommit.disk.ancestors import private_ancestors
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import (
    Closing,
    copy_tree,
    handles_under,
    is_there,
    open_private_folder,
    open_private_path,
    read_path,
    remove_tree,
    split_absolute,
    state_errors,
    write_private,
)
from txcommit.disk.lock import Locked
from txcommit.fs import Handle
from txcommit.history.store import History, LockedHistory
from txcommit.journal.records import seal

_NO_MARKS = frozenset({errno.ENOTSUP, errno.ENOSYS, errno.EINVAL, errno.EPERM, errno.EACCES})


class Registry:
    """The `Locator` of a workspace."""

    def __init__(self, project: Project, on_registered: Callable[[], object]) -> None:
        self._project = project
        self._fs = project.fs
        self._on_registered = on_registered

    def locate(self, root: Handle) -> Location:
        return self._project.locate(root)

    def place(self, locked: Locked, location: Location) -> Location:
        if location.has_store:
            return location
        store = self._best_store(locked.root, self._ensure_mark(locked, location))
        if location.crashed_origin:
            self._copy_store(location.crashed_origin, store)
        return structs.replace(self.locate(locked.root), store=store)

    def register(self, locked: Locked, location: Location, store: LockedStore) -> Location:
        fs, project, root = self._fs, self._project, locked.root
        mark = self._ensure_mark(locked, location)
        mark = mark or project.blank(root, project.id_of_journal(store.path))
        path = project.folder(mark.id)
        with state_errors(project.state_dir), Closing(fs, open_private_path(fs, path)) as folder:
            recorded = registered_mark(fs, path)
            self._take_over(locked, location, store, path, first=recorded is None)
            if mark.is_on_folder:
                if recorded is None or recorded.state_token != mark.state_token:
                    mark = structs.replace(mark, state_token=fs.token())
                self._bring_store_home(root, mark, store)
            mark = self._publish(root, project.current(root, mark, store.path))
            self._record(folder, mark)
        with suppress(OSError):
            self._on_registered()
        return self.locate(root)

    def _record(self, folder: Handle, mark: Mark) -> None:
        remove_tree(self._fs, folder, MARK)
        write_private(self._fs, folder, MARK, *seal(mark))
        barrier(self._fs, Barrier.REGISTER, handles_under(self._fs, folder, MARK))

    def name(self, locked: Locked, location: Location) -> Location | None:
        """For a snapshot, which leaves the folder unmarked if its identity lasts."""
        fs, project, root = self._fs, self._project, locked.root
        recorded = recorded_mark(fs, location.folder)
        if recorded is not None and (
            recorded.store or recorded == self._unregistered(root, recorded)
        ):
            return location
        mark = self._ensure_mark(locked, location, on_folder=project.pointer(root) is None)
        if mark is None:
            return None
        path = project.folder(mark.id)
        with state_errors(project.state_dir), Closing(fs, open_private_path(fs, path)) as folder:
            self._record(folder, self._publish(root, self._unregistered(root, mark)))
        with suppress(OSError):
            self._on_registered()
        return self.locate(root)

    def _unregistered(self, root: Handle, mark: Mark) -> Mark:
        now = self._project.current(root, mark, "")
        return structs.replace(now, is_on_folder=False, origin=mark.origin)

    def _ensure_mark(
        self, locked: Locked, location: Location, *, on_folder: bool = True
    ) -> Mark | None:
        """None where nothing could lead from the folder to it."""
        fs, project, root = self._fs, self._project, locked.root
        found = decode_mark(fs.read_mark(project.root))
        # The mark is read by path, and written to the folder that is locked.
        locked.check_unmoved([""])
        mark, origin = project.identify(root, found)
        if mark is None:
            # A project that was known by its journal alone keeps its folder.
            project_id = location.id if is_there(fs, location.folder) else fs.token()
            mark = structs.replace(
                project.current(root, project.blank(root, project_id), ""), origin=origin
            )
        elif mark == found:
            return mark
        mark = self._publish(root, structs.replace(mark, is_on_folder=on_folder))
        return mark if mark.is_on_folder or project.pointer(root) else None

    def _publish(self, root: Handle, mark: Mark) -> Mark:
        """Durably lead from the folder to the project, in both ways as far as the volume allows."""
        fs, project = self._fs, self._project
        if mark.is_on_folder:
            try:
                write_mark(fs, root, mark)
            except OSError as error:
                if error.errno not in _NO_MARKS:
                    raise
            if decode_mark(fs.read_mark(project.root)) != mark:
                mark = structs.replace(mark, is_on_folder=False)
        pointer = project.pointer(root)

        def handles() -> Iterator[Handle]:
            yield fs.open_folder(root, ".")
            if pointer is not None:
                above, name = split_absolute(pointer)
                with (
                    state_errors(project.state_dir),
                    Closing(fs, open_private_path(fs, above)) as folder,
                ):
                    if read_path(fs, pointer) != mark.id.encode():
                        remove_tree(fs, folder, name)
                        write_private(fs, folder, name, mark.id.encode())
                    yield from chain(
                        handles_under(fs, folder, name), private_ancestors(fs, pointer)
                    )

        barrier(fs, Barrier.REGISTER, handles())
        return mark

    def _best_store(self, root: Handle, mark: Mark | None) -> str:
        fs, project = self._fs, self._project
        # Only the mark can lead a host with another state directory to a store in this one.
        if mark and mark.is_on_folder and self._may_use_state_dir(root):
            return f"{project.folder(mark.id)}/{STORE}"
        for name, store in zip(CHECKOUTS, INSIDE[1:], strict=True):
            if (stat := fs.stat(root, name)) and S_ISDIR(stat.st_mode):
                with suppress(PermissionError), Closing(fs, fs.open_folder(root, name)) as folder:
                    if fs.may_write(folder) and fs.mount(folder) == fs.mount(root):
                        return project.prefix + store
        return project.prefix + IN_TREE

    def _may_use_state_dir(self, root: Handle) -> bool:
        """A rename must reach it. If it were another user's, the folder's owner could not."""
        fs, path = self._fs, self._project.state_dir
        if path.startswith(self._project.prefix):
            return False
        with state_errors(path), Closing(fs, open_private_path(fs, path)) as state:
            same_owner = fs.fstat(state).st_uid == fs.fstat(root).st_uid
            return same_owner and fs.mount(state) == fs.mount(root)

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

    def _take_over(
        self, locked: Locked, old: Location, store: LockedStore, path: str, *, first: bool
    ) -> None:
        """Fill the project's folder with the keys and the history that it had before."""
        fs, ledger, history = self._fs, store.journal.ledger, old.history
        assert history is not None and old.keys is not None
        log, keys = old.keys.moved_to(path), list[bytes]()
        if first:
            compacted = [each.receipt.key or b"" for each in store.receipts(ledger)]
            keys = [*history.keyed(), *compacted, *ledger.keys]
        with LockedHistory(History(fs, f"{path}/{HISTORY}", None), locked) as packs:

            def handles() -> Iterator[Handle]:
                yield log.add(keys, None)
                yield from private_ancestors(fs, f"{path}/{HISTORY}")

            barrier(fs, Barrier.REGISTER, handles())
            if history.last_gap or history.path.startswith(f"{self._project.state_dir}/{HISTORY}/"):
                packs.take_over(history)
                barrier(fs, Barrier.REGISTER, [fs.open_folder(packs.folder, ".")])

    def _bring_store_home(self, root: Handle, mark: Mark, store: LockedStore) -> None:
        """From `.txcommit`, where the first release kept it, or from another state directory."""
        fs, project = self._fs, self._project
        exposed = store.path == project.prefix + IN_TREE and mark.store != IN_TREE.encode()
        if not (exposed or store.path.endswith(STORE)):
            return
        target = self._best_store(root, mark)
        if is_there(fs, target) or not (exposed or target.endswith(STORE)):
            return
        if exposed:  # Until it has moved, it is found without the mark's help.
            self._publish(root, project.current(root, mark, target))
        (old_above, old_name), (above, name) = split_absolute(store.path), split_absolute(target)
        with Closing(fs, fs.open_path(old_above)) as old, Closing(fs, fs.open_path(above)) as new:
            try:
                fs.rename(old, old_name, new, name)
            except OSError as error:
                if error.errno != errno.EXDEV:  # It is in a lower layer of overlayfs.
                    raise
            else:
                store.path = target
                barrier(fs, Barrier.REGISTER, [fs.open_folder(new, ".")])

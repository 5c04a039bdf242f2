"""POSIX descriptors that neither Ctrl-C nor a fork can leak."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from threading import RLock, get_ident

from txcommit.fs.protocol import Handle

assert sys.platform != "win32"


class Descriptor(int):
    """Closes itself if Ctrl-C comes between its opening and the `try` that would close it."""

    __slots__ = ()

    def __del__(self) -> None:
        close(self)


class _Closed(int):
    __slots__ = ()


def open_at(folder: Handle | None, name: str, flags: int, mode: int = 0) -> Handle:
    # Through `map`, because Python runs no signal handler between two calls that C makes.
    return next(map(Descriptor, map(partial(os.open, name, flags, dir_fd=folder), (mode,))))


def open_each(folder: Handle, names: list[str], flags: int) -> Iterator[Handle]:
    """As `open_at`. After an error it goes on with the next name."""
    return map(Descriptor, map(partial(os.open, flags=flags, dir_fd=folder), names))


def disown(handle: Handle) -> None:
    handle.__class__ = _Closed


def close(handle: Handle) -> None:
    if handle in _guarded:
        with _mutexes[get_ident()]:
            _guarded.discard(handle)
            close(handle)
        return
    if type(handle) is Descriptor:
        handle.__class__ = _Closed  # type: ignore[assignment]
    os.close(handle)


# Files and locked folders. A forked child would keep their locks and leases after its parent's
# death, even those taken after the fork, and would pass for another program writing to our files.
_guarded: set[Handle] = set()
# A fork waits for these. Each thread has its own, so that one left held by Ctrl-C stops no other.
_mutexes: defaultdict[int, RLock] = defaultdict(RLock)
_held_for_fork: dict[int, list[RLock]] = {}
_FORK_PATIENCE_S = 1.0


def _stop_threads() -> None:
    mutexes = list(_mutexes.values())
    _held_for_fork[get_ident()] = [it for it in mutexes if it.acquire(timeout=_FORK_PATIENCE_S)]


def _resume_threads() -> None:
    for mutex in _held_for_fork.pop(get_ident(), ()):
        mutex.release()


def _drop_inherited_handles() -> None:
    _mutexes.clear()
    _held_for_fork.clear()
    if _guarded:
        nothing = os.open(os.devnull, os.O_RDONLY)
        for handle in _guarded:
            os.dup2(nothing, handle, inheritable=False)
        os.close(nothing)
        _guarded.clear()


os.register_at_fork(
    before=_stop_threads,
    after_in_parent=_resume_threads,
    after_in_child=_drop_inherited_handles,
)


def open_guarded(folder: Handle, name: str, flags: int, mode: int = 0) -> Handle:
    with _mutexes[get_ident()]:
        handle = open_at(folder, name, flags, mode)
        _guarded.add(int(handle))
        return handle

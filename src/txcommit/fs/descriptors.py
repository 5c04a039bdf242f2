"""POSIX descriptors that neither Ctrl-C nor a fork can leak."""

import os
import sys
import threading
from functools import partial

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


def disown(handle: Handle) -> None:
    handle.__class__ = _Closed


def close(handle: Handle) -> None:
    if handle in _guarded:
        with _no_fork:
            _guarded.discard(handle)
            close(handle)
        return
    if type(handle) is Descriptor:
        handle.__class__ = _Closed  # type: ignore[assignment]
    os.close(handle)


# Files and locked folders. A forked child would keep their locks and leases after its parent's
# death, even those taken after the fork, and would pass for another program writing to our files.
_guarded: set[Handle] = set()
_no_fork = threading.RLock()


def _drop_inherited_handles() -> None:
    _no_fork.release()
    if _guarded:
        nothing = os.open(os.devnull, os.O_RDONLY)
        for handle in _guarded:
            os.dup2(nothing, handle, inheritable=False)
        os.close(nothing)
        _guarded.clear()


os.register_at_fork(
    before=_no_fork.acquire,
    after_in_parent=_no_fork.release,
    after_in_child=_drop_inherited_handles,
)


def open_guarded(folder: Handle, name: str, flags: int, mode: int = 0) -> Handle:
    with _no_fork:
        handle = open_at(folder, name, flags, mode)
        _guarded.add(int(handle))
        return handle

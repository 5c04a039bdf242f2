"""An exclusive lock that Ctrl-C cannot leave held."""

from contextlib import suppress

from txcommit.fs import FileSystem, Handle

_FIRST_PAUSE_S = 0.0002
_LONGEST_PAUSE_S = 0.002


def wait_for_lock(fs: FileSystem, file: Handle, timeout_s: float) -> bool:
    pause_s, waited_s = _FIRST_PAUSE_S, 0.0
    while not fs.try_lock(file):
        if waited_s >= timeout_s:
            return False
        fs.sleep(pause_s)
        waited_s += pause_s
        pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)
    return True


class LockFile:
    """Owns an open file from before it is locked until after it is unlocked."""

    _open = False

    def __init__(self, fs: FileSystem, file: Handle) -> None:
        self._fs = fs
        self.file = file
        self._open = True

    def acquire(self, timeout_s: float) -> bool:
        return wait_for_lock(self._fs, self.file, timeout_s)

    def close(self) -> None:
        if self._open:
            with suppress(OSError):
                self._fs.unlock(self.file)
            self._open = False
            with suppress(OSError):
                self._fs.close(self.file)

    # An interrupt can land on the very line that would have closed it.
    __del__ = close

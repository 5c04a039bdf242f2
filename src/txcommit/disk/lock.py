"""The workspace lock. It is on the folder itself, so every path and user meets the same one."""

from contextlib import suppress
from typing import Self

from txcommit.disk.folders import Folders
from txcommit.errors import WorkspaceBusy
from txcommit.fs import FileSystem, Handle

_FIRST_PAUSE_S = 0.0002
_LONGEST_PAUSE_S = 0.002


class Locked(Folders):
    """The folders under a root, for the holder of its lock. A `with` block takes and ends it."""

    _lock: Handle | None = None

    def __init__(self, fs: FileSystem, root_path: str, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        super().__init__(fs, root_path)

    def __enter__(self) -> Self:
        try:
            self._acquire()
        except BaseException:
            self.close()
            raise
        return self

    def _acquire(self) -> None:
        pause_s, waited_s = _FIRST_PAUSE_S, 0.0
        while True:
            self._lock = self.fs.lock_folder(self.root, self.root_path)
            if self._lock is not None:
                if waited_s:
                    self.check_unmoved([""])
                return
            if waited_s >= self._timeout_s:
                raise WorkspaceBusy(
                    f"Another commit has held {self.root_path!r} for {self._timeout_s:g} seconds. "
                    "Try again."
                )
            self.fs.sleep(pause_s)
            waited_s += pause_s
            pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)

    def close(self) -> None:
        self._release()
        super().close()

    def _release(self) -> None:
        if self._lock is not None:
            with suppress(OSError):
                self.fs.unlock(self._lock)
            lock, self._lock = self._lock, None
            self.fs.close(lock)

    # An interrupt can land on the very line that would have released it.
    __del__ = _release

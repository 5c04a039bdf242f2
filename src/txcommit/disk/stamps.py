"""A stamp is what `stat` shows of a change. It stands for content only where it must change too."""

import sys
from collections.abc import Callable
from operator import attrgetter

from txcommit.fs import FileSystem, Handle, Stat

Stamp = tuple[int, int, int, int, int]
stamp_of: Callable[[Stat], Stamp] = attrgetter(
    "st_ino", "st_ctime_ns", "st_mtime_ns", "st_size", "st_mode"
)

_SECOND_NS = 1_000_000_000
_FINE_TICK_NS = 20_000_000


def is_settled(stat: Stat, now_ns: int) -> bool:
    """Within one tick of the file system's clock, a further change would not show."""
    changed_ns = stat.st_ctime_ns
    return now_ns - changed_ns > (_FINE_TICK_NS if changed_ns % _SECOND_NS else 2 * _SECOND_NS)


def keeps_stamps(fs: FileSystem, folder: Handle) -> bool:
    """Whether this kernel sets the change time itself, and no program can put it back."""
    return sys.platform != "win32" and "identity" not in fs.volume(folder).lacks

"""The private copy that a command runs in.

It does not go through the file-system seam. Nothing in it has to survive a crash, and a real
process must find it on the real disk even where the host's file system is a simulation.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from stat import S_ISREG
from typing import BinaryIO

from filelock import lock_descriptor

from txcommit.checks.inputs import Inputs, Item, Source, unless_gone
from txcommit.checks.run import Checkpoint
from txcommit.disk.files import Closing
from txcommit.disk.folders import Folders
from txcommit.errors import IoError
from txcommit.plan import split
from txcommit.staging.paths import below

_PREFIX = "txcommit-check-"
_LOCK = "lock"


def places(state_dir: str) -> Iterator[str]:
    """Where copies go. Not first in a shared folder: tools look for settings in those above."""
    yield f"{state_dir}/checks"
    yield os.path.realpath(tempfile.gettempdir()).replace(os.sep, "/")


@contextmanager
def private_folder(state_dir: str, root: str) -> Iterator[tuple[str, str]]:
    """An empty folder with the workspace's name, and a spare one that only its owner can enter.

    The first lies inside the second.
    """
    place = next((each for each in places(state_dir) if below(root, each) is None), None)
    if place is None:
        raise IoError("The state and temporary folders are both inside the workspace.")
    os.makedirs(os.path.dirname(place), 0o700, exist_ok=True)
    os.makedirs(place, 0o700, exist_ok=True)
    outer = tempfile.mkdtemp(prefix=_PREFIX, dir=place)
    try:
        with open(os.path.join(outer, _LOCK), "xb") as lock:
            lock_descriptor(lock.fileno())
            # Made only under the lock, so a sweep that finds it and gets the lock knows us dead.
            copy = os.path.join(outer, "copy", os.path.basename(root) or "workspace")
            os.makedirs(copy, 0o700)
            yield copy, outer
    finally:
        _remove(outer)


def sweep(state_dir: str) -> None:
    """Remove the copies of hosts that were killed."""
    for place in places(state_dir):
        with suppress(OSError):
            for name in os.listdir(place):
                if name.startswith(_PREFIX) and _is_abandoned(outer := os.path.join(place, name)):
                    _remove(outer)


def _is_abandoned(outer: str) -> bool:
    with suppress(OSError):
        ours = not hasattr(os, "geteuid") or os.lstat(outer).st_uid == os.geteuid()
        if ours and not os.path.islink(outer) and os.path.isdir(os.path.join(outer, "copy")):
            with open(os.path.join(outer, _LOCK), "r+b") as lock:
                return lock_descriptor(lock.fileno(), blocking=False)
    return False


def _remove(outer: str) -> None:
    shutil.rmtree(outer, ignore_errors=True)
    # If any is left, a command has taken away the right to change a folder.
    for folder, folders, _ in os.walk(outer):
        for name in folders:
            if not os.path.islink(inner := os.path.join(folder, name)):
                with suppress(OSError):
                    os.chmod(inner, 0o700)
    shutil.rmtree(outer, ignore_errors=True)


def fill(copy: str, source: Source, inputs: Inputs, checkpoint: Checkpoint) -> None:
    """Make the copy, and correct `inputs` to what it really holds."""
    with closing(Folders(source.fs, source.root)) as folders:
        # Links come last, so that nothing is written through one.
        for path in sorted(inputs.items, key=lambda at: (inputs.items[at].kind == "link", at)):
            checkpoint()
            item, where = inputs.items[path], os.path.join(copy, path)
            if item.kind == "folder":
                os.mkdir(where, 0o700)
            elif item.kind == "link":
                os.symlink(item.target, where)
            elif item.staged is not None:
                with _create(where, item) as out:
                    out.write(item.staged)
            else:
                del inputs.items[path]
                with unless_gone():
                    parent, name = split(item.moved_from or path)
                    file = source.fs.open_file(folders.get(parent), name)
                    with Closing(source.fs, file):
                        if S_ISREG((stat := source.fs.fstat(file)).st_mode):
                            with _create(where, item) as out:
                                version = source.read(file, out.write, checkpoint)
                            # A build tool must see that only what is staged is newer.
                            if item.moved_from is None:
                                os.utime(where, ns=(stat.st_mtime_ns, stat.st_mtime_ns))
                            inputs.items[path] = item._replace(version=version)


def _create(path: str, item: Item) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, item.mode))

"""Folders for the slot of an ordinary save, which is one rename and needs no journal.

<state>/save-slots/<n>/       holds one slot at a time
<state>/save-slots/<n>.lock   held while that folder is in use; made once it is durable
"""

from itertools import count

from txcommit.commit import one_step
from txcommit.commit.preserved import Preserved
from txcommit.commit.store import PRESERVED
from txcommit.disk.ancestors import private_ancestors
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import (
    Closing,
    create_private,
    list_path,
    open_private_path,
)
from txcommit.fs import FileSystem, Handle

SAVE_SLOTS = "save-slots"


def take_slots(fs: FileSystem, state_dir: str) -> tuple[Handle, Handle, str]:
    """The lock, the handle and the path of an empty folder for a slot, which no save is using."""
    top = f"{state_dir}/{SAVE_SLOTS}"
    with Closing(fs, open_private_path(fs, top)) as folder:
        for number in count():
            if taken := _take(fs, folder, state_dir, str(number)):
                return taken
    raise AssertionError


def _take(
    fs: FileSystem, top: Handle, state_dir: str, name: str
) -> tuple[Handle, Handle, str] | None:
    path, handles = f"{state_dir}/{SAVE_SLOTS}/{name}", []
    try:
        try:
            handles.append(fs.open_file(top, f"{name}.lock", write=True))
        except FileNotFoundError:
            fs.close(open_private_path(fs, path))
            barrier(fs, Barrier.SLOT_FOLDER, private_ancestors(fs, path))
            handles.append(create_private(fs, top, f"{name}.lock"))
        if not fs.try_lock(handles[0]):
            return None
        handles.append(slots := open_private_path(fs, path))
        for left in fs.list_folder(slots):
            one_step.sweep(fs, slots, path, left, Preserved(fs, f"{state_dir}/{PRESERVED}"))
        lock, handles = handles[0], []
        return lock, slots, path
    except FileExistsError:  # Another save has just made it.
        return None
    finally:
        for handle in handles:
            fs.close(handle)


def sweep_slots(fs: FileSystem, state_dir: str) -> None:
    """Clear what ordinary saves left as they died. It touches nothing of the user's."""
    top = f"{state_dir}/{SAVE_SLOTS}"
    for name in list_path(fs, top):
        if name.isdigit() and list_path(fs, f"{top}/{name}"):
            with Closing(fs, fs.open_path(top)) as folder:
                for handle in (_take(fs, folder, state_dir, name) or ())[:2]:
                    fs.close(handle)

"""Scratch folders, on a file system of their own where this user may make one."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

PLAIN = "plain folder"
_IMAGE_BYTES = 12 << 30
_MAKERS = {
    # Lazy initialisation would go on writing in the background while we measure.
    "ext4": ["mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=0"],
    "XFS": ["mkfs.xfs", "-q"],
    "btrfs": ["mkfs.btrfs", "-q"],
}


def available():
    can_mount = os.geteuid() == 0 and Path("/dev/loop-control").exists()
    kinds = [kind for kind, command in _MAKERS.items() if can_mount and shutil.which(command[0])]
    return [*kinds, PLAIN]


@contextmanager
def disk(kind):
    with tempfile.TemporaryDirectory(prefix="txcommit-benchmark-") as scratch:
        (folder := Path(scratch).resolve() / "disk").mkdir()
        if kind == PLAIN:
            yield folder
            return
        (image := folder.with_name("image")).touch()
        os.truncate(image, _IMAGE_BYTES)
        subprocess.run([*_MAKERS[kind], image], check=True, capture_output=True)
        subprocess.run(["mount", "-o", "loop", image, folder], check=True)
        try:
            yield folder
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)

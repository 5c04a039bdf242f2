"""Mounts a volume that reports success for things that it has not done."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

LIES = {
    "exchange_renames": "RENAME_EXCHANGE does a plain rename",
    "noreplace_replaces": "RENAME_NOREPLACE replaces a file that the kernel has not seen",
    "link_copies": "link() makes a copy",
    "link_does_nothing": "link() makes no name",
    "inodes_by_lookup": "each lookup gives a new inode number",
    "inodes_by_mount": "each mount gives new inode numbers",
    "modes_ignored": "chmod and chown change nothing",
}


@contextmanager
def lying_volume(folder, point, *lies, raced=""):
    """Shows `folder` at `point`. With no lies it is honest.

    Just before the first call that would create the name `raced`, a file with the content
    b"raced" appears there, as if from the other side of a shared folder.
    """
    assert set(lies) <= set(LIES)
    if os.geteuid() != 0 or not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs root and /dev/fuse")
    for each in (folder, point):
        each.mkdir(exist_ok=True)
    command = [sys.executable, "-I", Path(__file__).with_name("server.py"), folder, point, raced]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, *lies], text=True, **pipes) as server:
        try:
            mounted = server.stdout.readline()
            if mounted:
                yield point
        finally:
            complaint = server.communicate()[1]
    if not mounted and "PermissionError" in complaint:
        pytest.skip("may not mount here")
    assert not complaint

import importlib
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from txcommit.fs import native

ORDINARY, STRANGER, TEAM = 61_001, 61_002, 61_003

# The ordinary user may be unable to read the interpreter's folders, so nothing can load later.
for module in ("filelock", "platformdirs", "txcommit.edits.diff", "txcommit.edits.patch"):
    importlib.import_module(module)
native()


def is_root():
    return os.getuid() == 0


needs_root = pytest.mark.skipif(not is_root(), reason="needs root")


@contextmanager
def acting_as(uid):
    """Where the tests do not run as root, they stay the ordinary user that they are."""
    if not is_root():
        yield
        return
    before = os.geteuid(), os.getegid(), os.getgroups()
    _become(uid, uid, [TEAM])
    try:
        yield
    finally:
        _become(*before)


def _become(uid, gid, groups):
    os.seteuid(0)
    os.setgroups(groups)
    os.setegid(gid)
    os.seteuid(uid)


def run_or_skip(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    with acting_as(0):
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        pytest.skip(f"{command[0]} fails here: {result.stderr.strip()}")


@contextmanager
def mounted(*command):
    """The last argument is the mount point."""
    run_or_skip(*command)
    try:
        yield
    finally:
        with acting_as(0):
            subprocess.run(["umount", "--lazy", command[-1]], check=True)

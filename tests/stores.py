"""Where a workspace's records lie, and how a test chooses the place."""

import errno
from pathlib import Path

import pytest

from txcommit.commit.project import Project
from txcommit.disk.files import Closing
from txcommit.fs import native
from txcommit.host.state import state_directory

in_both_places = pytest.mark.parametrize("state", ["same mount", "another mount"], indirect=True)
in_the_tree = pytest.mark.parametrize("state", ["another mount"], indirect=True)


class Unmarked(type(native())):
    """A volume without extended attributes."""

    def read_mark(self, path):
        return None

    def write_mark(self, folder, data):
        raise OSError(errno.ENOTSUP, "no extended attributes")


def _locate(root, state, fs):
    fs = fs or native()
    with Closing(fs, fs.open_path(str(root))) as folder:
        return Project(fs, str(root), state_directory(fs, state), None).locate(folder)


def store_of(root, state=None, fs=None):
    """The folder that holds the workspace's journal and slots."""
    location = _locate(root, state, fs)
    assert location.has_store
    return Path(location.store)


def project_of(root, state=None, fs=None):
    """The folder in the state directory that holds its keys and history."""
    return Path(_locate(root, state, fs).folder)

"""Workspaces on volumes that take several spellings of a name for one."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

import txcommit
from tests.trees import plant, tree_of
from txcommit.testing import OtherProgram, SimulatedFileSystem
from txcommit.testing.outside import tree


class Real:
    fs = None

    def __init__(self, root, state):
        self.root, self.state = str(root), state

    def plant(self, files):
        plant(self.root, files)

    def files(self):
        return tree_of(self.root)

    def host(self, **options):
        return txcommit.Host([self.root], state_dir=self.state, fs=self.fs, **options)


class Simulated(Real):
    def __init__(self, platform):
        super().__init__("/work", "/state")
        self.fs = SimulatedFileSystem(platform)
        OtherProgram(self.fs).make_folders(self.root)

    def plant(self, files):
        for name, data in files.items():
            OtherProgram(self.fs).write(f"/work/{name}", data)

    def files(self):
        found = tree(self.fs.disk.cached)
        return {
            path.removeprefix("/work/"): file.data
            for path, file in found.items()
            if path.startswith("/work/")
            and not {".txcommit", ".git"} & set(path.split("/"))
            and not any(other.startswith(path + "/") for other in found)
        }


def ignores_case(folder):
    return os.path.exists(str(folder).swapcase())


def _run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@contextmanager
def exfat(folder):
    """A new exFAT image, mounted through FUSE."""
    tools = ("mkfs.exfat", "mount.exfat-fuse", "losetup")
    if sys.platform != "linux" or os.geteuid() or not all(map(shutil.which, tools)):
        pytest.skip("needs Linux, root, exfatprogs and exfat-fuse")
    image, mounted = folder / "disk", folder / "mounted"
    mounted.mkdir()
    image.touch()
    os.truncate(image, 64 << 20)
    _run("mkfs.exfat", image)
    with ExitStack() as undo:
        try:
            device = _run("losetup", "--find", "--show", image)
            undo.callback(_run, "losetup", "--detach", device)
            _run("mount.exfat-fuse", device, mounted)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot mount an image here: {error.stderr.strip()}")
        undo.callback(_run, "umount", "--lazy", mounted)
        yield mounted

"""What to crash: some files, and an action that changes them in one commit."""

import asyncio
import inspect
import posixpath
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from txcommit import InvalidConfig
from txcommit.fs.protocol import FileSystem
from txcommit.testing.machine import LINUX, Platform
from txcommit.testing.model import under
from txcommit.testing.outside import OtherProgram, Tree
from txcommit.testing.simulated import SimulatedFileSystem

ROOT = "/work"
STATE_DIR = "/state"


def _as_bytes(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else data


def _awaited(action: Callable[[FileSystem], object]) -> Callable[[FileSystem], object]:
    if inspect.iscoroutinefunction(action):
        return lambda fs: asyncio.run(action(fs))
    return action


@dataclass(frozen=True)
class Scenario:
    action: Callable[[FileSystem], object]
    """Makes one commit or save, with `fs=` and `state_dir="/state"`, under `/work`.

    To return is to say that it has committed. Otherwise it raises txcommit's error, or its own
    error from that. It does the same each time, and may be `async`."""
    files: Mapping[str, bytes | str] = field(default_factory=dict)
    """What the disk holds at the start. Like all paths here: absolute, or from the workspace."""
    key: str | None = None
    """The commit's key, if it has one. Its outcome is then checked after every crash."""
    restart: Callable[[FileSystem], object] | None = None
    """What your program does when it starts. By default it makes a `Host` over `/work`.

    After a `save` it must `read` in that folder, which is what clears a store that a power
    cut left there."""
    workspace: str = ROOT
    """The folder that the action opens, if it is below `/work`."""
    platform: Platform = LINUX
    prepare: Callable[[SimulatedFileSystem], object] | None = None
    """More set-up: links, mounts, earlier commits. What it does is synced."""
    unsynced: Mapping[str, bytes | str] = field(default_factory=dict)
    """Files, written last, that their writer never synced."""
    relies_on: Collection[str] = ()
    """Files that the action reads and leaves alone. It must refuse once they are stale."""
    in_place: Collection[str] = ()
    """Paths that can only be written in place, and so may be torn until recovery."""
    expected: Callable[[Tree], Tree] | None = None
    """The new tree, given the old. By default, whatever an undisturbed run leaves."""
    check: Callable[[SimulatedFileSystem, bool], object] | None = None
    """A promise of your own, which raises `AssertionError` if it is broken. It is given a copy of
    each machine that has recovered, and whether the action had said that it was done."""

    def __post_init__(self) -> None:
        if not isinstance(self.platform, Platform):
            raise InvalidConfig(f"platform takes a Platform, such as LINUX, not {self.platform!r}.")
        workspace = posixpath.normpath(posixpath.join(ROOT, self.workspace))
        if not under(workspace, ROOT):
            raise InvalidConfig(f"The workspace must be {ROOT!r} or a folder below it.")

        def absolute(path: str) -> str:
            return posixpath.normpath(posixpath.join(workspace, path))

        tidied = {
            "workspace": workspace,
            "action": _awaited(self.action),
            "restart": self.restart and _awaited(self.restart),
            "files": {absolute(path): data for path, data in self.files.items()},
            "unsynced": {absolute(path): data for path, data in self.unsynced.items()},
            "relies_on": tuple(map(absolute, self.relies_on)),
            "in_place": tuple(map(absolute, self.in_place)),
        }
        for name, value in tidied.items():
            object.__setattr__(self, name, value)

    def machine(self) -> SimulatedFileSystem:
        """A machine on which the action is about to run."""
        return self._start.after_kill()

    @cached_property
    def _start(self) -> SimulatedFileSystem:
        fs = SimulatedFileSystem(self.platform)
        other = OtherProgram(fs)
        other.make_folders(self.workspace)
        for path, data in self.files.items():
            other.write(path, _as_bytes(data))
        if self.platform.overlay:
            fs.lower = frozenset(serial for serial, it in fs.disk.cached.items() if it.entries)
        fs.sleep(10)
        if self.prepare:
            self.prepare(fs)
        fs.disk.sync_everything()
        for path, data in self.unsynced.items():
            other.write(path, _as_bytes(data))
        fs.sleep(10)
        return fs

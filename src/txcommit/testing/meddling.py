"""Another program that writes to a path in the middle of a commit, or before its recovery."""

import posixpath
import stat
from typing import Any, Literal, NamedTuple, get_args

from txcommit.testing.disk import ROOT, Serial
from txcommit.testing.outside import File, OtherProgram, tree
from txcommit.testing.simulated import SimulatedFileSystem
from txcommit.testing.steps import SYNCS, Step

MARK = b"<theirs>"
"""What the other program writes. It syncs it too, so no crash excuses its loss."""
SECOND_MARK = b"<and theirs>"
"""What it appends to another path, where two are changed."""
THEIR_MODE = 0o606
DECOY = "/decoy"

Kind = Literal[
    "append",
    "overwrite",
    "rewrite",
    "chmod",
    "rename_over",
    "recreate",
    "create",
    "remove",
    "hold_open",
    "slip_in",
    "redirect",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
TAKE_THE_NAME: tuple[Kind, ...] = ("rename_over", "recreate")
# A look at a file and the call that acts on it are this many steps apart, at most.
_BLIND_STEPS = 10


def is_marked(file: File) -> bool:
    return MARK in file.data or stat.S_IMODE(file.mode) == THEIR_MODE


class Meddling(NamedTuple):
    """What the other program does to a path.

    - `append`, `chmod`, `rename_over`, `remove`: as they say.
    - `overwrite`: changes bytes, and keeps the file's size and time.
    - `rewrite`: truncates the file, and writes it anew.
    - `recreate`: removes the file and makes another, which may get its inode number.
    - `create`: a new file at the path or, if that is a folder, in it.
    - `hold_open`: opens the file, and appends only once the commit has returned.
    - `slip_in`: appends to the original wherever it is by now, as when its `open` was under way.
    - `redirect`: moves the path's folder away, and leaves a link to a folder outside the roots.
    """

    kind: Kind
    path: str

    def __str__(self) -> str:
        return f"another program does {self.kind} on {self.path!r}"


class Meddler:
    """Goes around each step, and meddles before the one with this number."""

    class Pointless(BaseException):
        """Ends a run in which the meddling makes no sense."""

    def __init__(
        self, fs: SimulatedFileSystem, meddling: Meddling, number: int = 0, in_place: bool = False
    ) -> None:
        self.fs = fs
        self._other = OtherProgram(fs)
        self._meddling = meddling
        self._number = number
        self.in_place = in_place
        self._original = fs.find_path(meddling.path)
        self._held: Serial | None = None
        self._blind = False
        self._met_the_original = False
        self._overwritten = False
        self.mark = MARK
        self.steps: list[Step] = []
        self.unseeable = False
        """The write fell between a last look and the call after it, where no check can reach."""

    def __call__(self, step: Step) -> Any:
        self.steps.append(step)
        if step.number == self._number:
            self._met_the_original = self.fs.find_path(self._meddling.path) == self._original
            if not self.meddle():
                raise self.Pointless
            self._blind = self._is_reachable()
        if step.name in SYNCS:
            self._blind = False
        if step.name == "write" and self.fs.serial(step.args[0]) == self._original:
            self._overwritten = True
        try:
            result = step.run()
        finally:
            if self._blind and self._cannot_check(step) and not self._is_reachable():
                self.unseeable = True
        if step.name in ("read", "read_whole") and MARK in result:
            self._blind = False
        return result

    @property
    def came_first(self) -> bool:
        """It wrote before the commit replaced the file, and the commit never wrote into it."""
        return self._met_the_original and not self._overwritten

    def _cannot_check(self, step: Step) -> bool:
        if step.name == "remove":  # A folder is looked at whole, and then removed whole.
            return self._meddling.kind == "slip_in"
        if step.number > self._number + _BLIND_STEPS:
            return False
        lacks = self.fs.platform.lacks
        if step.name == "replace":
            # A hard link keeps the original itself, and with it whoever holds it open.
            needed = {"exchange"} if self._held is None else {"exchange", "hard_links"}
            return needed <= lacks
        # An open file can be told from one that has taken its name.
        told_apart = self._meddling.kind in TAKE_THE_NAME and "identity" not in lacks
        return step.name in ("write", "truncate") and self.in_place and not told_apart

    def _is_reachable(self) -> bool:
        """Whether what the other program wrote, or the file that it holds, still has a name."""
        if self._held is not None:
            return self.fs.disk.cached[self._held].st_nlink > 0
        return any(map(is_marked, tree(self.fs.disk.cached).values()))

    def forget_the_original(self) -> None:
        """After a crash, what is at the path need not be the file that was there at first."""
        self._original = None

    def meddle(self) -> bool:
        """False where this kind makes no sense for what is at the path just now."""
        fs, other, (kind, path) = self.fs, self._other, self._meddling
        folder = posixpath.dirname(path)
        serial = self._original if kind == "slip_in" else fs.find_path(path)
        inode = None if serial is None else fs.disk.cached.get(serial)
        parent = fs.find_path(folder)
        if kind == "slip_in":
            parent = ROOT
        if parent is None or not stat.S_ISDIR(fs.disk.cached[parent].st_mode):
            return False
        if kind == "redirect":
            other.move(folder, folder + "-moved")
            other.symlink(folder, DECOY)
            other.sync(posixpath.dirname(folder))
            return True
        if kind == "create":
            if inode is not None and not stat.S_ISDIR(inode.st_mode):
                return False
            self._create(f"{path}/theirs" if inode else path)
            return True
        if serial is None or inode is None or not inode.st_nlink or stat.S_ISDIR(inode.st_mode):
            return False
        if kind in (*TAKE_THE_NAME, "remove"):
            if inode.mount != fs.disk.cached[parent].mount:
                return False
            other.rename_over(path, MARK) if kind == "rename_over" else other.remove(path)
            self._secure_name(path)
            if kind == "recreate":
                self._create(path)
        elif not stat.S_ISREG(inode.st_mode) or (kind == "chmod" and self.in_place):
            return False  # A write in place sets the mode, and what it sets aside is private.
        elif kind == "hold_open":
            # Without leases or Windows' sharing modes, nothing shows that a file is open.
            if ("leases" in fs.platform.lacks and not fs.platform.windows) or self.in_place:
                return False
            self._held = other.hold_open(path)
        else:
            self._change(serial)
            other.sync(serial)
            if serial != self._original:
                self._secure_name(path)
        return True

    def _create(self, path: str) -> None:
        self._other.write(path, MARK)
        self._other.sync(path)
        self._secure_name(path)

    def _change(self, serial: Serial) -> None:
        match self._meddling:
            case "overwrite", path:
                self._other.overwrite(path, MARK)
            case "rewrite", path:
                self._other.write(path, MARK)
            case "chmod", path:
                self._other.chmod(path, THEIR_MODE)
            case _:
                self._other.append(serial, self.mark)

    def _secure_name(self, path: str) -> None:
        while path != "/":
            self._other.sync(path := posixpath.dirname(path))

    def finish(self) -> None:
        if self._held is not None:
            self._other.append(self._held, MARK)
            self._other.sync(self._held)
            self._other.close(self._held)

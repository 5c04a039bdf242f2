"""A wrapper that cuts the seam's calls into steps, and the faults that a step can be given."""

import errno
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, cast

from txcommit.fs.protocol import FileSystem, Handle
from txcommit.testing.machine import refusal
from txcommit.testing.simulated import SimulatedFileSystem, sync_each

SYNCS = frozenset({"sync_one", "sync_data"})
FILE_CHANGES = frozenset(
    {"write", "truncate", "set_mode", "set_owner", "set_mtime", "copy_metadata", "set_metadata"}
    | {"write_mark"}
)
FOLDER_CHANGES = frozenset(
    {"create_file", "make_folder", "make_link", "hard_link", "begin_rename", "finish_rename"}
    | {"rename", "replace", "exchange", "begin_displace", "remove", "remove_folder"}
)
CHANGES = FILE_CHANGES | FOLDER_CHANGES
# These do no I/O that can fail, so nothing happens between them that does not happen beside them.
_NOT_STEPS = frozenset(
    {"close", "unlock", "exists", "check_name", "kept_mode", "side_by_side"}
    | {"now_ns", "sleep", "token", "handle_limit", "user", "boot_id"}
)
# A kernel fills whole pages, so a write that fails stops at the edge of one, or of a sector.
_SECTOR_BYTES = 512
_OPENS = frozenset({"open_path", "open_folder", "open_file", "create_file"})


class Step(NamedTuple):
    fs: SimulatedFileSystem
    number: int
    name: str
    args: tuple[Any, ...]
    run: Callable[[], Any]
    opens_to_write: bool = False

    def __str__(self) -> str:
        names = ", ".join(repr(arg) for arg in self.args if isinstance(arg, str))
        return f"step {self.number}, {self.name}({names})"


Around = Callable[[Step], Any]
"""Stands in for each step: it returns `step.run()`, or raises, and may do more besides."""


def within(outer: Around, inner: Around) -> Around:
    return lambda step: outer(step._replace(run=lambda: inner(step)))


def stepped(fs: SimulatedFileSystem, around: Around) -> FileSystem:
    """`fs` with every step going through `around`. A barrier is one step for each handle."""
    return cast(FileSystem, _Stepped(fs, around))


class _Stepped:
    def __init__(self, fs: SimulatedFileSystem, around: Around) -> None:
        self._fs = fs
        self._around = around
        self._steps = 0

    def __getattr__(self, name: str) -> Any:
        call = getattr(self._fs, name)
        if name in _NOT_STEPS:
            return call
        return lambda *args, **options: self._step(
            name, args, lambda: call(*args, **options), options.get("write", False)
        )

    def _step(
        self, name: str, args: tuple[Any, ...], run: Callable[[], Any], opens_to_write: bool = False
    ) -> Any:
        self._steps += 1
        return self._around(Step(self._fs, self._steps - 1, name, args, run, opens_to_write))

    def sync(self, handles: Iterable[Handle]) -> None:
        sync_each(handles, self.sync_one, self._fs.close)

    def rename(self, *args: Any) -> None:
        if self._fs.renames_by_link:
            self._step("finish_rename", args, self.begin_rename(*args))
        else:
            self._step("rename", args, lambda: self._fs.rename(*args))

    def displace(self, *args: Any) -> None:
        self.begin_displace(*args)
        self.rename(*args[:4])


FaultKind = Literal["once", "late", "for_good", "disk_full", "interrupt", "late_interrupt"]


class Fault:
    """Fails one step. A failed write leaves half its sectors, and a failed sync loses the data.

    - `once`: EIO in place of the step.
    - `late`: EIO after the step has taken effect.
    - `for_good`: EIO in place of the step, and of every later change or sync.
    - `disk_full`: ENOSPC in place of the step, and of every later one that needs new space.
    - `interrupt`, `late_interrupt`: `KeyboardInterrupt` before or after the step.
    """

    PASSING: tuple[FaultKind, ...] = ("once", "late", "interrupt", "late_interrupt")

    def __init__(self, kind: FaultKind, number: int) -> None:
        self.kind = kind
        self.number = number

    @staticmethod
    def kinds_for(step: Step) -> list[FaultKind]:
        kinds: list[FaultKind] = ["interrupt"] if step.name == "resolve" else ["once", "interrupt"]
        if step.name in CHANGES or step.name in SYNCS:
            kinds += ["late", "for_good", "late_interrupt"]
        if _needs_space(step):
            kinds.append("disk_full")
        return kinds

    def __call__(self, step: Step) -> Any:
        if not self._hits(step):
            return step.run()
        if self.kind in ("late", "late_interrupt"):
            result = step.run()
            if step.name in _OPENS:
                step.fs.close(result)
        elif self.kind != "interrupt":
            _fail_part_way(step)
        if self.kind in ("interrupt", "late_interrupt"):
            raise KeyboardInterrupt("simulated")
        raise refusal(errno.ENOSPC if self.kind == "disk_full" else errno.EIO)

    def _hits(self, step: Step) -> bool:
        if step.number <= self.number:
            return step.number == self.number
        if self.kind == "for_good":
            return step.name in CHANGES or step.name in SYNCS
        return self.kind == "disk_full" and _needs_space(step)


def _needs_space(step: Step) -> bool:
    if step.name == "write":
        file, data, *offset = step.args
        return bool(sum(offset) + len(data) > step.fs.fstat(file).st_size)
    return step.name in ("create_file", "make_folder", "make_link", "hard_link")


def _fail_part_way(step: Step) -> None:
    if step.name in SYNCS:
        step.fs.disk.lose_data(step.fs.serial(step.args[0]))
    elif step.name == "write":
        file, data, *offset = step.args
        middle = sum(offset) + len(data) // 2
        step.fs.write(file, data[: max(0, middle - middle % _SECTOR_BYTES - sum(offset))], *offset)

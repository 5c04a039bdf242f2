"""Scenarios for snapshots, rewinds and pruning. After any crash, each listed snapshot is whole."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import txcommit
from txcommit.fs.protocol import FileSystem
from txcommit.testing.outside import OtherProgram, tree
from txcommit.testing.promises import users_files
from txcommit.testing.scenario import ROOT, STATE_DIR, Scenario
from txcommit.testing.simulated import SimulatedFileSystem

_SHARED = {"kept": b"in every snapshot\n", "d/kept": b"in every snapshot, too\n"}
_LIMITS = txcommit.HistoryLimits()


def files_at(label: str) -> dict[str, bytes]:
    """What the tree holds when the snapshot with this label is taken."""
    return _SHARED | {"a": f"a, as of {label}\n".encode(), f"d/{label}": b"only then\n"}


@contextmanager
def opened(
    fs: FileSystem, limits: txcommit.HistoryLimits = _LIMITS
) -> Iterator[txcommit.Workspace]:
    with txcommit.Host(ROOT, state_dir=STATE_DIR, fs=fs, history=limits) as host:
        yield host.open(ROOT)


def _wipe(fs: SimulatedFileSystem) -> None:
    for name in ("a", "d", "kept"):
        if fs.exists(f"{ROOT}/{name}"):
            OtherProgram(fs).remove(f"{ROOT}/{name}")


def bring_to(fs: SimulatedFileSystem, label: str) -> None:
    _wipe(fs)
    for path, data in files_at(label).items():
        OtherProgram(fs).write(f"{ROOT}/{path}", data)
    fs.sleep(10)


def require_whole(fs: SimulatedFileSystem, labels: Sequence[str]) -> None:
    """These snapshots are listed, and all that are listed can bring back a tree that is gone."""
    _wipe(fs)
    with opened(fs) as workspace:
        listed = [(str(each.label), each.id) for each in workspace.snapshots()]
        if lost := set(labels) - {label for label, _ in listed}:
            raise AssertionError(f"the snapshots {sorted(lost)} are lost")
        for label, snapshot_id in listed:
            tx = workspace.rewind(snapshot_id)
            found = {it.path: tx.read(it.path).data for it in tx.preview().files}
            if found != files_at(label):
                raise AssertionError(f"the snapshot {label!r} holds {found}")


def _after(*earlier: str, now: str, **options: Any) -> Scenario:
    """A project that has the `earlier` snapshots, and whose tree is as of `now`."""

    def prepare(fs: SimulatedFileSystem) -> None:
        for label in earlier:
            bring_to(fs, label)
            with opened(fs) as workspace:
                workspace.snapshot(label)
        bring_to(fs, now)

    return Scenario(lambda fs: None, prepare=prepare, expected=lambda old: old, **options)


def _checking(always: Sequence[str], once_done: Sequence[str]) -> Callable[..., None]:
    return lambda fs, is_done: require_whole(fs, [*always, *(once_done if is_done else ())])


def snapshotting(
    *earlier: str, limits: txcommit.HistoryLimits = _LIMITS, **options: Any
) -> Scenario:
    def action(fs: FileSystem) -> None:
        with opened(fs, limits) as workspace:
            workspace.snapshot("new")

    kept = [*earlier, "new"][-limits.snapshots :][:-1]
    scenario = _after(*earlier, now="new", **options)
    return replace(scenario, action=action, check=_checking(kept, ["new"]))


def pruning(*earlier: str, keep: int) -> Scenario:
    def action(fs: FileSystem) -> None:
        with opened(fs) as workspace:
            workspace.prune_history(txcommit.HistoryLimits(snapshots=keep))

    check = _checking(earlier[len(earlier) - keep :], [])
    return replace(_after(*earlier, now="later"), action=action, check=check)


def rewinding() -> Scenario:
    def action(fs: FileSystem) -> None:
        with opened(fs) as workspace:
            end, start = workspace.snapshots()
            workspace.apply([{"op": "rewind", "since": start.id, "until": end.id}], key="key")

    def as_at_the_start(_: object) -> Any:
        return users_files(tree(_after(now="start").machine().disk.cached))

    scenario = _after("start", "end", now="end", key="key")
    return replace(scenario, action=action, expected=as_at_the_start)

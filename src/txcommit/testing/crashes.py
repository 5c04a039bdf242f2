"""Where a run can be cut short, and the states in which a power cut can leave the disk."""

from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

from txcommit.testing.disk import Relink, Resize
from txcommit.testing.simulated import SimulatedFileSystem
from txcommit.testing.steps import CHANGES, SYNCS, Around, Step


class Moment(NamedTuple):
    """The machine as a killed process would leave it."""

    fs: SimulatedFileSystem
    when: str


class Moments:
    """Goes around each step, and keeps the moments at which a crash is worth trying.

    A kill is tried after every change and sync. Unsynced changes only pile up until the next
    sync, so the power cuts just before it include those at every step since the last one.
    """

    def __init__(
        self, fs: SimulatedFileSystem, around: Around | None = None, start: int = 0
    ) -> None:
        self.fs = fs
        self._around = around
        self._start = start
        self.for_kills: list[Moment] = []
        self.for_power_cuts: list[Moment] = []

    def __call__(self, step: Step) -> Any:
        watched = step.number >= self._start
        # Before the step at which `around` strikes, the run is an undisturbed one.
        if step.name in SYNCS and (self._around is None or step.number > self._start):
            self.for_power_cuts.append(Moment(step.fs.after_kill(), f"before {step}"))
        try:
            return self._around(step) if self._around else step.run()
        finally:
            if watched and (step.name in CHANGES or step.name in SYNCS):
                self.for_kills.append(Moment(step.fs.after_kill(), f"after {step}"))


class Cut(NamedTuple):
    surviving: frozenset[int]
    """Positions among the `total` unsynced changes."""
    total: int
    garbage: bool = False

    def __str__(self) -> str:
        lost = sorted(set(range(self.total)) - self.surviving) if self.surviving else "all"
        return f"losing {lost} of {self.total} changes{', with garbage' if self.garbage else ''}"

    def of(self, fs: SimulatedFileSystem) -> SimulatedFileSystem:
        return fs.after_power_cut(self.surviving, garbage=self.garbage)


def cuts(fs: SimulatedFileSystem, random: Random, subsets: int) -> Iterator[Cut]:
    """Nothing, every prefix, every prefix with one change dropped, and random subsets."""
    unsynced = fs.disk.unsynced
    growths = [at for at, change in enumerate(unsynced) if isinstance(change, Resize)]

    def with_fillers(surviving: frozenset[int]) -> Iterator[Cut]:
        yield Cut(surviving, len(unsynced))
        if any(at in surviving and at + 1 not in surviving for at in growths):
            yield Cut(surviving, len(unsynced), garbage=True)

    for length in range(len(unsynced) + 1):
        prefix = frozenset(range(length))
        yield from with_fillers(prefix)
        for dropped in range(length - 1):
            yield from with_fillers(prefix - {dropped})
    for _ in range(min(subsets, 2 ** len(unsynced) // 4)):
        yield random_cut(fs, random)


def random_cut(fs: SimulatedFileSystem, random: Random) -> Cut:
    count, chance = len(fs.disk.unsynced), random.uniform(0.2, 0.9)
    surviving = frozenset(at for at in range(count) if random.random() < chance)
    return Cut(surviving, count, garbage=random.random() < 0.5)


def names_only(fs: SimulatedFileSystem) -> Cut:
    """The usual cut on a file system that journals its folders and delays its data."""
    unsynced = fs.disk.unsynced
    names = frozenset(at for at, change in enumerate(unsynced) if isinstance(change, Relink))
    return Cut(names, len(unsynced))

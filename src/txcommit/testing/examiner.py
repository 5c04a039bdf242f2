"""Takes a machine that has crashed, restarts the program on it, and checks every promise."""

import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from random import Random
from stat import S_ISDIR
from typing import get_args

from txcommit import (
    Host,
    InvalidConfig,
    KeyReused,
    NotFound,
    RecoveryConflict,
    RecoveryEntry,
    TxCommitError,
)
from txcommit.fs.protocol import FileSystem
from txcommit.models import Resolution
from txcommit.testing.crashes import Moment, Moments, cuts
from txcommit.testing.disk import fingerprint
from txcommit.testing.outside import Tree, tree
from txcommit.testing.promises import (
    Known,
    Promises,
    Side,
    Violation,
    differences,
    is_redirected,
    users_files,
)
from txcommit.testing.scenario import ROOT, STATE_DIR, Scenario
from txcommit.testing.simulated import SimulatedFileSystem
from txcommit.testing.steps import Around, stepped

_SIDE_OF: dict[str, Side] = {"committed": "new", "not_committed": "old"}


@dataclass(frozen=True)
class Effort:
    """Every kill of an undisturbed run is always tried. These are shares of the rest, 0 to 1."""

    faults: float = 0.03
    """Of the ways to fail one step."""
    meddling: float = 0.005
    """Of the ways for another program to write, between two steps or after a crash."""
    crashes_after: float = 0.1
    """Of the crashes that can follow such a fault or write."""
    second_crashes: float = 0.02
    """Of the recoveries, which are then crashed themselves and tried again."""
    subsets: int = 20
    """How many random subsets of the unsynced changes are tried at each power cut."""
    only: str | None = None
    """Just the events, plain crashes too, that contain this text or match it as a regular
    expression. They are worded as in a `Violation`, so this narrows a run down to one failure."""
    combined: float = 0.002
    """Of the ways to add a second trouble to another program's write: a fault, another write, or
    a recovery that is under way. There are hundreds of times as many, so 0.05 is already slow."""
    power_cuts: float = 1
    """At most, of the power cuts that keep some of the unsynced changes."""

    def __post_init__(self) -> None:
        for name, share in vars(self).items():
            if name not in ("subsets", "only") and not 0 <= share <= 1:
                raise InvalidConfig(f"{name} is a share from 0 to 1, not {share!r}.")


@dataclass
class Report:
    states: set[int] = field(default_factory=set, repr=False)
    """A hash for each crash state that was recovered and checked. Two states are distinct if a
    name, a byte or a permission differs anywhere on the disk."""
    recoveries: int = 0
    faults: int = 0
    meddlings: int = 0
    resolutions: int = 0

    def add(self, other: "Report") -> None:
        self.states |= other.states
        self.recoveries += other.recoveries
        self.faults += other.faults
        self.meddlings += other.meddlings
        self.resolutions += other.resolutions

    def __str__(self) -> str:
        return (
            f"{len(self.states):,} distinct crash states, {self.recoveries:,} recoveries, "
            f"{self.faults:,} faults, {self.meddlings:,} foreign writes, "
            f"{self.resolutions:,} resolutions"
        )


def _txcommits(error: BaseException | None) -> TxCommitError | None:
    """The error itself, or the one from which a host has raised its own."""
    while error is not None and not isinstance(error, TxCommitError):
        error = error.__cause__
    return error


def _matches(only: str, event: str) -> bool:
    with suppress(re.error):
        if re.search(only, event):
            return True
    return only in event


def attempt(
    action: Callable[[FileSystem], object], fs: FileSystem, known: Known
) -> tuple[Known, BaseException | None]:
    """Run the action, and note what its caller is told."""
    try:
        action(fs)
    except KeyboardInterrupt as error:
        if not error.args:  # A real one: those of `Fault` say so.
            raise
        return known.then("it raised KeyboardInterrupt"), error
    except Exception as error:
        ours = _txcommits(error)
        if ours is None:
            raise Violation("typed errors", f"{error!r} escaped", known.story) from error
        named = known.named | set(ours.preserved)
        known = known.then(f"it raised {ours.code} ({ours.outcome}): {ours}")
        return replace(known, told=_SIDE_OF.get(ours.outcome), named=named), ours
    return replace(known.then("it returned"), told="new"), None


class Examiner:
    def __init__(
        self, scenario: Scenario, promises: Promises, effort: Effort, random: Random
    ) -> None:
        self._scenario = scenario
        self._promises = promises
        self._effort = effort
        self._random = random
        self._seen: set[Hashable] = set()
        self.report = Report()
        self.has_matched = False

    def tries(self, event: str, share: float) -> bool:
        if self._effort.only is not None:
            found = _matches(self._effort.only, event)
            self.has_matched |= found
            return found
        return share >= 1 or self._random.random() < share

    def crash(
        self, moments: Moments, before: Known, after: Known, *, share: float = 1, depth: int = 0
    ) -> None:
        """Try the crashes of a run that began with `before` known, and ended with `after`."""
        for moment in moments.for_kills:
            if self.tries(f"killed {moment.when}", share):
                self._kill(moment, before, depth)
        for moment in moments.for_power_cuts:
            self._cut_power(moment, before, share, depth)
        end = Moment(moments.fs, "at the end")
        self._kill(end, after, depth)
        self._cut_power(end, after, share, depth)

    def _kill(self, moment: Moment, known: Known, depth: int) -> None:
        disk = moment.fs.disk
        state = fingerprint(disk.cached)
        if self._is_new(state, known, fingerprint(disk.stored), len(disk.unsynced)):
            self.examine(moment.fs.after_kill(), known.then(f"killed {moment.when}"), depth)

    def _cut_power(self, moment: Moment, known: Known, share: float, depth: int) -> None:
        fs = moment.fs
        if "folder_sync" in fs.platform.lacks:
            return  # Nothing is promised there about a power cut.
        for cut in cuts(fs, self._random, self._effort.subsets):
            event = f"power cut {moment.when}, {cut}"
            # The cut that keeps nothing is the surest test of a barrier.
            if self.tries(event, min(share, self._effort.power_cuts) if cut.surviving else 1):
                inodes = fs.disk.after_power_cut(cut.surviving, cut.garbage)
                if self._is_new(fingerprint(inodes), known):
                    self.examine(fs.booted_from(inodes), known.then(event), depth)

    def _is_new(self, state: int, known: Known, *more: int) -> bool:
        case = (
            state,
            known.told,
            known.meddling,
            known.kept,
            known.must_stay,
            known.twice,
            known.failed,
            known.cleaned,
            *more,
        )
        if case in self._seen:
            return False
        self._seen.add(case)
        self.report.states.add(state)
        return True

    def examine(self, fs: SimulatedFileSystem, known: Known, depth: int = 0) -> None:
        self.report.recoveries += 1
        found = tree(fs.disk.cached)
        self._promises.check_any_instant(found, known)
        # After a kill, recovery has the dead process's unsynced changes to secure.
        share = self._effort.second_crashes * (5 if fs.disk.unsynced else 1)
        if depth or not self.tries(f"recovery began, {known.story[-1:]}", share):
            self._recover(fs, None, found, known, depth + 1)
            return
        moments = Moments(fs)
        after = self._recover(fs, moments, found, known, depth)
        self.crash(moments, known.then("recovery began"), after, share=share * 5, depth=depth + 1)
        self.retry(fs, after)

    def restart(self, fs: FileSystem) -> Host:
        if self._scenario.restart:
            with suppress(NotFound):  # Another program may have removed what it reads.
                self._scenario.restart(fs)
        # After the program's own start-up, ours must only look.
        read_only = bool(self._scenario.restart)
        return Host(ROOT, state_dir=STATE_DIR, fs=fs, for_user=True, read_only=read_only)

    def _recover(
        self, fs: SimulatedFileSystem, around: Around | None, found: Tree, known: Known, depth: int
    ) -> Known:
        scenario, promises = self._scenario, self._promises
        try:
            with self.restart(stepped(fs, around) if around else fs) as host:
                recovered = tree(fs.disk.cached)
                status = host.server_status(detail="full")
                workspace = host.open(scenario.workspace)
                outcome = workspace.outcome(scenario.key).state if scenario.key else None
        except Exception as error:
            raise Violation("recovery", f"it raised {error!r}", known.story) from error
        known = replace(known.then("recovered"), named=known.named | set(status.preserved))
        entries = [entry for entry in status.recovery if entry.state != "preserved"]
        if is_redirected(known):
            promises.check_any_instant(recovered, known)
            return known
        if entries:
            self._examine_conflict(fs, entries, found, known, depth)
            known.require(outcome in (None, "pending"), "P7", f"a conflict's outcome is {outcome}")
            return replace(known, unresolved=True)
        sides = promises.check_settled(recovered, known)
        if scenario.check:
            try:
                scenario.check(fs.after_kill(), known.told == "new")
            except AssertionError as error:
                raise Violation("check", str(error), known.story) from None
            except Exception as error:
                raise Violation("check", f"it raised {error!r}", known.story) from error
        promises.check_tidy(
            recovered if scenario.workspace == ROOT else tree(fs.disk.cached), known
        )
        if not (known.meddling or known.kept or promises.may_set_its_own_aside):
            # What a rollback took out of the workspace is kept, and asks for nothing.
            asking = [path for path in status.preserved if ".seen-" not in path]
            known.require(not asking, "tidy", f"{asking} are set aside")
        if depth <= 1:
            promises.check_rolled_back_is_kept(found, recovered, known)
        if outcome is None or ((known.kept or known.cleaned) and outcome == "unknown"):
            return known
        side = _SIDE_OF.get(outcome)
        if known.must_stay and known.meddling and known.meddling.kind == "create":
            path = known.meddling.path
            theirs = path in recovered and not S_ISDIR(recovered[path].mode)
            taken = theirs and path not in promises.trees["old"]
            known.require(not (taken and side == "new"), "P1", "a creation never landed")
        known.require(
            side in sides and known.told in (None, side),
            "P7",
            f"the key's outcome is {outcome}; the files are {sides}; earlier: {known.told}",
        )
        return replace(known, told=side)

    def retry(self, fs: SimulatedFileSystem, known: Known) -> None:
        """Whatever happened, the workspace is usable, and a key is applied only once."""
        if known.meddling or known.unresolved or self._scenario.unsynced:
            return
        sides = self._promises.sides(users_files(tree(fs.disk.cached)), known)
        if sides == ["new"] and not self._scenario.key:
            return
        known, error = attempt(self._scenario.action, fs, known.then("the action ran again"))
        if known.cleaned and isinstance(error, KeyReused) and error.outcome == "unknown":
            return
        known.require(error is None or sides == ["new"], "P7", "the retry failed")
        found = users_files(tree(fs.disk.cached))
        self._promises.require_side(found, "new", known, "P7", "the action was retried")
        if error is None and self._scenario.key and "folder_sync" not in fs.platform.lacks:
            self.examine(fs.after_power_cut(), known.then("power cut"), depth=1)

    def _examine_conflict(
        self,
        fs: SimulatedFileSystem,
        entries: list[RecoveryEntry],
        found: Tree,
        known: Known,
        depth: int,
    ) -> None:
        states = [entry.state for entry in entries]
        asks = states == ["conflict"]
        # With the slots gone, a path that is between two renames looks deleted by somebody.
        between = known.cleaned and any(
            it.state == "changed" and f"{self._scenario.workspace}/{it.path}" not in found
            for it in entries[0].files
        )
        excuse = known.meddling or self._scenario.unsynced or between
        known.require(asks and excuse and not known.told, "P1", f"recovery left {states}")
        touched = differences(users_files(tree(fs.disk.cached)), users_files(found))
        known.require(not touched, "P4", f"recovery has a conflict, yet changed {touched}")
        for how in get_args(Resolution):
            self._resolve(fs.after_kill(), entries[0].id, how, known, depth)

    def _resolve(
        self, fs: SimulatedFileSystem, entry_id: str, how: Resolution, known: Known, depth: int
    ) -> None:
        self.report.resolutions += 1
        before = users_files(tree(fs.disk.cached))
        known = known.then(f"resolve {how!r} began")
        known = replace(known, kept=known.kept or how == "keep", must_stay=False)
        moments = Moments(fs)
        try:
            with Host(ROOT, state_dir=STATE_DIR, fs=stepped(fs, moments), for_user=True) as host:
                named = host.resolve(entry_id, how)
                left = host.server_status().recovery
        except RecoveryConflict:
            # The new content may never have reached the disk. Another program may have removed the
            # old, or never synced it. Either must be found before anything is changed.
            removed = known.meddling is not None and known.meddling.kind == "remove"
            excused = how == "finish" or (how == "restore" and (removed or self._scenario.unsynced))
            refused = excused and users_files(tree(fs.disk.cached)) == before
            known.require(refused, "P1", "resolve gave up half way")
            return
        except Exception as error:
            raise Violation("resolve", f"it raised {error!r}", known.story) from error
        told: Side | None = None if how == "keep" else "old" if how == "restore" else "new"
        after = replace(known.then("resolved"), told=told, named=known.named | set(named))
        after.require(all(each.state == "preserved" for each in left), "P1", f"{left} remain")
        resolved = tree(fs.disk.cached)
        self._promises.check_settled(resolved, after)
        self._promises.check_tidy(resolved, replace(after, named=after.named | known.named))
        if how == "keep":
            lasting = fs if "folder_sync" in fs.platform.lacks else fs.after_power_cut()
            for machine in (fs,) if self._scenario.unsynced else (fs, lasting):
                changed = differences(users_files(tree(machine.disk.cached)), before)
                after.require(not changed, "P3", f"{changed} were not kept as they were")
        if depth < 2 and self.tries(known.story[-1], 5 * self._effort.second_crashes):
            self.crash(moments, known, after, share=self._effort.crashes_after, depth=2)

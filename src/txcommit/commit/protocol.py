"""The commit protocol, from the first byte written to the last one removed.

1. No path is touched before all new content, and the record of the commit, are durable.
2. A path changes in one step that keeps what it displaces, and what came out is then checked.
3. The commit mark follows a barrier for every changed folder, so the files never need the journal.
4. Nothing is removed before the commit has ended, and then only what is known.
5. Whatever interrupts it, Ctrl-C included, a commit ends all old or all new, or else says
   `unknown` and leaves its record for recovery.

`save`, a commit of one step and a keyed commit all run `Commit.run`. They differ in their recorder.
"""

import enum
from collections.abc import Callable
from contextlib import suppress
from itertools import chain

from txcommit.commit.cleanup import clean_up
from txcommit.commit.preparation import Preparation
from txcommit.commit.recorders import Recorder
from txcommit.commit.revalidate import failed_step
from txcommit.commit.rollback import roll_back
from txcommit.commit.routes.route import parents
from txcommit.commit.step import WorkArea
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import typed
from txcommit.errors import Conflict, RecoveryCorrupt, TxCommitError
from txcommit.fs import Work
from txcommit.history.store import PendingPack
from txcommit.journal.frames import damaged

_ATTEMPTS = 3


class Phase(enum.Enum):
    PREPARING = "no path has been touched"
    APPLYING = "some paths may be new"
    ROLLING_BACK = "some may have been taken back"
    APPLIED = "all are new and durable, and only the mark is missing"
    COMMITTED = "the commit stands"
    ABORTED = "all paths are old again"


class Commit:
    def __init__(
        self, area: WorkArea, work: Preparation, pack: PendingPack, on_durable: Work
    ) -> None:
        self._area = area
        self._work = work
        self._pack = pack
        self._on_durable = on_durable
        self.phase = Phase.PREPARING

    def run(self) -> bool:
        """Raises unless the commit happened. Returns False if its clean-up may be incomplete."""
        undisturbed = False
        try:
            self._prepare()
            self._apply()
            self._end()
            self._clean_up()
            undisturbed = True
        except BaseException as error:
            self._end_after_error(error)
        finally:
            self._area.close_handles()
        if kept := self._area.preserved.kept:
            raise Conflict(
                "The commit is complete, but another program wrote to a file as it was replaced.",
                paths=kept.values(),
                outcome="committed",
                action="ask_user",
                preserved=kept,
            )
        return undisturbed

    def _prepare(self) -> None:
        fs, work, pack = self._area.fs, self._work, self._pack
        work.revalidate()
        work.write_slots()
        work.recorder.intend(work.routes, work.plan)
        pack.write()
        barrier(fs, Barrier.PREPARE, chain(work.for_barrier(), pack.for_barrier()))
        work.barrier_passed()
        self.phase = Phase.APPLYING

    def _apply(self) -> None:
        area, routes = self._area, self._work.routes
        changed = parents(routes)
        area.folders.check_unmoved(changed)
        for route in routes:
            try:
                route.apply(routes)
            except OSError as error:
                raise failed_step(error, "replace", route.step.path) from error
        barrier(area.fs, Barrier.APPLY, area.folders.for_barrier(changed))
        area.folders.check_unmoved(changed)
        self.phase = Phase.APPLIED

    def _end(self) -> None:
        """Commit, or roll back. After an error or an interrupt it is simply run again."""
        recorder = self._work.recorder
        if self.phase is Phase.APPLIED:
            recorder.end("committed")
            self._on_durable()
            self.phase = Phase.COMMITTED
        elif self.phase is Phase.PREPARING:
            recorder.end("aborted")
        elif self.phase in (Phase.APPLYING, Phase.ROLLING_BACK):
            self._roll_back(recorder)
            recorder.end("aborted")
            self.phase = Phase.ABORTED

    def _roll_back(self, recorder: Recorder) -> None:
        area = self._area
        with suppress(OSError, RecoveryCorrupt):  # The files matter more than the mark.
            recorder.rolling_back()
        resumed, self.phase = self.phase is Phase.ROLLING_BACK, Phase.ROLLING_BACK
        roll_back(area, self._work.routes, resumed=resumed)
        if area.fs.fstat(area.slots).st_nlink == 0:
            raise damaged("it was deleted during the commit, with the originals in it")

    def _clean_up(self) -> None:
        area, work = self._area, self._work
        # The history is settled before the slots go. A one-step commit has no journal entry, so
        # after a crash its slot is the only evidence of how it ended.
        self._pack.settle(committed=self.phase is Phase.COMMITTED)
        clean_up(area, work.discarded, "never_left")
        clean_up(area, work.routes, "never_left" if self.phase is Phase.PREPARING else "check")
        work.recorder.cleaned_up([*work.discarded, *work.routes])

    def _end_after_error(self, error: BaseException) -> None:
        """End the commit one way or the other, and raise the error unless it did no harm."""
        told = typed(error, "commit") if isinstance(error, OSError) else error
        try:
            _insist(self._work.let_go)
            _insist(self._end)
        except (OSError, RecoveryCorrupt) as second:
            if self.phase is not Phase.PREPARING:
                if not isinstance(error, Exception):
                    raise error from second
                raise self._unknown(second) from error
        # What is left when this fails is safe, and the next recovery removes it.
        with suppress(OSError, RecoveryCorrupt):
            _insist(self._clean_up)
        if isinstance(told, TxCommitError):
            if self.phase is Phase.COMMITTED:
                return
            told.preserved, told.outcome = tuple(self._area.preserved.kept), "not_committed"
        if told is error:
            raise error
        raise told from error

    def _unknown(self, cause: OSError | RecoveryCorrupt) -> TxCommitError:
        doing = "end the commit, which recovery will do once the fault is gone"
        error = typed(cause, doing, outcome="unknown") if isinstance(cause, OSError) else cause
        error.paths = tuple(route.step.path for route in self._work.routes)
        error.preserved = tuple(self._area.preserved.kept)
        return error


def _insist(action: Callable[[], None]) -> None:
    for _ in range(_ATTEMPTS - 1):
        with suppress(OSError, KeyboardInterrupt):
            return action()
    return action()

"""The commit protocol, from the first byte written to the last one removed.

1. No path is touched before all new content, and the record of the commit, are durable.
2. A path changes in one step that keeps what it displaces, and what came out is then checked.
3. The commit mark follows a barrier for every changed folder, so the files never need the journal.
4. Nothing is removed before the commit has ended, and then only what is known.
5. Whatever interrupts it, Ctrl-C included, a commit ends all old or all new, or else says
   `unknown` and leaves its record for recovery.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec import structs

from txcommit.commit.cleanup import tidy
from txcommit.commit.recorders import Recorder, SoloRecorder
from txcommit.commit.revalidate import conflict
from txcommit.commit.rollback import undo_all
from txcommit.commit.routes.exchange import land_all, slot_folders
from txcommit.commit.step import WORTH_A_THREAD, Site, Step, parents
from txcommit.commit.write_slots import Filler
from txcommit.disk.ancestors import Anchors
from txcommit.disk.files import typed
from txcommit.disk.folders import GONE, Folders
from txcommit.errors import Conflict, RecoveryCorrupt, TxCommitError
from txcommit.fs import Handle, Stat, Work
from txcommit.journal.frames import damaged
from txcommit.journal.records import Place
from txcommit.plan import Change, Plan, split

_ATTEMPTS = 3


class NeedsJournal(Exception):
    """Nothing was written: the file can only be changed in a way that needs a record."""


class Commit:
    """`journalled` is the recorder for any commit; `solo_prefix` allows the one-step kind."""

    def __init__(
        self,
        site: Site,
        commit_id: str,
        plan: Plan,
        stats: Mapping[str, Stat],
        *,
        journalled: Recorder | None,
        solo_prefix: str | None,
        saving: bool = False,
        once_durable: Work = lambda: None,
    ) -> None:
        self._site = site
        self._id = commit_id
        self._plan = plan
        self._stats = stats
        self._journalled = journalled
        self._solo_prefix = solo_prefix
        self._saving = saving
        self._once_durable = once_durable
        self._filler = Filler(site, plan.manifest, saving=saving)
        self._recorder: Recorder | None = None
        self._steps: list[Step] = []
        self._former: list[Step] = []
        """Steps as they were before they changed their slot or proved needless."""
        self._settled = list(plan.settled)
        self._prepared = False
        self._undone_before = False
        self._decided = False
        self.committed = False
        self.tidied = False

    def run(self, meanwhile: Work = lambda: None) -> None:
        """`meanwhile` is work for any thread, while the disk is taking the slots."""
        try:
            self._prepare(meanwhile)
            self._land()
            self._decided = True
            self._end()
            self._tidy()
        except BaseException as error:
            self._settle(error)
        if self._site.attic.kept:
            raise Conflict(
                "The commit is complete, but another program wrote to a file as it was replaced.",
                paths=self._site.attic.kept.values(),
                outcome="committed",
                action="ask_user",
                preserved=self._site.attic.kept,
            )

    def _prepare(self, meanwhile: Work) -> None:
        changes = self._plan.changes
        steps = [
            self._filler.step_for(self._id, index, change, self._stats.get(change.path))
            for index, change in enumerate(changes)
        ]
        recorder = self._recorder = self._choose_recorder(steps)
        recorder.before_filling(steps)
        for step, change in zip(steps, changes, strict=True):
            self._steps.append(step)
            try:
                recorder = self._fill(step, change, recorder)
            except OSError as error:
                if error.errno in GONE:
                    raise conflict({step.path: "moved or deleted"}) from error
                raise typed(error, "write", step.path) from error
        for index, (path, spelling) in enumerate(self._plan.respellings, len(changes)):
            step = Step(self._id, index, path, *split(path), Place.RESPELL, "", spelling=spelling)
            self._steps.append(step)
        recorder.before_barrier(self._steps)
        anchors = Anchors(
            self._site.folders, [*parents(self._steps), *(split(path)[0] for path in self._settled)]
        )
        # The first barrier. Without it a crash could keep a replacement and lose its content, or
        # the record from which it is taken back.
        fs, handles = self._site.fs, self._for_first_barrier(recorder, anchors)
        if len(steps) < WORTH_A_THREAD:
            meanwhile()
            fs.sync(handles)
        else:
            fs.side_by_side(lambda: fs.sync(handles), meanwhile)
        anchors.barrier_passed()
        recorder.after_barrier(self._steps, self._former)
        self._prepared = True

    def _choose_recorder(self, steps: Sequence[Step]) -> Recorder:
        if self._solo_prefix is not None and len(steps) == 1 and not self._plan.respellings:
            (step,), (change,) = steps, self._plan.changes
            if (
                step.place is (Place.SIBLING if self._saving else Place.SLOT)
                and all(side is None or side.kind != "folder" for side in (change.old, change.new))
                and "exchange" not in self._site.fs.volume(self._site.slots).lacks
            ):
                return SoloRecorder(self._site, self._solo_prefix)
        return self._journal()

    def _journal(self) -> Recorder:
        if self._journalled is None:
            raise NeedsJournal
        return self._journalled

    def _fill(self, step: Step, change: Change, recorder: Recorder) -> Recorder:
        if not self._filler.fill_slot(step, change):
            recorder = self._recorder = self._journal()
            if step.place is Place.SIBLING:
                self._former.append(structs.replace(step))
            self._filler.fill_for_overwrite(step, change)
        if step.new == step.old:
            # Only now is a new file's mode known, and it is the very file that is there.
            self._former.append(step)
            self._steps.pop()
            if step.new.startswith("f"):
                self._settled.append(step.path)
        return recorder

    def _for_first_barrier(self, recorder: Recorder, anchors: Anchors) -> Iterator[Handle]:
        yield from anchors.for_barrier()
        yield from settled_handles(self._site.folders, self._settled)
        for step in self._steps:
            yield from self._filler.for_barrier(step)
        if self._steps and recorder is self._journalled:
            yield from slot_folders(self._site, self._steps)
        yield from recorder.for_barrier()

    def _land(self) -> None:
        folders = parents(self._steps)
        self._site.folders.check_unmoved(folders)
        land_all(self._site, self._steps)
        # The second barrier. Without it a crash could keep the commit mark and lose a replacement.
        self._site.fs.sync(self._site.folders.for_barrier(folders))
        self._site.folders.check_unmoved(folders)

    def _end(self) -> None:
        """The third barrier. Without it a crash could deny a commit that was reported."""
        if self._recorder is None:
            return
        if self._prepared and not self._decided:
            with suppress(OSError, RecoveryCorrupt):  # The files matter more than the mark.
                self._recorder.undoing()
            resumed, self._undone_before = self._undone_before, True
            undo_all(self._site, self._steps, resumed=resumed)
            if self._site.fs.fstat(self._site.slots).st_nlink == 0:
                raise damaged("it was deleted during the commit, with the originals in it")
        self._recorder.end("committed" if self._decided else "aborted")
        if self._decided:
            # Here, where an interrupt only makes it run again.
            self._once_durable()
        self.committed = self._decided

    def _tidy(self) -> None:
        if self._recorder is not None:
            tidy(self._site, self._former, "never_left")
            tidy(self._site, self._steps, "check" if self._prepared else "never_left")
            self._recorder.tidied([*self._former, *self._steps])
        self.tidied = True

    def _settle(self, error: BaseException) -> None:
        """End the commit one way or the other, and raise the error unless it did no harm."""
        ours = typed(error, "commit") if isinstance(error, OSError) else None
        told = error if isinstance(error, TxCommitError) else ours
        try:
            if not self.committed:
                _insist(self._end)
        except (OSError, RecoveryCorrupt) as second:
            if self._prepared:
                if told is None:
                    raise error from second
                raise self._unknown(second) from error
        # What is left when this fails is safe, and the next recovery removes it.
        with suppress(OSError, RecoveryCorrupt):
            _insist(self._tidy)
        if told is None:
            raise error
        if self.committed:
            return
        told.preserved = tuple(self._site.attic.kept)
        told.outcome = "not_committed"
        if told is error:
            raise told
        raise told from error

    def _unknown(self, cause: OSError | RecoveryCorrupt) -> TxCommitError:
        doing = "end the commit, which recovery will do once the fault is gone"
        error = typed(cause, doing, outcome="unknown") if isinstance(cause, OSError) else cause
        error.paths = tuple(step.path for step in self._steps)
        error.preserved = tuple(self._site.attic.kept)
        return error


def settled_handles(folders: Folders, paths: Sequence[str]) -> Iterator[Handle]:
    """Files that are already as wanted. Whoever wrote them may never have synced them."""
    for path in paths:
        parent, name = split(path)
        yield folders.fs.open_file(folders.get(parent), name)
    yield from folders.for_barrier(dict.fromkeys(split(path)[0] for path in paths))


def _insist(action: Callable[[], None]) -> None:
    for _ in range(_ATTEMPTS - 1):
        with suppress(OSError, KeyboardInterrupt):
            return action()
    return action()

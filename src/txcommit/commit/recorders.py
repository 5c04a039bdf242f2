"""What a commit leaves for recovery. `one_step` has the recorder that needs no journal."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from txcommit.commit.cleanup import secure_siblings
from txcommit.commit.location import Location
from txcommit.commit.routes.route import Route, slot_folders
from txcommit.commit.spare import needs_spare, remove_spare, seal_spare, write_spare
from txcommit.commit.step import WorkArea, encode_steps
from txcommit.disk.barrier import Barrier, barrier
from txcommit.fs import Handle
from txcommit.journal.file import Journal
from txcommit.journal.frames import Kind
from txcommit.journal.records import Intent, ReceiptRecord, Result
from txcommit.plan import Plan


class Announcer(Protocol):
    """What lies outside the workspace and leads a starting host to it."""

    def announce(self, location: Location, journal_id: str) -> None:
        """Called before a commit leaves anything behind."""

    def for_barrier(self) -> Iterator[Handle]:
        """What must be durable before a file is replaced, if it is not yet."""

    def barrier_passed(self) -> None: ...

    def withdraw(self) -> None:
        """The commit that was announced has left nothing behind."""

    def saw_a_journal(self) -> bool:
        """Whether it knows of one that the project's own records do not."""


class Recorder:
    """The protocol calls these in order. Until one is chosen, nothing has been written."""

    def claim(self, routes: Sequence[Route]) -> None:
        """Before any slot is written."""

    def intend(self, routes: Sequence[Route], plan: Plan) -> None:
        """Before the first barrier."""

    def for_barrier(self, routes: Sequence[Route]) -> Iterator[Handle]:
        return iter(())

    def prepared(self, routes: Sequence[Route], discarded: list[Route]) -> None:
        """After it. A slot that may lie under a name that its route has left is `discarded`."""

    def rolling_back(self) -> None:
        """Before the first step is taken back."""

    def end(self, result: Result) -> None: ...

    def cleaned_up(self, routes: Sequence[Route]) -> None: ...


class JournalRecorder(Recorder):
    def __init__(
        self,
        area: WorkArea,
        location: Location,
        journal: Journal,
        receipt: ReceiptRecord,
        announcer: Announcer,
    ) -> None:
        self._area = area
        self._location = location
        self._journal = journal
        self._receipt = receipt
        self._announcer = announcer
        self._has_spare = False

    def claim(self, routes: Sequence[Route]) -> None:
        if siblings := [route.step for route in routes if route.is_sibling]:
            self._journal.begin(Kind.CLAIM, Intent(self._receipt, encode_steps(siblings)))
            barrier(self._area.fs, Barrier.CLAIM, self.for_barrier(()))
            self._barrier_passed()

    def intend(self, routes: Sequence[Route], plan: Plan) -> None:
        area, location, key = self._area, self._location, self._receipt.key
        intent = Intent(self._receipt, encode_steps([route.step for route in routes]))
        self._journal.begin(Kind.INTENT, intent)
        if key is not None and location.keys is not None:
            area.written(location.keys.add([key], self._journal.ledger.checkpoint))
        if needs_spare(location, routes):
            self._has_spare = True
            write_spare(area, location, self._journal.ledger.checkpoint.journal_id, intent, plan)

    def for_barrier(self, routes: Sequence[Route]) -> Iterator[Handle]:
        yield self._journal.for_barrier()
        yield from slot_folders(routes)
        yield from self._announcer.for_barrier()

    def _barrier_passed(self) -> None:
        self._journal.barrier_passed()
        self._announcer.barrier_passed()

    def prepared(self, routes: Sequence[Route], discarded: list[Route]) -> None:
        self._barrier_passed()
        self._journal.note_prepared()
        if self._has_spare:
            seal_spare(self._area.fs, self._location)

    def rolling_back(self) -> None:
        self._journal.mark_undoing()

    def end(self, result: Result) -> None:
        self._journal.mark_end(result)
        if self._has_spare:
            remove_spare(self._area.fs, self._location)

    def cleaned_up(self, routes: Sequence[Route]) -> None:
        secure_siblings(self._area, routes)
        if not self._area.preserved.in_doubt:
            self._journal.note_clean()

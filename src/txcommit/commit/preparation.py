"""From a plan to routes with full slots: all that a commit does before its first barrier."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec import Struct, field

from txcommit.commit.one_step import OneStepRecorder
from txcommit.commit.recorders import Recorder
from txcommit.commit.revalidate import failed_step, revalidate
from txcommit.commit.routes.choose import Chooser, overwrites_a_file
from txcommit.commit.routes.create import Create
from txcommit.commit.routes.exchange import Exchange
from txcommit.commit.routes.route import Route, parents
from txcommit.commit.step import WorkArea
from txcommit.commit.write_slots import OwnerLost, SlotWriter
from txcommit.disk.ancestors import Synced, unsynced_ancestors
from txcommit.disk.folders import Folders
from txcommit.errors import IoError
from txcommit.fs import Handle, Stat
from txcommit.journal.records import Place
from txcommit.plan import Change, Plan, split


class Conditions(Struct):
    """What stays the same from one of a workspace's commits to the next."""

    busy_s: float
    saving: bool = False
    may_exchange: bool = True
    synced: Synced = field(default_factory=dict)


class Preparation:
    """`journalled` gives the recorder for a commit that is more than one rename, or has a key."""

    def __init__(
        self,
        area: WorkArea,
        plan: Plan,
        conditions: Conditions,
        journalled: Callable[[], Recorder],
        *,
        keyed: bool,
    ) -> None:
        self._area = area
        self.plan = plan
        self._conditions = conditions
        self._journalled = journalled
        self._keyed = keyed
        self._changes: list[Change] = []
        self._validated: dict[str, Stat] = {}
        self._synced: Synced = {}
        self.recorder = Recorder()
        self.routes: list[Route] = []
        self.discarded: list[Route] = []
        """Routes that were given up, whose slots never left their folder."""

    def revalidate(self) -> None:
        area = self._area
        # Elsewhere an open file cannot be renamed, or leaves a hidden one behind.
        holds = area.lacks.isdisjoint(("exchange", "leases"))
        self._changes, self._validated = revalidate(
            area.folders, self.plan, self._conditions.busy_s, area.originals if holds else None
        )

    def write_slots(self) -> None:
        area, plan, changes, saving = self._area, self.plan, self._changes, self._conditions.saving
        chooser = Chooser(area, may_exchange=self._conditions.may_exchange, saving=saving)
        validated = self._validated.get
        routes = [chooser.route(at, each, validated(each.path)) for at, each in enumerate(changes)]
        self.recorder = OneStepRecorder() if self._is_one_rename(routes) else self._journalled()
        self.recorder.claim(routes)
        writer = SlotWriter(area, plan.manifest, lambda it: chooser.traits(it).mount, saving=saving)
        writer.overwritten = {it.step.path for it in routes if it.step.place is Place.IN_PLACE}
        for route, change in zip(routes, changes, strict=True):
            self.routes.append(route)
            try:
                try:
                    route.prepare(change, writer)
                except OwnerLost as lost:
                    self._go_in_place(change, chooser, lost).prepare(change, writer)
            except OSError as error:
                raise failed_step(error, "write", change.path) from error
        for index, (path, spelling) in enumerate(plan.respellings, len(changes)):
            self.routes.append(chooser.respelling(index, path, spelling))

    def _is_one_rename(self, routes: list[Route]) -> bool:
        if self._keyed or len(routes) != 1 or self.plan.respellings:
            return False
        (route,), (change,) = routes, self._changes
        folders = "folder" in (change.old and change.old.kind, change.new and change.new.kind)
        trusted = "exchange" not in self._area.lacks
        return trusted and type(route) in (Create, Exchange) and not (route.is_sibling or folders)

    def _go_in_place(self, change: Change, chooser: Chooser, lost: OwnerLost) -> Route:
        if not (overwrites_a_file(change) and change.new and change.new.origin == change.path):
            raise IoError(
                f"Cannot move {lost.args[0]!r}: this user may not give the moved file its "
                "owner, ACL or attributes.",
                paths=lost.args,
                action="ask_user",
            ) from lost
        former = self.routes[-1]
        former.fs.remove(former.slot_folder(), former.slot)
        if isinstance(self.recorder, OneStepRecorder):
            self.recorder = self._journalled()
        if former.is_sibling:
            self.discarded.append(former)
        self.routes[-1] = chooser.in_place(former.step.index, change, former.validated)
        return self.routes[-1]

    def for_barrier(self) -> Iterator[Handle]:
        area = self._area
        yield from area.take_unsynced()
        yield from self.recorder.for_barrier(self.routes)
        below = parents(self.routes)
        yield from relied_on(area.folders, self.plan, below, self._conditions.synced, self._synced)

    def barrier_passed(self) -> None:
        self._conditions.synced.update(self._synced)
        self.recorder.prepared(self.routes, self.discarded)

    def let_go(self) -> None:
        """After an error, all goes by the disk alone, and nobody must wait for a lease."""
        for route in self.routes:
            if route.lease is not None:
                with suppress(OSError):
                    route.fs.end_lease(route.lease)
                route.lease = None
        self._area.close_handles()


def relied_on(
    folders: Folders, plan: Plan, below: list[str], synced: Synced, noted: Synced
) -> Iterator[Handle]:
    """Files that are already right, and folders on the way. Their makers may never have synced."""
    above: dict[str, None] = {}
    for parent, name in map(split, plan.unchanged):
        above[parent] = None
        yield folders.fs.open_file(folders.get(parent), name)
    yield from folders.for_barrier(above)
    yield from unsynced_ancestors(folders, [*below, *above], synced, noted)

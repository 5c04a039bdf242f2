"""The harness can fail: with any one check taken out, it finds a broken promise."""

from collections.abc import Callable
from typing import NamedTuple

import pytest

from tests.testing import stories
from tests.testing.mutants import (
    CUTS,
    KILLS,
    cleaned,
    fault,
    is_caught,
    race,
    write_after,
)
from txcommit.commit import (
    cleanup,
    engine,
    mark,
    one_step,
    preparation,
    protocol,
    recorders,
    store,
    write_slots,
)
from txcommit.commit.recovery import decide as table
from txcommit.commit.recovery import ending, outcome
from txcommit.commit.rollback import roll_back
from txcommit.commit.routes import in_place
from txcommit.commit.routes.exchange import Exchange
from txcommit.commit.routes.route import Route
from txcommit.commit.spare import Spare
from txcommit.disk import folders, inventory
from txcommit.disk.fingerprint import Fingerprint, Kind, Seen
from txcommit.fs.protocol import Volume
from txcommit.host import owners, policy, save_folder, supervisor
from txcommit.journal import file as journal
from txcommit.journal.keys import KeyLog
from txcommit.testing import LINUX, SimulatedFileSystem, Violation
from txcommit.testing.disk import Disk, Relink
from txcommit.testing.histories import Histories


def nothing(*args, **options):
    return None


def always(answer):
    return lambda *args, **options: answer


def unchecked(_, plan, timeout_s, held):
    return plan.changes, {}


def never_asks(steps, undoing):
    verdict = table.decide(steps, undoing)
    return table.Verdict.ROLL_BACK if verdict is table.Verdict.ASK else verdict


def trusts_what_came_out(facts, prepared):
    trusted = [
        each._replace(displaced=each.displaced.replace("foreign", "intact")) for each in facts
    ]
    return table.positions(trusted, prepared)


def trusts_the_page_cache(self):
    if self._in_doubt:
        self._reload()
        self._fs.sync_data(self._write(b"", 0))
        self._in_doubt = False


def sweeps_blindly(fs, folder, name, **options):
    old = name.partition("_")[2].partition("_")[0]
    return Seen(Fingerprint.parse(old), fs.stat(folder, name))


def without_mode(path, fingerprint, item=inventory.item):
    is_file = isinstance(fingerprint, Fingerprint) and fingerprint.kind is Kind.FILE
    return item(path, fingerprint.version if is_file else fingerprint)


def announces_once(owner, location, journal_id, announce=owners.Owner.announce):
    if owner.record is None or owner.record.journal_id != journal_id:
        announce(owner, location, journal_id)


def overlooks_touches(facts, prepared):
    return [each._replace(touched=False) for each in table.positions(facts, prepared)]


def trusts_every_exchange(fs, folder):
    return Volume("simulated", fs.platform.lacks - {"exchange"})


def trusts_the_link(fs, *names):
    fs.hard_link(*names)
    return True


def trusts_the_flag(route, routes, swap_in=Exchange.swap_in):
    route.area.exchanged_in.add(route.parent)
    return swap_in(route, routes)


def keeps_nothing_new(area, routes, trust, relied_on=()):
    cleanup.clean_up(area, routes, trust)


def locks_nothing(fs, folder, path):
    return fs.open_folder(folder, ".")


class Check(NamedTuple):
    owner: object
    name: str
    mutant: object
    scenario: str | Callable[[], None]
    events: str = KILLS


IN_PLACE = "in place, mount point"
IN_A_SHUT_FOLDER = "in place, unwritable folder"
LINKED_SAVE = "save a hard-linked file"
RETRY = "retry on the same host"
SOLO = "one file, no key"
APART = "state on another mount"
EQUAL_BYTES = "equal bytes, moved over"
CHECKS = {
    "manifest": Check(preparation, "revalidate", unchecked, "one file", "append on '/work/b'"),
    "look before a rename": Check(
        Route,
        "check_original",
        nothing,
        "no exchange, no key",
        race("sync_one", "rename_over", "a"),
    ),
    "look before an overwrite": Check(
        Route, "check_original", nothing, IN_PLACE, race("sync_one", "append", "b")
    ),
    "look after an overwrite": Check(
        in_place, "holds", always(True), IN_PLACE, race("truncate", "rewrite", "b")
    ),
    "same file at an overwrite": Check(
        in_place,
        "may_be_same",
        always(True),
        LINKED_SAVE,
        race("open_file", "rename_over", "b"),
    ),
    "same file in recovery": Check(
        in_place,
        "may_be_same",
        always(True),
        IN_A_SHUT_FOLDER,
        r"^killed after step \d+, write.*then .* recreate on '/work/d/c'",
    ),
    "same file at a restore": Check(
        in_place,
        "may_be_same",
        always(True),
        IN_A_SHUT_FOLDER,
        r"write.*was raced$|^in recovery before step \d+, open_file.*recreate on '/work/d/c'",
    ),
    "look after a restore": Check(
        in_place,
        "holds",
        always(True),
        IN_A_SHUT_FOLDER,
        r"^an error.*sync_one|^then before step \d+, truncate.*rewrite",
    ),
    "look into a new folder": Check(
        inventory,
        "item",
        without_mode,
        "new folders",
        r"^an error at step \d+, sync_one|^then before step \d+, write.*chmod on '/work/n/m/g'",
    ),
    "look after a capture": Check(
        Route,
        "is_captured",
        always(True),
        IN_PLACE,
        r"write.*was raced$|^in recovery before step \d+, sync_one.*append",
    ),
    "look at what came out": Check(
        Exchange, "check_displaced", nothing, SOLO, race("exchange", "append", "a")
    ),
    "open writers": Check(
        SimulatedFileSystem, "has_writer", always(False), SOLO, race("exchange", "hold_open", "a")
    ),
    "look before a removal": Check(
        cleanup,
        "is_disposable",
        always(True),
        "no exchange, no key",
        race("sync_data", "slip_in", "a"),
    ),
    "look into a folder": Check(
        cleanup, "holds_only", always(True), "deleted folder", race("sync_data", "slip_in", "d/c")
    ),
    "look before a sweep": Check(
        one_step, "observe", sweeps_blindly, "save", race("exchange", "append", "a") + f"|{KILLS}"
    ),
    "creation never replaces": Check(
        SimulatedFileSystem,
        "rename",
        SimulatedFileSystem.replace,
        "create, no key",
        race("rename", "create", "d/g"),
    ),
    "moved folders": Check(
        folders.Folders,
        "check_unmoved",
        nothing,
        "delete, no key",
        race("replace", "redirect", "d/c"),
    ),
    "later changes": Check(
        ending, "decide", never_asks, "many files", write_after("killed", "exchange", "a")
    ),
    "recovery's look at what came out": Check(
        ending,
        "positions",
        trusts_what_came_out,
        "one file",
        race("exchange", "append", "a") + f"|{KILLS}",
    ),
    "rewrite after a failed sync": Check(
        journal.Journal, "secure", trusts_the_page_cache, "key alone", fault("sync") + f"|{CUTS}"
    ),
    "second restore after a failed sync": Check(
        ending,
        "roll_back",
        lambda area, steps, resumed: roll_back(area, steps, resumed=False),
        IN_PLACE,
        r"truncate.*recovery failed$|^by fault 'once'.*sync_one|^recovery began|" + CUTS,
    ),
    "a key that may yet commit": Check(
        outcome, "_is_undecided", always(False), RETRY, fault("(sync|write)", "for_good")
    ),
    "new owner record after a failed sync": Check(
        owners.Owner, "announce", announces_once, RETRY, fault("sync_one") + f"|{CUTS}"
    ),
    "rollback": Check(protocol, "roll_back", nothing, "deletions", fault("replace")),
    "recovery": Check(ending, "roll_back", nothing, "deletions", KILLS),
    "owner records": Check(supervisor, "find_owners", always([]), "nested workspace", KILLS),
    "save markers": Check(save_folder.SaveFolder, "recover", nothing, LINKED_SAVE, KILLS),
    "save slots": Check(one_step, "sweep", nothing, "save"),
    "lease in place of the second look": Check(
        SimulatedFileSystem, "end_lease", always(True), SOLO, race("sync_one", "slip_in", "a")
    ),
    "no exchange on a lying volume": Check(
        SimulatedFileSystem, "volume", trusts_every_exchange, "lying volume"
    ),
    "look at a hard link": Check(
        write_slots, "link", trusts_the_link, "lying volume, private file"
    ),
    "look after the first exchange": Check(
        Exchange, "swap_in", trusts_the_flag, stories.an_exchange_that_only_renames_is_noticed
    ),
    "changes to a waiting path": Check(
        ending, "positions", overlooks_touches, stories.work_on_a_waiting_file_stops_a_rollback
    ),
    "keeping what a rollback takes back": Check(
        ending, "clean_up", keeps_nothing_new, "many files"
    ),
    "spare": Check(recorders, "needs_spare", always(False), APART, cleaned("killed")),
    "spare of a sibling slot": Check(
        recorders,
        "needs_spare",
        lambda location, _: location.exposed,
        "other mount",
        cleaned("killed"),
    ),
    "intent from the spare": Check(Spare, "outlived", always(False), APART, cleaned("killed")),
    "originals from the spare": Check(
        ending, "rebuild_originals", nothing, APART, cleaned("killed")
    ),
    "key log": Check(KeyLog, "is_forgotten", always(False), APART, cleaned("power cut")),
    "mark's folder": Check(mark, "is_same", always(True), stories.a_copy_is_another_project),
    "birthplace": Check(
        store.Store, "is_foreign", always(False), stories.a_copy_is_not_recovered_unasked
    ),
    "equal bytes: a step that has landed": Check(
        Route, "has_our_inode", always(False), EQUAL_BYTES
    ),
    "equal bytes: a step that is waiting": Check(Route, "has_our_inode", always(True), EQUAL_BYTES),
}


@pytest.mark.parametrize("name", CHECKS)
def test_a_missing_check_is_caught(name):
    *patch, scenario, events = CHECKS[name]
    assert is_caught(scenario, events, [patch])


def lose_names(disk, folder):
    disk.unsynced = [
        change
        for change in disk.unsynced
        if not (isinstance(change, Relink) and folder in dict(list(change.entries)))
    ]


def finishes_a_rollback(steps, undoing):
    return table.decide(steps, undoing=False)


@pytest.mark.parametrize(
    "failure",
    [
        fault("sync_one") + r"|^killed after step \d+, sync_data[^,]*$",
        r"exchange.*recovery failed$|^by fault 'once'.*sync_one",
    ],
    ids=["commit", "recovery"],
)
def test_finishing_after_a_failed_barrier_is_caught_where_that_loses_names(failure, monkeypatch):
    events = f"{failure}|^recovery began|{CUTS}"
    monkeypatch.setattr(Disk, "lose_data", lose_names)
    assert is_caught("one file", events, [(ending, "decide", finishes_a_rollback)])


def rival(history):
    for seed in range(10):
        history.race_another_host([("write", "a", ""), ("write", "b", "")], seed)


def retry(history):
    history.commit([], True)
    history.retry(0)


HISTORY_CHECKS = {
    "lock": (SimulatedFileSystem, "lock_folder", locks_nothing, rival),
    "keys": (engine, "find_key", nothing, retry),
    "key's request": (engine, "same_request", lambda record, _: record.receipt, retry),
    "protection": (
        policy.WorkspaceRules,
        "check_unprotected",
        nothing,
        lambda history: history.overstep(".git/config"),
    ),
    "authority in recovery": (
        ending,
        "checked_steps",
        lambda commit, _, checked=ending.checked_steps: checked(commit, nothing),
        lambda history: history.obstruct_recovery("protected"),
    ),
    "overlap": (
        engine,
        "check_overlaps",
        nothing,
        lambda history: history.obstruct_recovery("overlapping"),
    ),
}


@pytest.mark.parametrize("name", HISTORY_CHECKS)
def test_a_missing_check_is_caught_by_a_history(name, monkeypatch):
    *patch, play = HISTORY_CHECKS[name]

    def run():
        history = Histories()
        history.start(LINUX, state_apart=False)
        play(history)

    run()
    monkeypatch.setattr(*patch)
    with pytest.raises(Violation):
        run()

"""The harness can fail: with any one check taken out, it finds a broken promise."""

from typing import NamedTuple

import pytest

from tests.testing.mutants import (
    CUTS,
    KILLS,
    fault,
    is_caught,
    race,
    write_after,
)
from txcommit.commit import cleanup as tidying
from txcommit.commit import engine, protocol, recorders
from txcommit.commit import rollback as undoing
from txcommit.commit import store as control
from txcommit.commit.recovery import decide as table
from txcommit.commit.recovery import inspect as survey
from txcommit.commit.recovery import outcome as inquiry
from txcommit.commit.recovery import recover as recovery
from txcommit.commit.rollback import undo_all
from txcommit.commit.routes import exchange as landing
from txcommit.commit.routes import in_place
from txcommit.disk import folders, inventory, lock
from txcommit.disk.fingerprint import Seen
from txcommit.host import owners, policy, save_folder, supervision
from txcommit.journal import file as journal
from txcommit.testing import LINUX, SimulatedFileSystem, Violation
from txcommit.testing.disk import Disk, Relink
from txcommit.testing.histories import Histories


def nothing(*args, **options):
    return None


def always(answer):
    return lambda *args, **options: answer


def unchecked(_, plan, timeout_s):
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
        self._write(b"", 0)
        self._sync()


def sweeps_blindly(fs, folder, name, **options):
    return Seen(name.split("_")[1], fs.stat(folder, name))


def without_modes(path, children, of_new=inventory.of_new):
    return b"".join(
        of_new(path, [(name, it)]) if it[0] == "d" else inventory._item(f"{path}/{name}", it[-32:])
        for name, it in children
    )


def announces_once(owner, journal_id, announce=owners.Owner.announce):
    if owner.journal_id != journal_id:
        announce(owner, journal_id)


class Check(NamedTuple):
    owner: object
    name: str
    mutant: object
    scenario: str
    events: str


IN_PLACE = "in place, mount point"
IN_A_SHUT_FOLDER = "in place, unwritable folder"
LINKED_SAVE = "save a hard-linked file"
RETRY = "retry on the same host"
SOLO = "one file, no key"
CHECKS = {
    "manifest": Check(engine, "revalidate", unchecked, "one file", "append on '/work/b'"),
    "look before a rename": Check(
        landing,
        "check_original",
        nothing,
        "no exchange, no key",
        race("sync_one", "rename_over", "a"),
    ),
    "look before an overwrite": Check(
        landing, "check_original", nothing, IN_PLACE, race("sync_one", "append", "b")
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
        survey,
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
        "of_new",
        without_modes,
        "new folders",
        r"^an error at step \d+, sync_one|^then before step \d+, write.*chmod on '/work/n/m/g'",
    ),
    "look after a capture": Check(
        undoing,
        "is_captured",
        always(True),
        IN_PLACE,
        r"write.*was raced$|^in recovery before step \d+, sync_one.*append",
    ),
    "look at what came out": Check(
        landing, "check_displaced", nothing, SOLO, race("exchange", "append", "a")
    ),
    "open writers": Check(
        SimulatedFileSystem, "has_writer", always(False), SOLO, race("exchange", "hold_open", "a")
    ),
    "look before a removal": Check(
        tidying, "is_disposable", always(True), SOLO, race("sync_one", "slip_in", "a")
    ),
    "look into a folder": Check(
        tidying, "holds_only", always(True), "deleted folder", race("sync_data", "slip_in", "d/c")
    ),
    "look before a sweep": Check(
        recorders, "observe", sweeps_blindly, "save", race("exchange", "append", "a") + f"|{KILLS}"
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
        recovery, "decide", never_asks, "many files", write_after("killed", "exchange", "a")
    ),
    "recovery's look at what came out": Check(
        recovery,
        "positions",
        trusts_what_came_out,
        "one file",
        race("exchange", "append", "a") + f"|{KILLS}",
    ),
    "rewrite after a failed sync": Check(
        journal.Journal, "secure", trusts_the_page_cache, "key alone", fault("sync") + f"|{CUTS}"
    ),
    "second restore after a failed sync": Check(
        recovery,
        "undo_all",
        lambda site, steps, resumed: undo_all(site, steps, resumed=False),
        IN_PLACE,
        r"truncate.*recovery failed$|^by fault 'once'.*sync_one|^recovery began|" + CUTS,
    ),
    "a key that may yet commit": Check(
        inquiry, "_is_undecided", always(False), RETRY, fault("(sync|write)", "for_good")
    ),
    "new owner record after a failed sync": Check(
        owners.Owner, "announce", announces_once, RETRY, fault("sync_one") + f"|{CUTS}"
    ),
    "rollback": Check(protocol, "undo_all", nothing, "deletions", fault("replace")),
    "recovery": Check(recovery, "undo_all", nothing, "deletions", KILLS),
    "owner records": Check(supervision, "find_owners", always([]), "nested workspace", KILLS),
    "save markers": Check(save_folder.SaveFolder, "_recover", nothing, "save", KILLS),
}


@pytest.mark.parametrize("name", CHECKS)
def test_a_missing_check_is_caught(name, monkeypatch):
    check = CHECKS[name]
    assert not is_caught(check.scenario, check.events)
    monkeypatch.setattr(check.owner, check.name, check.mutant)
    assert is_caught(check.scenario, check.events)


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
    assert not is_caught("one file", events)
    monkeypatch.setattr(recovery, "decide", finishes_a_rollback)
    assert is_caught("one file", events)


def rival(history):
    for seed in range(10):
        history.race_another_host([("write", "a", ""), ("write", "b", "")], seed)


def retry(history):
    history.commit([], True)
    history.retry(0)


HISTORY_CHECKS = {
    "lock": (lock, "wait_for_lock", always(True), rival),
    "keys": (engine, "find_key", nothing, retry),
    "key's request": (engine, "same_request", lambda record, _: record.receipt, retry),
    "protection": (
        policy.WorkspaceRules,
        "check_unprotected",
        nothing,
        lambda history: history.overstep(".git/config"),
    ),
    "authority in recovery": (
        recovery,
        "_check_authority",
        nothing,
        lambda history: history.obstruct_recovery("protected"),
    ),
    "birthplace": (
        control.Control,
        "is_foreign",
        always(False),
        lambda history: history.obstruct_recovery("copied"),
    ),
    "overlap": (
        engine,
        "check_overlaps",
        nothing,
        lambda history: history.obstruct_recovery("overlapping"),
    ),
    "barrier before finishing a copy": (
        recovery,
        "secure_slots",
        nothing,
        lambda history: history.obstruct_recovery("copied"),
    ),
}


@pytest.mark.parametrize("name", HISTORY_CHECKS)
def test_a_missing_check_is_caught_by_a_history(name, monkeypatch):
    *patch, play = HISTORY_CHECKS[name]

    def run():
        history = Histories()
        history.start(LINUX)
        play(history)

    run()
    monkeypatch.setattr(*patch)
    with pytest.raises(Violation):
        run()

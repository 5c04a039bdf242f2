"""The harness can fail: with any one barrier taken out, it finds a broken promise."""

import ast
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

import txcommit
from tests.testing import stories
from tests.testing.mutants import (
    CUTS,
    EVERY_CUT,
    cleaned,
    creation_after_a_random_cut,
    fault,
    is_caught,
    race,
    second_crash,
    write_after,
)
from txcommit.disk.barrier import Barrier, barrier
from txcommit.testing import SimulatedFileSystem


class Mutant(NamedTuple):
    """Leaves out one barrier's syncs of the paths that match."""

    paths: str
    scenario: str | Callable[[], None]
    events: str = CUTS
    under: str = ""
    """A function's name or `AN_ERROR`, where the barrier is passed in several places."""


AN_ERROR = "an error is being handled"
LINKED_SAVE = "save a hard-linked file, then start a host"
IN_PLACE = "in place, mount point"
APART = "state on another mount"
FIRST_APART = "state on another mount, first commit"
SAVE_BESIDE = "save beside the file, without exchange"
PROJECT = r"/projects/\w+$"
SLIP_IN = race("sync_data", "slip_in", "a") + f"|{CUTS}"
SLIP_INTO_A_SAVE = race("sync_one", "slip_in", "a") + f"|{CUTS}"
MUTANTS = {
    Barrier.CLAIM: {
        "journal": Mutant("/journal$", "other mount"),
        "save marker": Mutant("/saves/.", LINKED_SAVE, EVERY_CUT),
        "save marker's name": Mutant("/saves$", LINKED_SAVE, EVERY_CUT),
        "folders above a save marker": Mutant(
            "^(/state)?$", stories.a_host_clears_the_slots_of_a_save
        ),
        "owner record": Mutant("/owners/.", "nested workspace, other mount"),
        "owner record's name": Mutant(
            "/owners$", stories.a_host_clears_the_slots_of_a_nested_workspace
        ),
    },
    Barrier.PREPARE: {
        "new content": Mutant("/slots/.", "many files"),
        "new content, no journal": Mutant("/slots/.", "one file, no key"),
        "new content of a save": Mutant("/save-slots/", "save"),
        "new content, two threads": Mutant("/slots/.", "enough files for two threads"),
        "a new folder's entries": Mutant("/slots/.*/m$", "new folders"),
        "slot folder": Mutant("/slots$", "creations", creation_after_a_random_cut("g")),
        "folder of a sibling slot": Mutant(
            "^/work/d$", "other inheritance", creation_after_a_random_cut("d/n")
        ),
        "intent": Mutant("/journal$", "many files"),
        "owner record": Mutant("/owners/.", "nested workspace"),
        "owner record's name": Mutant("/owners$", "nested workspace"),
        "state directory": Mutant("^(/state)?$", "nested workspace, first commit"),
        "folders above": Mutant("^/work/n$", "unsynced folder"),
        "moved file": Mutant("^/work/g$", "unsynced, moved"),
        "file already right": Mutant("^/work/d/g$", "unsynced, already as wanted"),
        "its name": Mutant("^/work/d$", "unsynced, already as wanted"),
        "backup": Mutant(r"\.bak$", IN_PLACE, EVERY_CUT),
        "unreadable file": Mutant("/slots/.*-0$", "unreadable file"),
        "early, for want of handles": Mutant(
            "", stories.a_commit_with_few_handles_is_durable, under="written"
        ),
        "history folder": Mutant("/history$", stories.the_history_lists_a_commit),
        "key log": Mutant("/key-log$", APART, cleaned("power cut")),
        "spare": Mutant("/spare$", APART, cleaned("power cut")),
        "spare's name": Mutant(PROJECT, APART, cleaned("power cut")),
    },
    Barrier.APPLY: {
        "folders": Mutant("", "many files"),
        "folder, no journal": Mutant("", "one file, no key"),
        "folder of a save": Mutant("", "save"),
    },
    Barrier.END: {
        "commit mark": Mutant("", "key alone"),
        "abort mark": Mutant("", "key alone", fault("sync") + f"|{CUTS}", AN_ERROR),
    },
    Barrier.CLEAN_UP: {
        "siblings": Mutant("^/work/d$", "other mount"),
        "siblings, in recovery": Mutant(
            "^/work/d$", "other mount, no key", second_crash("sync_data"), "recover_store"
        ),
        "spare": Mutant(PROJECT, stories.an_ended_commit_is_not_recovered_again),
        "slots of a save": Mutant("/slots$", LINKED_SAVE),
        "files of a save's store": Mutant("-save$", SAVE_BESIDE),
        "a save's store": Mutant("^/work$", "save beside the file, new folders"),
    },
    Barrier.UNCHANGED: {
        "file": Mutant("/g$", "unsynced, nothing to do"),
        "its name": Mutant("/n$", "unsynced, nothing to do"),
        "folders above": Mutant("^/work$", "unsynced, nothing to do"),
    },
    Barrier.BACKUP: {
        "name": Mutant("/slots$", "no exchange"),
        "copy": Mutant(r"\.bak$", "no exchange or hard links"),
        "in recovery": Mutant(
            "",
            IN_PLACE,
            write_after("killed", r"create_file\('[^']*pending", "b", "rewrite")
            + f"|^recovery began.*rewrite|{EVERY_CUT}",
        ),
        "original from the spare": Mutant(
            r"\.tmp$", APART, cleaned("killed", "exchange") + f"|^recovery began.*clean|{CUTS}"
        ),
        "its name": Mutant(
            "/slots$", APART, cleaned("killed", "exchange") + f"|^recovery began.*clean|{CUTS}"
        ),
    },
    Barrier.IN_PLACE: {
        "overwritten file": Mutant("", IN_PLACE),
        "restored file": Mutant(
            "", stories.a_restore_reaches_a_file_that_loses_its_name, under="take_back"
        ),
    },
    Barrier.DRAIN: {
        "empty copy": Mutant("", "overlay, moved folder", under="secure_slots"),
        "moves": Mutant(r"\.part|^/work", "overlay, moved folder", under="move_out"),
        "slots": Mutant("/slots$", "overlay, moved folder", under="move_out"),
    },
    Barrier.UNDOING: {
        "mark": Mutant(
            "",
            "many files",
            write_after("power cut", "exchange", "a") + f"|^resolve 'restore'|{CUTS}",
        ),
    },
    Barrier.CAPTURE: {
        "copy": Mutant(
            "",
            IN_PLACE,
            write_after("killed", "truncate", "b") + f"|^recovery began.*append|{CUTS}",
        ),
        "link": Mutant(
            "/slots$",
            "no exchange, no key",
            rf"^an error at step \d+, sync_one|^then before step \d+, hard_link.*append|{CUTS}",
        ),
    },
    Barrier.ROLL_BACK: {
        "folders": Mutant("", "deletions", fault(r"replace\('c'") + f"|{CUTS}"),
        "drained folder": Mutant(
            "^/work/d", "overlay, moved folder", fault("remove_folder") + f"|{CUTS}"
        ),
    },
    Barrier.PRESERVE: {
        "its folder's name": Mutant("/store$", "one file", SLIP_IN),
        "a save's folder's name": Mutant("^/state$", "save", SLIP_INTO_A_SAVE),
        "pointer": Mutant(
            r"\.at$", "other mount", race("sync_data", "slip_in", "d/c") + f"|{CUTS}"
        ),
        "pointer's name": Mutant(
            "/preserved$", "other mount", race("sync_data", "slip_in", "d/c") + f"|{CUTS}", "_keep"
        ),
        "copy from another mount": Mutant(
            r"\.seen-", stories.what_a_rollback_took_from_another_mount_lasts
        ),
        "copy in the state directory": Mutant(
            "^/state", stories.what_a_rollback_took_outlives_git_clean
        ),
        "rename": Mutant("/(preserved|slots)$", "one file", SLIP_IN),
    },
    Barrier.LAST_FRAME: {"frame": Mutant("", "key alone", second_crash("write"))},
    Barrier.RECOVER: {
        "what was set aside": Mutant(
            "/slots$",
            "one file",
            rf"^killed after step \d+, replace\('\w+-0'|^recovery began|{SLIP_IN}",
        ),
        "a copy's store": Mutant(r"\.txcommit$", stories.restoring_a_copy_loses_no_later_edit),
        "a copy's slots": Mutant("/slots/", stories.finishing_a_copy_is_durable),
        "folders": Mutant("", "deletions", second_crash("replace"), "secure_paths"),
        "keep": Mutant(
            "", "in place, unwritable folder", write_after("killed", "write", "a"), "keep"
        ),
        "finish": Mutant(
            "^/work",
            "many files",
            write_after("killed", "exchange", "a") + f"|^resolve 'finish'|{CUTS}",
            "finish",
        ),
        "intent from the spare": Mutant(
            "/journal$", APART, cleaned("killed", "exchange") + f"|^recovery began.*clean|{CUTS}"
        ),
        "key from the spare": Mutant("/key-log$", stories.an_outcome_from_the_spare_lasts),
    },
    Barrier.GAP: {"emptied pack": Mutant("", stories.a_gap_vouches_for_no_key)},
    Barrier.SNAPSHOT: {
        "pack": Mutant(r"\.draft$", "later snapshot"),
        "other packs' names": Mutant(
            "/snapshots$", stories.a_snapshot_secures_the_packs_of_a_dead_one
        ),
        "folders above": Mutant("/history$", "first snapshot"),
    },
    Barrier.SNAPSHOT_NAME: {"name": Mutant("", "later snapshot")},
    Barrier.PRUNE: {"moved contents' name": Mutant("", "pruning")},
    Barrier.NEW_JOURNAL: {
        "first journal": Mutant("/journal", "first commit"),
        ".gitignore": Mutant("gitignore", FIRST_APART),
        "its name": Mutant(r"\.txcommit$", FIRST_APART),
        "store's name": Mutant("^/work$", FIRST_APART),
        "folders above a save's store": Mutant("/save-journals$", LINKED_SAVE, EVERY_CUT),
        "a copy's record": Mutant("", stories.the_record_that_a_copy_is_given_lasts),
        "unshared journal": Mutant("", "hard-linked journal"),
        "compacted journal": Mutant("/journal", "first compaction"),
        "receipts": Mutant("/keys/.", "first compaction"),
        "their names": Mutant("/keys$", "first compaction"),
        "their folder's name": Mutant("/store$", "first compaction"),
    },
    Barrier.JOURNAL_NAME: {
        "first journal": Mutant("", "first commit"),
        "in recovery": Mutant("", "first commit", second_crash("replace"), "recover_store"),
        "unshared journal": Mutant("", "hard-linked journal"),
        "compacted journal": Mutant("", "later compaction"),
    },
    Barrier.SLOT_FOLDER: {
        "made anew": Mutant("", "slot folder missing"),
        "save slots": Mutant("/save-slots$", "save", SLIP_INTO_A_SAVE),
        "folders above them": Mutant("^(/state)?$", "save", SLIP_INTO_A_SAVE),
        "beside a save": Mutant("-save$", "save beside the file", SLIP_INTO_A_SAVE),
        "folder above that": Mutant(
            "^/work$", "save beside the file", race("exchange", "append", "a") + f"|{EVERY_CUT}"
        ),
        "its .gitignore": Mutant("gitignore", stories.git_never_sees_the_original_of_a_save),
    },
    Barrier.REGISTER: {
        "mark": Mutant("^/work$", stories.another_state_directory_knows_a_key),
        "folder's id": Mutant("/folders/.", stories.a_key_outlives_the_mark),
        "its name": Mutant("/folders$", stories.a_key_outlives_the_mark),
        "mark's copy": Mutant("/mark$", stories.git_clean_leaves_an_unused_key_known),
        "key log": Mutant("/key-log$", stories.an_upgrade_keeps_the_keys),
        "history that moves in": Mutant("/history$", stories.an_upgrade_keeps_the_history),
        "project folder": Mutant(PROJECT, stories.the_history_lists_a_first_commit),
        "folders above": Mutant("/projects$", stories.the_history_lists_a_first_commit),
    },
}


def why_and_callers():
    """The barrier that is being passed, and the names of the functions that led to it."""
    frame, why, names = sys._getframe(), None, {AN_ERROR} if sys.exception() else set()
    while frame := frame.f_back:
        names.add(frame.f_code.co_name)
        if why is None and frame.f_code is barrier.__code__:
            why = frame.f_locals["why"]
    return why, names


def paths_of(fs, serial):
    found = [("", 0)]
    for path, each in found:
        found += [(f"{path}/{name}", it) for name, it in fs.disk.cached[each].entries.values()]
    return [path for path, each in found if each == serial]


def syncs_without(why, mutant, skipped):
    def without(sync):
        def maybe(fs, handle):
            passing, callers = why_and_callers()
            if (
                passing is why
                and mutant.under in ("", *callers)
                and any(re.search(mutant.paths, path) for path in paths_of(fs, fs.serial(handle)))
            ):
                skipped.append(handle)
            else:
                sync(fs, handle)

        return maybe

    fs = SimulatedFileSystem
    return [(fs, name, without(getattr(fs, name))) for name in ("sync_one", "sync_data")]


@pytest.mark.parametrize(
    ("why", "mutant"),
    [
        pytest.param(why, mutant, id=f"{why.name}: {part}")
        for why, parts in MUTANTS.items()
        for part, mutant in parts.items()
    ],
)
def test_a_missing_barrier_is_caught(why, mutant):
    skipped = []
    caught = is_caught(mutant.scenario, mutant.events, syncs_without(why, mutant, skipped))
    assert skipped, "the barrier was never reached"
    assert caught


# Members with one value would be aliases, and the loop would see only the first.
@pytest.mark.parametrize("name", Barrier.__members__)
def test_every_barrier_has_a_mutant(name):
    assert Barrier[name].name == name
    assert MUTANTS.get(Barrier[name])


def test_only_the_barrier_function_syncs():
    package, syncing = Path(txcommit.__file__).parent, []
    for source in sorted(package.rglob("*.py")):
        path = source.relative_to(package)
        if path.parts[0] not in ("fs", "testing"):
            for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
                # Any mention counts, so that no alias or `partial` hides a call.
                name = node.name if isinstance(node, ast.alias) else getattr(node, "attr", "")
                if name in ("sync", "sync_data", "sync_one", "fsync", "fdatasync"):
                    syncing.append((path.as_posix(), name))
    assert sorted(syncing) == [("disk/barrier.py", "sync"), ("disk/barrier.py", "sync_data")]

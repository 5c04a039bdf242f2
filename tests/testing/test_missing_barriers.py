"""The harness can fail: with any one barrier taken out, it finds a broken promise."""

import ast
import re
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import txcommit
from tests.testing.mutants import (
    CUTS,
    EVERY_CUT,
    creation_after_a_random_cut,
    fault,
    is_caught,
    race,
    second_crash,
    write_after,
)
from txcommit.testing import SimulatedFileSystem
from txcommit.testing.catalogue import SCENARIOS


class Barrier(NamedTuple):
    """The syncs made under all these functions, of the paths that match."""

    callers: str
    paths: str
    scenario: str
    events: str = CUTS


FIRST = "Commit._prepare"
LINKED_SAVE = "save a hard-linked file, then start a host"
BARRIERS = {
    "first: new content": Barrier(FIRST, "/slots/.", "many files"),
    "first: new content, no journal": Barrier(FIRST, "/slots/.", "one file, no key"),
    "first: new content of a save": Barrier(FIRST, "-save-", "save"),
    "first: a new folder's entries": Barrier(FIRST, "/slots/.*/m$", "new folders"),
    "first: slot folder": Barrier(FIRST, "/slots$", "creations", creation_after_a_random_cut("g")),
    "first: folder of a sibling slot": Barrier(
        FIRST, "^/work/d$", "other inheritance", creation_after_a_random_cut("d/n")
    ),
    "first: intent": Barrier(FIRST, "/journal$", "many files"),
    "first: owner record": Barrier(FIRST, "/owners/.", "nested workspace"),
    "first: owner record's name": Barrier(FIRST, "/owners$", "nested workspace"),
    "first: state directory": Barrier(FIRST, "^(/state)?$", "nested workspace, first commit"),
    "first: save marker": Barrier(FIRST, "/saves/.", LINKED_SAVE, EVERY_CUT),
    "first: save marker's name": Barrier(FIRST, "/saves$", LINKED_SAVE, EVERY_CUT),
    "first: folders above": Barrier(FIRST, "^/work/n$", "unsynced folder"),
    "first: moved file": Barrier(FIRST, "^/work/g$", "unsynced, moved"),
    "first: file already right": Barrier(FIRST, "^/work/d/g$", "unsynced, already as wanted"),
    "first: its name": Barrier(FIRST, "^/work/d$", "unsynced, already as wanted"),
    "first: backup": Barrier(FIRST, r"\.bak$", "in place, mount point", EVERY_CUT),
    "first: unreadable file": Barrier("Filler._build_file", "", "unreadable file"),
    "claim": Barrier("JournalRecorder.before_filling", "", "other mount"),
    "backup: name": Barrier("back_up secure_slots", "/slots$", "no exchange"),
    "backup: copy": Barrier("back_up secure_slots", r"\.bak$", "no exchange or hard links"),
    "second: folders": Barrier("Commit._land", "", "many files"),
    "second: folder, no journal": Barrier("Commit._land", "", "one file, no key"),
    "second: folder of a save": Barrier("Commit._land", "", "save"),
    "overwritten file": Barrier("write_new _durably", "", "in place, mount point"),
    "restored file": Barrier(
        "write_old _durably",
        "",
        LINKED_SAVE,
        r"write.*was raced$|^in recovery before step \d+, write.*rename_over|" + CUTS,
    ),
    "third: commit mark": Barrier("Journal.mark_end Journal._sync", "", "key alone"),
    "siblings' removal": Barrier("JournalRecorder.tidied secure_siblings", "", "other mount"),
    "nothing to do": Barrier("confirm", "", "unsynced, nothing to do"),
    "rollback: mark": Barrier(
        "Journal.mark_undoing Journal._mark",
        "",
        "many files",
        write_after("power cut", "exchange", "a") + f"|^resolve 'restore'|{CUTS}",
    ),
    "rollback: folders": Barrier(
        "undo_all secure_paths", "", "deletions", fault(r"replace\('c'") + f"|{CUTS}"
    ),
    "rollback: abort mark": Barrier(
        "Commit._settle Journal.mark_end", "", "key alone", fault("sync") + f"|{CUTS}"
    ),
    "rollback: what it covers": Barrier(
        "capture",
        "",
        "in place, mount point",
        write_after("killed", "truncate", "b") + f"|^recovery began.*append|{CUTS}",
    ),
    "rollback: a link to what it covers": Barrier(
        "capture",
        "/slots$",
        "no exchange, no key",
        rf"^an error at step \d+, sync_one|^then before step \d+, hard_link.*append|{CUTS}",
    ),
    "recovery: last frame": Barrier("Journal.secure", "", "key alone", second_crash("write")),
    "recovery: journal's name": Barrier(
        "Engine.recovering", r"\.txcommit$", "first commit", second_crash("replace")
    ),
    "recovery: what was set aside": Barrier(
        "Engine.recovering",
        "/slots$",
        "one file",
        race("sync_data", "slip_in", "a") + r"|^killed after step \d+, replace\('\w+-0'"
        r"|^recovery began|" + CUTS,
    ),
    "recovery: folders above a save's journal": Barrier(
        "Engine.recovering",
        "^(/state)?$",
        "save a hard-linked file",
        write_after("killed", "sync_one", "b") + f"|^recovery began.*append|{CUTS}",
    ),
    "recovery: backup": Barrier(
        "Recovery._prepare_overwrites",
        "",
        "in place, mount point",
        write_after("killed", "sync_one", "b", "rewrite")
        + f"|^recovery began.*rewrite|{EVERY_CUT}",
    ),
    "recovery: folders": Barrier(
        "Recovery.run secure_paths", "", "deletions", second_crash("replace")
    ),
    "recovery: siblings": Barrier(
        "Recovery._end secure_siblings", "", "other mount, no key", second_crash("sync_data")
    ),
    "keep": Barrier(
        "Recovery.keep secure_paths",
        "",
        "in place, unwritable folder",
        write_after("killed", "write", "a"),
    ),
    "finish: folders": Barrier(
        "Recovery.finish secure_paths",
        "",
        "many files",
        write_after("killed", "exchange", "a") + f"|^resolve 'finish'|{CUTS}",
    ),
    "attic: its name": Barrier(
        "Attic.keep", r"\.txcommit$", "one file", race("sync_data", "slip_in", "a") + f"|{CUTS}"
    ),
    "attic: a new state directory": Barrier(
        "Attic.keep", "^$", "save", race("sync_one", "slip_in", "a") + f"|{CUTS}"
    ),
    "attic: pointer": Barrier(
        "Attic.keep", r"\.at$", "other mount", race("sync_data", "slip_in", "d/c") + f"|{CUTS}"
    ),
    "attic: rename": Barrier(
        "Attic.keep",
        "/(preserved|slots)$",
        "one file",
        race("sync_data", "slip_in", "a") + f"|{CUTS}",
    ),
    "set-up: journal": Barrier("Control.set_up install", "/journal", "first commit"),
    "set-up: .gitignore": Barrier("Control.set_up install", "gitignore", "first commit"),
    "set-up: its name": Barrier("Control.set_up install", r"\.txcommit$", "first commit"),
    "set-up: control folder": Barrier("Control.set_up install", "^/work$", "first commit"),
    "set-up: journal's name": Barrier("Control.set_up Journal.secure_name", "", "first commit"),
    "new slot folder": Barrier("Control.slots", "", "slot folder missing"),
    "unshared journal": Barrier("Journal._write install", "", "hard-linked journal"),
    "unshared journal's name": Barrier(
        "Journal._write Journal.secure_name", "", "hard-linked journal"
    ),
    "compaction: journal": Barrier("Journal.compact install", "/journal", "first compaction"),
    "compaction: keys": Barrier("Journal.compact install", "/keys/.", "first compaction"),
    "compaction: keys' names": Barrier("Journal.compact install", "/keys$", "first compaction"),
    "compaction: key folder": Barrier(
        "Journal.compact install", r"\.txcommit$", "first compaction"
    ),
    "compaction: name": Barrier("Journal.compact Journal.secure_name", "", "later compaction"),
}


def callers():
    frame = sys._getframe()
    while frame := frame.f_back:
        yield frame.f_code.co_qualname


def paths_of(fs, serial):
    found = [("", 0)]
    for path, each in found:
        found += [(f"{path}/{name}", it) for name, it in fs.disk.cached[each].entries.values()]
    return [path for path, each in found if each == serial]


def remove_barrier(monkeypatch, barrier):
    skipped = []

    def without(sync):
        def maybe(fs, handle):
            if set(barrier.callers.split()) <= set(callers()) and any(
                re.search(barrier.paths, path) for path in paths_of(fs, fs.serial(handle))
            ):
                skipped.append(handle)
            else:
                sync(fs, handle)

        return maybe

    for name in ("sync_one", "sync_data"):
        monkeypatch.setattr(SimulatedFileSystem, name, without(getattr(SimulatedFileSystem, name)))
    return skipped


@pytest.mark.parametrize("name", BARRIERS)
def test_a_missing_barrier_is_caught(name, monkeypatch):
    barrier = BARRIERS[name]
    SCENARIOS[barrier.scenario].machine()  # Set it up with the engine whole.
    assert barrier.events in (CUTS, EVERY_CUT) or not is_caught(barrier.scenario, barrier.events)
    skipped = remove_barrier(monkeypatch, barrier)
    caught = is_caught(barrier.scenario, barrier.events)
    assert skipped, "the barrier was never reached"
    assert caught


def functions_that_sync():
    package = Path(txcommit.__file__).parent
    for source in package.rglob("*.py"):
        if source.relative_to(package).parts[0] in ("fs", "testing"):
            continue
        for top in ast.parse(source.read_text(encoding="utf-8")).body:
            is_class = isinstance(top, ast.ClassDef)
            for function in top.body if is_class else [top]:
                if re.search(r"fs\.sync(_data)?\(", ast.unparse(function)):
                    yield f"{top.name}.{function.name}" if is_class else function.name


def test_every_function_that_syncs_has_a_mutant():
    mutated = {caller for barrier in BARRIERS.values() for caller in barrier.callers.split()}
    syncing = set(functions_that_sync())
    assert syncing and syncing <= mutated

"""The harness can fail: with any one barrier or check taken out, it finds a broken promise."""

import ast
import re
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import txcommit
from txcommit.commit import (
    control,
    engine,
    folders,
    journal,
    landing,
    lock,
    protocol,
    recorders,
    recovery,
    table,
    tidying,
)
from txcommit.commit.fingerprint import Seen
from txcommit.commit.undoing import undo_all
from txcommit.host import policy, save_folder, supervision
from txcommit.testing import LINUX, Effort, SimulatedFileSystem, Violation, explore
from txcommit.testing.catalogue import SCENARIOS
from txcommit.testing.histories import Histories

# Each mutant names the events that show it up, so that the explorer need not try all the others.
CUTS = r"^power cut [^(]*(\(\))?, losing (all|\[\d+\]) of \d+ changes$"
EVERY_CUT = "^power cut [^(]*\\(\\), losing"
KILLS = r"^killed [^(]*\([^)]*\)$"


def fault(step, kind="once"):
    return rf"^fault '{kind}' at step \d+, {step}"


def race(step, kind, path):
    return rf"^before step \d+, {step}\(.*does {kind} on '/work/{path}'"


def write_after(crash, step, path):
    return rf"^{crash} after step \d+, {step}(?!.*random).*then .* append on '/work/{path}'"


def second_crash(step):
    killed = rf"killed after step \d+, {step}\([^)]*\)"
    return rf"^{killed}$|^recovery began.*{killed}|{CUTS}"


def creation_after_a_random_cut(path):
    return rf"^power cut .*at random.*then .* create on '/work/{path}'"


def is_caught(scenario, events):
    try:
        for seed in range(30 if "at random" in events else 1):
            explore(SCENARIOS[scenario], Effort(subsets=0, only=events), seed=seed)
    except Violation:
        return True
    return False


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
    "second: folders": Barrier("Commit._land secure_paths", "", "many files"),
    "second: folder, no journal": Barrier("Commit._land", "", "one file, no key"),
    "second: folder of a save": Barrier("Commit._land", "", "save"),
    "second: overwritten file": Barrier("Commit._land", "^/work/b$", "in place, mount point"),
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
        write_after("killed", "truncate", "a"),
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
    for source in (*package.glob("commit/*.py"), *package.glob("host/*.py")):
        for top in ast.parse(source.read_text(encoding="utf-8")).body:
            is_class = isinstance(top, ast.ClassDef)
            for function in top.body if is_class else [top]:
                if re.search(r"fs\.sync(_data)?\(", ast.unparse(function)):
                    yield f"{top.name}.{function.name}" if is_class else function.name


def test_every_function_that_syncs_has_a_mutant():
    mutated = {caller for barrier in BARRIERS.values() for caller in barrier.callers.split()}
    syncing = set(functions_that_sync())
    assert syncing and syncing <= mutated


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


class Check(NamedTuple):
    owner: object
    name: str
    mutant: object
    scenario: str
    events: str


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
        landing, "check_original", nothing, "in place, mount point", race("sync_one", "append", "b")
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
        "in place, mount point",
        r"truncate.*recovery failed$|^by fault 'once'.*sync_one|^recovery began|" + CUTS,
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

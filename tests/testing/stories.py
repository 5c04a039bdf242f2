"""Runs that the explorer does not make, each of which rests on one barrier or check.

Like the explorer, a story raises `Violation` when it finds a promise broken.
"""

import re
from contextlib import contextmanager
from random import Random

from txcommit import Host, RecoveryCorrupt
from txcommit.testing import OtherProgram, Platform
from txcommit.testing.catalogue import FILES, LONG, SCENARIOS, commit, committing, store_of, write
from txcommit.testing.crashes import Moments, cuts, names_only
from txcommit.testing.meddling import MARK
from txcommit.testing.outside import tree
from txcommit.testing.promises import Known, users_files
from txcommit.testing.scenario import ROOT, STATE_DIR
from txcommit.testing.snapshots import require_whole
from txcommit.testing.steps import stepped

APART = "state on another mount"
FIRST_RELEASE = "store of the first release"
COPY = "/copy"
SLOT_IN_THE_TREE = re.compile(r"/\.txcommit-([0-9a-f]{16}|save/slots/)")
require = Known().require


@contextmanager
def opened(fs, root=ROOT):
    with Host(root, state_dir=STATE_DIR, fs=fs, for_user=True) as host:
        yield host, host.open(root)


def restart(fs, root=ROOT):
    """Returns what recovery left for a person to resolve."""
    with opened(fs, root) as (host, _):
        return [entry for entry in host.server_status().recovery if entry.state != "preserved"]


def outcome(fs, key, root=ROOT):
    with opened(fs, root) as (_, workspace):
        return workspace.outcome(key).state


def count_commits(fs):
    with opened(fs) as (_, workspace):
        return len(workspace.history())


def read(fs, path):
    return OtherProgram(fs).read(path)


def is_on_disk(fs, data):
    return any(file.data == data for file in tree(fs.disk.cached).values())


def after(scenario):
    SCENARIOS[scenario].action(fs := SCENARIOS[scenario].machine())
    return fs


def killed_once_changed(scenario, path):
    moments = Moments(fs := SCENARIOS[scenario].machine())
    old = read(fs, path)
    SCENARIOS[scenario].action(stepped(fs, moments))
    return next(each.fs for each in moments.for_kills if read(each.fs, path) != old)


def power_cuts_in(fs, action):
    moments = Moments(fs)
    action(stepped(fs, moments))
    for moment in [*(each.fs for each in moments.for_power_cuts), fs]:
        yield from (cut.of(moment) for cut in cuts(moment, Random(0), 0))


def cut_keeping_the_marks_name(fs):
    """From then on the project counts as registered, so nothing is done again."""
    OtherProgram(fs).sync(store_of(fs).removesuffix("/store"))
    return fs.after_power_cut()


def _keyed_first_commit_then_cut():
    """It changes no file, so nothing else syncs the project's folder."""
    commit(fs := SCENARIOS["first commit"].machine(), [], "key")
    return fs.after_power_cut()


def another_state_directory_knows_a_key():
    with Host(ROOT, state_dir="/state/another", fs=_keyed_first_commit_then_cut()) as host:
        require(host.open(ROOT).outcome("key").state == "committed", "P7", "the key is lost")


def a_key_outlives_the_mark():
    fs = _keyed_first_commit_then_cut()
    fs.put_metadata(fs.find_path(ROOT), mark=b"")
    require(outcome(fs, "key") == "committed", "P7", "the key is lost")


def a_commit_with_few_handles_is_durable():
    fs, edits = SCENARIOS["one file"].machine(), [write(name) for name in "ghijklmnop"]
    fs.handle_limit = lambda: 8
    commit(fs, edits, None)
    fs = fs.after_power_cut()
    lost = [it["path"] for it in edits if read(fs, f"{ROOT}/{it['path']}") != it["data"]]
    require(not lost, "P3", f"{lost} were lost")


def the_history_lists_a_commit():
    fs = after("one file, no key").after_power_cut()
    require(count_commits(fs) == 2, "history", "the commit is not listed")


def the_history_lists_a_first_commit():
    for scenario in ("first commit", "state on another mount, first commit"):
        fs = after(scenario).after_power_cut()
        require(count_commits(fs) == 1, "history", "the commit is not listed")


def an_upgrade_keeps_the_history():
    commit(fs := SCENARIOS[FIRST_RELEASE].machine(), [], "key")
    fs = cut_keeping_the_marks_name(fs)
    require(count_commits(fs) == 1, "history", "the earlier commit is not listed")


def an_upgrade_keeps_the_keys():
    commit(fs := SCENARIOS[FIRST_RELEASE].machine(), [write("a")], None)
    fs = cut_keeping_the_marks_name(fs)
    OtherProgram(fs).remove(store_of(fs).removesuffix("store") + "history")
    OtherProgram(fs).remove(store_of(fs))
    require(outcome(fs, "earlier") != "not_committed", "P7", "a key that committed is denied")


def git_clean_leaves_an_unused_key_known():
    fs = after("state on another mount, first commit").after_power_cut()
    OtherProgram(fs).clean(ROOT)
    require(outcome(fs, "unused") == "not_committed", "P7", "a key that was never used is in doubt")


def an_ended_commit_is_not_recovered_again():
    fs = after(APART).after_power_cut()
    OtherProgram(fs).write("/work/a", FILES["/work/a"])
    OtherProgram(fs).clean(ROOT)
    before = users_files(tree(fs.disk.cached))
    require(not restart(fs), "P3", "recovery asks about a commit that had returned")
    require(users_files(tree(fs.disk.cached)) == before, "P3", "recovery took it back")


def an_outcome_from_the_spare_lasts():
    fs = killed_once_changed(APART, "/work/a")
    OtherProgram(fs).clean(ROOT)
    told, later = outcome(fs, "key"), outcome(fs.after_power_cut(), "key")
    require(told == later == "not_committed", "P7", f"the outcome was {told}, and then {later}")


def a_gap_vouches_for_no_key():
    fs = killed_once_changed("many files", "/work/a")
    OtherProgram(fs).remove(store_of(fs))
    fs.disk.sync_everything()
    restart(fs)
    told = outcome(names_only(fs).of(fs), "key")
    require(told == "unknown", "P7", f"half of the files are new, and the outcome is {told}")


def what_a_rollback_took_from_another_mount_lasts():
    fs = killed_once_changed("other mount, then this one", "/work/d/c")
    landed = read(fs, "/work/d/c")
    fs.disk.sync_everything()
    restart(fs)
    require(is_on_disk(fs.after_power_cut(), landed), "P4", "the only copy of 'd/c' is gone")


def what_a_rollback_took_outlives_git_clean():
    fs = killed_once_changed(APART, "/work/a")
    fs.disk.sync_everything()
    restart(fs)
    OtherProgram(fs := fs.after_power_cut()).clean(ROOT)
    require(is_on_disk(fs, LONG), "P4", "the only copy of the new 'a' is gone")


def git_never_sees_the_original_of_a_save():
    fs = killed_once_changed("save beside the file", "/work/a")
    ignored = read(names_only(fs).of(fs), "/work/.txcommit-save/.gitignore")
    require(ignored == b"*\n", "tidy", "git would see the slot")


def a_host_clears_the_slots_of(scenario):
    """By starting, with nobody opening the workspace or reading in the folder."""
    for fs in power_cuts_in(SCENARIOS[scenario].machine(), SCENARIOS[scenario].action):
        if any(map(SLOT_IN_THE_TREE.search, tree(fs.disk.cached))):
            Host(ROOT, state_dir=STATE_DIR, fs=fs).close()
            left = list(filter(SLOT_IN_THE_TREE.search, tree(fs.disk.cached)))
            require(not left, "tidy", f"{left} were left behind")


def a_host_clears_the_slots_of_a_save():
    a_host_clears_the_slots_of("save beside the file, without exchange")


def a_host_clears_the_slots_of_a_nested_workspace():
    a_host_clears_the_slots_of("nested workspace, other mount")


def a_restore_reaches_a_file_that_loses_its_name():
    fs = killed_once_changed("save a hard-linked file", "/work/b")
    fs.disk.sync_everything()
    file = fs.find_path("/work/b")

    def take_the_name(step):
        if step.name == "write" and fs.serial(step.args[0]) == file:
            OtherProgram(fs).rename_over("/work/b", MARK)
        return step.run()

    restart(stepped(fs, take_the_name))
    found = read(fs.after_power_cut(), "/work/d/b")
    require(found == FILES["/work/b"], "P1", "the file's other name is not old again")


def copy_of_a_cut_short_commit(*, unsynced):
    """With its store in the tree. Whoever copied it has synced all but those paths."""
    fs = killed_once_changed(APART, "/work/a")
    other = OtherProgram(fs)
    fs.disk.sync_everything()
    other.copy(ROOT, COPY)
    other.write(f"{COPY}/a", MARK)
    for path in ["/", *tree(fs.disk.cached)]:
        if not unsynced(path):
            other.sync(path)
    return fs


def resolve_the_copy(fs, how):
    (entry,) = (each for each in restart(fs, COPY) if each.workspace == COPY)
    with opened(fs, COPY) as (host, _):
        host.resolve(entry.id, how)


def finishing_a_copy_is_durable():
    fs = copy_of_a_cut_short_commit(unsynced=lambda path: "/slots/" in path)
    resolve_the_copy(fs, "finish")
    found = read(fs.after_power_cut(), f"{COPY}/g")
    require(found == write("g")["data"], "P3", f"'g' is {found!r}")


def restoring_a_copy_loses_no_later_edit():
    start = copy_of_a_cut_short_commit(unsynced=lambda path: path == f"{COPY}/.txcommit")
    for fs in power_cuts_in(start, lambda fs: resolve_the_copy(fs, "restore")):
        require(is_on_disk(fs, MARK), "P4", "the later edit is nowhere on the disk")


def a_copy_is_not_recovered_unasked():
    fs = killed_once_changed(APART, "/work/a")
    OtherProgram(fs).copy(ROOT, COPY)
    asks = restart(fs, COPY)
    require(asks and read(fs, f"{COPY}/a") == LONG, "P8", "a record from elsewhere was followed")


def the_record_that_a_copy_is_given_lasts():
    fs = killed_once_changed("many files", "/work/a")
    OtherProgram(fs).copy(ROOT, COPY)
    fs.disk.sync_everything()
    told = restart(fs, COPY)
    for cut in cuts(fs, Random(0), 0):
        later = restart(cut.of(fs), COPY)
        require(told and later == told, "P8", f"status showed {told}, and then {later}")


def a_copy_is_another_project():
    fs = after("one file")
    OtherProgram(fs).copy(ROOT, COPY)
    require(outcome(fs, "key", COPY) != "committed", "P7", "the copy answers for the original")


def work_on_a_waiting_file_stops_a_rollback():
    fs = killed_once_changed("many files", "/work/a")
    OtherProgram(fs).append("/work/d/c", MARK)
    asks = restart(fs)
    require(asks and read(fs, "/work/a") == LONG, "P4", "'a' was taken back from under that work")


def an_exchange_that_only_renames_is_noticed():
    scenario = committing(write("a", LONG), platform=Platform(lies=frozenset({"exchange"})))
    scenario.action(fs := scenario.machine())
    require(read(fs, "/work/a") == LONG, "P3", "the commit returned, and 'a' is not new")


def a_snapshot_secures_the_packs_of_a_dead_one():
    scenario = SCENARIOS["later snapshot"]
    moments = Moments(fs := scenario.machine())
    scenario.action(stepped(fs, moments))
    for moment in (each for each in moments.for_kills if "replace" in each.when):
        for cut in power_cuts_in(moment.fs.after_kill(), scenario.action):
            try:
                require_whole(cut, ["old"])
            except RecoveryCorrupt as error:
                require(False, "check", error.message)

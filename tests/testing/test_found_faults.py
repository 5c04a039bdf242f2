"""Faults that the explorer found in the engine, each pinned by the crash or race that showed it."""

import pytest

import txcommit
from tests.testing import stories
from txcommit.testing import Effort, OtherProgram, explore
from txcommit.testing.catalogue import FILES, LONG, SCENARIOS, store_of
from txcommit.testing.crashes import Moments
from txcommit.testing.outside import tree
from txcommit.testing.steps import Fault, stepped


def run(name, when, do):
    """Run a scenario, calling `do` with the machine after the first step that `when` accepts."""
    scenario = SCENARIOS[name]
    fs, done = scenario.machine(), []

    def around(step):
        result = step.run()
        if not done and when(step):
            done.append(None)
            done[0] = do(fs)
        return result

    try:
        scenario.action(stepped(fs, around))
    except (txcommit.TxCommitError, KeyboardInterrupt) as error:
        return fs, done[0], error
    return fs, done[0], None


def killed(name, when):
    return run(name, when, lambda fs: fs.after_kill())[1]


def calls(name, *names):
    return lambda step: step.name == name and set(names) <= {*map(str, step.args)}


def status(fs):
    with txcommit.Host("/work", state_dir="/state", fs=fs) as host:
        return host.server_status(detail="full")


def test_a_half_removed_folder_is_not_taken_for_somebodys_work():
    fs = killed("deleted folder", calls("remove", "f"))
    assert status(fs).preserved == ()
    assert all(file.data != b"the old c\n" for file in tree(fs.disk.cached).values())


@pytest.mark.parametrize("name", ["c", "theirs"])
def test_a_half_removed_folder_with_somebodys_work_in_it_is_set_aside(name):
    fs = killed("deleted folder", calls("remove", "f"))
    (original,) = (path for path in tree(fs.disk.cached) if path.endswith("/c"))
    OtherProgram(fs).write(original.removesuffix("c") + name, b"theirs")
    (kept,) = status(fs).preserved
    assert OtherProgram(fs).read(f"{kept}/{name}") == b"theirs"


def test_finish_sets_aside_a_deleted_folder_in_which_somebody_had_changed_a_mode():
    fs = killed("deleted folder", calls("exchange", "a"))
    OtherProgram(fs).append("/work/a", b"theirs")
    OtherProgram(fs).chmod("/work/d/c", 0o600)
    resolve(fs, "finish")
    (kept,) = status(fs).preserved
    assert tree(fs.disk.cached)[f"{kept}/c"].mode & 0o777 == 0o600


def test_a_rollback_leaves_alone_a_file_that_it_had_not_yet_written_in_place():
    fs, _, error = run(
        "in place, unwritable folder",
        calls("sync_one"),
        lambda fs: OtherProgram(fs).write("/work/d/c", b"theirs"),
    )
    assert (error.code, error.preserved) == ("Conflict", ())
    assert OtherProgram(fs).read("/work/d/c") == b"theirs"


def test_the_old_bytes_are_kept_when_a_half_written_file_is_moved_before_recovery():
    fs = killed("save a hard-linked file", overwrites_b)
    OtherProgram(fs).move("/work/b", "/work/moved")
    kept = {(".seen-" in path, OtherProgram(fs).read(path)) for path in status(fs).preserved}
    assert kept == {(False, FILES["/work/b"]), (True, LONG)}


def test_a_file_that_its_owner_cannot_read_is_rolled_back_without_asking():
    fs = killed("unreadable file", calls("rename", "g"))
    assert [entry.state for entry in status(fs).recovery] == ["preserved"]
    assert fs.find_path("/work/g") is None


def test_a_write_to_an_unreadable_file_is_kept_although_it_left_no_trace():
    fs = killed("unreadable file", calls("rename", "g"))
    OtherProgram(fs).overwrite("/work/g", b"THEIRS")
    (kept,) = status(fs).preserved
    assert OtherProgram(fs).read(kept).startswith(b"THEIRS")


def overwrites_b(step):
    return step.name == "write" and OtherProgram(step.fs).read("/work/b") != FILES["/work/b"]


def test_a_save_reaches_the_disk_under_the_other_names_of_a_file_that_has_lost_this_one():
    def take_the_name(fs):
        OtherProgram(fs).rename_over("/work/b", b"theirs")
        OtherProgram(fs).sync("/work")

    fs, _, error = run("save a hard-linked file", overwrites_b, take_the_name)
    other = OtherProgram(fs.after_power_cut())
    assert (error, other.read("/work/b"), other.read("/work/d/b")) == (None, b"theirs", LONG)


def test_a_file_that_took_the_name_of_a_half_written_one_is_left_alone():
    fs = killed("save a hard-linked file", overwrites_b)
    (other := OtherProgram(fs)).rename_over("/work/b", b"theirs")
    kept = {other.read(path) for path in status(fs).preserved}
    assert (other.read("/work/b"), kept) == (b"theirs", {FILES["/work/b"], LONG})


def test_a_write_made_while_recovery_secures_its_copy_is_kept_too():
    fs, writes = killed("in place, mount point", overwrites_b), []

    def around(step):
        if (
            step.name == "sync_one"
            and not writes
            and any(".out" in p for p in tree(fs.disk.cached))
        ):
            writes.append(OtherProgram(fs).write("/work/b", b"theirs"))
        return step.run()

    kept = [OtherProgram(fs).read(path) for path in status(stepped(fs, around)).preserved]
    assert b"theirs" in kept


def test_no_power_cut_keeps_the_journal_and_loses_its_gitignore():
    fs = killed("state on another mount, first commit", calls("replace", "journal"))
    for lost in range(count := len(fs.disk.unsynced)):
        other = OtherProgram(fs.after_power_cut({*range(count)} - {lost}))
        assert other.read("/work/.txcommit/.gitignore") == b"*\n"


def test_a_gitignore_whose_sync_failed_is_written_again():
    scenario = SCENARIOS["state on another mount, first commit"]
    fs = scenario.machine()

    def fail_a_sync(step):
        ignore = fs.find_path("/work/.txcommit/.gitignore")
        hit = step.name == "sync_one" and fs.serial(step.args[0]) == ignore
        return Fault("once", step.number)(step) if hit else step.run()

    with pytest.raises(txcommit.IoError):
        scenario.action(stepped(fs, fail_a_sync))
    scenario.action(fs)
    assert OtherProgram(fs.after_power_cut()).read("/work/.txcommit/.gitignore") == b"*\n"


def resolve(fs, how):
    with txcommit.Host("/work", state_dir="/state", fs=fs) as host:
        host.resolve(host.server_status().recovery[0].id, how)


def killed_in_restore(fs, when, skip=0):
    moments = Moments(fs)
    resolve(stepped(fs, moments), "restore")
    return [moment.fs for moment in moments.for_kills if when in moment.when][skip]


def test_finish_deletes_a_file_that_a_rollback_had_half_put_back():
    fs = killed("no exchange", calls("replace", "c"))
    OtherProgram(fs).append("/work/a", b"theirs")
    fs = killed_in_restore(fs, "begin_rename")
    resolve(fs, "finish")
    assert fs.find_path("/work/d/c") is None


def test_a_file_that_finish_created_over_somebody_elses_counts_as_landed_after_a_crash():
    fs = killed("many files", calls("exchange", "a"))
    OtherProgram(fs).append("/work/a", b"theirs")
    OtherProgram(fs).write("/work/g", b"their g")
    resolve(stepped(fs, moments := Moments(fs)), "finish")
    fs = next(each.fs for each in moments.for_kills if "rename(" in each.when)
    assert [entry.state for entry in status(fs).recovery] == ["preserved"]
    assert OtherProgram(fs).read("/work/g") == b"a new g\n"
    assert b"their g" in [OtherProgram(fs).read(path) for path in status(fs).preserved]


def test_finish_changes_nothing_when_a_file_that_it_would_write_in_place_is_gone():
    fs = killed("in place, unwritable folder", calls("exchange", "a"))
    OtherProgram(fs).append("/work/a", b"theirs")
    OtherProgram(fs).remove("/work/d/c")
    with pytest.raises(txcommit.RecoveryConflict, match="is gone") as caught:
        resolve(fs, "finish")
    assert caught.value.paths == ("d/c",)


def test_a_restore_that_was_cut_short_does_not_vouch_for_content_that_never_reached_the_disk():
    def has_synced_the_journal(step):
        journal = step.fs.find_path(f"{store_of(step.fs)}/journal")
        return step.name == "sync_one" and step.fs.serial(step.args[0]) == journal

    fs = killed("creations", has_synced_the_journal)
    other = OtherProgram(fs)
    other.remove(next(path for path in tree(fs.disk.cached) if path.endswith("-0")))
    other.write("/work/d/h", b"theirs")
    fs = killed_in_restore(fs, "sync_data", skip=1)
    with pytest.raises(txcommit.RecoveryConflict, match="never reached the disk"):
        resolve(fs, "finish")


@pytest.mark.parametrize("ending", ["killed", "interrupted"])
def test_a_shared_journals_replacement_is_durable_before_a_later_commit_relies_on_it(ending):
    def interrupt(fs):
        raise KeyboardInterrupt

    scenario, when = SCENARIOS["hard-linked journal"], calls("replace", "journal")
    if ending == "killed":
        fs = killed("hard-linked journal", when)
    else:
        fs = run("hard-linked journal", when, interrupt)[0]
    receipt = scenario.action(fs)
    with txcommit.Host("/work", state_dir="/state", fs=fs.after_power_cut()) as host:
        assert host.open("/work").outcome("key").receipt == receipt


@pytest.mark.parametrize("ending", ["killed", "failed"])
def test_bytes_set_aside_stay_so_when_their_barrier_was_never_passed(ending):
    scenario = SCENARIOS["one file"]
    fs, ends = scenario.machine(), []
    original = fs.find_path("/work/a")

    def around(step):
        if step.name == "sync_data":
            OtherProgram(fs).append(original, b"theirs")
            OtherProgram(fs).sync(original)
        if step.name == "sync_one" and not ends and has_set_aside(fs):
            ends.append(fs.after_kill() if ending == "killed" else fs)
            return Fault("once", step.number)(step)
        return step.run()

    def has_set_aside(fs):
        return any("/preserved/" in path for path in tree(fs.disk.cached))

    with pytest.raises(txcommit.Conflict):
        scenario.action(stepped(fs, around))
    status(fs := ends[0])
    OtherProgram(fs).sync(f"{store_of(fs)}/journal")
    (kept,) = status(fs := fs.after_power_cut()).preserved
    assert OtherProgram(fs).read(kept).endswith(b"theirs")


def test_bytes_set_aside_are_named_although_their_rename_reported_an_error():
    scenario = SCENARIOS["one file"]
    fs = scenario.machine()
    original = fs.find_path("/work/a")

    def around(step):
        if step.name == "sync_data":
            OtherProgram(fs).append(original, b"theirs")
        setting_aside = step.name == "replace" and step.args[3].endswith("-a")
        return Fault("late", step.number)(step) if setting_aside else step.run()

    with pytest.raises(txcommit.Conflict) as caught:
        scenario.action(stepped(fs, around))
    (kept,) = caught.value.preserved
    assert OtherProgram(fs).read(kept).endswith(b"theirs")


def test_a_save_works_when_recovery_first_takes_its_folder_away():
    scenario = SCENARIOS["save into new folders"]
    fs, crashes = scenario.machine(), []

    def fail_after_landing(step):
        if step.name.startswith("sync") and fs.find_path("/work/n") and not crashes:
            crashes.append(None)
            raise KeyboardInterrupt
        if step.name == "replace" and "n" in step.args:
            crashes.append(fs.after_kill())
        return step.run()

    with pytest.raises(KeyboardInterrupt):
        scenario.action(stepped(fs, fail_after_landing))
    scenario.action(crashes[1])
    assert OtherProgram(crashes[1]).read("/work/n/m/g")


def test_no_crash_spoils_the_record_that_a_copy_is_given():
    fs = stories.killed_once_changed("many files", "/work/a")
    OtherProgram(fs).copy("/work", stories.COPY)
    fs.disk.sync_everything()
    stories.restart(stepped(fs, moments := Moments(fs)), stories.COPY)
    killed = [moment.fs for moment in moments.for_kills]
    crashed = [*killed, *(each.after_power_cut() for each in killed)]
    assert len(crashed) > 20
    for machine in crashed:
        with stories.opened(machine, stories.COPY) as (host, workspace):
            (entry,) = [each for each in host.server_status().recovery if each.state == "foreign"]
            workspace.resolve(entry.id, "restore")
        assert stories.read(machine, f"{stories.COPY}/a") == FILES["/work/a"]


def test_recovery_asks_when_a_file_is_in_the_way_of_a_half_drained_folder():
    fs = stories.killed_once_changed("overlay, moved folder", "/work/d/c")
    OtherProgram(fs).write("/work/d/c", b"theirs")
    (entry,) = stories.restart(fs)
    assert (entry.state, stories.read(fs, "/work/d/c")) == ("conflict", b"theirs")
    with stories.opened(fs) as (_, workspace):
        kept = workspace.resolve(entry.id, "restore")
    assert stories.read(fs, "/work/d/c") == FILES["/work/d/c"]
    assert b"theirs" in [stories.read(fs, path) for path in kept]


def test_new_content_is_kept_although_its_other_name_is_a_backup_that_goes():
    def replace_b_and_kill(fs):
        OtherProgram(fs).write("/work/theirs", b"theirs")
        OtherProgram(fs).move("/work/theirs", "/work/b")
        return fs.after_kill()

    def a_is_new(step):
        return step.name == "replace" and "a" in step.args

    fs = run("no exchange, swap", a_is_new, replace_b_and_kill)[1]
    assert stories.read(fs, "/work/a") == FILES["/work/b"]
    with stories.opened(fs) as (host, _):
        for entry in host.server_status().recovery:
            host.resolve(entry.id, "restore")
    assert stories.read(fs, "/work/a") == FILES["/work/a"]
    assert stories.is_on_disk(fs, FILES["/work/b"])


def test_a_journal_that_a_dead_save_removed_does_not_come_back_without_its_marker():
    events = (
        r"^fault 'once' at step \d+, open_folder\('0'|^killed after step \d+, remove\('journal'"
        r"|^killed after step \d+, remove_folder|^recovery began|^power cut at the end"
    )
    assert explore(SCENARIOS["save beside the file, new folders"], Effort(only=events)).faults


def test_a_journal_that_a_dead_save_removed_does_not_come_back_into_gits_sight():
    scenario = SCENARIOS["save beside the file, new folders"]
    moments = Moments(fs := scenario.machine())
    scenario.action(stepped(fs, moments))
    (killed,) = (each.fs for each in moments.for_kills if "remove('journal')" in each.when)
    store = "/work/.txcommit-save"
    found = [
        tree(cut.disk.cached)
        for cut in stories.power_cuts_in(killed.after_kill(), scenario.restart)
    ]
    with_journal = [paths for paths in found if f"{store}/journal" in paths]
    assert with_journal and all(f"{store}/.gitignore" in paths for paths in with_journal)

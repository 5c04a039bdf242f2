import gc
import os
import subprocess
import sys
import weakref

import pytest

import txcommit
from tests.checks.helpers import counted, shell, states, times_run
from tests.faults import Meddled, at_call, crash
from tests.trees import Link, everything_in, plant, tree_of
from txcommit import Check, ValidationFailed

GOOD = [{"op": "write", "path": "a.py", "data": "x = 1\n"}]
BAD = [{"op": "write", "path": "a.py", "data": "x = = 1\n"}]


def staged(workspace, edits=GOOD):
    tx = workspace.begin()
    tx.apply(edits)
    return tx


def test_a_required_check_blocks_before_any_lock_and_keeps_the_work(checked, root, state):
    calls = []
    tx = staged(checked("python", fs=Meddled(lambda name, _: calls.append(name))))
    with pytest.raises(ValidationFailed) as refusal:
        tx.commit(key="k")
    assert (refusal.value.action, refusal.value.paths) == ("validate", ("a.py",))
    assert "lock_folder" not in calls
    assert everything_in(root) == {} and not state.exists()
    assert tx.validate().blocking == ()
    tx.commit(key="k")
    assert tree_of(root) == {"a.py": b"x = 1\n"}


def test_a_failure_blocks_until_it_is_corrected(checked):
    tx = staged(checked("python"), BAD)
    assert tx.validate().blocking == ("python",)
    with pytest.raises(ValidationFailed, match=r"'a\.py', line 1") as refusal:
        tx.commit()
    assert refusal.value.action == "fix_edit"
    tx.apply(GOOD)
    tx.validate()
    assert tx.commit().files


def test_unaffected_and_optional_checks_do_not_block(checked):
    workspace = checked("json", shell("exit 1", required=False))
    assert staged(workspace).commit().files
    tx = staged(workspace, BAD)
    assert states(tx.validate()) == {"json": "skipped", "command": "failed"}
    assert tx.commit().files


def test_checks_are_chosen_by_name_and_their_passes_add_up(checked):
    tx = staged(checked("python", shell("true")))
    first = tx.validate(["python"])
    assert states(first) == {"python": "passed", "command": "not_run"}
    assert first.blocking == ("command",)
    assert tx.validate("command").blocking == ()
    with pytest.raises(txcommit.NotFound, match="'python', 'command'"):
        tx.validate(["rm -rf ."])
    assert tx.commit().files


def test_the_report_lists_what_no_check_covers(checked, root):
    plant(root, {"src/old.c": b""})
    tx = staged(checked("python", shell("true", patterns=["src/", "!*.md"])))
    tx.write("notes.txt", "")
    tx.write("src/README.md", "")
    assert tx.validate().result("command").state == "skipped"
    tx.move("src/old.c", "elsewhere.c")
    report = tx.validate()
    assert report.result("command").state == "passed"
    assert report.uncovered == ("notes.txt", "src/README.md")


def test_opening_a_subfolder_does_not_get_round_a_pattern(root, state):
    (root / "src").mkdir()
    checks = [Check("python", patterns=["src/*.py"])]
    with txcommit.Host(root, checks=checks) as host, pytest.raises(ValidationFailed):
        host.open(root / "src").apply(BAD)


def test_a_pass_is_bound_to_its_revision_and_not_to_the_number(checked):
    tx = staged(checked("python"))
    run = tx.start_validation()
    assert not run.wait().result("python").stale
    tx.undo()
    tx.apply(BAD)
    assert tx.revision == run.status().revision
    assert run.status().result("python").stale
    with pytest.raises(ValidationFailed, match="stale"):
        tx.commit()


def same_size_and_time(path):
    before = path.stat()
    path.write_bytes(b"two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


class Later(Meddled):
    """A clock by which every file is old enough for its stamp to be trusted."""

    def now_ns(self):
        return txcommit.fs.native().now_ns() + 10**10


@pytest.mark.parametrize(
    "change",
    [
        same_size_and_time,
        os.unlink,
        lambda path: path.chmod(0o755),
        lambda path: path.with_name("new").touch(),
    ],
)
def test_a_change_to_a_file_that_is_not_staged_makes_a_pass_stale(checked, root, change):
    plant(root, {"lib/other": b"one"})
    tx = staged(checked("python", shell("sleep 0.02"), fs=Later(lambda *_: None)))
    run = tx.start_validation()
    run.wait()
    change(root / "lib/other")
    assert [result.stale for result in run.status().results] == [False, True]
    with pytest.raises(ValidationFailed, match="stale"):
        tx.commit()
    assert states(tx.validate()) == {"python": "cached", "command": "passed"}
    assert tx.commit().files


def test_touched_and_ignored_files_leave_a_pass_current(checked, root):
    plant(root, {"other": b"one", ".gitignore": b"*.log\n"})
    tx = staged(checked(shell("true")))
    tx.validate()
    plant(root, {"other": b"one", "server.log": b"noise"})
    assert tx.commit().files


def test_an_input_that_changes_while_the_commit_waits_is_caught(checked, root):
    fs = at_call("lock_folder", 1, lambda: plant(root, {"other": b""}))
    tx = staged(checked(shell("true"), fs=fs))
    tx.validate()
    with pytest.raises(ValidationFailed):
        tx.commit()
    assert tree_of(root) == {"other": b""}


def test_identical_inputs_are_cached_without_reading_them_again(checked, root, tally):
    plant(root, {"other": b"one"})
    opened = []
    fs = Later(lambda name, arguments: name == "open_file" and opened.append(arguments[1]))
    workspace = checked(counted(tally, "echo fine"), fs=fs)
    (first,) = staged(workspace).validate().results
    opened.clear()
    tx = staged(workspace)
    (second,) = tx.validate().results
    assert (second.state, second.ran_at, second.log_tail) == ("cached", first.ran_at, "fine\n")
    assert tx.commit().files
    assert times_run(tally) == 1 and "other" not in opened


def test_a_failure_is_never_cached_and_outranks_an_earlier_pass(checked, tmp_path):
    switch = tmp_path / "broken"
    tx = staged(checked(shell(f"test ! -e {switch}")))
    assert states(tx.validate()) == {"command": "passed"}
    switch.touch()
    assert states(tx.validate(fresh=True)) == states(tx.validate()) == {"command": "failed"}
    with pytest.raises(ValidationFailed):
        tx.commit()
    switch.unlink()
    assert states(tx.validate()) == {"command": "passed"}


def test_the_same_key_is_the_same_run(checked, tally):
    tx = staged(checked(counted(tally, "false"), "json"))
    first = tx.validate(key="v")
    assert tx.validate(key="v") == first
    tx.write("b", "")
    again = tx.validate(key="v")
    assert again.id == first.id and again.result("command").stale
    assert times_run(tally) == 2  # With the change, and without.
    with pytest.raises(txcommit.KeyReused):
        tx.validate(["json"], key="v")


def test_a_retry_gets_its_receipt_without_passing_again(checked):
    receipt = checked("python").apply(GOOD, key="k")
    strict = checked(shell("false"))
    assert strict.apply(GOOD, key="k") == receipt
    plant(strict.root, {"a.py": b"later"})
    assert staged(strict).commit(key="k") == receipt


def test_a_retry_is_not_refused_while_its_first_try_awaits_recovery(checked, root, state):
    plant(root, {"a.py": b"", "b.py": b""})
    tx = checked(shell("false")).begin()
    tx.write("a.py", "1")
    tx.write("b.py", "2")
    crash(root, state, "tx.write('a.py', '1'); tx.write('b.py', '2')", at=("sync_data", 1))
    assert tx.commit(key="k").key == "k"


def test_apply_runs_the_required_checks_and_names_the_run_that_failed(checked, root, tally):
    workspace = checked("python", counted(tally, required=False))
    with pytest.raises(ValidationFailed) as refusal:
        workspace.apply(BAD, key="k")
    (detail,) = refusal.value.details["checks"]
    assert "invalid syntax" in workspace.check_run(detail["run_id"]).log("python").text
    assert workspace.apply(GOOD, key="k").files
    assert times_run(tally) == 0


def test_a_with_block_runs_the_required_checks(root):
    with pytest.raises(ValidationFailed), txcommit.transaction(root, checks="python") as tx:
        tx.apply(BAD)
    with txcommit.transaction(root, checks="python") as tx:
        tx.apply(GOOD)
    assert tree_of(root) == {"a.py": b"x = 1\n"}


def test_commands_wait_for_the_approver_and_built_in_checks_do_not(checked, tally):
    asked, answers = [], [False, False, True, True]

    def approve(preview):
        asked.append([check.name for check in preview.commands])
        return answers.pop(0)

    workspace = checked("python", counted(tally), approve=approve)
    with pytest.raises(txcommit.NotApproved, match="No command was run"):
        workspace.apply(GOOD)
    tx = staged(workspace)
    assert states(tx.validate()) == {"python": "passed", "command": "not_run"}
    assert times_run(tally) == 0
    tx.validate()
    tx.validate()
    tx.commit()
    assert asked == [["command"], ["command"], ["command"], []]


def test_a_read_only_host_runs_no_command(checked, tally, state):
    (result,) = checked(counted(tally), read_only=True).begin().validate().results
    assert result.state == "not_run" and "read-only" in result.reason
    assert times_run(tally) == 0 and not state.exists()


def test_a_kept_run_does_not_keep_its_transaction(checked):
    workspace = checked("python")
    tx = staged(workspace)
    run_id, alive = tx.validate().id, weakref.ref(tx)
    del tx
    gc.collect()
    assert alive() is None
    assert workspace.check_run(run_id).status().result("python").stale


def test_a_pass_outlives_its_log(checked):
    workspace = checked("python")
    tx = staged(workspace)
    run_id = tx.validate().id
    for _ in range(64):
        workspace.begin().validate()
    with pytest.raises(txcommit.NotFound):
        workspace.check_run(run_id)
    assert tx.commit().files


@pytest.mark.parametrize(
    ("checks", "cause"),
    [
        (["mypy"], "needs a command"),
        (["json", "json"], "Two checks"),
        ([Check("t", "pytest -q")], "list of words"),
        ([Check("t", ["a\0"])], "NUL"),
        ([Check("t", ["a"], timeout=0)], "timeout"),
        ([Check("t", ["a"], env={"A": 1})], "env"),
        ([Check("t", ["a"], patterns=["!*.md"])], "match nothing"),
        ([Check("t", ["a"], patterns=["*.{ts,tsx}"])], "braces"),
        ([Check("json", env={"A": "1"})], "would do nothing"),
        ([{"name": "json"}], "txcommit.Check"),
    ],
)
def test_a_bad_configuration_is_refused_at_once(root, checks, cause):
    with pytest.raises(txcommit.InvalidConfig, match=cause):
        txcommit.Host(root, checks=checks)


def test_status_names_the_checks(root):
    with txcommit.Host(root, checks=["toml", shell("true")]) as host:
        assert host.server_status().policy.checks == ("toml", "command")


def test_the_links_on_the_way_to_a_protected_file_are_protected(checked, root):
    plant(root, {"real/c.toml": b"", "etc": Link("real"), "c.toml": Link("etc/c.toml")})
    tx = checked(protect_always=[root / "c.toml"], allow=["*"]).begin()
    for path in ("c.toml", "etc", "real", "real/c.toml"):
        with pytest.raises(txcommit.ProtectedPath):
            tx.delete(path)
    tx.write("real/other", "")


def test_without_checks_everything_is_uncovered(workspace):
    report = staged(workspace).validate()
    assert (report.results, report.uncovered, report.blocking) == ((), ("a.py",), ())


def test_a_host_without_checks_loads_nothing_for_them(root):
    script = (
        "import sys, txcommit\n"
        "with txcommit.Host('.') as host, host.open('.').begin() as tx: tx.write('a.py', '')\n"
        "print({'subprocess', 'tomllib', 'pathspec', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root) == b"set()\n"

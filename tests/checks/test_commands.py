import json
import os
import subprocess
import sys
import tempfile

import pytest

import txcommit
from tests.checks.helpers import is_dead, lingering, shell, states, until
from tests.trees import FOLDER, Link, everything_in, git, mode_of, plant, tree_of
from txcommit import Check
from txcommit.worktree.log import END_CHARACTERS, HEAD_CHARACTERS


def touched(workspace):
    tx = workspace.begin()
    tx.write("staged", "")
    return tx


@pytest.fixture
def seen(checked, tmp_path):
    """The copy that a command gets, after `stage` has had the transaction."""

    def look(stage=lambda tx: None, **options):
        kept = tempfile.mkdtemp(dir=tmp_path)
        tx = touched(checked(shell(f"cp -a . {kept}", **options)))
        stage(tx)
        assert tx.validate().blocking == ()
        tree = tree_of(kept)
        del tree["staged"]
        return tree

    return look


def test_the_copy_is_what_the_commit_would_leave(checked, root, tmp_path):
    big = os.urandom(3 << 20)
    plant(root, {"a": b"a", "b": b"b", "d/e/f": b"f", "gone/g": b"g", "was/file": b"", "big": big})
    plant(root, {"empty": FOLDER, "link": Link("a"), os.fsdecode(b"caf\xe9"): b""})
    kept = tmp_path / "kept"
    tx = checked(shell(f"cp -a . {kept}")).begin()
    for start, end in (("a", "t"), ("b", "a"), ("t", "b"), ("d", "new/d")):
        tx.move(start, end)
    tx.delete("gone")
    tx.delete("was")
    tx.write("was", "a folder")
    tx.symlink("link", "new/d")
    tx.chmod("a", 0o750)
    tx.validate()
    tx.commit()
    assert everything_in(kept) == tree_of(root)
    assert mode_of(kept / "a") == 0o750


def test_nothing_that_a_command_writes_reaches_the_workspace(checked, root, tmp_path):
    plant(tmp_path, {"outside/back": Link(root), "outside/file": b"outside"})
    links = {
        "absolute": Link(root / "d/f"),
        "round": Link("../project/d/f"),
        "through": Link(tmp_path / "outside/back/d/f"),
        "d/self": Link("."),
        "d/trick": Link("self/../../project/d/f"),
        "dangling": Link(root / "not-yet"),
        "top": Link(root),
        "parent": Link(".."),
        "out": Link(tmp_path / "outside"),
        "loop": Link("loop"),
        "tool": Link(tmp_path / "outside/file"),
    }
    plant(root, {"d/f": b"", **links})
    before = everything_in(root)
    script = """
        for each in absolute round through d/trick top/d/f dangling \\
            parent/project/d/f out/back/d/f "$PWD/new"; do echo >> "$each"; done 2>/dev/null
        wc -l < d/f; cat tool; mkdir locked; touch locked/f; chmod 0 locked
    """
    (result,) = touched(checked(shell(script))).validate().results
    assert result.log_tail.split()[-2:] == ["5", "outside"]
    assert "not in the copy: 'parent'" in result.log_tail
    assert everything_in(root) == before


def test_each_command_gets_a_fresh_private_copy(checked, root):
    plant(root, {".env": b"secret"})
    (root / ".env").chmod(0o600)
    script = "import os; print([os.stat(p).st_mode & 0o777 for p in ('.', '../..', '.env')])"
    checks = shell("rm .env"), Check("modes", [sys.executable, "-S", "-c", script])
    report = touched(checked(*checks)).validate()
    assert json.loads(report.result("modes").log_tail) == [0o700, 0o700, 0o600]


def test_a_state_directory_in_the_workspace_is_neither_used_nor_copied(
    checked, root, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    plant(root, {"state/history": b""})
    tx = touched(checked(shell("ls -A"), state_dir=root / "state"))
    assert tx.validate().result("command").log_tail == "staged\n"
    assert everything_in(root) == {"state/history": b""}


IGNORING = {
    ".gitignore": b"\xef\xbb\xbf.env\r\nbuild/\r\n*.log\r\n",
    ".env": b"",
    "build/out/a.so": b"",
    "build/b.o": b"",
    "sub/.gitignore": b"!keep.log\n/local\n",
    "sub/keep.log": b"",
    "sub/drop.log": b"",
    "sub/local": b"",
    "local": b"",
}
NOT_IGNORED = {".gitignore", "sub/.gitignore", "sub/keep.log", "local"}


@pytest.mark.parametrize("where", ["no repository", "repository", "subfolder", "ignored folder"])
def test_ignored_files_are_left_out_unless_asked_for(seen, root, where):
    plant(root, IGNORING)
    if where != "no repository":
        git(root if where == "repository" else root.parent, "init")
    if where == "ignored folder":
        plant(root.parent, {".gitignore": b"project\n"})
    assert set(seen()) == NOT_IGNORED
    assert set(seen(include_ignored=[".env", "*.so"])) == NOT_IGNORED | {".env", "build/out/a.so"}
    assert set(seen(lambda tx: tx.write("build/new", ""))) == NOT_IGNORED | {"build/new"}


def test_git_decides_about_tracked_files_excludes_and_nested_repositories(seen, root):
    plant(root, {".gitignore": b"*.log\n", "fixture.log": b"", "private": b"", "in/key": b""})
    plant(root, {"in/.gitignore": b"key\n"})
    git(root, "init")
    git(root / "in", "init")
    git(root, "add", "--force", "fixture.log")
    plant(root, {".git/info/exclude": b"private\n"})
    before = everything_in(root)
    assert set(seen()) == {".gitignore", "fixture.log", "in/.gitignore"}
    assert everything_in(root) == before


@pytest.mark.parametrize("fault", ["missing", "failing"])
def test_in_a_repository_no_command_passes_without_gits_answer(checked, root, monkeypatch, fault):
    plant(root, {".gitignore": b"*.log", "a.log": b""})
    git(root, "init")
    workspace = checked(shell("true"))
    passed, refused = touched(workspace), touched(workspace)
    assert passed.validate().blocking == ()
    if fault == "missing":
        monkeypatch.setenv("PATH", str(root / "nowhere"))
    else:
        plant(root, {".git/index": b"damaged"})
    (result,) = refused.validate().results
    assert result.state == "not_run" and "only git knows" in result.reason
    with pytest.raises(txcommit.ValidationFailed):
        passed.commit()


def test_outside_a_repository_git_is_not_needed(checked, root, monkeypatch):
    monkeypatch.setenv("PATH", str(root / "nowhere"))
    assert touched(checked(shell("true"))).validate().blocking == ()


def test_git_in_the_copy_finds_no_other_repository(checked, tmp_path, state, monkeypatch):
    git(state.parent, "init")
    monkeypatch.setenv("GIT_DIR", str(state.parent / ".git"))
    assert touched(checked(shell("! git rev-parse"))).validate().blocking == ()


def test_the_command_is_told_where_it_is(checked, root):
    check = shell('test "$HERE" = "$(pwd -P)" && echo {workspace}', env={"HERE": "{copy}"})
    assert touched(checked(check)).validate().result("command").log_tail == f"{root}\n"


def test_each_ending_has_its_state(checked):
    checks = shell("exit 3", "code"), shell("kill -9 $$", "signal"), Check("absent", ["./none"])
    report = touched(checked(*checks)).validate()
    assert states(report) == {"code": "failed", "signal": "failed", "absent": "not_run"}
    assert [result.exit_code for result in report.results] == [3, -9, None]
    assert "./none" in report.result("absent").reason


def test_the_time_limit_kills_the_whole_group(checked, pid_file):
    report = touched(checked(lingering(pid_file, timeout=1))).validate()
    (result,) = report.results
    assert (result.state, result.log_tail) == ("unknown", "started\n")
    assert "timed out" in result.reason and report.blocking == ("command",)
    until(lambda: is_dead(pid_file))


def test_what_a_command_leaves_running_is_killed(checked, pid_file):
    assert touched(checked(shell(f"sleep 60 & echo $! > {pid_file}"))).validate().blocking == ()
    until(lambda: is_dead(pid_file))


@pytest.mark.parametrize("how", ["cancel", "rollback", "close"])
def test_a_run_can_be_watched_and_stopped(root, pid_file, how):
    with txcommit.Host(root, checks=[lingering(pid_file), shell("true", "next")]) as host:
        tx = touched(host.open(root))
        run = tx.start_validation()
        until(lambda: pid_file.exists() and run.log("command").text)
        report = run.wait(0.01)
        assert not report.finished
        assert states(report) == {"command": "unknown", "next": "not_run"}
        assert run.log("command") == txcommit.LogPage("started\n", 8)
        with pytest.raises(txcommit.ValidationFailed, match="still running"):
            tx.commit()
        {"cancel": run.cancel, "rollback": tx.rollback, "close": host.close}[how]()
        assert [result.reason for result in run.wait().results] == ["It was cancelled."] * 2
    until(lambda: is_dead(pid_file))


def test_a_checkpoint_stops_apply_before_it_writes(checked, root, pid_file):
    def checkpoint():
        if pid_file.exists():
            raise KeyboardInterrupt

    edits = [{"op": "create", "path": "a"}]
    for workspace in (checked(lingering(pid_file)), checked()):
        with pytest.raises(KeyboardInterrupt):
            workspace.apply(edits, checkpoint=checkpoint)
    until(lambda: is_dead(pid_file))
    assert everything_in(root) == {}


def test_a_killed_host_leaves_no_process(root, pid_file):
    script = (
        f"from txcommit import *\ntx = transaction('.', checks=[{lingering(pid_file)!r}])\n"
        "tx.write('a', ''); tx.validate()"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=root) as host:
        try:
            until(pid_file.exists)
        finally:
            host.kill()
    until(lambda: is_dead(pid_file))


def test_unfinished_runs_are_bounded(checked):
    tx = touched(checked(shell("sleep 60")))
    for _ in range(16):
        tx.start_validation()
    with pytest.raises(txcommit.LimitExceeded):
        tx.start_validation()


def whole_log(run):
    pages, start = [], 0
    while start is not None:
        page = run.log("command", start)
        pages.append(page.text)
        start = page.next_from
    return "".join(pages)


def test_the_whole_log_is_read_by_pages(checked):
    run = touched(checked(shell(r"seq 30000; printf 'é\377\r\n' >&2"))).start_validation()
    expected = "".join(f"{n}\n" for n in range(1, 30001)) + "é\ufffd\r\n"
    (result,) = run.wait().results
    assert whole_log(run) == expected
    assert (result.log_tail, result.log_length) == (expected[-2000:], len(expected))


def test_an_endless_log_keeps_its_start_and_its_end(checked):
    script = "echo first; yes | head -c 20000000; echo last"
    run = touched(checked(shell(script))).start_validation()
    run.wait()
    log = whole_log(run)
    assert log.startswith("first\n") and log.endswith("last\n")
    assert f"{20_000_011 - HEAD_CHARACTERS - END_CHARACTERS} characters are left out" in log
    assert len(log) < HEAD_CHARACTERS + END_CHARACTERS + 100

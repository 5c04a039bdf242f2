import os
import subprocess
import sys
import threading

import pytest

import txcommit
from tests.faults import Meddled, at_call
from tests.stores import in_both_places, store_of
from tests.trees import git, mode_of, plant, tree_of


def barriers(root, files, key):
    plant(root, {f"d{number % 7}/f{number}": b"old" for number in range(files)})
    calls = []
    with txcommit.Host([root], fs=Meddled(lambda name, _: calls.append(name))) as host:
        workspace = host.open(root)
        workspace.begin().commit(key=f"the first use, {files} {key}")
        tx = workspace.begin()
        for number in range(files):
            tx.write(f"d{number % 7}/f{number}", "new")
        calls.clear()
        tx.commit(key=key)
        return calls.count("sync") + calls.count("sync_data")


def test_the_number_of_barriers_does_not_grow_with_the_files(root):
    assert [barriers(root, files, None) for files in (1, 2, 200)] == [2, 3, 3]
    assert barriers(root, 1, "key") == 3


def test_a_large_commit_works_with_few_descriptors_and_leaves_nothing(root):
    plant(root, {f"d{number}/e/f": b"old" for number in range(700)})
    script = """if True:
        import resource, sys, txcommit
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        idle = [txcommit.transaction(sys.argv[1]) for _ in range(300)]
        for tx in idle:
            tx.read("d0/e/f")
        with txcommit.transaction(sys.argv[1]) as tx:
            for number in range(700):
                tx.write(f"d{number}/e/f", "new")
                tx.move(f"d{number}/e", f"d{number}/moved")
    """
    subprocess.run([sys.executable, "-c", script, root], check=True)
    assert tree_of(root) == {f"d{number}/moved/f": b"new" for number in range(700)}
    assert os.listdir(store_of(root) / "slots") == []
    assert (store_of(root) / "journal").stat().st_size <= 64 << 10


def test_no_handle_leaks_from_commits_or_their_failures(root, workspace):
    plant(root, {"a": b"", "d/b": b""})
    workspace.apply([{"op": "write", "path": "a", "data": "first"}], key="first")
    before = len(os.listdir("/dev/fd"))
    for number in range(3):
        tx = workspace.begin()
        tx.write("a", str(number))
        tx.write("d/b", str(number))
        plant(root, {"a": b"theirs %d" % number})
        with pytest.raises(txcommit.Conflict):
            tx.commit()
        tx.drop("a")
        tx.commit(key=str(number))
    assert len(os.listdir("/dev/fd")) == before


@in_both_places
def test_the_store_is_private_and_invisible_to_git(root):
    plant(root, {"a": b"1", ".env": b"SECRET"})
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "-m", "first")
    with txcommit.transaction(root) as tx:
        tx.write("a", "2")
        tx.delete(".env")
    assert git(root, "status", "--porcelain") == b" D .env\n M a\n"
    assert mode_of(store_of(root)) == 0o700
    files = [each for each in tree_of(store_of(root)).values() if isinstance(each, bytes)]
    assert not any(b"SECRET" in each for each in files)


def test_a_held_lock_is_a_bounded_wait(root):
    holding, done = threading.Event(), threading.Event()
    slow = txcommit.transaction(root, fs=at_call("rename", 1, lambda: holding.set() or done.wait()))
    slow.create("a")
    thread = threading.Thread(target=slow.commit, kwargs={"key": "slow"})
    thread.start()
    holding.wait()
    try:
        with txcommit.Host([root], lock_timeout=0.02) as host:
            workspace = host.open(root)
            with pytest.raises(txcommit.WorkspaceBusy):
                workspace.apply([{"op": "create", "path": "b"}])
            assert workspace.outcome("slow").state == "pending"
            status = host.server_status()
            assert [entry.state for entry in status.recovery] == ["in_progress"]
            assert [(each.pid, each.workspaces) for each in status.live_hosts] == [
                (os.getpid(), (str(root),))
            ]
    finally:
        done.set()
        thread.join()
    assert tree_of(root) == {"a": b""}


def interrupted_at(line_number, action):
    """Raise KeyboardInterrupt at that line of the library. False if it runs fewer lines."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        if "txcommit" not in frame.f_globals["__name__"]:
            return None
        count += event == "line"
        if event == "line" and count == line_number:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
    return count >= line_number


# Python drops an interrupt that lands in a finaliser.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("many", [False, True])
def test_ctrl_c_at_any_line_ends_all_old_or_all_new(request, tmp_path, many):
    old = {"a": b"old", "d/b": b"old", "c": b"old"}
    new = {"a": b"new", "n/b": b"old", "e": b"new"} if many else old | {"a": b"new"}
    seen = set()
    for line in range(1, 100_000, 3 if request.config.getoption("long") else 11):
        plant(root := tmp_path / str(line), old)
        with txcommit.Host([root], state_dir=f"{root}-state", lock_timeout=0.2) as host:
            workspace = host.open(root)
            workspace.begin().commit(key="set up")
            tx = workspace.begin()
            tx.write("a", "new")
            if many:
                tx.move("d", "n")
                tx.delete("c")
                tx.create("e", "new")
            reached = interrupted_at(line, lambda: tx.commit(key="k" if many else None))  # noqa: B023
            assert tree_of(root) in (old, new), line
            seen.add(committed := tree_of(root) == new)
            assert (tx.receipt is not None) == committed, line
            if many:
                expected = "committed" if committed else "not_committed"
                assert workspace.outcome("k").state == expected, line
            workspace.apply([{"op": "create", "path": "later"}])
            assert host.recover() == ()
        if not reached:
            break
    assert seen == {False, True}

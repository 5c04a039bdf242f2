import os
import tracemalloc

import pytest

import txcommit
from tests.trees import FOLDER, Link, everything_in, mode_of, plant, tree_of
from txcommit import ABSENT

START = {"a": b"A\n", "b": b"B\n", "d/x": b"X\n", "d/e/y": b"Y\n", "to_a": Link("a")}


@pytest.fixture
def tx(root, workspace):
    plant(root, START)
    return workspace.begin()


def without(*names):
    return {name: each for name, each in START.items() if name not in names}


def test_nothing_is_created_before_commit(root, host, workspace, state, tx):
    tx.write("new/file", "text")
    tx.delete("d")
    assert tx.preview().diff
    host.server_status(detail="full")
    workspace.outcome("key")
    workspace.history()
    tx.rollback()
    workspace.begin().commit()
    assert everything_in(root) == START
    assert not state.exists()


def test_reads_see_what_is_staged(tx):
    tx.replace("a", "A", "changed")
    tx.move("a", "n/a")
    assert tx.read("n/a").text == "changed\n"
    with pytest.raises(txcommit.NotFound):
        tx.read("a")


def test_two_files_swap_names(root, tx):
    inodes = [(root / name).stat().st_ino for name in "ab"]
    for source, destination in [("a", "t"), ("b", "a"), ("t", "b")]:
        tx.move(source, destination)
    tx.commit()
    assert tree_of(root) == START | {"a": b"B\n", "b": b"A\n"}
    assert [(root / name).stat().st_ino for name in "ba"] == inodes


def test_a_file_becomes_a_folder_and_a_folder_a_file(root, tx):
    tx.move("b", "b.old")
    tx.create("b/inner", "in")
    tx.delete("d/x")
    tx.delete("d/e/y")
    tx.write("d", "flat")
    tx.commit()
    expected = {"b.old": b"B\n", "b/inner": b"in", "d": b"flat"}
    assert tree_of(root) == without("b", "d/x", "d/e/y") | expected


def test_a_file_moves_into_a_folder_of_its_own_name_and_back(root, workspace, tx):
    tx.move("b", "b/__init__.py")
    tx.commit()
    assert tree_of(root) == without("b") | {"b/__init__.py": b"B\n"}
    with workspace.begin() as back:
        back.move("b/__init__.py", "b")
    assert tree_of(root) == START


def test_a_moved_folder_keeps_its_modes_and_empty_folders(root, tx):
    plant(root, {"d/empty": FOLDER})
    (root / "d/e").chmod(0o710)
    tx.move("d", "n/d")
    tx.replace("n/d/x", "X", "Z")
    tx.commit()
    moved = {"n/d/x": b"Z\n", "n/d/e/y": b"Y\n", "n/d/empty": FOLDER}
    assert tree_of(root) == without("d/x", "d/e/y") | moved
    assert mode_of(root / "n/d/e") == 0o710


def test_deleting_the_last_file_leaves_its_folder(root, tx):
    tx.delete("d/e/y")
    tx.commit()
    assert tree_of(root) == without("d/e/y") | {"d/e": FOLDER}


@pytest.mark.parametrize("recreate", [False, True])
def test_the_same_bytes_leave_a_file_untouched(root, tx, recreate):
    before = (root / "a").stat()
    if recreate:
        tx.delete("a")
    tx.write("a", "A\n")
    tx.write("b", "other")
    tx.commit()
    after = (root / "a").stat()
    assert (after.st_ino, after.st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


def test_chmod_keeps_content_and_time(root, tx):
    os.utime(root / "a", (1000, 1000))
    tx.chmod("a", 0o750)
    assert [file.kind for file in tx.commit().files] == ["mode_changed"]
    assert (mode_of(root / "a"), (root / "a").stat().st_mtime) == (0o750, 1000)


def test_a_write_goes_through_a_link_and_delete_and_move_do_not(root, tx):
    tx.write("to_a", "through")
    tx.move("to_a", "renamed")
    tx.symlink("to_d", "d")
    tx.write("to_d/x", "also")
    tx.commit()
    changed = {"a": b"through", "renamed": Link("a"), "to_d": Link("d"), "d/x": b"also"}
    assert tree_of(root) == without("to_a") | changed


@pytest.mark.parametrize(
    ("call", "arguments", "code"),
    [
        ("create", ("a", "x"), "AlreadyExists"),
        ("create", ("to_a", "x"), "AlreadyExists"),
        ("move", ("a", "b"), "AlreadyExists"),
        ("move", ("a", "d"), "AlreadyExists"),
        ("move", ("d/x", "d"), "AlreadyExists"),
        ("move", ("d", "d/e/z"), "InvalidEdit"),
        ("move", ("missing", "z"), "NotFound"),
        ("symlink", ("a", "b"), "AlreadyExists"),
        ("delete", ("missing",), "NotFound"),
        ("delete", (".",), "InvalidPath"),
        ("write", ("d", "x"), "NotAFile"),
        ("write", (".", "x"), "NotAFile"),
        ("write", ("a/under", "x"), "NotAFile"),
        ("write", ("", "x"), "InvalidPath"),
        ("write", ("a\0b", "x"), "InvalidPath"),
        ("write", ("n" * 256, "x"), "InvalidPath"),
        ("write", ("\ud800", "x"), "InvalidPath"),
        ("write", (7, "x"), "InvalidPath"),
        ("write", ("n/" * 200 + "f", "x"), "LimitExceeded"),
        ("write", ("a", None), "InvalidEdit"),
        ("replace", ("a", "missing", "x"), "NoMatch"),
        ("chmod", ("a", 755), "InvalidEdit"),
        ("chmod", ("d", 0o700), "NotAFile"),
    ],
)
def test_a_refused_call_changes_nothing(tx, call, arguments, code):
    tx.write("b", "staged")
    before = tx.revision, tx.edits, tx.preview().digest
    with pytest.raises(txcommit.TxCommitError) as caught:
        getattr(tx, call)(*arguments)
    assert (caught.value.code, caught.value.outcome) == (code, "not_committed")
    assert (tx.revision, tx.edits, tx.preview().digest) == before


def test_a_link_loop_is_refused(root, tx):
    plant(root, {"p": Link("q"), "q": Link("p")})
    with pytest.raises(txcommit.InvalidPath, match="loop"):
        tx.write("p", "x")


def test_a_failed_call_can_be_tried_again_on_fresh_content(root, tx):
    with pytest.raises(txcommit.NoMatch):
        tx.replace("a", "later", "x")
    plant(root, {"a": b"later"})
    tx.replace("a", "later", "now")
    tx.commit()
    assert tree_of(root)["a"] == b"now"


def test_absolute_paths_and_dots_name_the_same_file(root, tmp_path, tx):
    plant(tmp_path, {"alias": Link(str(root))})
    for path in [root / "a", tmp_path / "alias/a", "./d/../a", "d//../a", f"../{root.name}/a"]:
        assert tx.read(path).path == "a"


def test_expected_takes_a_version_or_absent(root, workspace, tx):
    version = workspace.read("a").version
    plant(root, {"a": b"theirs", "new": b"theirs"})
    for path, expected in [("a", version), ("new", ABSENT), ("missing", version)]:
        with pytest.raises(txcommit.Conflict) as caught:
            tx.write(path, "ours", expected=expected)
        assert caught.value.paths == (path,)
    tx.write("a", "ours", expected=workspace.read("a").version)
    tx.write("other", "ours", expected=ABSENT)
    assert tx.commit().files[0].version == workspace.read("a").version


def test_undo_and_redo_walk_the_revisions(tx):
    digests = [tx.preview().digest]
    for call in [lambda: tx.write("a", "1"), lambda: tx.move("d", "n"), lambda: tx.delete("n/e")]:
        call()
        digests.append(tx.preview().digest)
    for revision in [2, 1, 0]:
        assert tx.undo()
        assert (tx.revision, tx.preview().digest) == (revision, digests[revision])
    assert not tx.undo()
    for revision in [1, 2, 3]:
        assert tx.redo()
        assert (tx.revision, tx.preview().digest) == (revision, digests[revision])
    tx.undo()
    tx.write("b", "2")
    assert not tx.redo()


def test_an_undone_edit_is_not_relied_on_and_a_redone_one_is(root, tx):
    tx.write("a", "ours")
    tx.write("b", "ours")
    tx.undo()
    plant(root, {"b": b"theirs"})
    tx.redo()
    with pytest.raises(txcommit.Conflict):
        tx.commit()
    tx.undo()
    tx.commit()
    assert tree_of(root) == START | {"a": b"ours", "b": b"theirs"}


@pytest.mark.parametrize("path", ["d", "n", "n/d"])
def test_drop_forgets_both_ends_of_a_move(root, tx, path):
    tx.move("d", "n/d")
    tx.drop(path)
    assert tx.preview().files == ()
    tx.commit()
    assert tree_of(root) == START


def test_drop_brings_back_one_file_of_a_deleted_folder(root, tx):
    tx.delete("d")
    tx.drop("d/e/y")
    tx.commit()
    assert tree_of(root) == without("d/x")


def test_drop_lets_the_rest_commit_after_a_conflict(root, tx):
    tx.write("a", "ours")
    tx.write("b", "ours")
    plant(root, {"b": b"theirs"})
    with pytest.raises(txcommit.Conflict):
        tx.commit()
    tx.drop("b")
    tx.commit()
    assert tree_of(root) == START | {"a": b"ours", "b": b"theirs"}


def test_an_ended_transaction_refuses_work(tx, workspace):
    tx.commit()
    other = workspace.begin()
    other.rollback()
    for ended in (tx, other):
        for call in (ended.preview, ended.commit, ended.undo, lambda: ended.read("a")):  # noqa: B023
            with pytest.raises(txcommit.TransactionClosed):
                call()


def test_transaction_commits_on_a_clean_exit_and_discards_on_an_exception(root):
    with txcommit.transaction(root) as tx:
        tx.write("kept", "1")
    with pytest.raises(ZeroDivisionError), txcommit.transaction(root) as tx:
        tx.write("discarded", "1")
        raise ZeroDivisionError
    assert tree_of(root) == {"kept": b"1"}


def test_many_edits_of_a_large_file_keep_no_copy_each_and_can_all_be_undone(root, workspace):
    lines = [f"line {number} of a long file\n" for number in range(20_000)]
    original = "".join(lines).encode()
    plant(root, {"big": original})
    tx = workspace.begin()
    tracemalloc.start()
    for number in range(200):
        far_apart = [number, 19_999 - number]
        spans = [{"line": line, "character": 0} for line in far_apart]
        edits = [{"range": {"start": at, "end": at}, "newText": "# "} for at in spans]
        tx.apply_workspace_edit({"changes": {(root / "big").as_uri(): edits}})
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 10 * len(original)
    for _ in range(199):
        tx.undo()
    assert tx.read("big").text == "# " + "".join(lines[:-1]) + "# " + lines[-1]


@pytest.mark.parametrize(
    ("limits", "stage"),
    [
        ({"file_bytes": 10}, lambda tx: tx.write("n", "x" * 11)),
        ({"file_bytes": 10}, lambda tx: tx.write("n", "é" * 6)),
        ({"file_bytes": 1}, lambda tx: tx.read("a")),
        ({"file_bytes": 10}, lambda tx: tx.replace("a", "A", "x" * 10, count="all")),
        ({"transaction_bytes": 1}, lambda tx: tx.read("a")),
        ({"transaction_bytes": 10}, lambda tx: [tx.write(name, "x" * 6) for name in "mn"]),
        ({"paths": 2}, lambda tx: [tx.write(name, "") for name in "lmn"]),
    ],
)
def test_limits_are_configurable(root, limits, stage):
    plant(root, START)
    with pytest.raises(txcommit.LimitExceeded):
        stage(txcommit.transaction(root, limits=txcommit.Limits(**limits)))


def test_the_limits_come_before_the_memory_is_spent(root, workspace):
    plant(root, {"many": b"x" * 100_000, "huge": b""})
    os.truncate(root / "huge", 257 << 20)
    tx = workspace.begin()
    tracemalloc.start()
    for call in (lambda: tx.read("huge"), lambda: tx.replace("many", "x", "y" * 9999, count="all")):
        with pytest.raises(txcommit.LimitExceeded):
            call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 << 20


@pytest.mark.parametrize(
    "stage",
    [
        lambda tx: tx.write("pkg/", ""),
        lambda tx: tx.create("pkg/."),
        lambda tx: tx.move("a", "lib/"),
        lambda tx: tx.write("~/notes", ""),
        lambda tx: tx.move("a", "~/a"),
        lambda tx: tx.apply_patch("--- /dev/null\n+++ b/~/.config/x\n@@ -0,0 +1 @@\n+x\n", strip=1),
    ],
)
def test_a_path_as_a_shell_would_take_it_is_refused_not_misread(tx, stage):
    with pytest.raises(txcommit.InvalidPath):
        stage(tx)
    assert tx.preview().files == ()


def test_a_folder_may_end_in_a_slash_and_may_be_called_tilde(root, tx):
    tx.move("d/e/", "./~/")
    tx.write("~/z", "Z")
    tx.commit()
    assert tree_of(root / "~") == {"y": b"Y\n", "z": b"Z"}


def test_what_was_expected_of_a_path_says_nothing_of_a_file_moved_there(tx):
    version = tx.read("b").version
    tx.move("a", "new")
    tx.delete("b")
    tx.move("d/x", "b")
    for path, expected in [("new", ABSENT), ("b", version)]:
        with pytest.raises(txcommit.Conflict):
            tx.write(path, "over it", expected=expected)


def test_a_second_commit_says_that_the_first_happened(tx):
    tx.commit()
    with pytest.raises(txcommit.TransactionClosed) as raised:
        tx.commit()
    assert raised.value.outcome == "committed"


@pytest.mark.parametrize("swapped", ["above/inner", "above"])
@pytest.mark.parametrize("target", ["moved", "nowhere"])
@pytest.mark.parametrize(
    "call",
    [("read", "d/f"), ("write", "d/f", ""), ("create", "n"), ("delete", "d"), ("rebase",)],
    ids=str,
)
def test_a_root_that_is_swapped_for_a_link_is_outside(root, host, swapped, target, call):
    plant(root, {"above/inner/d/f": b"", "above/inner/d/g": b""})
    tx = host.open(root / "above/inner").begin()
    tx.write("d/g", "seen before the swap")
    (root / swapped).rename(root / "moved")
    (root / swapped).symlink_to(root / target)
    with pytest.raises(txcommit.OutsideAuthority):
        getattr(tx, call[0])(*call[1:])

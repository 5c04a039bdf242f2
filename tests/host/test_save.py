import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

import txcommit
from tests.faults import Meddled, at_call, dying_at, dying_before_write, is_killed
from tests.stores import in_both_places, in_the_tree
from tests.trees import everything_in, git, plant, tree_of


def test_save_returns_the_new_version_and_leaves_nothing_beside(root):
    plant(root, {".git/COMMIT_EDITMSG": b"\xef\xbb\xbfold\r\n"})
    path = root / ".git/COMMIT_EDITMSG"
    document = txcommit.read(path)
    version = txcommit.save(path, "new\n", expected=document.version)
    assert (document.text, version) == ("old\r\n", txcommit.read(path).version)
    assert everything_in(root) == {".git/COMMIT_EDITMSG": b"\xef\xbb\xbfnew\r\n"}


def test_a_stale_save_is_refused(root):
    version = txcommit.save(root / "f", "first", expected=txcommit.ABSENT)
    plant(root, {"f": b"theirs"})
    for expected in (version, txcommit.ABSENT):
        with pytest.raises(txcommit.Conflict):
            txcommit.save(root / "f", "ours", expected=expected)
    assert everything_in(root) == {"f": b"theirs"}


def test_relative_paths_and_typed_errors(root, monkeypatch):
    monkeypatch.chdir(root)
    txcommit.save("new/f", "text")
    assert txcommit.read("new/f").text == "text"
    for path, error in [
        ("missing", txcommit.NotFound),
        ("new", txcommit.NotAFile),
        ("/", txcommit.NotAFile),
    ]:
        with pytest.raises(error):
            txcommit.read(path)
    with pytest.raises(txcommit.NotAFile):
        txcommit.save("new/f/under", "")


def test_reading_creates_nothing(root, state):
    plant(root, {"f": b""})
    txcommit.read(root / "f")
    assert not state.exists()


def test_an_ordinary_save_needs_two_flushes(root, monkeypatch):
    plant(root, {"f": b"old"})
    txcommit.save(root / "f", "the first use makes the state directory")
    flushes = []
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, flushes.append)
    txcommit.save(root / "f", "new")
    assert len(flushes) == 2


def test_racing_saves_lose_no_update(root):
    plant(root, {"f": b"0"})

    def add_one(_):
        while True:
            document = txcommit.read(root / "f")
            try:
                return txcommit.save(
                    root / "f", str(int(document.text) + 1), expected=document.version
                )
            except txcommit.Conflict:
                continue

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(40)))
    assert everything_in(root) == {"f": b"40"}


def crash_a_save(path, fs):
    return is_killed(lambda: txcommit.save(path, "new", fs=fs))


USES = {
    "read": lambda root: txcommit.read(root / "d/f"),
    "a save elsewhere": lambda root: txcommit.save(root / "other", os.urandom(8)),
    "a host": lambda root: txcommit.Host([root]),
}


@in_both_places
@pytest.mark.parametrize("use", USES)
def test_the_next_use_clears_what_a_crash_left(root, state, use):
    seen = set()
    for number in count(1):
        txcommit.save(root / "d/f", "old")
        if not crash_a_save(root / "d/f", dying_before_write(number)):
            break
        seen.add(content := (root / "d/f").read_bytes())
        USES[use](root)
        assert everything_in(root / "d") == {"f": content}, number
        # An empty marker may be a live save's, which only the holder of that folder's lock knows.
        markers = [it for it in state.glob("saves/*") if use == "read" or it.stat().st_size]
        assert [*markers, *state.glob("save-slots/*/*")] == [], number
    assert seen == {b"old", b"new"}


@in_both_places
@pytest.mark.parametrize("linked", [False, True])
def test_git_adds_nothing_of_a_crashed_save(root, tmp_path, linked):
    plant(root, {"d/f": b"old"})
    git(root, "init")
    if linked:
        os.link(root / "d/f", tmp_path / "twin")
    for number in count(1):
        txcommit.save(root / "d/f", "old")
        killed = crash_a_save(root / "d/f", dying_before_write(number))
        assert git(root, "add", "--all", "--dry-run") == b"add 'd/f'\n", number
        if not killed:
            break
    assert number > 4


@pytest.mark.parametrize("use", USES)
def test_the_next_use_restores_a_half_written_file(root, use):
    plant(root, {"d/f": b"the old content"})
    os.link(root / "d/f", root / "d/twin")
    assert crash_a_save(root / "d/f", dying_at("truncate", 1))
    assert tree_of(root / "d")["f"] == b"new old content"
    USES[use](root)
    assert set(tree_of(root / "d").values()) == {b"the old content"}
    host = txcommit.Host([root])
    (entry,) = host.server_status().recovery
    assert [Path(path).read_bytes() for path in host.resolve(entry.id, "keep")] == [
        b"new old content"
    ]


@in_the_tree
def test_a_slot_whose_marker_was_lost_is_cleared_too(root, state):
    plant(root, {"f": b"old"})
    assert crash_a_save(root / "f", dying_at("exchange", 1))
    next((state / "saves").iterdir()).unlink()
    txcommit.read(root / "f")
    assert everything_in(root) == {"f": b"old"}


def starter(route, root, fs):
    if route == "save":
        return txcommit.save_async(
            root / "f", "new", fs=fs
        ), lambda: txcommit.read(root / "f").text == "new"
    tx = txcommit.transaction(root, fs=fs)
    tx.write("f", "new")
    return tx.commit_async(), lambda: tx.receipt is not None


@pytest.mark.parametrize("route", ["save", "commit"])
class TestAsync:
    @pytest.fixture(autouse=True)
    def file(self, root):
        plant(root, {"f": b"old"})

    def test_no_call_is_made_on_the_event_loop(self, root, route):
        threads = set()
        work, _ = starter(route, root, Meddled(lambda *_: threads.add(threading.current_thread())))
        threads.clear()
        asyncio.run(work)
        assert (tree_of(root), threading.current_thread() in threads) == ({"f": b"new"}, False)

    def test_a_cancelled_one_that_has_started_finishes_first(self, root, route):
        started, proceed = threading.Event(), threading.Event()
        work, happened = starter(
            route, root, at_call("exchange", 1, lambda: started.set() or proceed.wait())
        )

        async def cancel_midway():
            task = asyncio.ensure_future(work)
            await asyncio.to_thread(started.wait)
            for _ in range(2):
                task.cancel()
                await asyncio.sleep(0.01)
            assert not task.done()
            proceed.set()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert happened()

        asyncio.run(cancel_midway())

    def test_a_cancelled_one_that_has_not_started_never_does(self, root, route):
        work, happened = starter(route, root, None)

        async def cancel_while_queued():
            loop, proceed = asyncio.get_running_loop(), threading.Event()
            loop.set_default_executor(ThreadPoolExecutor(1))
            loop.run_in_executor(None, proceed.wait)
            task = asyncio.ensure_future(work)
            await asyncio.sleep(0)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            proceed.set()

        asyncio.run(cancel_while_queued())
        assert (tree_of(root), happened()) == ({"f": b"old"}, False)


def crash_while_overwriting(root):
    plant(root, {"f": b"old content", "other": b"other"})
    os.link(root / "f", root / "twin")
    assert crash_a_save(root / "f", dying_at("truncate", 1))
    assert (root / "f").read_bytes() == b"new content"


def test_no_commit_is_made_on_top_of_a_save_that_recovery_will_take_back(root, workspace):
    crash_while_overwriting(root)
    edits = [{"op": "write", "path": "f", "data": "committed"}]
    with pytest.raises(txcommit.Conflict):
        workspace.apply(edits)
    workspace.apply(edits)
    assert txcommit.read(root / "f").data == b"committed"
    assert (root / "twin").read_bytes() == b"old content"


def test_a_damaged_save_record_stops_saves_with_advice_and_no_read(root, state):
    crash_while_overwriting(root)
    (journal,) = state.glob("save-journals/*/journal")
    journal.write_bytes(journal.read_bytes().replace(b"journal_id", b"journal_xx"))
    assert txcommit.read(root / "other").data == b"other"
    with pytest.raises(txcommit.RecoveryCorrupt, match="txcommit status"):
        txcommit.save(root / "other", "new")


def test_an_unusable_state_directory_is_named_and_stops_no_read_or_save(root):
    plant(root, {"f": b"old"})
    state = f"{os.devnull}/state"
    assert txcommit.read(root / "f", state_dir=state).data == b"old"
    tx = txcommit.transaction(root, state_dir=state)
    tx.write("f", "new")
    with pytest.raises(txcommit.IoError, match="state_dir=") as raised:
        tx.commit()
    assert (raised.value.paths, raised.value.action) == ((state,), "ask_user")
    assert everything_in(root) == {"f": b"old"}
    txcommit.save(root / "f", "saved", state_dir=state)
    assert everything_in(root) == {"f": b"saved"}


@pytest.mark.parametrize("path", ["new/", "~/new"])
def test_a_path_as_a_shell_would_take_it_is_refused(root, monkeypatch, path):
    monkeypatch.chdir(root)
    with pytest.raises(txcommit.InvalidPath):
        txcommit.save(path, "text")
    assert everything_in(root) == {}


@pytest.mark.parametrize(
    "use", [txcommit.read, lambda path: txcommit.save(path.with_name("g"), "")]
)
def test_a_half_written_file_is_restored_after_its_folder_is_renamed(root, state, use):
    plant(root, {"f": (old := b"the old text, which is longer")})
    os.link(root / "f", root / "twin")
    assert is_killed(lambda: txcommit.save(root / "f", "new", fs=dying_at("truncate", 1)))
    assert (root / "f").read_bytes() not in (old, b"new")
    moved = root.rename(root.with_name("moved"))
    use(moved / "f")
    assert ((moved / "twin").read_bytes(), list(state.glob("saves/*"))) == (old, [])


def test_a_users_file_with_a_name_like_ours_is_left_alone(root, state):
    plant(root, files := {"f": b"text", ".txcommit-save-notes": b"theirs"})
    (state / "saves").mkdir(parents=True)
    txcommit.read(root / "f")
    assert everything_in(root) == files

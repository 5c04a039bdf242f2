import os
import socket
import threading
import unicodedata

import pytest
from watchdog.events import FileSystemEventHandler
from watchdog.observers import Observer

import txcommit
from tests.faults import Meddled, crash
from tests.files.users import run_or_skip
from tests.trees import Link, plant, tree_of

ODD_NAMES = ["n" * 255, "caf\udce9", unicodedata.normalize("NFD", "é가"), "-a b\n%2F\\:*.at"]


def test_links_stay_and_the_final_target_changes(folder, change):
    links = {"first": Link("to_d/second"), "to_d": Link("d"), "d/second": Link("../d/target")}
    plant(folder, links | {"d/target": b"old", "dangling": Link("made")})
    change("first", "new")
    change("dangling", "new")
    made = {"d/target": b"new", "dangling": Link("made"), "made": b"new"}
    assert tree_of(folder) == links | made


def test_only_save_writes_through_other_hard_links(folder, change):
    plant(folder, {"f": b"old"})
    os.link(folder / "f", folder / "twin")
    tx = txcommit.transaction(folder)
    tx.write("f", "new")
    assert tx.preview().files[0].other_hard_links == 1
    change("f", "new")
    assert tree_of(folder) == {"f": b"new", "twin": b"new" if change.route == "save" else b"old"}


@pytest.mark.parametrize("user", ["ordinary"], indirect=True)
def test_a_file_in_an_unwritable_folder_is_written_in_place(folder, change):
    plant(folder, {"d/f": b"the old content"})
    (folder / "d").chmod(0o555)
    change("d/f", "new")
    with pytest.raises(txcommit.IoError, match="not writable"):
        change("d/other", "new")
    assert tree_of(folder) == {"d/f": b"new"}


def test_a_file_open_for_writing_is_busy_until_it_is_closed(folder, change):
    plant(folder, {"f": b"old"})
    waits = []
    with open(folder / "f", "ab") as writer:
        with pytest.raises(txcommit.FileBusy) as caught:
            change("f", "new", fs=Meddled(lambda name, _: name == "sleep" and waits.append(name)))
        assert (caught.value.paths, tree_of(folder)) == (("f",), {"f": b"old"})
        change("f", "new", fs=Meddled(lambda name, _: name == "sleep" and writer.close()))
    assert waits
    assert tree_of(folder) == {"f": b"new"}


def test_a_file_open_for_reading_is_not(folder, change):
    plant(folder, {"f": b"old"})
    with open(folder / "f", "rb") as reader:
        change("f", "new")
        assert reader.read() == b"old"


@pytest.mark.parametrize("kind", ["fifo", "socket", "device"])
def test_what_is_not_a_file_is_refused_at_once(folder, change, kind):
    (folder / "d").mkdir()
    if kind == "fifo":
        os.mkfifo(folder / "d/f")
    elif kind == "socket":
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(folder / "d/f"))
    else:
        run_or_skip("mknod", folder / "d/f", "c", "1", "5")
    tx = txcommit.transaction(folder)
    for call in (
        lambda: change("d/f", "x"),
        lambda: txcommit.read(folder / "d/f"),
        lambda: tx.delete("d/f"),
        lambda: tx.move("d", "e"),
    ):
        with pytest.raises(txcommit.NotAFile):
            call()


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_names_work(folder, change, name):
    change(name, "created")
    change(name, "replaced")
    assert tree_of(folder) == {name: b"replaced"}


def test_odd_names_go_through_recovery_and_into_the_attic(root, state):
    plant(root, dict.fromkeys([*ODD_NAMES, "가"], b"old"))
    staging = f"for name in {[*ODD_NAMES, '가']!r}: tx.write(name, 'new')"
    crash(root, state, staging, at=("exchange", 5))
    landed = [name for name, data in tree_of(root).items() if data == b"new"]
    plant(root, dict.fromkeys(landed, b"theirs"))
    with txcommit.Host([root]) as host:
        (entry,) = host.server_status(detail="full").recovery
        assert {file.path for file in entry.files} == {*ODD_NAMES, "가"}
        kept = host.resolve(entry.id, "restore")
        assert sorted(host.server_status(detail="full").preserved) == sorted(kept)
    assert [(root / path).read_bytes() for path in kept] == [b"theirs"] * 4
    assert tree_of(root) == dict.fromkeys([*ODD_NAMES, "가"], b"old")


@pytest.mark.parametrize("user", ["ordinary"], indirect=True)
def test_a_watcher_sees_the_file_change_and_never_vanish(folder, change):
    plant(folder, {"f": b"old"})
    target, events, drained = str(folder / "f"), [], threading.Event()

    class Handler(FileSystemEventHandler):
        def on_any_event(self, event):
            if event.src_path.endswith("the end"):
                drained.set()
            elif target in (event.src_path, event.dest_path):
                events.append((event.event_type, event.src_path == target))

    observer = Observer()
    observer.schedule(Handler(), str(folder), recursive=True)
    observer.start()
    try:
        there = set()
        change("f", "new", fs=Meddled(lambda *_: there.add((folder / "f").read_bytes())))
        (folder / "the end").touch()
        assert drained.wait(30)
    finally:
        observer.stop()
        observer.join()
    assert there == {b"old", b"new"}
    told = [each for each in events if each[0] not in ("opened", "closed_no_write")]
    # The slot lies outside the watched tree, so the two halves of the exchange come unpaired.
    assert told[-1] == ("created", True), "the last event is an arrival"

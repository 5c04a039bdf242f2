"""txcommit's own scenarios: at least one for every path through the engine that writes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from xxhash import xxh3_64_hexdigest

import txcommit
from txcommit.disk.folders import Folders
from txcommit.fs.protocol import Feature, FileSystem
from txcommit.history.packs import encode_pack
from txcommit.history.store import History
from txcommit.testing.machine import DEFAULT_ACL, LINUX, MACOS, USER, WINDOWS, Platform
from txcommit.testing.model import Edit, applied
from txcommit.testing.outside import OtherProgram, tree
from txcommit.testing.promises import users_files
from txcommit.testing.scenario import ROOT, STATE_DIR, Scenario
from txcommit.testing.simulated import SimulatedFileSystem
from txcommit.testing.snapshots import pruning, rewinding, snapshotting

Prepare = Callable[[SimulatedFileSystem], object]

FILES = {
    "/work/a": b"the old a\n",
    "/work/b": b"the old b, which fills two pieces\n" * 150,
    "/work/d/c": b"the old c\n",
    "/work/d/e/f": b"the old f\n",
    "/outside/bystander": b"not ours\n",
}
LONG = b"new, and long enough for two pieces\n" * 150


def write(path: str, data: bytes | None = None) -> Edit:
    return {"op": "write", "path": path, "data": data or f"a new {path}\n".encode()}


def delete(path: str) -> Edit:
    return {"op": "delete", "path": path}


def move(source: str, destination: str) -> Edit:
    return {"op": "move", "source": source, "destination": destination}


def copy(source: str, destination: str) -> Edit:
    return {"op": "copy", "source": source, "destination": destination}


def chmod(path: str, mode: int) -> Edit:
    return {"op": "chmod", "path": path, "mode": mode}


def symlink(path: str, target: str) -> Edit:
    return {"op": "symlink", "path": path, "target": target}


def stage(tx: txcommit.Transaction, edits: Iterable[Edit]) -> None:
    for edit in edits:
        getattr(tx, edit["op"])(**{name: value for name, value in edit.items() if name != "op"})


def commit(
    fs: FileSystem,
    edits: Sequence[Edit],
    key: str | None,
    workspace: str = ROOT,
    reads: Iterable[str] = (),
) -> txcommit.Receipt:
    with txcommit.Host(ROOT, state_dir=STATE_DIR, fs=fs) as host:
        tx = host.open(workspace).begin()
        for path in reads:
            tx.read(path)
        stage(tx, edits)
        return tx.commit(key=key)


def committing(
    *edits: Edit,
    key: str | None = "key",
    fresh: bool = False,
    prepare: Prepare | None = None,
    first: Prepare | None = None,
    **options: Any,
) -> Scenario:
    """Unless it is `fresh`, the workspace has had a commit, between `first` and `prepare`."""
    scenario = Scenario(lambda fs: None, FILES, key, **options)

    def set_up(fs: SimulatedFileSystem) -> None:
        if first:
            first(fs)
        if not fresh:
            commit(fs, [write("earlier")], "earlier", scenario.workspace)
        if prepare:
            prepare(fs)

    return replace(
        scenario,
        action=lambda fs: commit(fs, edits, key, scenario.workspace, scenario.relies_on),
        prepare=set_up,
        expected=lambda old: applied(old, scenario.workspace, edits),
    )


def saving(name: str, *, also: Sequence[str] = (), **options: Any) -> Scenario:
    """`also` are the file's other names."""
    path = f"{ROOT}/{name}"

    def next_use(fs: FileSystem) -> None:
        txcommit.read(path, state_dir=STATE_DIR, fs=fs)

    return Scenario(
        lambda fs: txcommit.save(path, LONG, state_dir=STATE_DIR, fs=fs),
        FILES,
        restart=next_use,
        expected=lambda old: applied(old, ROOT, [write(each, LONG) for each in (name, *also)]),
        **options,
    )


def _reverting(*mistake: Edit, prepare: Prepare | None = None) -> Scenario:
    def revert(fs: FileSystem) -> None:
        with txcommit.Host(ROOT, state_dir=STATE_DIR, fs=fs) as host:
            workspace = host.open(ROOT)
            receipt = workspace.outcome("mistake").receipt
            assert receipt is not None
            workspace.revert(receipt.id).commit(key="key")

    trees = []

    def set_up(fs: SimulatedFileSystem) -> None:
        if prepare:
            prepare(fs)
        trees.append(users_files(tree(fs.disk.cached)))
        commit(fs, mistake, "mistake")

    return replace(committing(prepare=set_up), action=revert, expected=lambda _: trees[0])


def _retrying() -> Scenario:
    """As an agent does: on the same host, with edits that no longer fit once they have landed."""
    edits = [{"op": "replace", "path": path, "old": "old", "new": "new"} for path in ("a", "d/c")]

    def action(fs: FileSystem) -> None:
        with txcommit.Host(ROOT, state_dir=STATE_DIR, fs=fs) as host:
            workspace = host.open(ROOT)
            try:
                workspace.apply(edits, key="key")
            except txcommit.IoError as error:
                if error.preserved:
                    raise
                workspace.apply(edits, key="key")

    return replace(committing(), action=action, expected=None)


def store_of(fs: SimulatedFileSystem) -> str:
    """The folder that holds the one workspace's journal."""
    (path,) = (path for path in tree(fs.disk.cached) if path.endswith("/journal"))
    return path.removesuffix("/journal")


def _filling_the_journal(compactions: int) -> Prepare:
    """Commit until the next commit is the one that starts this many-th new journal file."""

    def prepare(fs: SimulatedFileSystem) -> None:
        journal, left = f"{store_of(fs)}/journal", compactions
        for number in range(1000):
            trial = fs.after_kill()
            commit(trial, [], f"{number:0600}")
            left -= trial.find_path(journal) != fs.find_path(journal)
            if not left:
                return
            commit(fs, [], f"{number:0600}")
        raise AssertionError("The journal is never compacted.")

    return prepare


def _by_another(*calls: tuple[Any, ...]) -> Prepare:
    """Each is the name of a method of `OtherProgram`, and its arguments."""
    return lambda fs: [getattr(OtherProgram(fs), name)(*args) for name, *args in calls]


def _lacking(*features: Feature) -> Platform:
    return Platform(frozenset(features))


_MIXED = (write("a", LONG), write("g"), delete("d/c"))
_SWAP = (move("a", "t"), move("b", "a"), move("t", "b"))
_KINDS = (delete("a"), write("a/g"), delete("d/e"), write("d/e"))
_LINKS = (symlink("link", "b"), symlink("d/link", "c"), delete("a"), symlink("a", "b"))
_A_LINK = _by_another(("symlink", "/work/link", "a"))
_MOUNTED = _by_another(("mount", "/work/d"))
_SHUT = _by_another(("chmod", "/work/d", 0o555))
_THEIRS = _by_another(("chown", "/work/a", 0, 0), ("chmod", "/work/a", 0o666))
_HARD_LINKED = _by_another(("hard_link", "/work/b", "/work/d/b"))
_SHARED = _by_another(
    ("chown", "/work/d", USER, 50),
    ("chmod", "/work/d", 0o2775),
    ("set_attribute", "/work/d", DEFAULT_ACL, b"team"),
)
_PRIVATE = _by_another(
    ("chown", "/work/a", USER, 50),
    ("chmod", "/work/a", 0o600),
    ("set_attribute", "/work/a", "user.note", b"kept"),
)
_STATE_APART = _by_another(("make_folders", STATE_DIR), ("mount", STATE_DIR))
_CHECKOUT = _by_another(
    ("make_folders", "/work/.git"), ("make_folders", STATE_DIR), ("mount", STATE_DIR)
)
_TWINS = _by_another(
    ("write", "/work/g", FILES["/work/a"]), ("set_attribute", "/work/g", "user.note", b"g's")
)
_OVERLAY = Platform(frozenset({"folder_identity"}), overlay=True)
_UNPROVEN: frozenset[Feature] = frozenset({"exchange", "hard_links", "leases", "identity"})
LIAR = Platform(_UNPROVEN, lies=frozenset({"exchange", "hard_links", "leases", "identity"}))


def _name_the_workspace_in_packs(fs: SimulatedFileSystem, path: str) -> None:
    """Without that, a history that goes by the path is taken for an earlier project's."""
    history, other = History(fs, path, None), OtherProgram(fs)
    with Folders(fs, ROOT) as folders:
        for pack, heading, _ in history.headings(history.index().packs):
            assert heading is not None
            heading.workspace = fs.identity(folders.root)
            data = b"".join(encode_pack(heading, history.load(pack.commit_id), folders))
            other.remove(f"{path}/{pack.name}")
            other.write(f"{path}/{pack.sequence}-{pack.commit_id}-{len(data)}.pack", data)


def _from_the_first_release(fs: SimulatedFileSystem) -> None:
    """Its store was `.txcommit`, its history went by the path, and it made no mark."""
    other, store = OtherProgram(fs), store_of(fs)
    project = store.removesuffix("/store")
    _name_the_workspace_in_packs(fs, f"{project}/history")
    other.move(store, f"{ROOT}/.txcommit")
    other.move(f"{project}/history", f"{STATE_DIR}/history/{xxh3_64_hexdigest(ROOT.encode())}")
    other.remove(project)
    fs.put_metadata(fs.find_path(ROOT) or 0, mark=b"")


def _commit_elsewhere(fs: SimulatedFileSystem) -> None:
    with txcommit.transaction(ROOT, state_dir=f"{STATE_DIR}/another", fs=fs) as tx:
        tx.write("theirs", b"theirs")


_COPIED = _by_another(("copy", ROOT, "/copy"), ("remove", ROOT), ("move", "/copy", ROOT))
_TWO_SNAPSHOTS = txcommit.HistoryLimits(snapshots=2)
NFS = _lacking("exchange", "leases", "identity")
FAT = _lacking("exchange", "hard_links", "ownership")
_LINKED_SAVE = saving("b", also=["d/b"], prepare=_HARD_LINKED, in_place=["/work/b", "/work/d/b"])

SCENARIOS: dict[str, Scenario] = {
    "one file": committing(write("a", LONG), relies_on=["/work/b"]),
    "one file, no key": committing(write("a", LONG), key=None),
    "create, no key": committing(write("d/g"), key=None),
    "delete, no key": committing(delete("d/c"), key=None),
    "chmod, no key": committing(chmod("a", 0o755), key=None),
    "link, no key": committing(symlink("link", "b"), key=None, prepare=_A_LINK),
    "key alone": committing(),
    "many files": committing(*_MIXED),
    "many files, no key": committing(write("a"), write("d/c"), key=None),
    "enough files for two threads": committing(
        *map(write, "ghijklmn"),
        prepare=_by_another(*(("write", f"/work/{n}", b"old") for n in "ghijklmn")),
    ),
    "creations": committing(write("g"), write("d/h")),
    "deletions": committing(delete("a"), delete("d/c")),
    "move": committing(move("a", "d/a"), prepare=_PRIVATE),
    "move and edit": committing(move("a", "d/a"), write("d/a"), prepare=_PRIVATE),
    "swap": committing(*_SWAP),
    "chmod": committing(chmod("a", 0o755), chmod("d/c", 0o400)),
    "links": committing(*_LINKS, prepare=_A_LINK),
    "hard-linked": committing(write("b"), write("a"), prepare=_HARD_LINKED),
    "new folders": committing(write("n/m/g"), move("a", "n/a")),
    "deleted folder": committing(delete("d"), write("a")),
    "moved folder": committing(move("d", "n")),
    "folder over a folder": committing(
        delete("n"), move("d", "n"), prepare=_by_another(("write", "/work/n/g", b"the old g\n"))
    ),
    "private file made anew": replace(
        committing(delete("a"), write("a"), prepare=_PRIVATE),
        expected=lambda old: applied(old, ROOT, [write("a")]),
    ),
    "file and folder trade kinds": committing(*_KINDS),
    "unreadable file": committing(write("g"), chmod("g", 0o200), write("h")),
    "slot folder missing": committing(
        write("a"), write("b"), prepare=lambda fs: OtherProgram(fs).remove(f"{store_of(fs)}/slots")
    ),
    "hard-linked journal": committing(
        write("a"),
        write("b"),
        prepare=lambda fs: OtherProgram(fs).hard_link(
            f"{store_of(fs)}/journal", "/outside/.txcommit"
        ),
    ),
    "torn records": committing(
        *(write(f"{'long' * 50}{number}") for number in range(2)),
        platform=replace(LINUX, piece_bytes=512),
    ),
    "unsynced, already as wanted": committing(
        write("a"), write("d/g", b"right"), unsynced={"/work/d/g": b"right"}
    ),
    "unsynced, nothing to do": committing(
        write("n/g", b"right"), key=None, unsynced={"/work/n/g": b"right"}
    ),
    "unsynced, moved": committing(move("g", "d/g"), unsynced={"/work/g": b"fresh"}),
    "unsynced, rewritten": committing(write("a"), write("b"), unsynced={"/work/a": b"fresh"}),
    "unsynced folder": committing(write("n/m/g"), write("a"), unsynced={"/work/n/m/g": b"fresh"}),
    "in place, unwritable folder": committing(
        write("d/c", LONG), write("a"), prepare=_SHUT, in_place=["/work/d/c"]
    ),
    "in place, mount point": committing(
        write("b", b"a new b, shorter by a piece\n"),
        key=None,
        prepare=_by_another(("mount", "/work/b")),
        in_place=["/work/b"],
    ),
    "in place, another owner": committing(
        write("a"), write("g"), prepare=_THEIRS, in_place=["/work/a"]
    ),
    "other mount": committing(write("d/c"), move("a", "d/a"), prepare=_MOUNTED),
    "other mount, no key": committing(delete("d/c"), key=None, prepare=_MOUNTED),
    "other mount, then this one": committing(write("d/c"), write("g"), prepare=_MOUNTED),
    "other inheritance": committing(write("d/g"), write("d/n/h"), prepare=_SHARED),
    "no exchange": committing(*_MIXED, platform=NFS),
    "no exchange, no key": committing(write("a"), key=None, platform=NFS),
    "no exchange, swap": committing(*_SWAP, platform=NFS),
    "no exchange, kinds": committing(*_KINDS, platform=NFS),
    "no exchange, links": committing(*_LINKS, prepare=_A_LINK, platform=NFS),
    "no hard links": committing(*_SWAP, platform=_lacking("hard_links")),
    "no exchange or hard links": committing(write("a"), move("b", "d/b"), platform=FAT),
    "no folder sync": committing(*_MIXED, platform=_lacking("folder_sync")),
    "windows": committing(write("a"), write("d/c"), delete("b"), platform=WINDOWS),
    "windows, moved folder": committing(move("d", "n"), platform=WINDOWS),
    "windows, no key": committing(write("a"), key=None, platform=WINDOWS),
    "macos": committing(*_MIXED, platform=MACOS),
    "case-only rename": committing(move("a", "A"), write("b"), platform=MACOS),
    "case-only rename and edit": committing(move("d", "D"), write("D/c"), platform=WINDOWS),
    "first commit": committing(write("d/c"), write("d/g"), fresh=True),
    "first commit, no key": committing(write("a"), key=None, fresh=True),
    "nested workspace": committing(write("c"), write("e/f"), workspace="/work/d"),
    "nested workspace, first commit": committing(
        write("c"), delete("e/f"), workspace="/work/d", fresh=True
    ),
    "nested workspace, other mount": committing(
        write("e/f"), workspace="/work/d", prepare=_by_another(("mount", "/work/d/e"))
    ),
    "first compaction": committing(write("a"), key="k" * 600, prepare=_filling_the_journal(1)),
    "later compaction": committing(write("a"), key="k" * 600, prepare=_filling_the_journal(2)),
    "journal deleted": committing(
        write("a"), write("b"), prepare=lambda fs: OtherProgram(fs).remove(store_of(fs))
    ),
    "state on another mount": committing(*_MIXED, first=_STATE_APART),
    "state on another mount, no key": committing(write("a"), key=None, first=_STATE_APART),
    "state on another mount, folders": committing(move("d", "n"), write("a"), first=_STATE_APART),
    "state on another mount, first commit": committing(
        write("a"), write("b"), first=_STATE_APART, fresh=True
    ),
    "store in the checkout": committing(write("a"), write("b"), first=_CHECKOUT, fresh=True),
    "a copy of a project": committing(write("a"), write("b"), prepare=_COPIED),
    "after another state directory": committing(write("a"), key=None, prepare=_commit_elsewhere),
    "store of the first release": committing(
        write("a"), write("b"), prepare=_from_the_first_release
    ),
    "equal bytes, moved over": committing(move("a", "h"), move("g", "a"), prepare=_TWINS),
    "equal bytes, made anew": committing(move("a", "h"), write("a", FILES["/work/a"])),
    "overlay, moved folder": committing(move("d", "n"), write("a"), platform=_OVERLAY),
    "overlay, folder becomes a file": committing(delete("d/e"), write("d/e"), platform=_OVERLAY),
    "lying volume": committing(write("a"), move("b", "d/b"), write("g"), platform=LIAR),
    "lying volume, private file": committing(move("a", "d/a"), prepare=_PRIVATE, platform=LIAR),
    "lying volume, no key": committing(write("a"), key=None, platform=LIAR),
    "retry on the same host": _retrying(),
    "revert": _reverting(write("a"), delete("d/c"), write("g")),
    "revert, with metadata": _reverting(
        delete("a"), delete("d"), prepare=lambda fs: (_PRIVATE(fs), _SHARED(fs))
    ),
    "save": saving("a", prepare=_PRIVATE),
    "save a new file": saving("d/g"),
    "save into new folders": saving("n/m/g"),
    "save a hard-linked file": _LINKED_SAVE,
    "save a hard-linked file, then start a host": replace(_LINKED_SAVE, restart=None),
    "save without exchange": saving("a", platform=NFS),
    "save beside the file": saving("a", prepare=_STATE_APART),
    "save beside the file, new folders": saving("n/m/g", prepare=_STATE_APART),
    "save beside the file, without exchange": saving("a", prepare=_STATE_APART, platform=NFS),
    "save on a lying volume": saving("a", platform=LIAR),
    "save on windows": saving("a", platform=WINDOWS),
    "empty folder, no key": committing({"op": "mkdir", "path": "d/n"}, key=None),
    "copies": committing(copy("a", "d/a"), copy("d/e", "n"), prepare=_PRIVATE),
    "first snapshot": snapshotting(),
    "later snapshot": snapshotting("old"),
    "snapshot on windows": snapshotting("old", platform=WINDOWS),
    "snapshot that forgets another": snapshotting("oldest", "old", limits=_TWO_SNAPSHOTS),
    "pruning": pruning("oldest", "old", "newest", keep=1),
    "rewind": rewinding(),
}

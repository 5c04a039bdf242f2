"""What version 1 stored opens whole. The samples are frozen: never write them again."""

import shutil
from itertools import count
from pathlib import Path

import pytest

import txcommit
from tests.faults import crash_applying, dying_before_write
from tests.stores import in_both_places, project_of, store_of
from tests.trees import everything_in, git, plant, tree_of
from txcommit.commit.location import path_id
from txcommit.commit.step import decode_steps
from txcommit.fs import native
from txcommit.host.owners import decode_owner
from txcommit.journal.ledger import parse
from txcommit.journal.records import seal

SAMPLES = Path(__file__).with_name("version_1")
CHECKPOINT = parse((SAMPLES / "control/journal").read_bytes()).checkpoint
ROOT_IDENTITY = "5062658:1799065733.697486121"
FINISHED = [{"op": "write", "path": "a", "data": "second a\n"}, {"op": "delete", "path": "d"}]


class WhereItWasWritten(type(native())):
    def __init__(self, identities):
        super().__init__()
        self._then = {path.stat().st_ino: then for path, then in identities.items()}

    def identity(self, handle):
        return self._then.get(self.fstat(handle).st_ino) or super().identity(handle)


@pytest.fixture(params=["at its path", "renamed"])
def fs(request, root, state):
    """Its last commit was killed with `a` replaced, and `b` not."""
    plant(root, {"a": b"never\n", "b": b"first b\n"})
    shutil.copytree(SAMPLES / "control", root / ".txcommit")
    then = root if request.param == "at its path" else root.with_name("former")
    shutil.copytree(SAMPLES / "history", state / "history" / path_id(str(then)))
    for file in [root / "a", root / "b", *(root / ".txcommit/slots").iterdir()]:
        file.chmod(0o644)
    return WhereItWasWritten({root: ROOT_IDENTITY, root / ".txcommit": CHECKPOINT.birthplace})


@pytest.fixture
def workspace(root, fs):
    with txcommit.Host([root], fs=fs) as host:
        assert host.server_status().recovery == ()
        yield host.open(root)


@in_both_places
def test_its_unfinished_commit_is_rolled_back(root, workspace):
    assert tree_of(root) == {"a": b"second a\n", "b": b"first b\n"}
    assert workspace.outcome("cut short").state == "not_committed"


@in_both_places
def test_its_keys_still_name_their_requests(workspace):
    assert workspace.outcome("compacted 0").state == "committed"
    assert workspace.apply(FINISHED, key="finished") == workspace.history()[0]
    with pytest.raises(txcommit.KeyReused):
        workspace.apply(FINISHED, key="compacted 0")


@in_both_places
def test_its_history_can_be_undone(root, workspace):
    (receipt,) = workspace.history()
    workspace.revert(receipt.id).commit()
    assert tree_of(root) == {"a": b"first a\n", "b": b"first b\n", "d/gone": b"deleted\n"}


@pytest.mark.parametrize(
    ("state", "place"), [("same mount", "state"), ("another mount", "git")], indirect=["state"]
)
def test_the_first_commit_moves_its_store_and_takes_over_the_rest(
    root, state, fs, workspace, place
):
    git(root, "init")
    earlier = workspace.history()
    later = workspace.apply([{"op": "create", "path": "later"}])
    places = {"state": project_of(root, fs=fs) / "store", "git": root / ".git/txcommit"}
    assert (store_of(root, fs=fs), (root / ".txcommit").exists()) == (places[place], False)
    assert list(state.glob("history/*/*.p*")) == []
    with txcommit.Host([root], fs=fs) as host:
        again = host.open(root)
        assert (again.history(), host.server_status().recovery) == ([later, *earlier], ())
        assert again.apply(FINISHED, key="finished") == earlier[0]
        states = [again.outcome(key).state for key in ("compacted 0", "cut short", "never")]
        assert states == ["committed", "not_committed", "not_committed"]


@in_both_places
def test_its_keys_outlive_its_store_once_they_are_taken_over(root, fs, workspace):
    workspace.apply([{"op": "create", "path": "later"}])
    shutil.rmtree(store_of(root, fs=fs))
    assert workspace.outcome("compacted 0").state == "unknown"
    with pytest.raises(txcommit.KeyReused):
        workspace.apply([{"op": "create", "path": "twice"}], key="compacted 0")


def test_a_migration_that_is_killed_at_any_call_loses_nothing(root, state, fs):
    for number in count(1):
        # Each try starts on what the last one left.
        killed = crash_applying(root, [], dying_before_write(number, fs), key=str(number))
        with txcommit.Host([root], fs=fs) as host:
            workspace = host.open(root)
            assert (host.server_status().recovery, tree_of(root)["a"]) == ((), b"second a\n"), (
                number
            )
            assert workspace.outcome("compacted 0").state == "committed", number
            assert [it.undoable for it in workspace.history() if it.key == "finished"] == [True]
        if not killed:
            break
    assert everything_in(root) == tree_of(root)


def test_a_new_project_at_its_path_gets_none_of_its_history(root, fs):
    root.rename(root.with_name("moved away"))
    root.mkdir()
    with txcommit.Host([root], fs=fs) as host:
        workspace = host.open(root)
        assert (workspace.history(), workspace.outcome("finished").state) == ([], "not_committed")
        receipt = workspace.apply([{"op": "create", "path": "own"}], key="finished")
        assert workspace.history() == [receipt]


def test_its_owner_record_names_the_workspace_and_the_journal():
    (file,) = (SAMPLES / "owners").iterdir()
    record = decode_owner(file.read_bytes())
    assert (record.root, record.journal_id) == (b"/txcommit-sample/project", CHECKPOINT.journal_id)
    assert file.name.startswith(path_id("/txcommit-sample/project"))


OLD_TEXT, NEW_TEXT = b"the old text, which is longer\n", b"new text\n"
SAVE_SLOT = (
    ".txcommit-save-aa5acd43-e94935f05876763a"
    "_f644-bfeae196f5e44ac21ddb64378310f58d_f644-4748a2465f56a155985641b24ca49d6e_f_"
)
NEXT_USES = {
    "read": lambda root, fs: txcommit.read(root / "f", fs=fs),
    "a host": lambda root, fs: txcommit.Host([root], fs=fs).close(),
}


def leave_a_save_marker(root, state):
    """The sample, but for the folder that it names."""
    record = decode_owner((SAMPLES / "saves/marker").read_bytes())
    record.root = bytes(root)
    plant(state, {f"saves/{path_id(str(root))}": b"".join(seal(record))})


@in_both_places
@pytest.mark.parametrize(("use", "marked"), [("read", True), ("a host", True), ("read", False)])
@pytest.mark.parametrize("displaced", [OLD_TEXT, b"another program's\n"])
def test_the_slot_of_its_crashed_save_is_cleared(root, state, displaced, use, marked):
    """It was killed after its exchange. Its marker was never synced, so a power cut can take it."""
    plant(root, {"f": NEW_TEXT, SAVE_SLOT: displaced})
    (root / SAVE_SLOT).chmod(0o644)
    leave_a_save_marker(root, state)
    if not marked:
        (state / "saves" / path_id(str(root))).unlink()
    NEXT_USES[use](root, native())
    with txcommit.Host([root], read_only=True) as host:
        kept = host.server_status(detail="full").preserved
    assert [Path(each).read_bytes() for each in kept] == [displaced] * (displaced != OLD_TEXT)
    assert [each for each in root.iterdir() if str(each) not in kept] == [root / "f"]
    assert (root / "f").read_bytes() == NEW_TEXT


@in_both_places
@pytest.mark.parametrize("use", NEXT_USES)
def test_its_half_written_save_is_restored(root, state, use):
    plant(root, {"f": NEW_TEXT + OLD_TEXT[len(NEW_TEXT) :]})
    (root / "f").chmod(0o644)
    (root / "twin").hardlink_to(root / "f")
    store = state / "save-journals" / path_id(str(root))
    shutil.copytree(SAMPLES / "saves/in_place", store)
    leave_a_save_marker(root, state)
    ledger = parse((store / "journal").read_bytes())
    (step,) = decode_steps(ledger.last.intent.steps)
    then = {store: ledger.checkpoint.birthplace, root / "f": step.identity}
    NEXT_USES[use](root, WhereItWasWritten(then))
    assert everything_in(root) == {"f": OLD_TEXT, "twin": OLD_TEXT}
    assert [*state.glob("saves/*"), *store.glob("slots/*")] == []
    txcommit.save(root / "f", NEW_TEXT)
    assert everything_in(root) == {"f": NEW_TEXT, "twin": NEW_TEXT}


def test_a_fresh_clone_into_its_emptied_folder_gets_none_of_its_history(root, fs):
    shutil.rmtree(root / ".txcommit")
    git(root, "init")
    born_ns = 1799065734057533507 + 1  # Just after its last commit, whatever the clock says.
    fs.birth_ns = lambda folder, name: born_ns * (name == ".git")
    with txcommit.Host([root], fs=fs) as host:
        assert host.open(root).history() == []

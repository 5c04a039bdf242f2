"""What version 1 stored opens whole. The samples are frozen: never write them again."""

import shutil
from pathlib import Path

import pytest

import txcommit
from tests.trees import plant, tree_of
from txcommit.fs import native
from txcommit.host.owners import decode_owner, workspace_id
from txcommit.journal.ledger import parse

SAMPLES = Path(__file__).with_name("version_1")
CHECKPOINT = parse((SAMPLES / "control/journal").read_bytes()).checkpoint
FINISHED = [{"op": "write", "path": "a", "data": "second a\n"}, {"op": "delete", "path": "d"}]


class WhereItWasWritten(type(native())):
    def identity(self, handle):
        return CHECKPOINT.birthplace


@pytest.fixture
def workspace(root, state):
    """Its last commit was killed with `a` replaced, and `b` not."""
    plant(root, {"a": b"never\n", "b": b"first b\n"})
    shutil.copytree(SAMPLES / "control", root / ".txcommit")
    shutil.copytree(SAMPLES / "history", state / "history" / workspace_id(str(root)))
    for file in [root / "a", root / "b", *(root / ".txcommit/slots").iterdir()]:
        file.chmod(0o644)
    with txcommit.Host([root], fs=WhereItWasWritten()) as host:
        assert host.server_status().recovery == ()
        yield host.open(root)


def test_its_unfinished_commit_is_rolled_back(root, workspace):
    assert tree_of(root) == {"a": b"second a\n", "b": b"first b\n"}
    assert workspace.outcome("cut short").state == "not_committed"


def test_its_keys_still_name_their_requests(workspace):
    assert workspace.outcome("compacted 0").state == "committed"
    assert workspace.apply(FINISHED, key="finished") == workspace.history()[0]
    with pytest.raises(txcommit.KeyReused):
        workspace.apply(FINISHED, key="compacted 0")


def test_its_history_can_be_undone(root, workspace):
    (receipt,) = workspace.history()
    workspace.revert(receipt.id).commit()
    assert tree_of(root) == {"a": b"first a\n", "b": b"first b\n", "d/gone": b"deleted\n"}


def test_its_owner_record_names_the_workspace_and_the_journal():
    (file,) = (SAMPLES / "owners").iterdir()
    record = decode_owner(file.read_bytes())
    assert (record.root, record.journal_id) == (b"/txcommit-sample/project", CHECKPOINT.journal_id)
    assert file.name.startswith(workspace_id("/txcommit-sample/project"))

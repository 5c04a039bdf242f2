import pytest

import txcommit
from tests.trees import plant, tree_of


async def later(_):
    return "Keep the old name."


@pytest.mark.parametrize("approve", [lambda _: "Keep the old name.", later])
def test_the_reason_for_a_no_is_in_the_error(root, approve):
    workspace = txcommit.Host([root], approve=approve).open(root)
    with pytest.raises(txcommit.NotApproved, match="Keep the old name") as refused:
        workspace.apply([{"op": "create", "path": "a"}])
    assert (refused.value.details, tree_of(root)) == ({"reason": "Keep the old name."}, {})


def test_a_folder_moves_unread_and_its_files_stay_unread(root):
    plant(root, {"d/a": b"1", "d/e/b": b"2"})
    workspace = txcommit.Host([root], require_read=True).open(root)
    workspace.read("d/a")
    workspace.apply([{"op": "move", "source": "d", "destination": "n"}])
    with pytest.raises(txcommit.UnreadFile):
        workspace.apply([{"op": "replace", "path": "n/e/b", "old": "2", "new": ""}])
    with pytest.raises(txcommit.UnreadFile):
        workspace.apply([{"op": "delete", "path": "n"}])
    workspace.apply([{"op": "write", "path": "n/a", "data": "3"}])
    assert tree_of(root) == {"n/a": b"3", "n/e/b": b"2"}

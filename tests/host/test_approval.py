import pytest

import txcommit
from tests.trees import everything_in, tree_of

EDIT = [{"op": "create", "path": "f", "data": "text\n"}]


def test_the_approver_sees_the_preview_before_any_lock_and_once_for_a_key(root):
    seen = []

    def approve(preview):
        seen.append(("+text" in preview.diff, everything_in(root)))
        return True

    workspace = txcommit.Host([root], approve=approve).open(root)
    assert workspace.apply(EDIT, key="k") == workspace.apply(EDIT, key="k")
    assert seen == [(True, {})]


@pytest.mark.parametrize("answer", [lambda: False, lambda: None, lambda: "no", lambda: 1 / 0])
def test_anything_but_yes_writes_nothing_and_keeps_the_transaction(root, answer):
    answers = [lambda: True, answer]
    tx = txcommit.Host([root], approve=lambda _: answers.pop()()).open(root).begin()
    tx.apply(EDIT)
    with pytest.raises(txcommit.NotApproved):
        tx.commit(key="k")
    assert everything_in(root) == {}
    tx.commit(key="k")
    assert tree_of(root) == {"f": b"text\n"}


def test_a_yes_holds_for_its_digest_alone(root):
    tx = txcommit.Host([root], approve=lambda _: tx.write("f", "other") or True).open(root).begin()
    tx.apply(EDIT)
    with pytest.raises(txcommit.DigestMismatch):
        tx.commit()
    assert everything_in(root) == {}

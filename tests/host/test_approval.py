import asyncio
import sys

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


async def slow_yes(preview):
    await asyncio.sleep(0.001)
    return True


def staged(root, approve, **options):
    tx = txcommit.Host([root], approve=approve, **options).open(root).begin()
    tx.apply(EDIT)
    return tx


@pytest.mark.parametrize("threaded", [False, True])
def test_an_async_approver_runs_on_the_callers_loop_and_may_use_the_transaction(root, threaded):
    async def main():
        async def approve(preview):
            return asyncio.get_running_loop() is loop and tx.preview() == preview

        loop, tx = asyncio.get_running_loop(), staged(root, approve)
        await (asyncio.to_thread(tx.commit) if threaded else tx.commit_async())

    asyncio.run(main())
    assert tree_of(root) == {"f": b"text\n"}


@pytest.mark.parametrize(
    ("settle", "error"),
    [
        (lambda future, tx: future.set_result(1), txcommit.NotApproved),
        (lambda future, tx: future.set_exception(OSError()), txcommit.NotApproved),
        (lambda future, tx: future.cancel(), txcommit.NotApproved),
        (lambda future, tx: (tx.write("f", "x"), future.set_result(True)), txcommit.DigestMismatch),
        (lambda future, tx: (tx.rollback(), future.set_result(True)), txcommit.TransactionClosed),
    ],
)
def test_an_awaited_answer_must_be_true_and_for_what_is_staged(root, settle, error):
    async def main():
        async def approve(preview):
            future = asyncio.get_running_loop().create_future()
            future.get_loop().call_soon(settle, future, tx)
            return await future

        tx = staged(root, approve)
        await tx.commit_async()

    with pytest.raises(error):
        asyncio.run(main())
    assert everything_in(root) == {}


def test_cancelling_a_commit_cancels_its_question_and_keeps_the_transaction(root):
    async def main():
        answers = [slow_yes(None), question := asyncio.get_running_loop().create_future()]
        tx = staged(root, lambda _: answers.pop())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(tx.commit_async(), 0.5)
        assert question.cancelled() and everything_in(root) == {}
        await tx.commit_async()

    asyncio.run(main())
    assert tree_of(root) == {"f": b"text\n"}


def test_plain_calls_wait_for_an_async_approver(root):
    checks = [txcommit.Check("nothing", [sys.executable, "-c", ""])]
    with staged(root, slow_yes, checks=checks) as tx:
        assert tx.validate(iter(["nothing"])).results[0].state == "passed"
        tx.create("g")
    assert set(tree_of(root)) == {"f", "g"}


@pytest.mark.filterwarnings("error")
def test_a_plain_call_on_the_loop_says_what_to_call(root):
    async def main():
        staged(root, slow_yes).commit()

    with pytest.raises(txcommit.NotApproved, match="commit_async"):
        asyncio.run(main())

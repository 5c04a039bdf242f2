"""A transaction relies on its answers, and on nothing more."""

import shutil

import pytest

import txcommit
from tests.trees import Link, plant, tree_of

TREE = {".gitignore": b"out/", "a.py": b"old_name\nrest\n", "d/b.py": b"other\n"}
QUESTIONS = {
    "grep": lambda tx: tx.grep("old_name", glob="**/*.py"),
    "glob": lambda tx: tx.glob("**/*.py"),
    "list": lambda tx: tx.list("d"),
    "exists": lambda tx: (tx.exists("n/new.py"), tx.exists("d/b.py")),
    "stat": lambda tx: tx.stat("d/b.py"),
}
# What somebody else does, and the answers that it changes.
EVENTS = [
    ({"n/new.py": b"old_name"}, "grep glob exists"),
    ({"n/new.py": b"new_name"}, "glob exists"),
    ({"n/notes.txt": b"old_name"}, ""),
    ({"d/notes.txt": b""}, "list"),
    ({"d/out/x.py": b"old_name"}, ""),
    ({"d/b.py": b"old_name"}, "grep stat"),
    ({"d/b.py": b"OTHER\n"}, ""),
    ({"a.py": b"old_name\nchanged\n"}, ""),
    ({"d/.gitignore": b"*"}, "glob list"),
    ({"n": Link("/")}, "exists"),
    ("d", "glob list exists stat"),
]


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize(("event", "changed"), EVENTS)
def test_only_a_changed_answer_is_a_conflict(root, workspace, question, event, changed):
    plant(root, TREE)
    tx = workspace.begin()
    QUESTIONS[question](tx)
    tx.write("result", "")
    plant(root, event) if isinstance(event, dict) else shutil.rmtree(root / event)
    if question in changed:
        with pytest.raises(txcommit.Conflict, match=question):
            tx.commit()
        assert not (root / "result").exists()
    else:
        tx.commit()


def rename_every_use(tx):
    for path in {match.path for match in tx.grep("old_name")}:
        tx.replace(path, "old_name", "new_name", count="all")


def test_a_use_that_is_added_meanwhile_is_named_and_can_be_renamed_too(root, workspace):
    plant(root, TREE)
    rename_every_use(tx := workspace.begin())
    assert tx.grep("old_name") == []
    plant(root, {"d/late.py": b"old_name"})
    with pytest.raises(txcommit.Conflict) as caught:
        tx.commit()
    assert caught.value.paths == ("d/late.py",)
    tx.rebase()
    rename_every_use(tx)
    tx.commit()
    assert workspace.grep("old_name") == []


def test_a_use_that_is_added_between_the_search_and_the_edit_is_a_conflict(root, workspace):
    plant(root, TREE)
    (match,) = (tx := workspace.begin()).grep("old_name")
    plant(root, {"a.py": b"old_name\nold_name()\n"})
    tx.replace(match.path, "old_name\n", "new_name\n")
    with pytest.raises(txcommit.Conflict):
        tx.commit()


def test_after_a_rebase_the_new_answers_are_relied_on(root, workspace):
    (tx := workspace.begin()).glob("*")
    plant(root, {"first": b""})
    tx.rebase()
    plant(root, {"second": b""})
    with pytest.raises(txcommit.Conflict) as caught:
        tx.commit()
    assert caught.value.details["changes"] == {"second": "created"}


def test_a_dropped_path_is_not_relied_on_until_the_drop_is_undone(root, workspace):
    (tx := workspace.begin()).glob("**")
    tx.write("ours", "")
    plant(root, {"d/theirs": b""})
    tx.drop("d")
    tx.undo()
    with pytest.raises(txcommit.Conflict):
        tx.commit()
    tx.redo()
    tx.commit()
    assert tree_of(root) == {"d/theirs": b"", "ours": b""}


def test_an_answer_about_what_was_staged_and_undone_still_holds(root, workspace):
    plant(root, TREE)
    tx = workspace.begin()
    tx.write("a.py", "old_name twice, old_name")
    tx.move("d", "e")
    for question in (QUESTIONS["grep"], QUESTIONS["glob"], lambda tx: tx.stat("a.py")):
        assert question(tx)
    while tx.undo():
        pass
    assert tx.commit().files == ()


def test_a_file_that_an_undone_edit_hid_from_a_search_is_relied_on(root, workspace):
    plant(root, TREE)
    (tx := workspace.begin()).write("d/b.py", "staged")
    tx.grep("old_name")
    tx.undo()
    plant(root, {"d/b.py": b"old_name"})
    with pytest.raises(txcommit.Conflict):
        tx.commit()

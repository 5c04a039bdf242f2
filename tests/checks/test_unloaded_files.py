"""Checks on files that a transaction moves or deletes without loading them."""

import pytest

import txcommit
from tests.checks.helpers import shell, states
from tests.trees import plant

SMALL = txcommit.Limits(file_bytes=100)
VALID = b"[" + b"1, " * 100 + b"1]\n"
BROKEN = b"[" + b"1, " * 100 + b"1 2]\n"


def test_a_command_sees_the_bytes_of_files_that_swap_places(checked, root):
    plant(root, {"d/a": VALID, "b": BROKEN, "valid": VALID, "broken": BROKEN})
    command = shell("cmp b valid && cmp d/a broken")
    tx = checked(command, limits=SMALL).begin()
    for source, destination in (("d/a", "c"), ("b", "d/a"), ("c", "b")):
        tx.move(source, destination)
    assert tx.validate().blocking == ()


@pytest.mark.parametrize(
    ("name", "data", "state"),
    [("a.txt", VALID, "passed"), ("a.txt", BROKEN, "failed"), ("a.json", BROKEN, "passed")],
)
def test_a_parser_judges_a_moved_file_by_its_bytes(checked, root, name, data, state):
    plant(root, {name: data})
    tx = checked("json", limits=SMALL).begin()
    tx.move(name, "b.json")
    assert states(tx.validate()) == {"json": state}


def test_an_error_from_a_deleted_file_is_an_old_one(checked, root):
    plant(root, {"a.py": b"x = 1\n" * 100 + b"x = = 2\n"})
    tx = checked("python", limits=SMALL).begin()
    tx.delete("a.py")
    tx.write("b.py", "x = = 2\n")
    assert states(tx.validate()) == {"python": "passed"}


@pytest.mark.parametrize("check", ["json", shell("true")])
def test_bytes_that_changed_after_the_move_was_staged_earn_no_pass(checked, root, check):
    plant(root, {"a.txt": BROKEN})
    tx = checked(check, limits=SMALL).begin()
    tx.move("a.txt", "b.json")
    plant(root, {"a.txt": VALID})
    assert tx.validate().blocking != ()

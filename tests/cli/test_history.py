import pytest

from tests.cli.running import NEW, OLD
from tests.trees import FOLDER, everything_in, plant, tree_of
from txcommit.cli.exits import Exit, UsageError
from txcommit.cli.invocation import by_prefix


@pytest.fixture
def ids(cli, patch, saved):
    """OLD, then NEW, then NEW with the file c."""
    inputs = patch, saved({"op": "create", "path": "c"})
    return [cli("apply", "--json", each).json["id"] for each in inputs]


def test_log_is_newest_first(cli, ids):
    assert [receipt["id"] for receipt in cli("log", "--json").json] == ids[::-1]
    assert cli("log", "-n1").out.decode().split("\n")[1:] == ["  created       c", ""]


def test_what_show_prints_applies_in_reverse(cli, root, ids, saved):
    shown = cli("show", ids[0][:10]).out
    assert shown.decode().endswith(cli("show", "--json", ids[0]).json["diff"])
    assert cli("apply", "-R", saved(shown)).code == 0
    assert tree_of(root) == OLD | {"c": b""}


def test_undo_takes_the_latest_and_a_second_goes_further_back(cli, root, ids):
    assert ids[1].encode() in cli("undo").out
    assert tree_of(root) == NEW
    cli("undo")
    assert tree_of(root) == OLD


def test_undo_keeps_later_edits_and_refuses_overlapping_ones(cli, root, ids):
    plant(root, {"a": b"mine\n"})
    assert cli("undo", ids[0]).code == Exit.CONFLICT
    plant(root, NEW)
    assert cli("undo", ids[0][:10]).code == 0
    assert tree_of(root) == OLD | {"c": b""}


def test_undo_dry_run_only_prints(cli, root, ids):
    before = everything_in(root)
    assert b"-ONE\n+one\n" in cli("undo", "--dry-run", ids[0]).out
    assert everything_in(root) == before


@pytest.mark.parametrize("prefix", ["", "zz"])
def test_an_id_that_names_nothing_undoes_nothing(cli, root, ids, prefix):
    assert cli("undo", "--json", prefix).json["code"] == "NotFound"
    assert tree_of(root) == NEW | {"c": b""}


def test_a_prefix_must_be_unique():
    with pytest.raises(UsageError, match="ab1, ab2"):
        by_prefix("ab", ["ab1", "ab2", "cd"], "commit", "log")


def test_an_empty_history_points_to_the_enclosing_folder(cli, root, ids):
    plant(root, {"sub": FOLDER})
    assert f"{str(root)!r} has a history" in cli("-C", "sub", "undo").err


def test_a_change_to_folders_alone_is_reported(cli, root, saved):
    plant(root, {"empty": FOLDER})
    assert (
        b"deleted       empty/"
        in cli("apply", "--check", saved([{"op": "delete", "path": "empty"}])).out
    )


@pytest.mark.parametrize(
    ("options", "kept"),
    [([], 2), (["--keep=1"], 1), (["--max-size=1.5MiB"], 2), (["--max-size=9"], 0), (["--all"], 0)],
)
def test_gc_forgets_the_oldest(cli, ids, options, kept):
    assert cli("gc", "--json", *options).json == {
        "forgotten": 2 - kept,
        "kept": kept,
        "missing_projects": 0,
        "copies": 0,
        "snapshots": 0,
    }
    assert [receipt["id"] for receipt in cli("log", "--json").json] == ids[::-1][:kept]


@pytest.mark.parametrize("options", [["--all", "--keep=1"], ["--max-size=lots"]])
def test_gc_refuses_unclear_limits(cli, ids, options):
    assert cli("gc", *options).code == Exit.USAGE
    assert len(cli("log", "--json").json) == 2

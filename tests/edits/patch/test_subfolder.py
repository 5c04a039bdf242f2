"""A git diff in a workspace below the top of a checkout."""

import pytest

import txcommit
from tests.edits.trees import git, git_history, read_tree, write_tree

LINES = b"1\n2\n3\n4\n5\n6\n"
BEFORE = {"app/src/f": LINES, "app/src/old": b"old\n", "f": LINES + b"top\n"}


def inside(files):
    return {n.removeprefix("app/src/"): d for n, d in files.items() if n.startswith("app/src/")}


@pytest.fixture
def apply(tmp_path):
    """Applies git's diff of the changes in `app/src`, and checks that it lands there."""

    def apply(changes, *git_options, before=BEFORE, **options):
        after = {name: data for name, data in (before | changes).items() if data is not None}
        history = git_history(tmp_path / "history", [before, after])
        patch = git(history, "diff", "-M", *git_options, "v0", "v1").stdout
        start, end = (after, before) if options.get("reverse") else (before, after)
        top = write_tree(tmp_path / "top", start)
        git(top, "init")
        with txcommit.transaction(top / "app/src", state_dir=tmp_path / "state") as tx:
            tx.apply_patch(patch, **options)
        assert read_tree(top / "app/src") == inside(end)

    return apply


NEW = {"app/src/d/new": b"n\n"}
EDIT = {"app/src/f": b"0\n" + LINES}
MOVE = {"app/src/old": None, "app/src/moved": b"old\n"}
RELATIVE = "--relative=app/src"


@pytest.mark.parametrize("options", [{}, {"strip": 1}, {"strip": 3}, {"reverse": True}])
@pytest.mark.parametrize("changes", [NEW, NEW | EDIT, MOVE])
def test_paths_start_at_the_top(apply, changes, options):
    apply(changes, **options)


@pytest.mark.parametrize(("changes", "strip"), [(NEW | EDIT, None), (MOVE, None), (NEW, 1)])
def test_a_relative_diff_applies_where_its_files_or_strip_say_so(apply, changes, strip):
    apply(changes, RELATIVE, strip=strip)


@pytest.mark.parametrize(
    "changes", [{"docs/new": b"n\n"}, NEW | {"new": b"n\n"}, {"f": b"0\n" + BEFORE["f"]}]
)
def test_a_change_outside_the_workspace_is_refused(apply, changes):
    with pytest.raises(txcommit.InvalidPatch, match=r"subfolder 'app/src'.*outside the workspace"):
        apply(changes)


NESTED = BEFORE | {"app/src/app/src/f": LINES + b"nested\n"}


@pytest.mark.parametrize(
    ("changes", "options"), [(EDIT, []), ({"app/src/app/src/f": b"n\n"}, [RELATIVE])]
)
def test_the_bytes_tell_a_file_from_its_namesake(apply, changes, options):
    apply(changes, *options, before=NESTED)


def test_a_new_file_that_could_go_in_two_places_is_refused(apply):
    with pytest.raises(txcommit.InvalidPatch, match="could start there or at the workspace"):
        apply(NEW, before=NESTED)


def test_a_preview_applies_to_its_own_workspace(tmp_path):
    top = write_tree(tmp_path / "top", BEFORE)
    git(top, "init")
    with txcommit.transaction(top / "app/src", state_dir=tmp_path / "state") as tx:
        tx.write("f", "changed\n")
        tx.write("new", "n\n")
        patch = tx.preview().diff
        tx.undo()
        tx.undo()
        tx.apply_patch(patch)
    assert read_tree(top / "app/src") == {"f": b"changed\n", "new": b"n\n", "old": b"old\n"}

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


ALIKE = BEFORE | {"f": LINES, "d/g": LINES, "app/src/d/g": LINES}


@pytest.mark.parametrize(
    "changes", [{"f": b"0\n" + LINES}, {"d/g": b""}, {"f": None}, {"f": None, "moved": LINES}]
)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_change_to_a_namesake_at_the_top_is_refused(apply, changes, reverse):
    with pytest.raises(txcommit.InvalidPatch, match="outside the workspace"):
        apply(changes, before=ALIKE, reverse=reverse)


@pytest.mark.parametrize("at_top", [b"0\n" + LINES, LINES.replace(b"\n", b"\r\n")])
def test_a_namesake_that_is_patched_already_or_has_crlf_still_counts(tmp_path, at_top):
    history = git_history(tmp_path / "history", [{"f": LINES}, {"f": b"0\n" + LINES}])
    top = write_tree(tmp_path / "top", {"f": at_top, "src/f": LINES})
    git(top, "init")
    tx = txcommit.transaction(top / "src", state_dir=tmp_path / "state")
    with pytest.raises(txcommit.InvalidPatch, match="outside the workspace"):
        tx.apply_patch(git(history, "diff", "v0", "v1").stdout)


def test_strip_says_that_the_workspaces_namesake_is_meant(apply):
    apply(EDIT, RELATIVE, before=ALIKE, strip=1)


def test_a_relative_diff_applies_to_a_changed_file_that_has_no_namesake(tmp_path):
    history = git_history(tmp_path / "history", [{"f": LINES}, {"f": b"0\n" + LINES}])
    top = write_tree(tmp_path / "top", {"src/f": LINES + b"later\n"})
    git(top, "init")
    with txcommit.transaction(top / "src", state_dir=tmp_path / "state") as tx:
        tx.apply_patch(git(history, "diff", "v0", "v1").stdout)
    assert (top / "src/f").read_bytes() == b"0\n" + LINES + b"later\n"


def test_a_mercurial_checkout_has_a_top_too(tmp_path):
    top = write_tree(tmp_path / "top", {".hg/requires": b"", "app/f": b""})
    header = "diff --git a/app/new b/app/new\nnew file mode 100644\n"
    with txcommit.transaction(top / "app") as tx:
        tx.apply_patch(header + "--- /dev/null\n+++ b/app/new\n@@ -0,0 +1,1 @@\n+n\n")
    assert read_tree(top / "app") == {"f": b"", "new": b"n\n"}

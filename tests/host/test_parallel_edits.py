import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import txcommit
from tests.trees import git, plant, tree_of
from txcommit.fs import native


def lines(word, count):
    return "".join(f"{word}_{n} = 0\n" for n in range(count)).encode()


def replace(n, new="new", **more):
    return [{"op": "replace", "path": "f.py", "old": f"old_{n} ", "new": f"{new}_{n} ", **more}]


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (80, {}),
        (80, {"require_read": True}),
        (20, {"require_read": True, "approve": lambda _: True}),
        (40, {"checks": ["python"]}),
        (12, {"checks": [txcommit.Check("slow", ["sleep", "0.05"])]}),
    ],
)
def test_parallel_replaces_all_land_once(root, count, options):
    plant(root, {"f.py": lines("old", count)})
    with txcommit.Host([root], **options) as host, ThreadPoolExecutor(2 * count) as pool:
        workspace = host.open(root)
        workspace.read("f.py")

        def send(n):
            workspace.note_shown(workspace.read("f.py", whole=False))
            return workspace.apply(replace(n // 2), key=str(n // 2)).id

        assert len(set(pool.map(send, range(2 * count)))) == count
    assert tree_of(root) == {"f.py": lines("new", count)}


def test_replaces_from_several_processes_all_land(root):
    plant(root, {"f.py": lines("old", 60)})
    script = (
        "import sys, txcommit\n"
        "workspace = txcommit.Host('.').open('.')\n"
        "for n in range(int(sys.argv[1]), 60, 3):\n"
        "    workspace.apply([dict(op='replace', path='f.py', old=f'old_{n} ', new=f'new_{n} ')])"
    )
    children = [subprocess.Popen([sys.executable, "-c", script, n], cwd=root) for n in "012"]
    assert [child.wait() for child in children] == [0, 0, 0]
    assert tree_of(root) == {"f.py": lines("new", 60)}


@pytest.fixture
def race(root):
    """Applies edits while another host commits `theirs` just before each of the first tries."""
    plant(root, {"f.py": lines("old", 9)})
    other = txcommit.Host([root]).open(root)

    def run(edits, theirs, host=(), **options):
        workspace = txcommit.Host([root], **dict(host)).open(root)
        workspace.read("f.py")
        return workspace.apply(
            edits, checkpoint=lambda: theirs and other.apply(theirs.pop()), **options
        )

    return run


def test_a_replace_that_always_loses_the_race_lands_at_its_second_try(root, race):
    theirs = [replace(n) for n in range(1, 9)]
    race(replace(0), theirs)
    assert len(theirs) == 6
    assert (root / "f.py").read_bytes().count(b"new") == 3


def test_an_overlap_that_shows_only_under_the_lock_is_a_conflict(race):
    with pytest.raises(txcommit.Conflict):
        race(replace(0, "ours"), [replace(0), replace(1)])


def test_a_patch_is_staged_again_too(root, race):
    patch = "--- a/f.py\n+++ b/f.py\n@@ -1,2 +1,2 @@\n-old_0 = 0\n+new_0 = 0\n old_1 = 0\n"
    race([{"op": "apply_patch", "patch": patch}], [replace(8)])
    assert (root / "f.py").read_bytes().count(b"new") == 2


@pytest.mark.parametrize(
    "case", ["overlap", "write", "delete", "deleting patch", "expected", "digest", "require_read"]
)
def test_what_rests_on_the_old_version_is_not_repeated(root, race, workspace, case):
    tx = workspace.begin()
    tx.apply(replace(0))
    patch = "*** Begin Patch\n*** Delete File: f.py\n*** Add File: f.py\n+x\n*** End Patch\n"
    edits = {
        "overlap": replace(1, "ours"),
        "write": [{"op": "write", "path": "f.py", "data": ""}],
        "delete": [{"op": "delete", "path": "f.py"}],
        "deleting patch": [{"op": "apply_patch", "patch": patch}],
        "expected": replace(0, expected=workspace.read("f.py").version),
    }.get(case, replace(0))
    digest = tx.preview().digest if case == "digest" else None
    with pytest.raises(txcommit.Conflict):
        race(edits, [replace(1)], {"require_read": case == "require_read"}, digest=digest)
    assert tree_of(root) == {"f.py": lines("old", 9).replace(b"old_1", b"new_1")}


def test_the_approver_is_asked_about_the_second_try(race, workspace):
    asked = []
    host = {"approve": lambda preview: asked.append(preview.diff) or True}
    receipt = race(replace(0), [replace(1)], host)
    assert asked[0] != asked[1] == workspace.show(receipt.id).diff


def test_a_branch_switch_is_not_taken_for_a_lost_race(root, workspace):
    git(root, "init", "-b", "main")
    plant(root, {"f.py": lines("old", 1)})
    steps = [lambda: git(root, "switch", "-c", "x"), lambda: plant(root, {"f.py": lines("old", 2)})]
    with pytest.raises(txcommit.HeadMoved):
        workspace.apply(replace(0), checkpoint=lambda: steps.pop()())


def test_one_open_question_holds_up_no_other_call(root):
    plant(root, {"f.py": lines("old", 2)})
    both, asked = threading.Barrier(2, timeout=5), []

    def approve(preview):
        asked.append(preview)
        return len(asked) > 2 or both.wait() >= 0

    workspace = txcommit.Host([root], approve=approve).open(root)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(workspace.apply, map(replace, range(2))))
    assert tree_of(root) == {"f.py": lines("new", 2)}


def test_queued_calls_do_not_add_up_their_timeouts(root):
    class Locked(type(native())):
        def lock_folder(self, folder, path):
            return None

    plant(root, {"f.py": lines("old", 30)})
    workspace = txcommit.Host([root], lock_timeout=0.2, fs=Locked()).open(root)
    began = time.monotonic()
    with ThreadPoolExecutor(30) as pool:
        calls = [pool.submit(workspace.apply, replace(n)) for n in range(30)]
    assert {call.exception().code for call in calls} == {"WorkspaceBusy"}
    assert time.monotonic() - began < 4

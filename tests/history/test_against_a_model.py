"""Outside changes, snapshots, two authors, rewinds, pruning and restarts, beside a plain model.

Each file has one line that only "we" change and one that only "they" do, so the model can say what
a merge must give without merging.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import txcommit
from tests.trees import Link, mode_of, tree_of
from txcommit import HistoryLimits

SHARED = ["shared", "d/shared"]
OURS = st.sampled_from(["a", "b", "n", "n/a", "n/m", "n/m/a"])
THEIRS = st.sampled_from(["theirs", "d/theirs"])
NUMBERS = st.integers(0, 3)


def text(ours, theirs):
    return f"ours {ours}\n-\n-\n-\ntheirs {theirs}\n"


class Rewinds(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scratch = Path(tempfile.mkdtemp(dir="/dev/shm" if os.path.isdir("/dev/shm") else None))
        (self.scratch / "project/d").mkdir(parents=True)
        self.root = self.scratch / "project"
        (self.root / ".gitignore").write_text("*.log\n")
        self.our_lines, self.their_lines = dict.fromkeys(SHARED, 0), dict.fromkeys(SHARED, 0)
        for path in SHARED:
            (self.root / path).write_text(text(0, 0))
        self.their_files, self.ignored, self.taken = {}, {}, {}
        self.restart()

    def teardown(self):
        shutil.rmtree(self.scratch)

    def our_part(self):
        """Of the real folder: all that is neither theirs, ignored nor shared."""
        found = {}
        for path in self.root.rglob("*"):
            name = path.relative_to(self.root).as_posix()
            if name[0] in "abn" and path.is_symlink():
                found[name] = Link(os.readlink(path))
            elif name[0] in "abn":
                found[name] = path.is_file() and path.read_bytes(), mode_of(path)
        return found

    @rule()
    def restart(self):
        host = txcommit.Host([self.root], state_dir=self.scratch / "state", for_user=True)
        self.we, self.they = (host.open(self.root, author=name) for name in ("we", "they"))

    @rule(
        how=st.sampled_from(["write", "delete", "move", "link", "folder", "chmod"]),
        one=OURS,
        other=OURS,
        number=NUMBERS,
    )
    def outside_change(self, how, one, other, number):
        path = self.root / one
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if how == "move":
                path.rename(self.root / other)
            elif how == "delete":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            elif how == "link":
                path.symlink_to(f"/nowhere/{number}")
            elif how == "folder":
                path.mkdir()
            elif not path.is_symlink():
                path.write_bytes(b"\0" * number) if how == "write" else path.chmod(0o700 + number)
        except OSError:
            pass

    @rule(path=st.sampled_from(["x.log", "d/y.log"]), number=NUMBERS)
    def ignored_change(self, path, number):
        self.ignored[path] = str(number).encode()
        (self.root / path).write_bytes(self.ignored[path])

    @rule(path=st.sampled_from(SHARED), number=NUMBERS, commits=st.booleans())
    def we_edit(self, path, number, commits):
        self.our_lines[path] = number
        data = text(number, self.their_lines[path])
        if commits:
            self.we.apply([{"op": "write", "path": path, "data": data}])
        else:
            (self.root / path).write_text(data)

    @rule(path=st.sampled_from(SHARED), own=THEIRS, number=NUMBERS)
    def they_commit(self, path, own, number):
        self.their_lines[path] = number
        with self.they.begin() as tx:
            tx.write(path, text(self.our_lines[path], number))
            if self.their_files.pop(own, None) is not None and not number:
                tx.delete(own)
            else:
                tx.write(own, data := str(number).encode())
                self.their_files[own] = data

    @rule()
    def snapshot(self):
        self.taken[self.we.snapshot().id] = self.our_part(), dict(self.our_lines)

    @precondition(lambda self: self.taken)
    @rule(data=st.data(), with_end=st.booleans(), is_reverted=st.booleans())
    def rewind(self, data, with_end, is_reverted):
        since = list(self.taken)[data.draw(st.integers(0, len(self.taken) - 1))]
        before, (files, lines) = self.our_part(), self.taken[since]
        if with_end:
            self.snapshot()
        receipt = self.we.rewind(since, list(self.taken)[-1] if with_end else None).commit()
        assert self.our_part() == files
        if is_reverted:
            self.we.revert(receipt.id).commit()
            assert self.our_part() == before
        else:
            self.our_lines = dict(lines)

    @rule(keep=NUMBERS)
    def prune(self, keep):
        self.they.prune_history(HistoryLimits(snapshots=keep))
        for gone in list(self.taken)[: max(0, len(self.taken) - keep)]:
            del self.taken[gone]
            with pytest.raises(txcommit.NotFound):
                self.we.rewind(gone)

    @invariant()
    def nobody_elses_work_has_changed(self):
        shared = {it: text(self.our_lines[it], self.their_lines[it]).encode() for it in SHARED}
        found = {path: it for path, it in tree_of(self.root).items() if path[0] not in "abn."}
        assert found == shared | self.their_files | self.ignored
        assert [each.id for each in self.they.snapshots()] == list(self.taken)[::-1]


TestRewinds = Rewinds.TestCase
TestRewinds.settings = settings(
    max_examples=int(os.environ.get("EXAMPLES", 40)),
    stateful_step_count=40,
    deadline=None,
    derandomize=True,
    database=None,
)

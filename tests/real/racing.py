"""Another program writes numbered lines to a file that commits keep rewriting."""

import os
import random
import time
from collections import Counter
from functools import partial
from pathlib import Path

import txcommit
from tests.faults import Meddled
from tests.real.processes import CHANGING_CALLS, PATIENCE_S, Child, shared_numbers
from tests.trees import plant

LINES = 4000
COMMITS = 100
_BURST_LINES = 50
_WRITTEN, _COMMITTED, _ATTEMPT_NS = range(3)
_NEIGHBOURS = ("a.txt", "z.txt")
_LINE = [b"line %d\n" % number for number in range(LINES)]


# The writers. Each call writes one burst of lines.


def append(path, numbers, chance):
    if chance.random() < 0.3:
        with open(path, "ab", buffering=0) as file:
            for number in numbers:
                if chance.random() < 0.2:
                    time.sleep(chance.uniform(0, 0.001))
                file.write(_LINE[number])
    else:
        for number in numbers:
            with open(path, "ab", buffering=0) as file:
                file.write(_LINE[number])


def _buffer(numbers):
    """An editor writes out all that it has, whatever the file held."""
    return b"".join(_LINE[: numbers.stop])


def truncate_and_rewrite(path, numbers, chance):
    data = _buffer(numbers)
    with open(path, "wb", buffering=0) as file:
        file.write(data[: len(data) // 2])
        if chance.random() < 0.3:
            time.sleep(chance.uniform(0, 0.001))
        file.write(data[len(data) // 2 :])


def rename_over(path, numbers, chance):
    draft = path.with_name("draft")
    draft.write_bytes(_buffer(numbers))
    os.rename(draft, path)


WRITERS = {each.__name__: each for each in (append, truncate_and_rewrite, rename_over)}


def _may_write(shared):
    """The writer keeps pace with the commits, so that a slow machine races no less."""
    written = shared[_WRITTEN]
    due = COMMITS * min(written + _BURST_LINES, LINES) // LINES
    return written < LINES and shared[_COMMITTED] >= due


def _write_all(write, path, shared, seed, pipe):
    """Writes at moments of its own, and also when a commit calls out from one of its steps."""
    chance = random.Random(seed)
    while True:
        wait_s = chance.uniform(0, 4 * shared[_ATTEMPT_NS] / 1e9 + 0.001)
        asked = pipe.recv() if pipe.poll(wait_s) else None
        if asked in ("pause", "write alongside"):
            pipe.send("ready")
        if asked == "pause":
            pipe.recv()
        elif _may_write(shared):
            start = shared[_WRITTEN]
            numbers = range(start, min(start + chance.randint(1, _BURST_LINES), LINES))
            write(path, numbers, chance)
            shared[_WRITTEN] = numbers.stop
        if asked == "write first":
            pipe.send("ready")


# The committers. Each puts a new heading above what it read.


def _headed(data, number):
    rest = data.partition(b"\n")[2] if data.startswith(b"commit") else data
    return b"commit %d\n%b" % (number, rest)


def one_file(race, number):
    with race.workspace.begin() as transaction:
        transaction.write(race.path, _headed(transaction.read(race.path).data, number))


def many_files(race, number):
    transaction = race.workspace.begin()
    for path in (race.path, *_NEIGHBOURS):
        transaction.write(path, _headed(transaction.read(path).data, number))
    transaction.commit(key=f"attempt {number}")


def save(race, number):
    document = txcommit.read(race.path, **race.options)
    data = _headed(document.data, number)
    txcommit.save(race.path, data, expected=document.version, **race.options)


COMMITTERS = {each.__name__: each for each in (one_file, many_files, save)}


class Race:
    def __init__(self, root, state, write, commit, seed=0):
        plant(root, dict.fromkeys(["lines.txt", *_NEIGHBOURS], b""))
        self.path = root / "lines.txt"
        self.options = {"state_dir": state, "fs": Meddled(self._call_out)}
        self._commit = commit
        self._chance = random.Random(seed)
        self._shared = shared_numbers(3)
        self._write_all = partial(_write_all, write, self.path, self._shared, seed + 1)
        self._named = []
        self._checked = 0
        self._last_commit = None
        self.counts = Counter()

    def run(self):
        root, deadline = self.path.parent, time.monotonic() + PATIENCE_S
        with Child(self._write_all) as self._writer, txcommit.Host([root], **self.options) as host:
            self.workspace = host.open(root)
            while self._checked < LINES:
                assert time.monotonic() < deadline, "commits no longer succeed"
                self.counts["attempts"] += 1
                self._attempt(self.counts["attempts"])
                if self._shared[_WRITTEN] > self._checked:
                    self._check_lines(self.counts["attempts"])
            status = host.server_status(detail="full")
        assert {entry.state for entry in status.recovery} <= {"preserved"}
        assert sorted(status.preserved) == sorted(self._named)
        return self.counts

    def _attempt(self, number):
        """Any error but these two would mean that the workspace is blocked."""
        start_ns, outcome = time.monotonic_ns(), "committed"
        try:
            self._commit(self, number)
        except (txcommit.Conflict, txcommit.FileBusy) as error:
            outcome = error.outcome
            self._named += error.preserved
            self.counts["set aside"] += bool(error.preserved)
        else:
            self._shared[_COMMITTED] += 1
            self._shared[_ATTEMPT_NS] = min(time.monotonic_ns() - start_ns, 5_000_000)
            self.counts["succeeded"] += 1
        self.counts["refused"] += outcome == "not_committed"
        if self._commit is many_files:
            self._last_commit = number if outcome == "committed" else self._last_commit
            expected = _headed(b"", self._last_commit) if self._last_commit else b""
            assert {self.path.with_name(name).read_bytes() for name in _NEIGHBOURS} == {expected}

    def _ask(self, what):
        self._writer.pipe.send(what)
        assert self._writer.receive() == "ready"

    def _call_out(self, name, _):
        """The windows between a commit's steps are too short for chance alone to hit."""
        odds = 0.4 if name in ("exchange", "replace") else 0.05
        if name in CHANGING_CALLS and _may_write(self._shared) and self._chance.random() < odds:
            self._ask(self._chance.choice(["write first", "write alongside"]))

    def _check_lines(self, number):
        """Between commits, since a rewriting program's next burst would cover up a loss."""
        self._ask("pause")
        self._checked = self._shared[_WRITTEN]
        missing = set(_LINE[: self._checked])
        for path in (self.path, *reversed(self._named)):
            if missing:
                missing.difference_update(Path(path).read_bytes().splitlines(keepends=True))
        assert not missing, f"lost by attempt {number}: {sorted(missing)}"
        self._writer.pipe.send("carry on")

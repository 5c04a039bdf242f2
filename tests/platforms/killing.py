"""Kills a process that has the same commit stopped at each of its steps.

Each commit has a workspace and a thread of its own, so that one kill serves them all: starting
Python is slow on Windows.
"""

import os
import subprocess
import sys
import threading
from itertools import count
from pathlib import Path

import txcommit
from tests.faults import Meddled
from tests.platforms.systems import store_of
from tests.trees import plant

REPOSITORY = Path(__file__).parents[2]
STEPS = {"rename", "replace", "exchange", "displace", "sync", "sync_data", "write_mark"}

FILES = {"a": b"old a", "Name": b"old name", "d/e/c": b"old c"}


def edit_and_move(tx):
    tx.write("a", b"new a")
    tx.move("d", "n")
    tx.delete("Name")


def respell(tx):
    tx.move("Name", "NAME")
    tx.move("d", "D")
    tx.write("D/e/c", b"new c")


def set_executable(tx):
    tx.apply_patch(
        "diff --git a/Name b/Name\nold mode 100644\nnew mode 100755\n"
        "diff --git a/run b/run\nnew file mode 100755\n"
        "--- /dev/null\n+++ b/run\n@@ -0,0 +1 @@\n+x\n"
    )
    tx.write("a", b"new a")
    tx.chmod("a", 0o555)


def start(script, *arguments):
    """A child Python with pipes, which are all that Wine lets it have."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=REPOSITORY, stdin=pipe, stdout=pipe, stderr=pipe)


def killed_at_every_step(folder, states, staging):
    """Pairs of a workspace and its state directory. The last one's commit had returned."""
    script = "import sys, tests.platforms.killing as k; k.stop_at_every_step(*sys.argv[1:])"
    with start(script, folder, states, staging.__name__) as child:
        total = child.stdout.readline()
        child.kill()
        assert total, child.stderr.read().decode()
    return [(folder / str(number), states / str(number)) for number in range(int(total))]


def stop_at_every_step(folder, states, staging):
    for number in count():
        root, state = Path(folder, str(number)), Path(states, str(number))
        if _commit_until(number, root, state, globals()[staging]):
            print(number + 1, flush=True)
            threading.Event().wait()


def _commit_until(last_step, root, state, stage):
    """True if the commit has fewer steps."""
    halted, steps, finished = threading.Event(), count(), []

    def before(name, _):
        has_begun = name in STEPS and store_of(root, state)
        if has_begun and next(steps) == last_step:
            halted.set()
            threading.Event().wait()

    def commit():
        try:
            tx = txcommit.Host([root], state_dir=state, fs=Meddled(before)).open(root).begin()
            stage(tx)
            finished.append(tx.commit(key="key"))
            halted.set()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)

    plant(root, FILES)
    threading.Thread(target=commit, daemon=True).start()
    halted.wait()
    return bool(finished)

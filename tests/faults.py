"""The real file system, with something that happens at a chosen call."""

import os
import signal
import subprocess
import sys
import textwrap
import traceback
from itertools import count
from pathlib import Path

import txcommit
from txcommit.fs import native

WRITES = frozenset(
    {"create_file", "write", "truncate", "write_mark", "make_folder", "make_link", "hard_link"}
    | {"rename", "replace", "exchange", "remove", "remove_folder", "sync", "sync_data"}
)


class Meddled:
    """Calls `before(name, arguments)` ahead of every call on the seam."""

    def __init__(self, before, fs=None):
        self._before = before
        self._fs = fs or native()

    def __getattr__(self, name):
        call = getattr(self._fs, name)

        def meddled(*arguments, **options):
            self._before(name, arguments)
            return call(*arguments, **options)

        return meddled


def at_call(name, number, action):
    """A file system that runs `action` just before the `number`th call of `name`."""
    calls = count(1)

    def before(called, _):
        if called == name and next(calls) == number:
            action()

    return Meddled(before)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def dying_at(name, number):
    return at_call(name, number, die)


def dying_when(condition, fs=None):
    return Meddled(lambda *_: condition() and die(), fs)


def dying_before_write(number, fs=None):
    """Counts the calls that change the disk or flush it."""
    calls = count(1)
    return Meddled(lambda name, _: name in WRITES and next(calls) == number and die(), fs)


def is_killed(action, *arguments):
    """Run it in a child process. False if it came to its end."""
    if (child := os.fork()) == 0:
        try:
            action(*arguments)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def crash_applying(root, edits, fs, key=None, **options):
    """Apply the edits in a child process. False if `fs` let it live."""
    return is_killed(
        lambda: txcommit.Host([root], fs=fs, **options).open(root).apply(edits, key=key)
    )


def crash(root, state, staging, *, at=("exchange", 2), key="k", workspace=None):
    """Run a commit in a process that is killed at that call. `staging` is code that uses `tx`."""
    script = (
        "import txcommit; from tests.faults import dying_at\n"
        f"host = txcommit.Host([{str(root)!r}], state_dir={str(state)!r}, for_user=True,"
        f" fs=dying_at(*{at!r}))\n"
        f"tx = host.open({str(workspace or root)!r}).begin()\n"
        f"{textwrap.dedent(staging)}\n"
        f"tx.commit(key={key!r})\n"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], capture_output=True
    )
    assert result.returncode == -signal.SIGKILL, result.stderr.decode()

"""The real file system, with something that happens at a chosen call."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from txcommit.fs import native


class Meddled:
    """Calls `before(name, arguments)` ahead of every call on the seam."""

    def __init__(self, before):
        self._before = before

    def __getattr__(self, name):
        call = getattr(native(), name)

        def meddled(*arguments, **options):
            self._before(name, arguments)
            return call(*arguments, **options)

        return meddled


def at_call(name, number, action):
    """A file system that runs `action` just before the `number`th call of `name`."""
    count = 0

    def before(called, _):
        nonlocal count
        if called == name:
            count += 1
            if count == number:
                action()

    return Meddled(before)


def dying_at(name, number):
    return at_call(name, number, lambda: os.kill(os.getpid(), signal.SIGKILL))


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

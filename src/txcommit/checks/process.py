"""Runs one command, and leaves none of its processes behind."""

import codecs
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from txcommit.checks.ignoring import environment
from txcommit.checks.log import Log
from txcommit.checks.run import POLL_S, Checkpoint
from txcommit.models import Check

# A process that left the group may hold the pipe for ever.
_DRAIN_S = 1.0


def run_command(check: Check, copy: str, root: str, log: Log, checkpoint: Checkpoint) -> int:
    """Its exit code, which is negative for a signal."""

    def placed(text: str) -> str:
        return text.replace("{workspace}", root).replace("{copy}", copy)

    env = environment() | {
        "PWD": copy,
        "OLDPWD": copy,
        "GIT_CEILING_DIRECTORIES": os.path.dirname(copy),
        # A virtual environment or an editable install may lead Python to the real workspace.
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    with _watchdog() as watch:
        process = subprocess.Popen(
            [placed(word) for word in check.command],
            bufsize=0,
            cwd=copy,
            env=env | {name: placed(value) for name, value in check.env.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        reader = threading.Thread(target=_drain, args=(process.stdout, log), daemon=True)
        try:
            reader.start()
            watch(process.pid)
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(POLL_S)
                checkpoint()
        finally:
            _kill_group(process.pid)
            process.wait()
            reader.join(_DRAIN_S)


def _drain(pipe: IO[bytes], log: Log) -> None:
    with pipe:
        for text in codecs.iterdecode(iter(lambda: pipe.read(1 << 16), b""), "utf-8", "replace"):
            log.write(text)


if sys.platform == "win32":

    def _kill_group(pid: int) -> None:
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)

    @contextmanager
    def _watchdog() -> Iterator[Callable[[int], object]]:
        yield lambda pid: None

else:

    def _kill_group(pid: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)

    @contextmanager
    def _watchdog() -> Iterator[Callable[[int], object]]:
        """If the host is killed, nobody enforces the time limit. This shell sees its pipe close."""
        with subprocess.Popen(
            ["/bin/sh", "-c", 'read group || exit; read _; kill -s KILL -- "-$group"'],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as shell:
            pipe = shell.stdin
            assert pipe is not None
            try:
                yield lambda pid: pipe.write(b"%d\n" % pid)
            finally:
                shell.kill()

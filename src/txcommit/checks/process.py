"""Runs one command, and leaves none of its processes behind."""

import codecs
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from txcommit.checks.log import Log
from txcommit.checks.run import POLL_S, Checkpoint

# A process that left the group may hold the pipe for ever.
_DRAIN_S = 1.0


def run_command(
    words: list[str], env: dict[str, str], copy: str, log: Log, checkpoint: Checkpoint
) -> int:
    """Its exit code, which is negative for a signal."""
    program, *arguments = words
    with _watched() as (launcher, stdin):
        process = subprocess.Popen(
            [*launcher, _find(program, copy, env), *arguments],
            bufsize=0,
            cwd=copy,
            env=env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        reader = threading.Thread(target=_drain, args=(process.stdout, log), daemon=True)
        try:
            reader.start()
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(POLL_S)
                checkpoint()
        finally:
            _kill_group(process.pid)
            process.wait()
            reader.join(_DRAIN_S)


def _find(program: str, copy: str, env: dict[str, str]) -> str:
    """A relative path, also one in PATH, starts at the copy."""
    path = os.pathsep.join(os.path.join(copy, folder) for folder in os.get_exec_path(env))
    name = os.path.join(copy, program) if os.path.dirname(program) else program
    if (found := shutil.which(name, path=path)) is None:
        raise FileNotFoundError(f"there is no program {program!r} that may be run.")
    return found


def _drain(pipe: IO[bytes], log: Log) -> None:
    with pipe:
        for text in codecs.iterdecode(iter(lambda: pipe.read(1 << 16), b""), "utf-8", "replace"):
            log.write(text)


if sys.platform == "win32":

    def _kill_group(pid: int) -> None:
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)

    @contextmanager
    def _watched() -> Iterator[tuple[list[str], int]]:
        yield [], subprocess.DEVNULL

else:

    def _kill_group(pid: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)

    @contextmanager
    def _watched() -> Iterator[tuple[list[str], int]]:
        """What to put before a command, and its standard input, for it to die with the host.

        A second shell kills the group once the host's end of its pipe closes. The group names
        itself down that pipe before the command starts, so there is no moment without a watcher.
        """
        with subprocess.Popen(
            ["/bin/sh", "-c", 'read group || exit; read _; kill -s KILL -- "-$group"'],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as shell:
            assert shell.stdin is not None
            try:
                launcher = ["/bin/sh", "-c", 'echo $$ >&0; exec "$@" </dev/null', "txcommit"]
                yield launcher, shell.stdin.fileno()
            finally:
                shell.kill()

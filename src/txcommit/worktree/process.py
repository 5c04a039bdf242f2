"""Runs one command in a copy, and leaves none of its processes behind."""

import codecs
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from txcommit.models import Checkpoint

POLL_S = 0.02
MARKER = "TXCOMMIT_COPY"
"""Every process of the command inherits this variable, also one that leaves its group."""
# A process that cannot be found may hold the pipe for ever.
_DRAIN_S = 1.0
_KILL_S = 2.0


class Command(NamedTuple):
    words: list[str]
    env: dict[str, str]
    folder: str
    copy_top: str
    real_top: str
    """Stands for `copy_top` in the output."""
    lock: int
    """Of the copy. If the host dies, it stays held until the command has been killed."""
    stdin: int | None = None


def run_command(command: Command, write: Callable[[str], None], checkpoint: Checkpoint) -> int:
    """Its exit code, which is negative for a signal."""
    program, *arguments = command.words
    words = [_find(program, command.folder, command.env), *arguments]
    with _watched(command) as (launcher, stderr):
        process = subprocess.Popen(
            [*launcher, *words],
            bufsize=0,
            cwd=command.folder,
            env=command.env | {MARKER: command.copy_top},
            stdin=subprocess.DEVNULL if command.stdin is None else command.stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
        )
        reader = threading.Thread(target=_drain, args=(process.stdout, command, write), daemon=True)
        try:
            reader.start()
            while True:
                # The pipe closes as the command ends, which a timed `wait` would notice late.
                reader.join(POLL_S)
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(0 if reader.is_alive() else POLL_S)
                checkpoint()
        finally:
            _kill_group(process.pid)
            process.wait()
            _kill_strays(command.copy_top, process.pid)
            if reader.is_alive():
                reader.join(_DRAIN_S)


def _find(program: str, folder: str, env: dict[str, str]) -> str:
    """A relative path, also one in PATH, starts at the copy."""
    path = os.pathsep.join(os.path.join(folder, each) for each in os.get_exec_path(env))
    name = os.path.join(folder, program) if os.path.dirname(program) else program
    if (found := shutil.which(name, path=path)) is None:
        raise FileNotFoundError(f"there is no program {program!r} that may be run.")
    return found


def _drain(pipe: IO[bytes], command: Command, write: Callable[[str], None]) -> None:
    copy, real, held = os.path.normpath(command.copy_top), os.path.normpath(command.real_top), ""
    with pipe:
        for text in codecs.iterdecode(iter(lambda: pipe.read(1 << 16), b""), "utf-8", "replace"):
            *whole, last = (held + text).split(copy)
            # The copy's path may be cut in two by a read.
            starts = range(max(0, len(last) - len(copy)), len(last) + 1)
            cut = next(at for at in starts if copy.startswith(last[at:]))
            write(real.join([*whole, last[:cut]]))
            held = last[cut:]
    write(held)


def _kill_strays(copy_top: str, first_pid: int) -> None:
    """Those that have left the group, as daemons do. Only Linux shows them."""
    if sys.platform != "linux":
        return
    deadline = time.monotonic() + _KILL_S
    while time.monotonic() < deadline:
        found = False
        with suppress(OSError):
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with suppress(OSError):
                    if _is_stray(pid, copy_top, first_pid):
                        os.kill(int(pid), signal.SIGKILL)
                        found = True
        if not found:
            return
        time.sleep(0.001)


def _is_stray(pid: str, copy_top: str, first_pid: int) -> bool:
    with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
        variables = b"\0" + file.readall()
    if os.fsencode(f"\0{MARKER}={copy_top}\0") in variables:
        return True
    # One that has cleared its environment. A person's shell that stands in the copy has not.
    in_copy = f"{os.readlink(f'/proc/{pid}/cwd')}/".startswith(f"{copy_top}/")
    if not in_copy or int(pid) < first_pid or b"\0HOME=" in variables:
        return False
    with open(f"/proc/{pid}/status", "rb") as status:
        return b"\nPPid:\t%d\n" % os.getpid() not in status.read()


if sys.platform == "win32":

    def _kill_group(pid: int) -> None:
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)

    @contextmanager
    def _watched(command: Command) -> Iterator[tuple[list[str], int]]:
        yield [], subprocess.STDOUT

else:
    _WATCHER = """
        read group || exit; read _; kill -s KILL -- "-$group"
        for file in $(grep -lzxF -- "$0" /proc/[0-9]*/environ); do
            file=${file#/proc/}; kill -s KILL "${file%/environ}"
        done
    """

    def _kill_group(pid: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)

    @contextmanager
    def _watched(command: Command) -> Iterator[tuple[list[str], int]]:
        """What to put before a command, and its standard error, for it to die with the host.

        A second shell kills it once the host's end of its pipe closes. The group names itself
        down that pipe before the command starts, so there is no moment without a watcher.
        """
        with subprocess.Popen(
            ["/bin/sh", "-c", _WATCHER, f"{MARKER}={command.copy_top}"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            pass_fds=[command.lock],
        ) as shell:
            assert shell.stdin is not None
            try:
                launcher = ["/bin/sh", "-c", 'echo $$ >&2; exec "$@" 2>&1', "txcommit"]
                yield launcher, shell.stdin.fileno()
            finally:
                shell.kill()

"""Lists a real process's mutating system calls, and makes one of them fail, with strace."""

import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from functools import cache
from typing import NamedTuple

from tests.real.processes import PATIENCE_S, Child
from txcommit.fs import parallel

FAULTS = {
    "SIGKILL": "signal=SIGKILL:when={}",
    "ENOSPC": "error=ENOSPC:when={}",
    "EIO": "error=EIO:when={}",
    "EIO_for_good": "error=EIO:when={}+",
}
# Any other call on a file counts as mutating, so one that txcommit starts to use is not missed.
_HARMLESS = re.compile(
    r"(\w*stat\w*|\w*access\w*|\w*(get|list)xattr|read\w*|pread64|getdents64|getcwd"
    r"|close|fcntl|flock|ioctl|lseek|mmap)\("
    r"|open(?!.*O_(CREAT|TRUNC))"
    r"|\w+\(\d+<(socket|pipe):"
)
_CALL = re.compile(r"^(\w+)\(.*", re.MULTILINE)


class Call(NamedTuple):
    name: str
    number: int
    """strace counts the calls of each name on their own, from 1."""
    line: str


def _trace(action, *options):
    """The action's result, or None if it was killed, and strace's log."""

    def work(pipe):
        if "-f" not in options:
            # So that the same thread makes the same fsync in every run.
            parallel.MAX_THREADS = 0
        pipe.send(os.getpid())
        pipe.recv()
        pipe.send(action())

    with Child(work) as child:
        command = ["strace", "-y", "-s0", "-p", str(child.receive()), *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0) as strace:
            try:
                greeting = strace.stderr.readline().decode()
                if "attached" not in greeting:
                    raise CannotTrace(greeting.strip())
                child.pipe.send("go")
                log = strace.communicate(timeout=PATIENCE_S)[1].decode()
            finally:
                strace.kill()
        result = child.receive()
        assert child.wait() == (-signal.SIGKILL if result is None else 0)
    return result, log


class CannotTrace(Exception):
    pass


@cache
def why_no_strace():
    if not shutil.which("strace"):
        return "strace is not installed"
    try:
        _trace(lambda: True)
    except CannotTrace as error:
        return f"strace may not attach to a process here: {error}"
    return None


def mutating_calls(action):
    counts, calls = Counter(), []
    for match in _CALL.finditer(_trace(action, "-e", "trace=%file,%desc")[1]):
        counts[match[1]] += 1
        if not _HARMLESS.match(match[0]):
            calls.append(Call(match[1], counts[match[1]], match[0]))
    return calls


def _essence(line):
    """The files that a call names, without the tokens and numbers that differ between runs."""
    names = re.findall(r'<([^>]*)>|"([^"]*)"', line.rpartition(" = ")[0])
    return re.sub(r"[0-9a-f]{8,}|\d+", "#", str(names))


def run_with_fault(action, call, fault):
    """The action's result, or None if it was killed. Fails unless that very call was hit."""
    injection = f"inject={call.name}:{FAULTS[fault].format(call.number)}"
    result, log = _trace(action, "-e", f"trace={call.name}", "-e", injection)
    lines = [match[0] for match in _CALL.finditer(log)]
    assert len(lines) >= call.number, f"never reached {call}"
    hit = lines[call.number - 1]
    assert _essence(hit) == _essence(call.line), f"hit {hit} instead of {call}"
    if fault == "SIGKILL":
        assert result is None and len(lines) == call.number, f"survived {hit}"
    else:
        assert result is not None and hit.endswith("(INJECTED)"), f"not injected: {hit}"
    return result


def run_with_failing_syncs(action, first):
    """With the usual pool of workers, fail each thread's fsyncs from its `first` on.

    Returns the action's result and the number of threads that were hit.
    """
    injection = f"inject=fsync:error=EIO:when={first}+"
    result, log = _trace(action, "-f", "-e", "trace=fsync", "-e", injection)
    return result, len(set(re.findall(r"^(\[pid +\d+\])?.*\(INJECTED\)$", log, re.MULTILINE)))

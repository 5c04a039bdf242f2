"""What one commit asks of the kernel and the interpreter. Unlike times, these hardly vary."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import txcommit
from benchmarks import peers
from benchmarks.disks import available, disk
from benchmarks.timing import Table
from benchmarks.workload import Project

WORK = {
    "1 file, `Host`": ("host", 1),
    "1 file, `Host`, with a key": ("host_with_keys", 1),
    "1 file, `transaction()`": ("transaction", 1),
    "1 file, `save`": ("save", 1),
    "10 files, `Host`": ("host", 10),
    "100 files, `Host`": ("host", 100),
}
_BEGIN, _END = "/counted-from-here", "/counted-to-here"
# How often threads wake each other, and how memory is fetched, varies from run to run.
_NOT_COUNTED = "futex,mmap,munmap,mprotect,madvise,brk,mremap"


def _warmed_up(folder, peer, files):
    commit = getattr(peers, peer)(Project(Path(tempfile.mkdtemp(dir=folder)) / "p", int(files)))
    for _ in range(110):
        commit()
    return commit


def _python_calls(commit):
    """Of the committing thread: how many calls, and the library's functions that they enter."""
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    commit()
    sys.setprofile(None)
    top = os.path.dirname(txcommit.__file__)
    ours = {code for code in calls if code.co_filename.startswith(top) and "<" not in code.co_name}
    return len(calls), ours


def _system_calls(folder, peer, files):
    if not shutil.which("strace"):
        return ""
    log = folder / "strace"
    strace = ["strace", "-f", "-o", log, "-e", f"trace=!{_NOT_COUNTED}"]
    subprocess.run([*strace, sys.executable, "-m", __name__, folder, peer, str(files)], check=True)
    counted = log.read_text().partition(_BEGIN)[2].partition(_END)[0].splitlines()[1:-1]
    return f"{sum('resumed>' not in line for line in counted):,}"


def measure():
    kind = available()[0]
    table = Table(
        f"Calls, on {kind}",
        "Staging and one commit. System calls are counted with strace, in all threads.",
        ["Work", "System calls", "Python calls", "Functions entered", "In modules"],
    )
    with disk(kind) as folder:
        for work, (peer, files) in WORK.items():
            calls, ours = _python_calls(_warmed_up(folder, peer, files))
            modules = {code.co_filename for code in ours}
            table.add(
                work, _system_calls(folder, peer, files), f"{calls:,}", len(ours), len(modules)
            )
    return table


if __name__ == "__main__":
    action = _warmed_up(*sys.argv[1:])
    time.sleep(0.05)
    action()
    os.access(_BEGIN, os.F_OK)
    action()
    os.access(_END, os.F_OK)

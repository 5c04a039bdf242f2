"""How time and memory grow with the job. Each memory figure is a fresh process's peak."""

import multiprocessing
import os
import re
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import txcommit
from benchmarks import peers
from benchmarks.disks import available, disk
from benchmarks.timing import Table, in_turns, means, ms, timed
from benchmarks.workload import FILE_BYTES, Project, source
from txcommit.fs import native

MB = 1_000_000


def _with_peak(job, *arguments):
    os.sync()
    seconds = job(*arguments)
    # Not getrusage, whose peak is inherited across exec.
    peak_kb = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return seconds, int(peak_kb) * 1024


def in_a_fresh_process(job, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, job, *arguments).result()


def _many_files(root, files):
    project = Project(root, files)
    commit, rounds = peers.host(project), max(1, 10_000 // files)
    os.sync()
    return timed(lambda: [commit() for _ in range(rounds)]) / rounds


def _one_file(root, size):
    root.mkdir()
    block = source(MB)
    (root / "big").write_bytes(block * (size // MB))

    def commit(number):
        with txcommit.transaction(root, state_dir=root.with_name("state")) as tx:
            tx.write("big", b"%08d" % number + (block * (size // MB))[8:])

    commit(0)
    return timed(lambda: [commit(number) for number in range(1, 6)]) / 5


def _many_edits(root, count, through_lsp):
    root.mkdir()
    (root / "big").write_bytes(source(2 * MB))
    tx = txcommit.transaction(root, state_dir=root.with_name("state"))
    start = time.perf_counter()
    for line in range(0, 40_000, 40_000 // count):
        if through_lsp:
            at = {"line": line, "character": 0}
            edit = {"range": {"start": at, "end": at}, "newText": "# "}
            tx.apply_workspace_edit({"changes": {(root / "big").as_uri(): [edit]}})
        else:
            tx.replace("big", f" value_{line} =", f" renamed_{line} =")
    tx.commit()
    return time.perf_counter() - start


def sizes(folder):
    table = Table(
        "Growth",
        "The allowance is three times the old and new bytes, plus 2 KB a path and 60 MB.",
        ["Job", "Time", "Per unit, against the first", "Peak memory", "Allowance"],
    )

    def series(label, job, amounts, bytes_and_paths, *extra):
        first = None
        for amount in amounts:
            root = folder / f"{job.__name__}-{amount}-{extra}"
            seconds, peak = in_a_fresh_process(job, root, amount, *extra)
            first = first or seconds / amount
            size, paths = bytes_and_paths(amount)
            allowance = 6 * size + 2000 * paths + 60 * MB
            growth = f"{seconds / amount / first:.2f}x"
            table.add(
                label(amount),
                ms(seconds),
                growth,
                *(f"{n / MB:,.0f} MB" for n in (peak, allowance)),
            )

    series("{:,} files".format, _many_files, [1000, 10_000, 100_000], lambda n: (n * FILE_BYTES, n))
    series(lambda n: f"One file of {n // MB} MB", _one_file, [10 * MB, 100 * MB], lambda n: (n, 1))
    for name, through_lsp in [("`replace` calls", False), ("LSP edits", True)]:
        label = ("{:,} " + name + " on a 2 MB file").format
        series(label, _many_edits, [100, 1000], lambda _: (2 * MB, 1), through_lsp)
    return table


def _open_and_commit(project):
    def run():
        with txcommit.Host([project.root], state_dir=peers.state_dir(project)) as host:
            tx = host.open(project.root).begin()
            tx.write(project.names[0], project.next_contents()[0])
            tx.commit(key=f"timed {project.round}")

    return run


class _DiesAtExchange:
    def __init__(self, number):
        self._left = number

    def __getattr__(self, name):
        return getattr(native(), name)

    def exchange(self, *arguments):
        self._left -= 1
        if not self._left:
            os.kill(os.getpid(), signal.SIGKILL)
        native().exchange(*arguments)


def _recovery(project):
    """The worst case: killed before the last file, so that all the others are taken back."""
    options = {"roots": [project.root], "state_dir": peers.state_dir(project)}
    if not (child := os.fork()):
        host = txcommit.Host(**options, fs=_DiesAtExchange(len(project.names)))
        with host.open(project.root).begin() as tx:
            for name in project.names:
                tx.write(name, b"never committed")
        os._exit(1)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    seconds = timed(lambda: txcommit.Host(**options))
    project.verify()
    return seconds


def constants(folder):
    table = Table("What must not grow", "Means.", ["Job", "Time", "Against"])
    projects = {name: Project(folder / name, 1) for name in ("small", "crowded", "old")}
    for number in range(100_000):
        (projects["crowded"].root / f"d{number % 100}").mkdir(exist_ok=True)
        (projects["crowded"].root / f"d{number % 100}/f{number}").touch()
    for name, project in projects.items():
        commit = peers.host_with_keys(project)
        for _ in range(10_000 if name == "old" else 1):
            commit()
    actions = {name: _open_and_commit(project) for name, project in projects.items()}
    mean = means(in_turns(actions, turns=8, each_turn=8))
    for name, what in [("crowded", "100,000 other files"), ("old", "10,000 earlier commits")]:
        against = f"{mean[name] / mean['small']:.2f}x a new, small workspace"
        table.add(
            f"Start a host and commit one file with a key, with {what}", ms(mean[name]), against
        )

    project = Project(folder / "recovery", 1000)
    commit = peers.host(project)
    commit()
    making, recovering = map(
        sum, zip(*[(timed(commit), _recovery(project)) for _ in range(4)], strict=True)
    )
    table.add(
        "Recover 1,000 files", ms(recovering / 4), f"{recovering / making:.2f}x making the commit"
    )

    (root := folder / "previews").mkdir()
    repetitive = [b"}\n" if number % 3 else b"\n" for number in range(50_000)]
    shuffled = [b"{\n" if number % 7 == 0 else line for number, line in enumerate(repetitive)]
    for what, old, new in [
        ("50,000 repetitive lines", b"".join(repetitive), b"".join(shuffled)),
        ("one 1 MiB line", b"ab" * (1 << 19), b"ba" * (1 << 19)),
    ]:
        (root / "f").write_bytes(old)
        tx = txcommit.transaction(root, state_dir=folder / "state")
        tx.write("f", new)
        table.add(f"Preview {what}", ms(timed(lambda: tx.preview().diff)), "")  # noqa: B023
    return table


def measure():
    with disk(available()[0]) as folder:
        return [sizes(folder), constants(folder)]

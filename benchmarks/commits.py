"""Commits beside their peers."""

import os
import shutil
import tempfile
from pathlib import Path

from benchmarks import peers
from benchmarks.disks import available, disk
from benchmarks.timing import Table, in_turns, means, ms, p99, times_as_fast
from benchmarks.workload import Project

# Files: warm-up rounds (enough to fill the history), turns, and rounds in a turn.
SIZES = {1: (110, 20, 50), 10: (110, 15, 20), 100: (105, 8, 4), 1000: (18, 4, 2)}
LOOP = "atomicwrites loop"


def race(folder, files, entrants, *, scale, warm_up=None, **options):
    scratch = Path(tempfile.mkdtemp(dir=folder))
    projects = {name: Project(scratch / f"p{n}", files) for n, name in enumerate(entrants)}
    actions = {name: make(projects[name]) for name, make in entrants.items()}
    filling, turns, each_turn = SIZES[files]
    for name, action in actions.items():
        with_history = entrants[name] in (peers.host, peers.host_with_keys, peers.transaction)
        for _ in range(warm_up or (filling if with_history else 1)):
            action()
    settings = {"turns": max(2, round(turns * scale)), "each_turn": each_turn} | options
    times = in_turns(actions, warm_up=0, **settings)
    for project in projects.values():
        project.verify()
    shutil.rmtree(scratch)
    return times


def by_file_system(scale, chart):
    kinds = available()
    table = Table(
        "Commits, by file system",
        "Times as fast as the atomicwrites loop, from means. In brackets: the system calls alone.",
        ["Files", *kinds],
    )
    cells = {files: [] for files in SIZES}
    entrants = {LOOP: peers.atomicwrites_loop, "ours": peers.host, "floor": peers.system_calls}
    for kind in kinds:
        with disk(kind) as folder:
            for files in SIZES:
                mean = means(race(folder, files, entrants, scale=scale))
                ours, floor = (times_as_fast(mean[name], mean[LOOP]) for name in ("ours", "floor"))
                cells[files].append(f"{ours} ({floor})")
                chart[kind, files] = mean[LOOP] / mean["ours"], mean[LOOP] / mean["floor"]
    for files, row in cells.items():
        table.add(f"{files:,}", *row)
    return table


def by_interface(scale):
    kind = available()[0]
    table = Table(
        f"Commits, by interface, on {kind}",
        "Staging and commit together. The peer's time is from the same race.",
        ["Work", "Peer", "Mean", "Peer's mean", "Speed", "99th percentile", "Peer's"],
    )

    def report(work, times, ours, peer):
        mean = means(times)
        tails = [ms(p99(times[name])) if len(times[name]) >= 100 else "" for name in (ours, peer)]
        speed = times_as_fast(mean[ours], mean[peer])
        table.add(work, peer, ms(mean[ours]), ms(mean[peer]), speed, *tails)

    with disk(kind) as folder:
        for files in (1, 10):
            entrants = {
                "`Host`": peers.host,
                "`Host`, with a key": peers.host_with_keys,
                "`transaction()`": peers.transaction,
                **({"`save`": peers.save} if files == 1 else {}),
            }
            times = race(folder, files, entrants | {LOOP: peers.atomicwrites_loop}, scale=scale)
            for name in entrants:
                report(f"{files} file{'s' * (files > 1)}, {name}", times, name, LOOP)

        def dirty_400_mb():
            (folder / "noise").unlink(missing_ok=True)
            os.sync()
            (folder / "noise").write_bytes(bytes(400_000_000))

        entrants = {"ours": peers.host, LOOP: peers.atomicwrites_loop}
        times = race(folder, 10, entrants, scale=scale, turns=5, between_turns=dirty_400_mb)
        (folder / "noise").unlink()
        report("10 files, beside 400 MB unsynced", times, "ours", LOOP)
        for files in (10, 100):
            entrants = {"ours": peers.host, "vsh-python": peers.vsh}
            times = race(folder, files, entrants, scale=scale / 2)
            report(f"{files} files", times, "ours", "vsh-python")
    return table

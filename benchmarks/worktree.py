"""Searches and runs beside their peers, on Django's tree and on a large one."""

import os
import shutil
import subprocess
import time
import tracemalloc
from itertools import count

import txcommit
from benchmarks.disks import available, disk
from benchmarks.django_trees import NEW, release, unpack
from benchmarks.interfaces import COMMAND, git, run
from benchmarks.timing import Table, in_turns, means, ms, timed, times_as_fast
from benchmarks.workload import source

IGNORED = b"*.py[cod]\n__pycache__/\n*.egg-info\n/build/\n/docs/_build/\nnode_modules/\n.venv\n"
WORD, EXPRESSION = "get_queryset", r"def get_\w+set\("


def check_in(root, files):
    unpack(files | {".gitignore": IGNORED}, root)
    for command in (["init"], ["add", "."], ["-c", "gc.auto=0", "commit", "-m", "first"]):
        git(root, *command)
    time.sleep(0.1)


def _ripgrep(root, *arguments):
    return run("rg", "--no-config", "--line-number", *arguments, ".", cwd=root).splitlines()


def on_django(folder, kind):
    check_in(root := folder / "django", files := release(NEW))
    table = Table(
        f"Searches and runs on Django {NEW}, on {kind}",
        f"{len(files):,} files in a git checkout. A first call is one on a new `Host`.",
        ["Work", "Time", "Beside", "Its time", "Speed"],
    )
    host = txcommit.Host([root], state_dir=folder / "state")
    workspace = host.open(root)

    def anew():
        return txcommit.Host([root], state_dir=folder / "state").open(root)

    def race(peer_name, peer, same=len, **ours):
        assert all(same(action()) == same(peer()) for action in ours.values())
        mean = means(in_turns(ours | {"peer": peer}, turns=8, each_turn=2, between_turns=int))
        for work in ours:
            speed = times_as_fast(mean[work], mean["peer"])
            table.add(work, ms(mean[work]), peer_name, ms(mean["peer"]), speed)

    def first_and_later(work, ask):
        return {work: lambda: ask(workspace), f"{work}, first call": lambda: ask(anew())}

    globs = first_and_later('`glob("**/*.py")`', lambda it: it.glob("**/*.py"))
    race("`rglob`", lambda: list((root / "django").rglob("*.py")), **globs)
    if shutil.which("rg"):
        literal = first_and_later("A literal `grep`", lambda it: it.grep(WORD))
        race("ripgrep", lambda: _ripgrep(root, "--fixed-strings", WORD), **literal)
        regex = {"A regular expression": lambda: workspace.grep(EXPRESSION, regex=True)}
        race("ripgrep", lambda: _ripgrep(root, EXPRESSION), **regex)

    numbers = count()

    def copy():
        run("cp", "-a", root / "django", folder / f"copy-{next(numbers)}")

    def first_run():
        host.remove_copies()
        return timed(lambda: workspace.begin().run(["true"]))

    first = sum(first_run() for _ in range(3)) / 3
    runs = {
        "A later `run` of `true`": lambda: workspace.begin().run(["true"]),
        "The same, first call": lambda: anew().begin().run(["true"]),
        "`txcommit run -- true`": lambda: subprocess.run(
            [COMMAND, "-C", root, "--state-dir", folder / "state", "run", "true"],
            check=True,
            capture_output=True,
        ),
    }
    mean = {"The `run` that makes the copy": first} | means(
        in_turns(runs | {"peer": copy}, turns=4, each_turn=2)
    )
    peer = mean.pop("peer")
    for work, seconds in mean.items():
        table.add(
            work, ms(seconds), "`cp -a`, without `.git`", ms(peer), times_as_fast(seconds, peer)
        )
    return table


def growth(folder):
    table = Table(
        "Searches and runs on larger trees",
        "Files of 1 KB, twenty to a folder. Memory is the peak of what Python allocates.",
        ["Files", "First `glob`", "`grep`", "First `run`", "Later `run`", "Its memory"],
    )
    for files in (10_000, 100_000):
        root, body = folder / str(files), source(1024)
        unpack({f"{n // 400}/{n // 20}/{n}.py": body for n in range(files)}, root)
        os.sync()
        tx = txcommit.transaction(root, state_dir=folder / "state")
        times = [timed(lambda: tx.glob("**/*.py")), timed(lambda: tx.grep(WORD))]  # noqa: B023
        times += [timed(lambda: tx.run(["true"])) for _ in range(2)]  # noqa: B023
        tracemalloc.start()
        tx.run(["true"])
        table.add(f"{files:,}", *map(ms, times), f"{tracemalloc.get_traced_memory()[1] >> 20} MB")
        tracemalloc.stop()
    return table


def measure():
    with disk(kind := available()[0]) as folder:
        return [on_django(folder, kind), growth(folder)]

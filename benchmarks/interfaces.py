"""Everything other than the commit itself that a user waits for."""

import compileall
import difflib
import os
import shutil
import subprocess
import sys
import time

from platformdirs import user_cache_path

import txcommit
from benchmarks import peers
from benchmarks.disks import available, disk
from benchmarks.django_trees import NEW, OLD, Upgrade, holds_exactly, release, unpack
from benchmarks.timing import Table, in_turns, means, ms, timed, times_as_fast
from benchmarks.workload import Project

COMMAND = shutil.which("txcommit", path=os.path.dirname(sys.executable))
LIBRARIES = "click, filelock, msgspec, platformdirs, webencodings, xxhash"
NPM_SERVER = "@modelcontextprotocol/server-filesystem"


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


def git(root, *arguments):
    return run("git", "-C", root, "-c", "user.name=-", "-c", "user.email=-", *arguments)


def mean_of(action, prepare=lambda: None, rounds=5):
    total = 0
    for _ in range(rounds):
        prepared = prepare()
        total += timed(lambda: action(prepared))  # noqa: B023
    return total / rounds


class Report(Table):
    def beside(self, work, ours, peer, theirs):
        self.add(work, ms(ours), peer, ms(theirs), times_as_fast(ours, theirs))

    def alone(self, work, ours):
        self.add(work, ms(ours), "", "", "")


def django(report, folder):
    old, new = release(OLD), release(NEW)
    upgrade, root, state = Upgrade(old, new), folder / "django", folder / "django-state"
    unpack(old, root)

    def begin():
        return txcommit.transaction(root, state_dir=state)

    def with_difflib(_):
        for name in [*upgrade.writes, *upgrade.deletions]:
            sides = (tree.get(name, b"").splitlines(keepends=True) for tree in (old, new))
            b"".join(difflib.diff_bytes(difflib.unified_diff, *sides))

    def staged():
        return upgrade.stage(begin())

    staged().preview()
    turns = [
        (mean_of(lambda tx: tx.preview().diff, staged, 1), mean_of(with_difflib, rounds=1))
        for _ in range(8)
    ]
    ours, theirs = (sum(side) / len(turns) for side in zip(*turns, strict=True))
    report.beside("Preview the Django upgrade, with its diff and digest", ours, "difflib", theirs)

    repository = folder / "repository"
    unpack(old, repository)
    git(repository, "init")
    for tree in (old, new):
        shutil.rmtree(repository / "django")
        unpack(tree, repository)
        git(repository, "add", "-A")
        git(repository, "commit", "-m", "-")
    (patch := folder / "upgrade.patch").write_bytes(
        git(repository, "diff", "--binary", "-M", "HEAD^")
    )
    data = patch.read_bytes()
    report.alone(
        f"Stage its {len(data) / 1e6:.1f} MB git patch",
        mean_of(lambda tx: tx.apply_patch(data), begin),
    )
    commands(report, "`txcommit apply`, the Django patch", root, state, patch, turns=3)
    assert holds_exactly(root, old)


def commands(report, work, root, state, patch, turns):
    def there_and_back(*command):
        return lambda: [run(*command, *reverse, patch, cwd=root) for reverse in ([], ["-R"])]

    entrants = {
        "ours": there_and_back(COMMAND, "--state-dir", state, "apply"),
        "git": there_and_back("git", "apply"),
    }
    mean = means(in_turns(entrants, turns=turns, each_turn=1))
    report.beside(work, mean["ours"] / 2, "`git apply`, which never syncs", mean["git"] / 2)


def start_up(report, folder):
    project = Project(folder / "small", 1)
    state = peers.state_dir(project)
    tx = txcommit.transaction(project.root, state_dir=state)
    tx.write(project.names[0], project.next_contents()[0])
    (patch := folder / "small.patch").write_bytes(tx.preview().diff_bytes)
    commands(report, "`txcommit apply`, one line", project.root, state, patch, turns=15)
    ours = [COMMAND, "-C", project.root, "--state-dir", state]
    lines = {
        "libraries": [sys.executable, "-c", f"import {LIBRARIES}"],
        "`import txcommit`": [sys.executable, "-c", "import txcommit"],
        "`txcommit status`": [*ours, "status"],
        "`txcommit apply --check`, one line": [*ours, "apply", "--check", patch],
    }
    entrants = {name: lambda line=line: run(*line) for name, line in lines.items()}
    mean = means(in_turns(entrants, turns=30, each_turn=1, between_turns=lambda: None))
    bare = mean.pop("libraries")
    for name, seconds in mean.items():
        report.beside(f"{name}, as a process", seconds, "Importing the command's libraries", bare)


def staging(report, folder, files):
    project = Project(folder / f"staging-{files}", files)
    checks = [txcommit.Check("command", [sys.executable, "-c", ""]), "python"]
    host = txcommit.Host([project.root], state_dir=peers.state_dir(project))
    checked = txcommit.Host([project.root], state_dir=peers.state_dir(project), checks=checks)
    workspace = host.open(project.root)

    def edited(where=workspace):
        tx = where.begin()
        for name in project.names:
            tx.replace(name, " value_9 =", f" value_9 = {time.time_ns()} +")
        return tx

    def overtaken():
        tx = edited()
        for path in project.paths:
            with open(path, "a") as file:
                file.write("# Somebody else's line.\n")
        return tx

    at = {"start": {"line": 5, "character": 4}, "end": {"line": 5, "character": 9}}
    rename = {
        "changes": {
            (project.root / name).as_uri(): [{"range": at, "newText": "é"}]
            for name in project.names
        }
    }
    size = f"{files:,} files"
    report.alone(f"`replace` in {size}", mean_of(lambda _: edited()))
    report.alone(
        f"An LSP rename in {size}",
        mean_of(lambda tx: tx.apply_workspace_edit(rename), workspace.begin),
    )
    report.alone(f"`rebase`, merging {size}", mean_of(lambda tx: tx.rebase(), overtaken))
    report.alone(f"`revert` of {size}", mean_of(workspace.revert, lambda: edited().commit().id))
    tx = edited(checked.open(project.root))
    first = timed(tx.validate)
    report.beside(
        f"A second validation of {size}", mean_of(lambda _: tx.validate()), "The first", first
    )
    if files > 100:
        report.alone("`server_status`, in full", mean_of(lambda _: host.server_status("full")))
    host.close()
    checked.close()


def reference_server():
    cache = user_cache_path("txcommit-benchmarks") / "npm"
    server = cache / "node_modules/.bin/mcp-server-filesystem"
    if not server.exists():
        run("npm", "install", "--prefix", cache, NPM_SERVER)
    return server


def measure():
    # As after an install. An editable one may have been kept from writing its bytecode.
    compileall.compile_dir(os.path.dirname(txcommit.__file__), quiet=1)
    kind = available()[0]
    report = Report(
        f"Other interfaces, on {kind}", "Means.", ["Work", "Time", "Beside", "Its time", "Speed"]
    )
    with disk(kind) as folder:
        django(report, folder)
        start_up(report, folder)
        for files in (10, 1000):
            staging(report, folder, files)
    return report

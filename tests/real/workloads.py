"""One workload for each way in which txcommit writes, and the promises to check afterwards.

A workload takes its own files from one generation to the next. What each generation holds is
stated here, and never learnt from txcommit.
"""

import os
import signal
from pathlib import Path
from typing import NamedTuple

import txcommit
from tests.faults import dying_at
from tests.real.processes import Child, new_process_fs
from tests.trees import Link, plant, tree_of

# Where a project's store lies. For all but the first, the state directory is on another mount.
STORES = ("in_state", "in_tree", "in_checkout")


class Executable(NamedTuple):
    data: bytes


def text(name, generation):
    """Every line names its generation, and the size goes up and down across disk blocks."""
    return f"{name} {generation}\n".ljust(32, ".") * (40, 300, 130)[generation % 3]


class Place:
    """`top` is the host's root. The workspace is below it, so only an owner record leads there."""

    def __init__(self, folder, state=None):
        self.top = folder / "top"
        self.project = self.top / "project"
        self.state = state or folder / "state"

    def host(self, fs=None):
        return txcommit.Host([self.top], state_dir=self.state, fs=fs or new_process_fs())

    def leftovers(self):
        """txcommit's temporary files, wherever they are."""
        of_commits = ["owners/*", "projects/*/history/*.pending", "projects/*/spare"]
        patterns = {
            self.top: ["**/.txcommit-*", "**/slots/*"],
            self.state: [*of_commits, "saves/*", "save-slots/*/*", "**/slots/*"],
        }
        return [path for top, some in patterns.items() for each in some for path in top.glob(each)]

    def stores(self):
        """Those of `STORES` that hold a journal, each as often as it does."""
        found = [
            self.state.glob("projects/*/store/journal"),
            self.project.glob(".txcommit/journal"),
            self.project.glob(".git/txcommit/journal"),
        ]
        return [store for store, journals in zip(STORES, found, strict=True) for _ in journals]

    def draft_journals(self):
        """These hold no file's content, and wait for the next commit instead of for recovery."""
        return [*self.top.rglob("journal.new"), *self.state.rglob("journal.new")]


class Workload:
    name = ""
    folder = ""
    in_place = False

    def files(self, generation):
        return {"file.txt": text(self.name, generation).encode()}

    def advance(self, place, generation, fs):
        """Commit that generation over the one before it."""
        raise NotImplementedError

    def key(self, generation):
        return None

    def touch(self, place, host):
        """The next ordinary use, which clears what no record leads to."""
        host.open(place.project)

    def plant(self, place):
        plant(place.top / self.folder, self.files(0))

    def found(self, place):
        folder = place.top / self.folder
        return {
            name: Executable(content) if _is_executable(folder / name) else content
            for name, content in tree_of(folder).items()
            if ".txcommit-" not in name
        }

    def check_whole(self, place, generation):
        """P2, while that generation is on its way."""
        if not self.in_place:
            old, new, found = self.files(generation - 1), self.files(generation), self.found(place)
            names = old.keys() | new.keys() | found.keys()
            torn = [name for name in names if found.get(name) not in (old.get(name), new.get(name))]
            assert not torn, f"P2: {self.name}: neither old nor new: {sorted(torn)}"

    def generation_in(self, place, allowed, promise):
        found = self.found(place)
        for generation in allowed:
            if found == self.files(generation):
                return generation
        starts = {name: repr(content)[:40] for name, content in found.items()}
        raise AssertionError(f"{promise}: {self.name}: not generation {allowed}: {starts}")


def _is_executable(path):
    return path.is_file() and not path.is_symlink() and path.stat().st_mode & 0o100


class ManyFiles(Workload):
    name, folder = "many_files", "project/many"

    def files(self, generation):
        odd = generation % 2
        changing = ["a.txt", "shape/inner.txt" if odd else "shape", f"shared/new-{generation}.txt"]
        return {
            **{name: text(name, generation).encode() for name in changing},
            self._moved(generation): b"only ever moved\n",
            f"package-{generation}/module.txt": b"moved with its folder\n",
            "shared/stays.txt": b"never touched\n",
            "run.sh": Executable(b"true\n") if odd else b"true\n",
            "link": Link(f"target-{generation}"),
        }

    def _moved(self, generation):
        return f"{'shared/' if generation % 2 else ''}moved-{generation}.txt"

    def plant(self, place):
        super().plant(place)
        # A new file in a setgid folder is staged beside its path, after a claim in the journal.
        (place.top / self.folder / "shared").chmod(0o2755)

    def key(self, generation):
        return f"generation {generation}"

    def edits(self, generation):
        before, odd = generation - 1, generation % 2

        def write(name):
            return {"op": "write", "path": f"many/{name}", "data": text(name, generation)}

        def move(old, new):
            return {"op": "move", "source": f"many/{old}", "destination": f"many/{new}"}

        def delete(name):
            return {"op": "delete", "path": f"many/{name}"}

        return [
            write("a.txt"),
            delete("shape"),
            write("shape/inner.txt" if odd else "shape"),
            delete(f"shared/new-{before}.txt"),
            write(f"shared/new-{generation}.txt"),
            move(self._moved(before), self._moved(generation)),
            move(f"package-{before}", f"package-{generation}"),
            {"op": "chmod", "path": "many/run.sh", "mode": 0o755 if odd else 0o644},
            delete("link"),
            {"op": "symlink", "path": "many/link", "target": f"target-{generation}"},
        ]

    def advance(self, place, generation, fs):
        with place.host(fs) as host:
            workspace = host.open(place.project)
            return workspace.apply(self.edits(generation), key=self.key(generation)).id


class OneFile(Workload):
    name, folder = "one_file", "project/one"

    def advance(self, place, generation, fs):
        with place.host(fs) as host, host.open(place.project).begin() as transaction:
            transaction.write("one/file.txt", text(self.name, generation))


class Save(Workload):
    name = folder = "save"

    def advance(self, place, generation, fs):
        path = place.top / self.folder / "file.txt"
        txcommit.save(path, text(self.name, generation), state_dir=place.state, fs=fs)

    def touch(self, place, host):
        path = place.top / self.folder / "file.txt"
        txcommit.read(path, state_dir=place.state, fs=new_process_fs())


class LinkedSave(Save):
    name = folder = "linked_save"
    in_place = True

    def files(self, generation):
        return dict.fromkeys(["file.txt", "twin.txt"], text(self.name, generation).encode())

    def plant(self, place):
        folder = place.top / self.folder
        plant(folder, {"file.txt": self.files(0)["file.txt"]})
        os.link(folder / "file.txt", folder / "twin.txt")


MANY_FILES = ManyFiles()
WORKLOADS = {each.name: each for each in (MANY_FILES, OneFile(), Save(), LinkedSave())}


def planted(folder, *workloads, state=None, checkout=False):
    place = Place(Path(folder), state)
    if checkout:
        (place.project / ".git").mkdir(parents=True)
    for workload in workloads:
        workload.plant(place)
    return place


def reply_to(action):
    """The outcome as the caller is told it. Any error but a typed one escapes."""
    try:
        action()
    except txcommit.TxCommitError as error:
        return error.outcome
    return "committed"


def allowed_after(reply, generation):
    """`reply` is None where the process died before it could give one."""
    known = {"committed": [generation], "not_committed": [generation - 1]}
    return known.get(reply, [generation - 1, generation])


def check_before_recovery(place, workload, generation, reply):
    workload.check_whole(place, generation)
    if reply in ("committed", "not_committed"):
        workload.generation_in(place, allowed_after(reply, generation), f"told {reply}")


def recover_and_check(place, workload, generation, reply, neighbours=()):
    """P1 and P7 once a host has started, and no litter. Returns the generation that stands."""
    with place.host() as host:
        standing = workload.generation_in(place, allowed_after(reply, generation), "P1")
        present = [workload, *(WORKLOADS[name] for name in neighbours)]
        for each in present:
            each.touch(place, host)
        if key := workload.key(generation):
            state = host.open(place.project).outcome(key).state
            true = "committed" if standing == generation else "not_committed"
            assert state == true, f"P7: the outcome is {state}, but the files say {true}"
        for entry in host.recover():
            # A half-written file cannot be told from somebody's edit, and is set aside.
            assert workload.in_place and entry.state == "preserved", f"unfinished: {entry}"
            host.resolve(entry.id, "keep")
    workload.generation_in(place, [standing], "P1")
    assert not place.leftovers(), f"left behind: {place.leftovers()}"
    return standing


def check_retry(place, workload, generation):
    """The caller tries again, whatever happened. A keyed commit would fail if applied twice."""
    workload.advance(place, generation, new_process_fs())
    workload.generation_in(place, [generation], "the retry")


def reply_of(place, workload, generation):
    return reply_to(lambda: workload.advance(place, generation, new_process_fs()))


# Where to kill a commit, as a call on the seam and its number, to give recovery each kind of work.
CRASHES = {
    "claimed": (MANY_FILES, "hard_link", 2),
    "half_landed": (MANY_FILES, "rename", 3),
    "all_landed": (MANY_FILES, "sync_data", 1),
    "one_file_landed": (WORKLOADS["one_file"], "remove", 1),
    "save_staged": (WORKLOADS["save"], "exchange", 1),
    "half_overwritten": (WORKLOADS["linked_save"], "truncate", 1),
}


def crashed(folder, crash, **layout):
    """A place in which generation 2 was killed at that point."""
    workload, *call = CRASHES[crash]
    place = planted(folder, workload, **layout)
    workload.advance(place, 1, new_process_fs())
    with Child(lambda _: workload.advance(place, 2, dying_at(*call))) as child:
        assert child.wait() == -signal.SIGKILL
    assert place.leftovers()
    return place, workload


def try_recovery(place, workload):
    """Recover as far as a failing disk allows. True if no typed error was raised."""

    def recover():
        with place.host() as host:
            workload.touch(place, host)

    return reply_to(recover) == "committed"

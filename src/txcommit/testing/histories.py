"""Whole histories of commits, crashes and restarts, checked against the plain model.

It needs Hypothesis, which comes with the `testing` extra.
"""

import stat
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import Any, Literal

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from txcommit import Host, Receipt, TxCommitError
from txcommit.testing import catalogue
from txcommit.testing.catalogue import FILES, LIAR, NFS, stage
from txcommit.testing.crashes import Moments, random_cut
from txcommit.testing.examiner import Effort, Examiner, attempt
from txcommit.testing.generated import NAMES, OPS, Wish, edits_for
from txcommit.testing.machine import LINUX, MACOS, WINDOWS, Platform
from txcommit.testing.meddling import MARK, Meddler, Meddling
from txcommit.testing.model import Edit, applied
from txcommit.testing.outside import OtherProgram, Tree, tree
from txcommit.testing.promises import Known, Promises, differences, users_files
from txcommit.testing.scenario import ROOT, STATE_DIR, Scenario
from txcommit.testing.simulated import SimulatedFileSystem
from txcommit.testing.steps import CHANGES, Around, Fault, Step, stepped

Obstacle = Literal["damaged", "newer", "copied", "protected", "overlapping"]

_NAMES = st.sampled_from(NAMES)
_OPS = st.sampled_from(OPS)
_WISHES = st.lists(st.tuples(_OPS, _NAMES, _NAMES), min_size=1, max_size=4)
_SEEDS = st.integers(0, 1 << 32)
_PLATFORMS = st.sampled_from([LINUX, LINUX, NFS, WINDOWS, MACOS, LIAR])
_ONCE = Effort(0, 0, 0, 0, 0)


def _mount_the_state(fs: SimulatedFileSystem) -> None:
    """The store then lies in the tree."""
    OtherProgram(fs).make_folders(STATE_DIR)
    OtherProgram(fs).mount(STATE_DIR)


class Histories(RuleBasedStateMachine):
    @initialize(platform=_PLATFORMS, state_apart=st.booleans())
    def start(self, platform: Platform, state_apart: bool) -> None:
        prepare = _mount_the_state if state_apart else None
        self._scenario = Scenario(lambda fs: None, FILES, platform=platform, prepare=prepare)
        self._known = Known()
        self._count = 0
        self._receipts: dict[str, tuple[Sequence[Edit], Receipt | None]] = {}
        self._around: Around | None = None
        fs = self._scenario.machine()
        self._model = users_files(tree(fs.disk.cached))
        self._boot(fs)

    def _boot(self, fs: SimulatedFileSystem) -> None:
        self._fs = fs
        seam = stepped(fs, lambda step: self._around(step) if self._around else step.run())
        self._host = Host(ROOT, state_dir=STATE_DIR, fs=seam)
        self._workspace = self._host.open(ROOT)

    def _edits(self, wishes: Sequence[Wish]) -> list[Edit]:
        self._count += 1
        return edits_for(wishes, self._model, self._count)

    def _key(self) -> str:
        self._count += 1
        return f"key-{self._count}"

    def _commit(self, edits: Sequence[Edit], key: str | None, around: Around | None) -> Known:
        def action(_: object) -> None:
            tx = self._workspace.begin()
            stage(tx, edits)
            self._around = around
            tx.commit(key=key)

        try:
            return attempt(action, self._fs, self._known)[0]
        finally:
            self._around = None

    def _promises(self, edits: Sequence[Edit]) -> Promises:
        return Promises(self._scenario, self._model, applied(self._model, ROOT, edits), ())

    def _examiner(self, edits: Sequence[Edit], key: str | None) -> Examiner:
        return Examiner(replace(self._scenario, key=key), self._promises(edits), _ONCE, Random(0))

    def _settle(self, edits: Sequence[Edit], key: str | None, known: Known) -> None:
        """The commit has ended one way or the other, and the model follows."""
        promises = self._promises(edits)
        outcome = self._workspace.outcome(key) if key else None
        sides = promises.check_settled(tree(self._fs.disk.cached), known)
        self._model = promises.trees[sides[0]]
        if key and outcome:
            side = {"committed": "new", "not_committed": "old"}.get(outcome.state)
            known.require(side in sides and known.told in (None, side), "P7", f"{outcome}")
            self._receipts[key] = edits, outcome.receipt

    def _refusal(self, action: Callable[[], object]) -> str | None:
        try:
            action()
        except TxCommitError as error:
            return error.code
        return None

    def _crashed(
        self, edits: Sequence[Edit], key: str | None, random: Random
    ) -> SimulatedFileSystem:
        """A copy of the machine, killed at some moment of this commit and maybe cut off."""
        fs = self._fs.after_kill()
        moments = Moments(fs)
        catalogue.commit(stepped(fs, moments), edits, key)
        fs = random.choice([fs, *(moment.fs for moment in moments.for_kills)]).after_kill()
        return self._cut(fs, random) if random.random() < 0.6 else fs

    def _cut(self, fs: SimulatedFileSystem, random: Random) -> SimulatedFileSystem:
        return random_cut(fs, random).of(fs)

    @invariant()
    def files_and_keys_are_as_in_the_model(self) -> None:
        strays = differences(users_files(tree(self._fs.disk.cached)), self._model)
        self._known.require(not strays, "P1", f"{strays} differ from the model")
        keys = list(self._receipts)
        for key in {*keys[:2], *keys[-2:]}:
            outcome, receipt = self._workspace.outcome(key), self._receipts[key][1]
            wanted = ("committed" if receipt else "not_committed", receipt)
            self._known.require((outcome.state, outcome.receipt) == wanted, "P7", f"{outcome}")

    @rule(wishes=_WISHES, keyed=st.booleans())
    def commit(self, wishes: Sequence[Wish], keyed: bool) -> None:
        edits, key = self._edits(wishes), self._key() if keyed else None
        known = self._commit(edits, key, None)
        known.require(known.told == "new", "P1", "a valid commit failed")
        self._settle(edits, key, known)

    @rule(count=st.integers(1, 30))
    def fill_the_journal(self, count: int) -> None:
        for _ in range(count):
            key = self._key().ljust(1000, "-")
            self._receipts[key] = [], self._workspace.begin().commit(key=key)

    @rule(wishes=_WISHES, keyed=st.booleans(), seed=_SEEDS)
    def crash(self, wishes: Sequence[Wish], keyed: bool, seed: int) -> None:
        edits, key, random = self._edits(wishes), self._key() if keyed else None, Random(seed)
        fs = self._crashed(edits, key, random)
        while random.random() < 0.4:
            moments = Moments(fs)
            Host(ROOT, state_dir=STATE_DIR, fs=stepped(fs, moments))
            fs = self._cut(random.choice([fs, *(each.fs for each in moments.for_kills)]), random)
        self._examiner(edits, key).examine(fs, self._known)
        self._boot(fs)
        self._settle(edits, key, self._known)
        if not key:
            self._secure_the_model()

    def _secure_the_model(self) -> None:
        """Nobody was told how an unkeyed commit ended, so a power cut may still decide it."""
        for path, file in self._model.items():
            if stat.S_ISDIR(file.mode):
                OtherProgram(self._fs).sync(path)

    @rule(wishes=_WISHES, keyed=st.booleans(), seed=_SEEDS)
    def fail(self, wishes: Sequence[Wish], keyed: bool, seed: int) -> None:
        edits, key, random = self._edits(wishes), self._key() if keyed else None, Random(seed)
        faults: list[Fault] = []

        def around(step: Step) -> Any:
            if not faults and random.random() < (0.06 if step.name in CHANGES else 0.015):
                kinds = [kind for kind in Fault.kinds_for(step) if kind != "for_good"]
                faults.append(Fault(random.choice(kinds), step.number))
            return faults[0](step) if faults else step.run()

        known = self._commit(edits, key, around)
        self._host.recover()
        self._settle(edits, key, known)

    @rule(seed=_SEEDS)
    def cut_the_power(self, seed: int) -> None:
        fs = self._cut(self._fs, Random(seed))
        strays = differences(users_files(tree(fs.disk.cached)), self._model)
        self._known.require(not strays, "P3", f"a power cut changed {strays}")
        self._boot(fs)

    @precondition(lambda self: any(receipt for _, receipt in self._receipts.values()))
    @rule(seed=_SEEDS)
    def retry(self, seed: int) -> None:
        committed = [key for key, (_, receipt) in self._receipts.items() if receipt]
        key = Random(seed).choice(committed)
        edits, receipt = self._receipts[key]
        self._known.require(self._workspace.apply(edits, key=key) == receipt, "P7", "a new receipt")
        tx = self._workspace.begin()
        tx.write("unheard-of", b"")
        code = self._refusal(lambda: tx.commit(key=key))
        self._known.require(code == "KeyReused", "P7", f"a reused key gave {code}")

    @rule(wishes=_WISHES, seed=_SEEDS)
    def race_another_host(self, wishes: Sequence[Wish], seed: int) -> None:
        edits, key, random = self._edits(wishes), self._key(), Random(seed)
        theirs = catalogue.write("rival", key.encode())
        codes: list[str | None] = []

        def rival() -> None:
            with Host(ROOT, state_dir=STATE_DIR, fs=self._fs, lock_timeout=0) as host:
                host.open(ROOT).apply([theirs])

        def around(step: Step) -> Any:
            if not codes and step.name in CHANGES and random.random() < 0.15:
                codes.append(self._refusal(rival))
            return step.run()

        known = self._commit(edits, key, around)
        known.require(known.told == "new", "P1", "a commit failed for a rival's sake")
        known.require(set(codes) <= {None, "WorkspaceBusy"}, "P1", f"the rival got {codes}")
        if codes == [None]:
            self._model = applied(self._model, ROOT, [theirs])
        self._settle(edits, key, known)

    @rule(wishes=_WISHES, seed=_SEEDS)
    def write_before_recovery(self, wishes: Sequence[Wish], seed: int) -> None:
        edits, key, random = self._edits(wishes), self._key(), Random(seed)
        fs = self._crashed(edits, key, random)
        for path in differences(*self._promises(edits).trees.values()):
            meddling = Meddling(random.choice(["append", "rename_over", "create"]), path)
            meddler = Meddler(fs.after_kill(), meddling)
            meddler.forget_the_original()
            if meddler.meddle():
                known = replace(self._known.then(str(meddling)), meddling=meddling)
                self._examiner(edits, key).examine(meddler.fs, known)

    @rule(wishes=_WISHES, name=_NAMES)
    def go_stale(self, wishes: Sequence[Wish], name: str) -> None:
        path, other = f"{ROOT}/{name}", OtherProgram(fs := self._fs.after_kill())
        if path not in self._model or not stat.S_ISREG(self._model[path].mode):
            return
        with Host(ROOT, state_dir=STATE_DIR, fs=fs) as host:
            tx = host.open(ROOT).begin()
            tx.read(name)
            stage(tx, self._edits(wishes))
            other.overwrite(path, MARK)
            before = users_files(tree(fs.disk.cached))
            code = self._refusal(tx.commit)
            unchanged = users_files(tree(fs.disk.cached)) == before
            self._known.require(code == "Conflict" and unchanged, "P5", f"it gave {code}")
            # Its own bytes again, at a new time.
            other.write(path, self._model[path].data)
            self._known.require(self._refusal(tx.commit) is None, "P5", "a touch was refused")

    @rule(name=st.sampled_from(["out/bystander", "../outside/g", ".git/config", "d.csproj"]))
    def overstep(self, name: str) -> None:
        OtherProgram(fs := self._fs.after_kill()).symlink(f"{ROOT}/out", "/outside")
        with Host(ROOT, state_dir=STATE_DIR, fs=fs) as host:
            before = tree(fs.disk.cached)
            code = self._refusal(lambda: host.open(ROOT).apply([catalogue.write(name)]))
        refused = code in ("OutsideAuthority", "ProtectedPath") and tree(fs.disk.cached) == before
        self._known.require(refused, "P6", f"writing {name!r} gave {code}")

    @rule(obstacle=st.sampled_from(["damaged", "newer", "copied", "protected", "overlapping"]))
    def obstruct_recovery(self, obstacle: Obstacle) -> None:
        fs, edits = self._fs.after_kill(), [catalogue.write("x/1"), catalogue.write("y")]
        OtherProgram(fs).make_folders(f"{ROOT}/x")
        moments = Moments(fs)
        catalogue.commit(stepped(fs, moments), edits, self._key())
        fs = next(each.fs for each in moments.for_kills if each.fs.find_path(f"{ROOT}/x/1"))
        other, root, protect = OtherProgram(fs), ROOT, []
        store = next(p for p in tree(fs.disk.cached) if "/slots/" in p).partition("/slots/")[0]
        if obstacle == "damaged":
            other.overwrite(f"{store}/journal", MARK, 600)
        elif obstacle == "newer":
            other.overwrite(f"{store}/journal", b"\x7f", len("txcommit journal"))
        elif obstacle == "copied":
            other.copy(ROOT, root := "/copy")
        elif obstacle == "protected":
            protect = ["y"]
        else:
            root = f"{ROOT}/x"

        def evidence() -> Tree:
            found = tree(fs.disk.cached).items()
            ours = (STATE_DIR, f"{ROOT}/x/.txcommit")
            return {p: file for p, file in found if p.startswith(store) or not p.startswith(ours)}

        before = evidence()
        with Host(root, state_dir=STATE_DIR, fs=fs, protect=protect, busy_timeout=0) as host:
            code = self._refusal(lambda: host.open(root).apply([catalogue.write("z")]))
            shown = host.server_status().recovery
        touched = differences(evidence(), before)
        self._known.require(not touched, "P8", f"{touched} changed despite a {obstacle} record")
        self._known.require(shown and str(code).startswith("Recovery"), "P8", f"it gave {code}")
        if obstacle == "copied":
            self._finish_the_copy(fs, shown[0].id)

    def _finish_the_copy(self, fs: SimulatedFileSystem, entry_id: str) -> None:
        for path in tree(fs.disk.cached):
            if "/slots/" not in path:
                OtherProgram(fs).sync(path)
        OtherProgram(fs).sync("/")
        with Host("/copy", state_dir=STATE_DIR, fs=fs) as host:
            host.resolve(entry_id, "finish")
        found = OtherProgram(fs.after_power_cut()).read("/copy/y")
        self._known.require(found == catalogue.write("y")["data"], "P3", f"y is {found!r}")

    @rule(wishes=_WISHES)
    def only_look(self, wishes: Sequence[Wish]) -> None:
        self._host.recover()
        before = tree(self._fs.disk.cached)
        with Host(ROOT, state_dir=STATE_DIR, fs=self._fs) as host:
            tx = host.open(ROOT).begin()
            stage(tx, self._edits(wishes))
            tx.preview()
            host.server_status(detail="full")
            host.open(ROOT).begin().commit()
        touched = differences(tree(self._fs.disk.cached), before)
        self._known.require(not touched, "P9", f"looking changed {touched}")

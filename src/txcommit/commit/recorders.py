"""The two ways in which a commit tells recovery what it is doing."""

import re
from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec import structs

from txcommit.commit.cleanup import secure_siblings
from txcommit.commit.preserved import Attic, label, unlabel
from txcommit.commit.step import Site, Step, encode_steps
from txcommit.disk.files import remove_tree
from txcommit.disk.fingerprint import observe
from txcommit.fs import FileSystem, Handle
from txcommit.journal.file import Journal
from txcommit.journal.frames import Kind
from txcommit.journal.records import Intent, Place, ReceiptRecord, Result

SOLO_PREFIX = "solo-"
_SOLO_NAME = re.compile(r"([0-9a-f]{16})_([-0-9a-z]*)_([-0-9a-z]*)_(.*)_(\.[a-z]{3})?", re.DOTALL)
_LABEL_BYTES = 100


class Witness(Protocol):
    """What lies outside the workspace and leads recovery to it."""

    def announce(self, journal_id: str) -> None:
        """Called before a commit leaves anything in the workspace."""

    def for_barrier(self) -> Iterator[Handle]:
        """What must be durable before a file is replaced, if it is not yet."""

    def barrier_passed(self) -> None: ...

    def journal_ids(self) -> set[str]:
        """The journals that this workspace is known to have had."""


class Recorder(Protocol):
    def before_filling(self, steps: Sequence[Step]) -> None: ...
    def before_barrier(self, steps: Sequence[Step]) -> None: ...
    def for_barrier(self) -> Iterator[Handle]: ...
    def after_barrier(self, steps: Sequence[Step], former: list[Step]) -> None:
        """Adds to `former` a copy of any step whose slot it renames."""

    def undoing(self) -> None: ...
    def end(self, result: Result) -> None: ...
    def tidied(self, steps: Sequence[Step]) -> None: ...


class JournalRecorder:
    def __init__(
        self, site: Site, journal: Journal, receipt: ReceiptRecord, witness: Witness
    ) -> None:
        self._site = site
        self._journal = journal
        self._receipt = receipt
        self._witness = witness

    def before_filling(self, steps: Sequence[Step]) -> None:
        siblings = [step for step in steps if step.place is Place.SIBLING]
        if siblings:
            self._journal.begin(Kind.CLAIM, Intent(self._receipt, encode_steps(siblings)))
            # Without this barrier a crash could leave a slot in the tree that no record names.
            self._site.fs.sync(self.for_barrier())
            self._barrier_passed()

    def before_barrier(self, steps: Sequence[Step]) -> None:
        self._journal.begin(Kind.INTENT, Intent(self._receipt, encode_steps(steps)))

    def for_barrier(self) -> Iterator[Handle]:
        yield from self._witness.for_barrier()
        yield from self._journal.for_barrier()

    def _barrier_passed(self) -> None:
        self._journal.barrier_passed()
        self._witness.barrier_passed()

    def after_barrier(self, steps: Sequence[Step], former: list[Step]) -> None:
        self._barrier_passed()
        self._journal.note_prepared()

    def undoing(self) -> None:
        self._journal.mark_undoing()

    def end(self, result: Result) -> None:
        self._journal.mark_end(result)

    def tidied(self, steps: Sequence[Step]) -> None:
        secure_siblings(self._site, steps)
        if not self._site.attic.in_doubt:
            self._journal.note_clean()


class SoloRecorder:
    """For one step and no key: the rename is the commit, so there is nothing to roll back.

    All that recovery needs is to tell the two known contents from a racing writer's, and the
    slot's own name says that, at no flush: `<prefix><commit>_<old>_<new>_<path>_`. Until it is
    durable the slot is `<prefix><commit>`, and whatever it holds is ours.
    """

    def __init__(self, site: Site, prefix: str) -> None:
        self._site = site
        self._prefix = prefix

    def before_filling(self, steps: Sequence[Step]) -> None:
        (step,) = steps
        step.slot = self._prefix + step.commit_id

    def before_barrier(self, steps: Sequence[Step]) -> None:
        pass

    def for_barrier(self) -> Iterator[Handle]:
        return iter(())

    def after_barrier(self, steps: Sequence[Step], former: list[Step]) -> None:
        for step in steps:
            name = f"{step.slot}_{step.old}_{step.new}_{label(step.path, _LABEL_BYTES)}_"
            draft = structs.replace(step)
            draft.slot, draft.leftovers = step.slot, ("",)
            former.append(draft)
            step.slot = name
            if step.new:
                slots = self._site.slot_folder(step)
                self._site.fs.replace(slots, draft.slot, slots, name)
            former.pop()

    def undoing(self) -> None:
        pass

    def end(self, result: Result) -> None:
        pass

    def tidied(self, steps: Sequence[Step]) -> None:
        pass


def sweep_solo(
    fs: FileSystem, folder: Handle, folder_path: str, name: str, prefix: str, attic: Attic
) -> str | None:
    """Clear what a dead one-step commit left. Returns its id if it is seen to have landed."""
    match = _SOLO_NAME.fullmatch(name, len(prefix))
    if match is None:
        remove_tree(fs, folder, name)
        return None
    commit_id, old, new, path, _ = match.groups()
    seen = observe(fs, folder, name, writers=True)
    if seen.stat is None:
        return None
    if seen.fingerprint in (old, new) and not seen.busy:
        remove_tree(fs, folder, name)
    else:
        attic.keep(folder, folder_path, name, commit_id, unlabel(path))
    return commit_id if seen.fingerprint == old else None

"""A host's view of everything unfinished: it recovers what it may, and reports the rest."""

import os
import threading
from contextlib import suppress
from functools import partial

from txcommit.commit.engine import Engine, Waits
from txcommit.commit.preserved import Attic
from txcommit.commit.recovery import outcome as inquiry
from txcommit.commit.recovery.resolve import no_such_entry, resolve
from txcommit.commit.store import CONTROL, PRESERVED, Control
from txcommit.disk.files import Closing
from txcommit.errors import InvalidEdit, RecoveryOutsideAuthority, TxCommitError
from txcommit.fs import FileSystem
from txcommit.history.store import History
from txcommit.host.owners import OWNERS, Found, Owner, find_owners, remove_dead, workspace_id
from txcommit.host.policy import Policy, WorkspaceRules
from txcommit.host.save_folder import SaveFolder, interrupted_saves
from txcommit.journal.ledger import Ledger
from txcommit.models import HistoryLimits, LiveHost, RecoveryEntry, Resolution
from txcommit.staging.paths import check_recorded

HISTORY = "history"
# A commit that holds the lock for longer is alive, and there is nothing to recover.
_RECOVERY_WAIT_S = 2.0


def _root_of(found: Found) -> str | None:
    return None if found.record is None else os.fsdecode(found.record.root)


class Supervisor:
    def __init__(
        self, fs: FileSystem, policy: Policy, history: HistoryLimits | None, waits: Waits
    ) -> None:
        self._fs = fs
        self._policy = policy
        self._history = history
        self._waits = waits
        self._state = policy.state_dir
        self.host_id = fs.token()
        self._mutex = threading.Lock()
        self._engines: dict[str, Engine] = {}
        self._owners: dict[str, Owner] = {}

    def engine(self, root: str) -> Engine:
        """For a resolved folder inside the authority."""
        with self._mutex:
            if root not in self._engines:
                fs, control = self._fs, f"{root.rstrip('/')}/{CONTROL}"
                owner = self._owners[root] = Owner(fs, self._state, self.host_id, root)
                self._engines[root] = Engine(
                    fs,
                    root,
                    control,
                    f"{control}/{PRESERVED}",
                    guard=partial(self._guard, WorkspaceRules(self._policy, root)),
                    witness=owner,
                    history=History(
                        fs, f"{self._state}/{HISTORY}/{workspace_id(root)}", self._history
                    ),
                    waits=self._waits,
                )
            return self._engines[root]

    def _guard(self, rules: WorkspaceRules, path: str) -> None:
        check_recorded(self._fs, path)
        rules.check_unprotected(path)

    def _covers(self, root: str) -> bool:
        """A record's path is input like any other: it may climb, or have become a link."""
        return self._policy.covers(root) and self._fs.resolve(root) == root

    def known_roots(self, owners: list[Found]) -> list[str]:
        dead = (root for each in owners if not each.alive and (root := _root_of(each)))
        found = dict.fromkeys([*self._policy.roots, *list(self._engines)])
        return list(found | dict.fromkeys(filter(self._covers, dead)))

    def recover_one(self, root: str) -> None:
        """What cannot be recovered shows in status, and blocks commits there alone."""
        if not self._policy.read_only:
            with suppress(OSError, TxCommitError):
                self.engine(root).recover(min(self._waits.lock_s, _RECOVERY_WAIT_S))

    def recover_all(self) -> None:
        if self._policy.read_only:
            return
        owners = find_owners(self._fs, self._state)
        for root in self.known_roots(owners):
            self.recover_one(root)
        for each in owners:
            if not each.alive and self._has_served(each):
                with suppress(OSError):
                    remove_dead(self._fs, self._state, each.name)
        self.recover_saves()

    def recover_saves(self) -> None:
        """Before a commit too, or a later recovery would restore an overwritten file over it."""
        for root in filter(self._covers, interrupted_saves(self._fs, self._state)):
            with suppress(OSError, TxCommitError):
                self._save_folder(root).recover()

    def _save_folder(self, root: str) -> SaveFolder:
        return SaveFolder(self._fs, self._state, root, self._waits)

    def _has_served(self, found: Found) -> bool:
        root = _root_of(found)
        if found.record is None or root is None:
            return found.torn
        return self._covers(root) and self._is_settled(root, found.record.journal_id)

    def _peek(self, root: str) -> tuple[Ledger | None, bool]:
        """Its journal, and whether anything there is unfinished. Takes no lock."""
        try:
            with Control(self._fs, f"{root.rstrip('/')}/{CONTROL}") as control:
                ledger = control.read_ledger()
                dirty = ledger is not None and not ledger.clean
                return ledger, dirty or bool(control.slot_names())
        except FileNotFoundError:
            return None, False
        except (OSError, TxCommitError):
            return None, True

    def _is_settled(self, root: str, journal_id: str) -> bool:
        ledger, unfinished = self._peek(root)
        if unfinished or not _descends_from(ledger, journal_id):
            return False
        try:
            return not inquiry.preserved_entries(self.engine(root).attic(), root)
        except OSError:
            return False

    def release(self) -> None:
        """Give up this host's owner records, leaving those that recovery still needs."""
        for root, owner in list(self._owners.items()):
            journal_id = owner.journal_id
            needed = journal_id is not None and not self._is_settled(root, journal_id)
            with suppress(OSError):
                owner.release(keep=needed and self._exists(root))

    def _exists(self, root: str) -> bool:
        try:
            self._fs.close(self._fs.open_path(root))
        except FileNotFoundError:
            return False
        except OSError:
            pass
        return True

    def _state_attic(self) -> Attic:
        return Attic(self._fs, f"{self._state}/{PRESERVED}", in_state_dir=True)

    def attics(self, owners: list[Found]) -> list[tuple[Attic, str | None]]:
        found: list[tuple[Attic, str | None]] = [
            (self.engine(root).attic(), root) for root in self.known_roots(owners)
        ]
        return [*found, (self._state_attic(), None)]

    def entries(self, owners: list[Found]) -> list[RecoveryEntry]:
        found = []
        roots = self.known_roots(owners)
        for root in roots:
            found += inquiry.unfinished(self.engine(root), root)
        for attic, where in self.attics(owners):
            with suppress(OSError):  # Then the journal beside it is reported as unreadable.
                found += inquiry.preserved_entries(attic, where)
        reported = set()
        for each in owners:
            entry = None if each.alive else self._owner_entry(each, roots)
            if entry is not None and (each.workspace_id, entry.state) not in reported:
                reported.add((each.workspace_id, entry.state))
                found.append(entry)
        for root in interrupted_saves(self._fs, self._state):
            left = (
                inquiry.unfinished(self._save_folder(root).engine, root)
                if self._covers(root)
                else []
            )
            found += left
        return found

    def _owner_entry(self, found: Found, roots: list[str]) -> RecoveryEntry | None:
        root = _root_of(found)
        if found.problem is not None and not found.torn:
            known = next((each for each in roots if workspace_id(each) == found.workspace_id), None)
            return inquiry.entry_for_error(found.entry_id, known, found.problem)
        if found.record is None or root is None:
            return None
        ledger, unfinished = self._peek(root)
        if root not in roots:
            return inquiry.entry(found.entry_id, "outside_authority", None) if unfinished else None
        if not unfinished and not _descends_from(ledger, found.record.journal_id):
            return inquiry.entry(found.entry_id, "journal_missing", root)
        return None

    def live_hosts(self, owners: list[Found]) -> tuple[LiveHost, ...]:
        hosts: dict[tuple[str, int], list[str]] = {}
        for each in owners:
            if each.alive and each.record and each.record.host_id != self.host_id:
                root = os.fsdecode(each.record.root)
                visible = hosts.setdefault((each.record.host_id, each.record.pid), [])
                visible += [root] if self._policy.covers(root) else []
        return tuple(LiveHost(*key, tuple(roots)) for key, roots in hosts.items())

    def resolve(self, entry_id: str, how: Resolution, only_in: str | None) -> tuple[str, ...]:
        self._policy.check_may_write()
        if how not in ("restore", "finish", "keep"):
            raise InvalidEdit(f"Resolve with 'restore', 'finish' or 'keep', not {how!r}.")
        owners = find_owners(self._fs, self._state)
        entry = next((each for each in self.entries(owners) if each.id == entry_id), None)
        if entry is None or (only_in is not None and entry.workspace not in (only_in, None)):
            raise no_such_entry(entry_id)
        owner = next((each for each in owners if each.entry_id == entry_id), None)
        if how != "keep" and (owner is not None or entry.state == "preserved"):
            raise InvalidEdit(f"The entry {entry_id!r} can only be resolved with 'keep'.")
        if owner is not None:
            return self._retire_owner(owner, owners, entry)
        root = entry.workspace
        saves = root is None or (
            root in interrupted_saves(self._fs, self._state)
            and entry in inquiry.unfinished(self._save_folder(root).engine, root)
        )
        engine = self._save_folder(root or self._state).engine if saves else self.engine(root or "")
        kept = tuple(resolve(engine, entry_id, how))
        self.recover_all()
        return kept

    def _retire_owner(
        self, owner: Found, owners: list[Found], entry: RecoveryEntry
    ) -> tuple[str, ...]:
        if entry.state == "outside_authority":
            raise RecoveryOutsideAuthority(
                "That entry lies outside this host's roots. Start a host that covers it."
            )
        attic, token = self._state_attic(), self._fs.token()
        path = f"{self._state}/{OWNERS}"
        with Closing(self._fs, self._fs.open_path(path)) as folder:
            for each in owners:
                alike = (each.workspace_id, each.record is None) == (
                    owner.workspace_id,
                    owner.record is None,
                )
                if alike and not each.alive:
                    attic.keep(folder, path, each.name, token, f"{OWNERS}/{each.name}")
        attic.acknowledge(token)
        return tuple(attic.kept)


def _descends_from(ledger: Ledger | None, journal_id: str) -> bool:
    """Whether this is that journal, or one that knows that it follows a lost one."""
    checkpoint = ledger.checkpoint if ledger else None
    return bool(checkpoint and (checkpoint.journal_id == journal_id or checkpoint.evidence_lost))

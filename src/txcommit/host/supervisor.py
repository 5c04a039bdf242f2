"""A host's view of everything unfinished: it recovers what it may, and reports the rest."""

from collections import deque
from contextlib import suppress
from functools import partial
from typing import Literal

from txcommit.commit.config import EngineConfig
from txcommit.commit.engine import Engine
from txcommit.commit.location import path_id, peek
from txcommit.commit.mark import PROJECTS, STORE
from txcommit.commit.preparation import Conditions
from txcommit.commit.preserved import Displaced, Preserved
from txcommit.commit.project import Project
from txcommit.commit.recovery import report
from txcommit.commit.recovery.recover import is_at_rest, recover
from txcommit.commit.recovery.resolve import acknowledge, no_such_entry, resolve
from txcommit.commit.register import Registry
from txcommit.commit.store import PRESERVED
from txcommit.disk.lock import Locked
from txcommit.errors import InvalidEdit, RecoveryOutsideAuthority, TxCommitError
from txcommit.fs import FileSystem
from txcommit.host.collect import collect
from txcommit.host.owners import Found, Owner, OwnerRecord, Presence, find_owners, remove_dead
from txcommit.host.policy import Policy, WorkspaceRules
from txcommit.host.save_folder import SaveFolder, recover_folder
from txcommit.host.save_slots import sweep_slots
from txcommit.host.save_store import interrupted_saves
from txcommit.host.state import log_recovery
from txcommit.models import HistoryLimits, LiveHost, Recovered, RecoveryEntry, Resolution
from txcommit.staging.paths import check_recorded

# A commit that holds the lock for longer is alive, and there is nothing to recover.
_RECOVERY_WAIT_S = 2.0
_RECOVERIES_REMEMBERED = 100

Standing = Literal["served", "unfinished", "missing", "elsewhere"]
"""Of an owner record. `elsewhere`: its project is unfinished, and no longer at that path."""


class Supervisor:
    def __init__(
        self,
        fs: FileSystem,
        policy: Policy,
        history: HistoryLimits | None,
        lock_s: float,
        busy_s: float,
    ) -> None:
        self._fs = fs
        self._policy = policy
        self._history = history
        self._lock_s = lock_s
        self._busy_s = busy_s
        self._state = policy.state_dir
        self.presence = Presence(fs, self._state)
        self.recovered: deque[Recovered] = deque(maxlen=_RECOVERIES_REMEMBERED)
        self._engines: dict[str, Engine] = {}
        self._owners: dict[str, Owner] = {}

    def engine(self, root: str) -> Engine:
        """For a resolved folder inside the authority."""
        if root not in self._engines:
            # With no mutex, which a fork could leave held. Of two threads, the first one's stays.
            owner = self._owners.setdefault(root, Owner(self.presence, root))
            self._engines.setdefault(
                root, Engine(self._config(root, owner), Conditions(self._busy_s))
            )
        return self._engines[root]

    def _config(self, root: str, owner: Owner) -> EngineConfig:
        fs, state = self._fs, self._state
        locator = Registry(
            Project(fs, root, state, self._history), partial(collect, fs, state, at_once=False)
        )
        guard = partial(self._guard, root)
        return EngineConfig(fs, root, state, locator, owner, guard, self._report, self._lock_s)

    def _guard(self, root: str, path: str) -> None:
        check_recorded(self._fs, path)
        WorkspaceRules(self._policy, root).check_unprotected(path)

    def _report(self, recovered: Recovered) -> None:
        self.recovered.append(recovered)
        log_recovery(recovered)

    def _covers(self, root: str) -> bool:
        """A record's path is input like any other: it may climb, or have become a link."""
        return self._policy.covers(root) and self._fs.resolve(root) == root

    def owners(self) -> list[Found]:
        # A state directory that this user cannot enter holds nothing of theirs.
        with suppress(PermissionError):
            return find_owners(self._fs, self._state)
        return []

    def known_roots(self, owners: list[Found]) -> list[str]:
        dead = (root for each in owners if not each.alive and (root := each.root))
        found = dict.fromkeys([*self._policy.roots, *list(self._engines)])
        return list(found | dict.fromkeys(filter(self._covers, dead)))

    def recover_one(self, root: str) -> None:
        """What cannot be recovered shows in status, and blocks commits there alone."""
        if not self._policy.read_only:
            with suppress(OSError, TxCommitError):
                recover(self.engine(root).config, min(self._lock_s, _RECOVERY_WAIT_S))

    def recover_all(self) -> None:
        if self._policy.read_only:
            return
        owners = self.owners()
        for root in self.known_roots(owners):
            self.recover_one(root)
        served = [each.name for each in owners if not each.alive and self._has_served(each)]
        remove_dead(self._fs, self._state, served)
        self.recover_saves()
        with suppress(OSError):
            sweep_slots(self._fs, self._state)

    def _saves(self) -> list[str]:
        with suppress(PermissionError):
            return list(filter(self._covers, interrupted_saves(self._fs, self._state)))
        return []

    def recover_saves(self) -> None:
        """Before a commit too, or a later recovery would restore an overwritten file over it."""
        for root in self._saves():
            with suppress(OSError, TxCommitError):
                recover_folder(self._fs, self._state, root, 0)

    def _has_served(self, found: Found) -> bool:
        if found.record is None or found.root is None:
            return found.torn
        return self._covers(found.root) and self._standing(found.root, found.record) == "served"

    def _standing(self, root: str, record: OwnerRecord) -> Standing:
        """Takes no lock, and so may look outside the authority."""
        fs = self._fs
        engine = self._engines.get(root)
        config = engine.config if engine else self._config(root, Owner(self.presence, root))
        try:
            location = config.locate()
            if record.project in (None, location.id):
                if not is_at_rest(config, location):
                    return "unfinished"
                if report.preserved_entries(config.preserved(location), root):
                    return "elsewhere"
                # With a project's id, its keys and its spare stand in for a journal that is gone.
                first = (
                    ledger.checkpoint
                    if (ledger := peek(fs, location.store, config.known))
                    else None
                )
                follows = first and (first.journal_id == record.journal_id or first.evidence_lost)
                return "served" if follows or (record.project and location.exposed) else "missing"
        except (FileNotFoundError, NotADirectoryError):
            location = None
        except (OSError, TxCommitError):
            return "unfinished"
        with suppress(OSError):
            ledger = peek(fs, f"{self._state}/{PROJECTS}/{record.project}/{STORE}")
            if ledger is None or ledger.clean:
                return "served"
            return "missing" if location is None else "elsewhere"
        return "unfinished"

    def release(self) -> None:
        """Give up this host's owner records, leaving those that recovery still needs."""
        for root, owner in list(self._owners.items()):
            if (record := owner.record) is not None:
                needed = owner.announced > 0 and self._standing(root, record) != "served"
                owner.release(keep=needed and self._fs.exists(root))
        self.presence.end()

    def _preserved_in_state(self) -> Preserved:
        return Preserved(self._fs, f"{self._state}/{PRESERVED}")

    def all_preserved(self, owners: list[Found]) -> list[tuple[Preserved, str | None]]:
        found: list[tuple[Preserved, str | None]] = []
        for root in self.known_roots(owners):
            config = self.engine(root).config
            with suppress(OSError, TxCommitError):
                found.append((config.preserved(config.locate()), root))
        return [*found, (self._preserved_in_state(), None)]

    def _configs(self, owners: list[Found]) -> list[EngineConfig]:
        found = [self.engine(root).config for root in self.known_roots(owners)]
        saves = (SaveFolder(self._fs, self._state, root) for root in self._saves())
        return [*found, *(config for folder in saves for config in folder.configs())]

    def entries(self, owners: list[Found]) -> list[RecoveryEntry]:
        found = [entry for config in self._configs(owners) for entry in report.unfinished(config)]
        for preserved, where in self.all_preserved(owners):
            with suppress(OSError):  # Then the journal beside it is reported as unreadable.
                found += report.preserved_entries(preserved, where)
        roots, reported = self.known_roots(owners), set()
        for each in owners:
            entry = None if each.alive else self._owner_entry(each, roots)
            if entry is not None and (each.workspace_id, entry.state) not in reported:
                reported.add((each.workspace_id, entry.state))
                found.append(entry)
        return found

    def _owner_entry(self, found: Found, roots: list[str]) -> RecoveryEntry | None:
        if found.problem is not None and not found.torn:
            known = next((each for each in roots if path_id(each) == found.workspace_id), None)
            return report.entry_for_error(found.entry_id, known, found.problem)
        if found.record is None or found.root is None:
            return None
        standing = self._standing(found.root, found.record)
        if found.root not in roots and standing == "unfinished":
            return report.entry(found.entry_id, "outside_authority", None)
        if found.root in roots and standing == "missing":
            return report.entry(found.entry_id, "journal_missing", found.root)
        return None

    def live_hosts(self, owners: list[Found]) -> tuple[LiveHost, ...]:
        hosts: dict[tuple[str, int], list[str]] = {}
        for each in owners:
            if each.alive and each.record and each.record.host_id != self.presence.host_id:
                visible = hosts.setdefault((each.record.host_id, each.record.pid), [])
                visible += [each.root] if each.root and self._policy.covers(each.root) else []
        return tuple(LiveHost(*key, tuple(roots)) for key, roots in hosts.items())

    def resolve(self, entry_id: str, how: Resolution, only_in: str | None) -> tuple[str, ...]:
        self._policy.check_may_write()
        if how not in ("restore", "finish", "keep"):
            raise InvalidEdit(f"Resolve with 'restore', 'finish' or 'keep', not {how!r}.")
        owners = self.owners()
        entry = next((each for each in self.entries(owners) if each.id == entry_id), None)
        if entry is None or (only_in is not None and entry.workspace not in (only_in, None)):
            raise no_such_entry(entry_id)
        owner = next((each for each in owners if each.entry_id == entry_id), None)
        if how != "keep" and (owner is not None or entry.state == "preserved"):
            raise InvalidEdit(f"The entry {entry_id!r} can only be resolved with 'keep'.")
        if owner is not None:
            return self._retire_owner(owner, owners, entry)
        if entry.state == "preserved":
            places = {where: preserved for preserved, where in self.all_preserved(owners)}
            kept = acknowledge(places[entry.workspace], entry_id)
        else:
            kept = self._resolve_in_journal(entry, how, owners)
        self.recover_all()
        return tuple(kept)

    def _resolve_in_journal(
        self, entry: RecoveryEntry, how: Resolution, owners: list[Found]
    ) -> list[str]:
        here = [each for each in self._configs(owners) if each.root == entry.workspace]
        config = next((each for each in here[1:] if entry in report.unfinished(each)), here[0])
        with Locked(self._fs, config.root, self._lock_s) as locked:
            return resolve(config, locked, entry.id, how)

    def _retire_owner(
        self, owner: Found, owners: list[Found], entry: RecoveryEntry
    ) -> tuple[str, ...]:
        if entry.state == "outside_authority":
            raise RecoveryOutsideAuthority(
                "That entry lies outside this host's roots. Start a host that covers it."
            )
        preserved, token = self._preserved_in_state(), self._fs.token()
        alike = [
            Displaced(self.presence.path, each.name, f"owners/{each.name}")
            for each in owners
            if each.workspace_id == owner.workspace_id and not each.alive
            if (each.record is None) == (owner.record is None)
        ]
        preserved.keep(token, alike)
        preserved.acknowledge(token)
        return tuple(preserved.kept)

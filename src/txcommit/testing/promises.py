"""The promises, as checks on what a simulated disk holds and on what the caller was told."""

import re
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from txcommit.testing.machine import fold
from txcommit.testing.meddling import (
    DECOY,
    MARK,
    SECOND_MARK,
    TAKE_THE_NAME,
    THEIR_MODE,
    Meddling,
    is_marked,
)
from txcommit.testing.model import under
from txcommit.testing.outside import File, Tree
from txcommit.testing.scenario import STATE_DIR, Scenario

Side = Literal["old", "new"]
_OURS = "/.txcommit"
_LITTER = re.compile(r"/\.txcommit-|/slots/|/save-slots/\d+/|/spare$")


class Violation(AssertionError):
    """A promise was broken. The message names it, and tells what led there."""

    def __init__(self, promise: str, what: str, story: Iterable[str] = ()) -> None:
        super().__init__("\n  ".join([f"{promise}: {what}", *story]))
        self.promise = promise


@dataclass(frozen=True)
class Known:
    """What has happened to a machine, and what has been said about it."""

    story: tuple[str, ...] = ()
    told: Side | None = None
    """The side that a return, an error's `outcome` or a key's outcome has vouched for."""
    named: frozenset[str] = frozenset()
    """Where somebody was told that bytes are set aside."""
    meddling: Meddling | None = None
    must_stay: bool = False
    """The other program's bytes were there to be seen, so setting them aside will not do."""
    twice: bool = False
    """The other program has also appended to a second path."""
    failed: bool = False
    """A fault has struck beside the other program's write."""
    kept: bool = False
    """Somebody has chosen to keep the files as they are, mixed or not."""
    cleaned: bool = False
    """All that txcommit kept in the workspace was deleted after the crash."""
    unresolved: bool = False
    """Recovery has left a conflict for a person."""

    def then(self, event: str) -> "Known":
        return replace(self, story=(*self.story, event))

    def require(self, holds: object, promise: str, what: str) -> None:
        if not holds:
            raise Violation(promise, what, self.story)


def users_files(everything: Tree) -> Tree:
    """All but the state directory, `.txcommit` and the slots that lie beside their paths."""
    return {
        path: file
        for path, file in everything.items()
        if _OURS not in path and "/.git/txcommit" not in path and not path.startswith(STATE_DIR)
    }


def differences(found: Tree, wanted: Tree) -> list[str]:
    return sorted(path for path in {*found, *wanted} if found.get(path) != wanted.get(path))


class Promises:
    def __init__(self, scenario: Scenario, old: Tree, new: Tree, shaky: Collection[str]) -> None:
        """`shaky` are the old paths that were never synced, and so can hold anything."""
        self._scenario = scenario
        self._shaky = shaky
        self.trees: dict[Side, Tree] = {"old": old, "new": new}
        # A torn file, a torn copy or an unreadable file cannot be told from somebody's work.
        self.may_set_its_own_aside = bool(
            scenario.in_place
            or scenario.unsynced
            or {"exchange", "hard_links"} <= scenario.platform.lacks
            or any(not file.mode & stat.S_IRUSR for file in new.values())
        )

    def _is_theirs(self, path: str, found: Tree, side: Side, known: Known) -> bool:
        if known.meddling is None:
            return False
        file, wanted = found.get(path), self.trees[side].get(path)
        if file is None:
            return known.meddling == ("remove", path)
        if MARK in file.data or SECOND_MARK in file.data:
            return True
        if path in self._scenario.in_place and self._lost_its_name(known):
            if path != known.meddling.path:
                # Neither recovery nor a rollback can reach the file's other names.
                return not known.told or (known.told == "old" and known.failed)
            # `resolve` writes into their file, which has its own owner and mode.
            return wanted is not None and file.data == wanted.data
        return wanted is not None and file == wanted._replace(mode=stat.S_IFREG | THEIR_MODE)

    def _lost_its_name(self, known: Known) -> bool:
        """Another program has taken the name from a file that is written in place."""
        kind, path = known.meddling or ("", "")
        return kind in ("remove", *TAKE_THE_NAME) and path in self._scenario.in_place

    def _strays(self, found: Tree, side: Side, known: Known) -> list[str]:
        if found == self.trees[side]:
            return []
        return [
            path
            for path in differences(found, self.trees[side])
            if not self._is_theirs(path, found, side, known)
            and not (side == "old" and path in self._shaky)
        ]

    def sides(self, found: Tree, known: Known) -> list[Side]:
        return [side for side in self.trees if not self._strays(found, side, known)]

    def require_side(self, found: Tree, side: Side, known: Known, promise: str, why: str) -> None:
        for path in self._strays(found, side, known):
            wanted = self.trees[side].get(path)
            what = f"{why}, yet {path!r} is {found.get(path)} and not {wanted}"
            raise Violation(promise, what, known.story)

    def check_any_instant(self, everything: Tree, known: Known) -> None:
        """What must hold with no recovery at all."""
        found = users_files(everything)
        if is_redirected(known):
            decoy = [path for path in everything if path.startswith(DECOY + "/")]
            known.require(not decoy, "P6", f"a link was followed out of the roots to {decoy}")
            return
        for holders in _holders(everything, known):
            known.require(holders, "P4", "the other program's bytes are nowhere on the disk")
        if known.told:
            why = f"the caller was told that the files are {known.told}"
            self.require_side(found, known.told, known, "P3" if known.told == "new" else "P1", why)
            return
        for path in set(self._strays(found, "old", known)) & {*self._strays(found, "new", known)}:
            if not self._may_be_in_between(path, found.get(path), known):
                raise Violation("P2", f"{path!r} is {found.get(path)}", known.story)

    def _may_be_in_between(self, path: str, file: File | None, known: Known) -> bool:
        platform = self._scenario.platform
        if file is not None:
            # A file's new content can arrive before its folder's new spelling.
            respelled = platform.folds_names and any(
                (fold(each), wanted) == (fold(path), file)
                for tree in self.trees.values()
                for each, wanted in tree.items()
            )
            return respelled or path in self._scenario.in_place
        if known.meddling and known.meddling.kind == "create" and under(path, known.meddling.path):
            return True  # A folder that is not the one we made is moved away whole.
        # Without an exchange, ReplaceFileW and a change of kind each take two renames.
        kinds = {stat.S_IFMT(tree[path].mode) for tree in self.trees.values()}
        two_renames = "exchange" in platform.lacks or platform.overlay
        return two_renames and (platform.windows or stat.S_IFDIR in kinds)

    def check_settled(self, everything: Tree, known: Known) -> list[Side]:
        """What must hold once a commit or its recovery has ended. Returns the sides that fit."""
        self.check_any_instant(everything, known)
        if is_redirected(known):
            return ["old", "new"]
        found = users_files(everything)
        self.check_nothing_lost(everything, known)
        sides = self.sides(found, known)
        if not sides and not known.kept:
            strays = {side: self._strays(found, side, known) for side in self.trees}
            what = f"{strays['old']} are not old, and {strays['new']} are not new"
            raise Violation("P1", what, known.story)
        return sides

    def check_nothing_lost(self, everything: Tree, known: Known) -> None:
        if known.meddling and self._lost_its_name(known):
            whole = {tree[known.meddling.path].data for tree in self.trees.values()}
            names = [everything[path] for path in self._scenario.in_place if path in everything]
            torn = any(file.data not in whole and MARK not in file.data for file in names)
            saved = any(file.data in whole for file in everything.values())
            known.require(saved or not torn, "P2", "a file is torn, and its old bytes are gone")
        for holders in _holders(everything, known):
            known.require(
                users_files(holders) or any(_is_named(path, known) for path in holders),
                "P4",
                f"the other program's bytes are in {list(holders)}, which nothing names",
            )
        if known.must_stay:
            stayed = any(map(is_marked, users_files(everything).values()))
            removed = known.meddling and known.meddling.kind == "remove"
            known.require(
                stayed or removed, "P4", "the other program's bytes did not stay in their file"
            )
        if known.told and known.meddling and known.meddling.kind == "rewrite":
            file = everything.get(path := known.meddling.path)
            mixed = file and MARK in file.data and file.data != MARK
            known.require(not mixed, "P2", f"{path!r} holds a mixture: {file}")

    def check_rolled_back_is_kept(self, before: Tree, after: Tree, known: Known) -> None:
        """Somebody may have come to rely on the half that landed."""
        held = {file.data for file in after.values()}
        for path, file in users_files(before).items():
            if file == self.trees["new"].get(path) and path not in self._scenario.in_place:
                known.require(
                    file.data in held, "P4", f"recovery removed the only copy of {path!r}"
                )

    def check_tidy(self, everything: Tree, known: Known) -> None:
        litter = [
            path
            for path in everything
            if _LITTER.search(path) and not any(under(named, path) for named in known.named)
            if not _is_named(path, known) and not (known.named and f"{_OURS}-save" in path)
        ]
        known.require(not litter or is_redirected(known), "tidy", f"{litter} were left behind")
        control = self._scenario.workspace + _OURS
        if f"{control}/journal" in everything:
            ignore = everything.get(f"{control}/.gitignore")
            known.require(ignore and ignore.data == b"*\n", "tidy", "git would see the journal")


def _holders(everything: Tree, known: Known) -> Iterator[Tree]:
    """For each write of the other program's, the files that hold it."""
    if known.meddling and known.meddling.kind not in ("remove", "redirect"):
        yield {path: file for path, file in everything.items() if is_marked(file)}
    if known.twice:
        yield {path: file for path, file in everything.items() if SECOND_MARK in file.data}


def is_redirected(known: Known) -> bool:
    return known.meddling is not None and known.meddling.kind == "redirect"


def _is_named(path: str, known: Known) -> bool:
    return any(under(path, named) for named in known.named)

"""Recovery's decision, as pure functions of what is on disk."""

import enum
from collections.abc import Sequence
from typing import Literal, NamedTuple

AtPath = Literal["old", "new", "missing", "other"]
Action = Literal["create", "replace", "drain", "overwrite", "respell"]
"""`replace` includes deletion, which replaces something with nothing."""


class Facts(NamedTuple):
    action: Action
    at_path: AtPath
    """Nothing is `old` for a creation and `new` for a deletion."""
    waiting: bool
    """What we wrote is in its slot."""
    displaced: Literal["none", "intact", "foreign"]
    """What came out of the path; for an overwrite, the backup; for a drain, what is in its way."""
    captured: bool
    """A rollback has already taken something away from the path."""
    stamped: bool
    """What is at the path bears the stamp of what we wrote, or may be the file we wrote into."""


class Position(NamedTuple):
    begun: bool
    can_finish: bool
    """The step is complete, and displaced nobody's work."""
    can_undo: bool
    """Undoing it overwrites nobody's later change."""
    touched: bool = False
    """It has not landed, and somebody has changed its path, perhaps to go with those that have."""


WAITING = Position(begun=False, can_finish=False, can_undo=True)
LANDED = Position(begun=True, can_finish=True, can_undo=True)
TORN = Position(begun=True, can_finish=False, can_undo=True)


class Verdict(enum.Enum):
    FINISH = enum.auto()
    ROLL_BACK = enum.auto()
    ASK = enum.auto()


def lacks_original(facts: Facts) -> bool:
    """The path is new with no way back: its slots were deleted, or somebody did our deletion.

    A rollback of the other steps could then remove the last copy of a file that was being moved.
    """
    replaced = facts.action == "replace" and facts.at_path == "new"
    return replaced and facts.displaced == "none" and not facts.waiting


def has_lost_its_name(facts: Facts) -> bool:
    """Of a file that is written in place: at the path is nothing, or somebody else's work."""
    return facts.at_path == "missing" or (facts.at_path == "other" and not facts.stamped)


def position(facts: Facts, prepared: bool) -> Position:
    """`prepared`: the first barrier is known to have passed, so every slot was complete."""
    at_path = facts.at_path
    match facts.action:
        case "create":
            if facts.waiting or facts.captured:
                return WAITING._replace(touched=at_path != "old")
            # The slot is gone: it landed, or else it never reached the disk.
            if prepared or (at_path == "new" and facts.stamped):
                # With nothing at the path, it may be the slot that somebody deleted.
                return Position(True, can_finish=at_path != "old", can_undo=at_path != "other")
            return WAITING if at_path == "old" else Position(True, False, can_undo=False)
        case "replace":
            if lacks_original(facts):
                return Position(facts.stamped, can_finish=False, can_undo=False)
            if facts.displaced == "none":
                return WAITING._replace(touched=at_path != "old")
            halfway = facts.waiting or facts.captured
            # A slot that was torn before the first barrier can equal the old file by chance.
            # With nothing at the path, an exchange may have been a plain rename.
            sure = (prepared or at_path != "old") and at_path != "missing"
            return Position(
                True,
                can_finish=sure and not halfway and facts.displaced == "intact",
                can_undo=at_path in ("old", "new") or (halfway and at_path == "missing"),
            )
        case "drain":
            return TORN._replace(can_undo=facts.displaced == "none")
        case "overwrite":
            if facts.displaced != "intact" or at_path == "old":
                return WAITING._replace(touched=at_path != "old")
            # Nothing shows who wrote into the file, so an overwrite is never finished.
            return Position(True, False, can_undo=facts.stamped or at_path != "other")
        case "respell":
            if facts.displaced != "none":
                return TORN
            return LANDED if at_path == "new" else WAITING


def positions(facts: Sequence[Facts], prepared: bool) -> list[Position]:
    found = [position(each, prepared) for each in facts]
    # No step lands before the first barrier, so one that has landed proves it for all.
    if not prepared and any(each.can_finish for each in found):
        return [position(each, True) for each in facts]
    return found


def decide(steps: Sequence[Position], undoing: bool) -> Verdict:
    if steps and not undoing and all(step.can_finish for step in steps):
        return Verdict.FINISH
    harmless = all(step.can_undo for step in steps) or not any(step.begun for step in steps)
    if any(step.touched for step in steps) and any(step.can_finish for step in steps):
        return Verdict.ASK
    return Verdict.ROLL_BACK if harmless else Verdict.ASK

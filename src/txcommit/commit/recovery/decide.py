"""Recovery's decision, as pure functions of what is on disk."""

import enum
from collections.abc import Sequence

from txcommit.commit.routes.facts import Facts, Position

WAITING = Position(begun=False, can_finish=False, can_roll_back=True)
LANDED = Position(begun=True, can_finish=True, can_roll_back=True)
TORN = Position(begun=True, can_finish=False, can_roll_back=True)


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
                return Position(True, can_finish=at_path != "old", can_roll_back=at_path != "other")
            return WAITING if at_path == "old" else Position(True, False, can_roll_back=False)
        case "replace":
            if lacks_original(facts):
                return Position(facts.stamped, can_finish=False, can_roll_back=False)
            if facts.displaced == "none":
                return WAITING._replace(touched=at_path != "old")
            halfway = facts.waiting or facts.captured
            # A slot that was torn before the first barrier can equal the old file by chance.
            # With nothing at the path, an exchange may have been a plain rename.
            sure = (prepared or at_path != "old") and at_path != "missing"
            return Position(
                True,
                can_finish=sure and not halfway and facts.displaced == "intact",
                can_roll_back=at_path in ("old", "new") or (halfway and at_path == "missing"),
            )
        case "drain":
            return TORN._replace(can_roll_back=facts.displaced == "none")
        case "overwrite":
            if facts.displaced != "intact" or at_path == "old":
                return WAITING._replace(touched=at_path != "old")
            # Nothing shows who wrote into the file, so an overwrite is never finished.
            return Position(True, False, can_roll_back=facts.stamped or at_path != "other")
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
    harmless = all(step.can_roll_back for step in steps) or not any(step.begun for step in steps)
    if any(step.touched for step in steps) and any(step.can_finish for step in steps):
        return Verdict.ASK
    return Verdict.ROLL_BACK if harmless else Verdict.ASK

"""What a route finds out about its step after a crash, for `recovery.decide` to judge."""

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
    can_roll_back: bool
    """Taking it back overwrites nobody's later change."""
    touched: bool = False
    """It has not landed, and somebody has changed its path, perhaps to go with those that have."""


def has_lost_its_name(facts: Facts) -> bool:
    """Of a file that is written in place: at the path is nothing, or somebody else's work."""
    return facts.at_path == "missing" or (facts.at_path == "other" and not facts.stamped)

"""Patterns that an operator writes to choose files, as in .gitignore."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def compiled(patterns: Sequence[str]) -> "GitIgnoreSpec":
    # Imported here because most runs have no pattern.
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(each.lower().removeprefix("./") for each in patterns)


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """In any letter case, since on some volumes `A.PY` is `a.py`."""
    spec = compiled(patterns)
    return lambda path: spec.match_file(path.lower())

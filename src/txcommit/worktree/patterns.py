"""Patterns that an operator writes to choose files, as in .gitignore."""

from collections.abc import Callable, Sequence

from pathspec import GitIgnoreSpec


def compiled(patterns: Sequence[str]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(each.lower().removeprefix("./") for each in patterns)


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """In any letter case, since on some volumes `A.PY` is `a.py`."""
    spec = compiled(patterns)
    return lambda path: spec.match_file(path.lower())

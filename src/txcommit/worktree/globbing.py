"""Finds paths by a pattern: git's wildcards, counted from the workspace, with `{a,b}` besides."""

import re
from collections.abc import Callable
from typing import NamedTuple

from txcommit.errors import InvalidPath, LimitExceeded
from txcommit.staging.paths import MAX_DEPTH, as_text, names_in, outside
from txcommit.worktree import wildcards
from txcommit.worktree.layer import Layer
from txcommit.worktree.scanner import Folder, Scanner

MAX_ALTERNATIVES = 256
MAX_PATTERN_CHARACTERS = 4096
_Test = Callable[[str], object]
_BRACES = re.compile(r"\\.|\[[!^]?\]?[^\]]*\]|\{((?:[^\\{}]|\\.)*)\}", re.DOTALL)
_COMMA = re.compile(r"(?<!\\),")


class _Alternative(NamedTuple):
    is_folder_right: _Test
    is_name_right: _Test
    is_on_the_way: _Test | None
    """None where every folder is."""
    wants_folders: bool


def _expand(pattern: str) -> list[str]:
    done, pending = [], [pattern]
    while pending:
        each = pending.pop()
        braces = next((it for it in _BRACES.finditer(each) if _COMMA.search(it[1] or "")), None)
        if braces is None:
            done.append(each)
        else:
            before, after = each[: braces.start()], each[braces.end() :]
            pending += [before + choice + after for choice in _COMMA.split(braces[1])]
        if len(done) + len(pending) > MAX_ALTERNATIVES:
            raise LimitExceeded(f"The pattern has more than {MAX_ALTERNATIVES} alternatives.")
    return done


def _compile(pattern: str, given: str) -> _Alternative:
    try:
        segments = [each for each in wildcards.parse(pattern) if each not in ([], [r"\."])]
    except ValueError as error:
        raise InvalidPath(f"The pattern {given!r} is not valid: {error}.") from None
    if [r"\.", r"\."] in segments:
        raise outside(given)
    folders, name = wildcards.split_name(segments or [[]])
    # `a/(?:b/(?:...)?)?` matches each folder on the way, as far as the first `**`.
    way = ""
    for segment in reversed(folders):
        any_depth = wildcards.is_any_depth(segment)
        way = ".*" if any_depth else f"(?:{wildcards.name_regex(segment)}/{way})?"
    return _Alternative(
        re.compile(wildcards.folders_regex(folders), re.DOTALL).fullmatch,
        re.compile(wildcards.name_regex(name), re.DOTALL).fullmatch,
        None if way == ".*" else re.compile(way, re.DOTALL).fullmatch,
        pattern.endswith("/"),
    )


class Glob:
    def __init__(self, scanner: Scanner, given: str) -> None:
        pattern = as_text(given)
        if len(pattern) > MAX_PATTERN_CHARACTERS or pattern.count("/") > MAX_DEPTH:
            raise LimitExceeded(f"The pattern {pattern[:80]!r}... is too long.")
        is_absolute, names = names_in(scanner.fs, scanner.root, pattern, pattern)
        if is_absolute:
            pattern = "/".join(names) + "/" * pattern.endswith("/")
        self._alternatives = [_compile(each, pattern) for each in _expand(pattern)]
        self._ways = [each.is_on_the_way for each in self._alternatives]

    def among(self, prefix: str, names: list[str], *, folders: bool = False) -> list[str]:
        found: list[str] = []
        for is_folder_right, is_name_right, _, wants_folders in self._alternatives:
            if wants_folders is folders:
                right = list(filter(is_name_right, names))
                if right and is_folder_right(prefix):
                    found = list({*found, *right}) if found else right
        return found

    def to_enter(self, folder: Folder) -> list[str]:
        names = folder.names.shown.folders
        if not names or None in self._ways:
            return names
        paths = ((name, f"{folder.prefix}{name}/") for name in names)
        return [name for name, path in paths if any(way and way(path) for way in self._ways)]

    @property
    def wants_folders(self) -> bool:
        return any(each.wants_folders for each in self._alternatives)


def find_paths(scanner: Scanner, layer: Layer, glob: Glob, *, ignored: bool) -> list[str]:
    found: list[str] = []
    wants_folders = glob.wants_folders

    def visit(folder: Folder) -> list[str]:
        prefix, (files, folders, links, _) = folder.prefix, folder.names.shown
        if files or links:
            found.extend(map(prefix.__add__, glob.among(prefix, files + links)))
        if wants_folders:
            found.extend(map(prefix.__add__, glob.among(prefix, folders, folders=True)))
        return glob.to_enter(folder)

    scanner.scan(layer, visit, with_rules=not ignored)
    return sorted(found)

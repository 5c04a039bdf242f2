"""Which names git ignores in a folder. Like git, it compares bytes and not characters."""

import codecs
import os
import re
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from txcommit.plan import version_of
from txcommit.worktree import wildcards
from txcommit.worktree.repository import Repository

IGNORE_FILE = ".gitignore"
_UNPADDED = re.compile(r"(?:\\.|[^ ]| ++(?!$))*+", re.DOTALL)


def _as_git_sees(text: str, folds: bool) -> str:
    data = os.fsencode(text)
    return (data.lower() if folds else data).decode("latin-1")


class _Rule:
    def __init__(self, line: str, flags: int) -> None:
        self.is_exception = line.startswith("!")
        self.folders_only = line.endswith("/")
        pattern = line.removeprefix("!").removesuffix("/")
        self.is_anchored = "/" in pattern
        segments = wildcards.parse(pattern.removeprefix("/"))
        self._folders, self._name = _, name = wildcards.split_name(segments)
        self._flags = flags
        runs = wildcards.between_stars(name)
        runs[0] = "/" + runs[0]
        runs[-1] += "/"
        self.hint = max(runs, key=len)
        """Found in every name that it matches, once that stands between slashes."""
        # A plain character is itself, or has a backslash before it.
        plain = [piece[-1] for piece in takewhile(lambda it: len(it) < 3, reversed(name))]
        self.suffix = "".join(reversed(plain))
        """How every name that it matches ends."""
        if flags & re.IGNORECASE:
            self.suffix = self.suffix.encode("latin-1").lower().decode("latin-1")

    @cached_property
    def regex(self) -> re.Pattern[str]:
        above = wildcards.folders_regex(self._folders) if self.is_anchored else ""
        return re.compile(above + wildcards.name_regex(self._name), self._flags)


class IgnoreFile:
    """`start` is the length of its folder's prefix, in the paths that it is asked about."""

    def __init__(self, data: bytes, start: int, folds: bool) -> None:
        self.folds = folds
        self.start = start
        self.source = start, folds, version_of(data)
        self._rules: list[_Rule] = []
        flags = re.DOTALL | re.ASCII | (re.IGNORECASE if folds else 0)
        for line in reversed(data.removeprefix(codecs.BOM_UTF8).decode("latin-1").split("\n")):
            unpadded = _UNPADDED.match(line.removesuffix("\r").partition("\0")[0])
            if unpadded and unpadded[0] and not line.startswith("#"):
                with suppress(ValueError):
                    self._rules.append(_Rule(unpadded[0], flags))
        hints = {rule.hint for rule in self._rules if not rule.is_exception}
        self.find_hint = re.compile("|".join(hints) or "(?!)", flags).search

    def verdict(self, prefix: str, name: str, is_folder: bool) -> bool | None:
        """The last rule that matches decides. None if there is none."""
        name = _as_git_sees(name, self.folds)
        for rule in self._rules:
            if name.endswith(rule.suffix) and (is_folder or not rule.folders_only):
                above = _as_git_sees(prefix[self.start :], False) if rule.is_anchored else ""
                if rule.regex.fullmatch(above + name):
                    return not rule.is_exception
        return None


class Ignores(NamedTuple):
    """What holds in one folder. Prefixes start at the top of the checkout around the workspace."""

    files: tuple[IgnoreFile, ...] = ()
    """The deepest first."""
    repository: Repository | None = None
    start: int = 0
    """The length of the prefix of the repository's own top."""
    everything: bool = False
    """The folder itself is ignored, so only what is tracked shows."""

    @classmethod
    def at_top(cls, repository: Repository, prefix: str) -> "Ignores":
        start, folds = len(prefix), repository.folds_case
        files = tuple(IgnoreFile(data, start, folds) for data in repository.excludes if data)
        return cls(files, repository, start)

    def with_file(self, prefix: str, data: bytes) -> "Ignores":
        folds = self.repository is not None and self.repository.folds_case
        return self._replace(files=(IgnoreFile(data, len(prefix), folds), *self.files))

    def fingerprint(self) -> str:
        """The same, in any process, only while these rules sort all names in the same way."""
        repository = self.repository and (self.repository.git_dir, self.repository.stamps)
        sources = [file.source for file in self.files], repository, self.start, self.everything
        return version_of(ascii(sources).encode())

    def may_match(self, names: str) -> bool:
        """Quickly, for names between slashes. Most folders are let through by this alone."""
        if self.everything or not names.isascii():
            return True
        for file in self.files:  # noqa: SIM110 - a generator would double its time
            if file.find_hint(names):
                return True
        return False

    def matching(self, prefix: str, names: list[str], *, folders: bool) -> set[str]:
        """Those that the rules ignore, tracked or not."""
        if self.everything:
            return set(names)
        found = set()
        for name in (name for name in names if self.may_match(f"/{name}/")):
            verdicts = (file.verdict(prefix, name, folders) for file in self.files)
            if next((each for each in verdicts if each is not None), False):
                found.add(name)
        return found

    def untracked(self, prefix: str, names: set[str]) -> set[str]:
        if self.repository is None:
            return names
        return {name for name in names if not self.repository.tracks(prefix[self.start :] + name)}

"""What a host may touch."""

import os
import re
import threading
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, lru_cache

from msgspec import Struct

from txcommit.errors import (
    Conflict,
    InvalidConfig,
    ProtectedPath,
    ReadOnlyHost,
    UnreadFile,
)
from txcommit.staging.paths import below

# Build tools run what these files say as soon as a project is opened.
PROJECT_FILES = tuple(
    "*." + suffix
    for suffix in [
        "csproj",
        "fsproj",
        "vbproj",
        "vcxproj",
        "sqlproj",
        "shproj",
        "esproj",
        "wixproj",
        "proj",
        "projitems",
        "props",
        "targets",
    ]
)
SECRET_FILES = (
    *(".env", ".env[-._~]*", "*.env", ".envrc", ".dev.vars"),
    *(".netrc", ".pypirc", ".git-credentials"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore"),
    *("!*.example", "!*.sample", "!*.template", "!*.dist", "!example.env", "!sample.env", "!*.pub"),
    *(".ssh", ".gnupg", ".git", ".hg", ".svn", ".bzr", ".jj", ".sl", ".pijul", "_darcs"),
)
"""For `hide=`: environment files, private keys and version control's folders."""
_PROJECT_SUFFIXES = tuple(pattern[1:] for pattern in PROJECT_FILES)

# Each name also as Windows would accept it: short, with trailing dots or spaces, or with a stream.
_START, _END = r"(?:^|[/\\])(?:", r")[. ]*(?:[/\\:]|\Z)"
_VERSION_CONTROL = r"\.(?:git|hg|svn|bzr|jj|sl|pijul)|_darcs|(?:git|hg|svn|bzr|jj)~\d"
_OURS = r"\.txcommit(?:-save|-(?:[0-9a-f]{16}|save|preserved)-[^/]*)?|txcomm~\d"
_UNWRITABLE = re.compile(f"{_START}{_VERSION_CONTROL}|{_OURS}{_END}")
_UNREADABLE = re.compile(f"{_START}{_OURS}{_END}")
_MAY_BE_SEALED = re.compile(r"[/\\](?:\.|_[dD])|~")
_VERDICTS_KEPT = 16_384
# HFS+ leaves these out when it compares names.
_IGNORABLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def fold(path: str) -> str:
    """Protection holds in any letter case on every system, since trees travel between them."""
    if path.isascii():
        return path.lower()
    return unicodedata.normalize("NFC", _IGNORABLE.sub("", path).casefold())


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool] | None:
    if not patterns:
        return None
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(map(fold, patterns)).match_file
    except (ValueError, TypeError, AttributeError, re.error) as error:
        raise InvalidConfig(f"A pattern in {list(patterns)!r} is not valid: {error}") from error


class Policy(Struct, frozen=True, dict=True):
    roots: tuple[str, ...]
    state_dir: str
    protect: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    protect_always: tuple[str, ...] = ()
    """Absolute paths that `allow` cannot open."""
    read_only: bool = False
    require_read: bool = False
    for_user: bool = False
    hide: tuple[str, ...] = ()

    @cached_property
    def hides(self) -> Callable[[str], bool] | None:
        matcher = _matcher(self.hide)

        @lru_cache(_VERDICTS_KEPT)
        def hides(path: str) -> bool:
            """As for git, no exception opens what is in a hidden folder."""
            above = path.rpartition("/")[0]
            return matcher is not None and (matcher(path) or (above != "" and hides(above)))

        return matcher and hides

    @cached_property
    def matchers(self) -> tuple[Callable[[str], bool] | None, Callable[[str], bool] | None]:
        return _matcher(self.protect), _matcher(self.allow)

    def covers(self, workspace: str) -> bool:
        """Whether a resolved path lies under a root, and not in a folder that is off limits."""
        inside = any(below(root, workspace) is not None for root in self.roots)
        return inside and not self.is_sealed(workspace, workspace)

    def is_sealed(self, workspace: str, under_root: str) -> bool:
        in_state = below(fold(self.state_dir), fold(workspace)) is not None
        return in_state or _UNWRITABLE.search(fold(under_root)) is not None

    def find_sealed(self, root: str, prefix: str, names: list[str]) -> list[str]:
        """As `is_sealed`, for the names in a folder that is not, and quicker than one by one."""
        joined, (above, state) = "/".join(["", *names]), self._state_place
        holds_state = state in joined.lower() and fold(f"{root}/{prefix}").endswith(above)
        if joined.isascii() and not (holds_state or _MAY_BE_SEALED.search(joined)):
            return []
        return [name for name in names if self.is_sealed(f"{root}/{prefix}{name}", name)]

    @cached_property
    def _state_place(self) -> tuple[str, str]:
        above, _, name = fold(self.state_dir).rpartition("/")
        return above + "/", name

    def check_may_write(self) -> None:
        if self.read_only:
            raise ReadOnlyHost("This host is read-only. Nothing was written.")


class WorkspaceRules:
    """The policy as one reader of one workspace meets it."""

    def __init__(self, policy: Policy, root: str) -> None:
        self._policy = policy
        self._protected, self._allowed = policy.matchers
        self.links_may_leave = policy.for_user
        self.require_read = policy.require_read
        # Patterns hold from each root too, or opening a subfolder would get round them.
        above = {rest for each in policy.roots if (rest := below(each, root))}
        self._prefixes = ["", *(fold(rest) + "/" for rest in above)]
        self._hides = policy.hides
        self._state = self._inside(root, [policy.state_dir])
        self._sealed = self._state + self._inside(root, policy.protect_always)
        self._last_cleared: str | None = None
        self._known: dict[str, tuple[str, bool]] = {}
        self._mutexes: dict[int, threading.RLock] = {}
        self.ambiguous: set[str] = set()
        """The files that this reader has met in more than one state, being absent among them."""

    def in_step(self) -> AbstractContextManager[object]:
        """Held from reading or changing files until that is noted, so the two always agree."""
        if not self.require_read:
            return nullcontext()
        # A forked child must not wait for a thread of its parent.
        return self._mutexes.setdefault(os.getpid(), threading.RLock())

    @staticmethod
    def _inside(root: str, paths: Sequence[str]) -> tuple[str, ...]:
        found = (below(fold(root), fold(path)) for path in paths)
        return tuple(rest + "/" for rest in found if rest is not None)

    def is_hidden(self, path: str) -> bool:
        return self._hides is not None and self._matches(self._hides, fold(path))

    def _check_visible(self, path: str) -> None:
        if self.is_hidden(path):
            raise ProtectedPath(
                f"{path!r} is hidden by this host, so it can be neither read nor changed. Its "
                "operator can change that with hide=.",
                paths=[path],
            )

    def check_look(self, path: str) -> None:
        folded = fold(path)
        if _UNREADABLE.search(folded) or (folded + "/").startswith(self._state):
            raise ProtectedPath(f"{path!r} is txcommit's own state.", paths=[path])

    def check_read(self, path: str) -> None:
        self.check_look(path)
        self._check_visible(path)

    def check_write(self, path: str) -> None:
        # One staging call asks about its path several times.
        if path != self._last_cleared:
            self._policy.check_may_write()
            self.check_unprotected(path)
            self._check_visible(path)
            self._last_cleared = path

    def check_unprotected(self, path: str) -> None:
        folded = fold(path)
        if _UNWRITABLE.search(folded) or (self._sealed and (folded + "/").startswith(self._sealed)):
            raise ProtectedPath(
                f"{path!r} belongs to version control, to txcommit or to the host, and is always "
                "protected. Nothing was written.",
                paths=[path],
            )
        project_file = not self._policy.for_user and folded.rstrip(". ").endswith(_PROJECT_SUFFIXES)
        protected = project_file or (self._protected and self._matches(self._protected, folded))
        if protected and not self._matches(self._allowed, folded):
            raise ProtectedPath(
                f"{path!r} is protected by this host. Nothing was written. Its operator can make "
                "an exception with allow=.",
                paths=[path],
            )

    def _matches(self, matcher: Callable[[str], bool] | None, folded: str) -> bool:
        return matcher is not None and any(matcher(each + folded) for each in self._prefixes)

    def check_known(self, path: str, version: str, whole: bool) -> None:
        known_version, known_whole = self._known.get(path, (None, False))
        if known_version is None:
            raise UnreadFile(f"Read {path!r} before changing it.", paths=[path])
        if known_version != version:
            raise Conflict(
                f"{path!r} was modified since it was read. Nothing was written. Read it again.",
                paths=[path],
                details={"changes": {path: "modified"}},
            )
        if whole and not known_whole:
            raise UnreadFile(
                f"Only a part of {path!r} has been read. Read all of it before overwriting or "
                "deleting it, or edit just that part.",
                paths=[path],
            )

    def note_read(self, path: str, version: str, whole: bool) -> None:
        if self._policy.require_read:
            if self._known.get(path, (version,))[0] != version:
                self.ambiguous.add(path)
            self._known[path] = version, whole or self._known.get(path) == (version, True)

    def note_shown(self, path: str, version: str) -> None:
        with self.in_step():
            # A commit since the read has made this version an old one.
            if self._known.get(path, (version,))[0] == version:
                self.note_read(path, version, True)

    def note_commit(self, files: Sequence[tuple[str, str, str | None, str]]) -> None:
        """Each is a path, its version now, and the path and version that it was made from."""
        if self._policy.require_read:
            self.ambiguous.update(
                path for path, version, source, was in files if (source, was) != (path, version)
            )
            # After a merge the file holds lines that this reader has not seen.
            self._known.update(
                [
                    (path, (version, source is None or self._known.get(source) == (was, True)))
                    for path, version, source, was in files
                    # A file that moved with its folder may never have been read.
                    if source in (None, path) or self._known.get(source or "", ("",))[0] == was
                ]
            )

"""Which of a workspace's files git ignores."""

import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from pathspec import GitIgnoreSpec

_GIT_TIMEOUT_S = 60
# A hook that starts the host sets these, and they would lead git to the real repository.
_REPOSITORY_VARIABLES = re.compile(
    "GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|PREFIX)"
)


def environment() -> dict[str, str]:
    """The host's, without what ties a process to one git repository."""
    return {k: v for k, v in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(k)}


@dataclass(frozen=True)
class Ignored:
    """What holds in one folder. Paths are the workspace's, and a folder's ends in a slash."""

    listed: frozenset[str] | None = None
    """Git's own answer, which alone knows of tracked files and of the user's excludes."""
    files: tuple[tuple[str, GitIgnoreSpec], ...] = ()
    """Outside a repository: each .gitignore with its folder, the deepest first."""

    def __contains__(self, path: str) -> bool:
        if self.listed is not None:
            return path in self.listed
        for prefix, spec in self.files:
            if (verdict := spec.check_file(path[len(prefix) :]).include) is not None:
                return verdict
        return False

    def with_file(self, prefix: str, data: bytes) -> "Ignored":
        valid = []
        for line in data.decode("utf-8-sig", "surrogateescape").splitlines():
            with suppress(ValueError, re.error):  # Git too passes over a pattern that is not valid.
                GitIgnoreSpec.from_lines([line])
                valid.append(line)
        return Ignored(None, ((prefix, GitIgnoreSpec.from_lines(valid)), *self.files))


def ask_git(root: str, prefix: str) -> Ignored | None:
    """None where there is no repository or no git, or the folder itself is ignored."""
    # Neither setting lets a file in the workspace name a program for git to run.
    command = ["git", "-C", f"{root}/{prefix}", "-c", "core.fsmonitor=false"]
    command += ["-c", "safe.bareRepository=explicit", "ls-files", "-z", "--others", "--ignored"]
    try:
        output = subprocess.run(
            [*command, "--exclude-standard", "--directory"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment(),
            timeout=_GIT_TIMEOUT_S,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    names = os.fsdecode(output).split("\0")[:-1]
    return None if "./" in names else Ignored(frozenset(prefix + name for name in names))

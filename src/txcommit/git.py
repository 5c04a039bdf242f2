"""Runs git. It loads `subprocess`, so the commit path imports it only when it must ask."""

import os
import re
import subprocess
from collections.abc import Container

TIMEOUT_S = 60
# A hook that starts the host sets these, and they would lead git to the hook's repository.
_REPOSITORY_VARIABLES = re.compile(
    "GIT_(DIR|WORK_TREE|IMPLICIT_WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|PREFIX"
    "|ALTERNATE_OBJECT_DIRECTORIES|GRAFT_FILE|SHALLOW_FILE|QUARANTINE_PATH|REFERENCE_BACKEND)"
)
# With these settings, no file in a workspace can name a program for git to run.
_COMMAND = (
    "git",
    *("-c", "core.fsmonitor=false"),
    *("-c", f"core.hooksPath={os.devnull}"),
    *("-c", "protocol.allow=never"),
    *("-c", "safe.bareRepository=explicit"),
)


class GitFailed(Exception):
    """Git gave no answer. The text says why."""


def environment() -> dict[str, str]:
    """This process's, without what ties a process to one git repository."""
    return {k: v for k, v in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(k)}


def run_git(*arguments: str, ok: Container[int] = (0,), given: str = "") -> str:
    """What git prints. `GitFailed` if it is missing, hangs, or exits with a code not in `ok`."""
    try:
        result = subprocess.run(
            [*_COMMAND, *arguments],
            input=os.fsencode(given),
            capture_output=True,
            env=environment(),
            timeout=TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitFailed(f"git could not be run ({error})") from error
    if result.returncode not in ok:
        said = " ".join(result.stderr.decode(errors="replace").split())
        raise GitFailed(f"git exited with code {result.returncode} ({said})")
    return os.fsdecode(result.stdout)

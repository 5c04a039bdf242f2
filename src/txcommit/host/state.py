"""Where the state directory is."""

from contextlib import AbstractContextManager

from txcommit.disk.files import typed_errors
from txcommit.fs import FileSystem
from txcommit.staging.paths import StrPath, as_text


def state_directory(fs: FileSystem, given: StrPath | None) -> str:
    """Resolved, and not yet created: only a commit needs it."""
    if given is None:
        from platformdirs import user_state_dir

        given = user_state_dir("txcommit", appauthor=False)
    return fs.resolve(as_text(given))


def state_errors(state_dir: str) -> AbstractContextManager[None]:
    """So that the fault is not taken for one in the user's file."""
    return typed_errors("use the state directory (option state_dir=)", state_dir)

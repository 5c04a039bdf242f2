"""Where the state directory is, and the log in which recovery says what it did."""

from txcommit.fs import FileSystem
from txcommit.models import Recovered
from txcommit.staging.paths import StrPath, as_text


def state_directory(fs: FileSystem, given: StrPath | None) -> str:
    """Resolved, and not yet created: only a commit needs it."""
    if given is None:
        from platformdirs import user_state_dir

        given = user_state_dir("txcommit", appauthor=False)
    return fs.resolve(as_text(given))


def log_recovery(recovered: Recovered) -> None:
    """A program that has set up no logging prints this on standard error."""
    import logging

    logging.getLogger("txcommit").warning("%s", recovered)

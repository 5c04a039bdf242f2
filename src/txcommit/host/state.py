"""Where the state directory is."""

from txcommit.fs import FileSystem
from txcommit.staging.paths import StrPath, as_text


def state_directory(fs: FileSystem, given: StrPath | None) -> str:
    """Resolved, and not yet created: only a commit needs it."""
    if given is None:
        from platformdirs import user_state_dir

        given = user_state_dir("txcommit", appauthor=False)
    return fs.resolve(as_text(given))

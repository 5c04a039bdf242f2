"""Exit codes, and the errors that only the command raises."""

import enum

import txcommit
from txcommit import TxCommitError


class Exit(enum.IntEnum):
    OK = 0
    REJECTED = 1
    USAGE = 2
    CONFLICT = 3
    BUSY = 4
    FORBIDDEN = 5
    KEY_REUSED = 6
    UNFINISHED = 7
    IO_ERROR = 8
    UNKNOWN = 9
    SET_ASIDE = 10
    PROGRAM_FAILED = 11
    INTERRUPTED = 130
    BROKEN_PIPE = 141


MEANINGS = {
    Exit.OK: "done",
    Exit.REJECTED: "the input is malformed, or does not fit the files",
    Exit.USAGE: "the command line is wrong",
    Exit.CONFLICT: "somebody else changed a file",
    Exit.BUSY: "a file or the folder is busy: try again",
    Exit.FORBIDDEN: "a path is protected, read-only or outside the folder",
    Exit.KEY_REUSED: "the key names another request",
    Exit.UNFINISHED: "an earlier commit needs attention: see status",
    Exit.IO_ERROR: "the operating system failed a call",
    Exit.UNKNOWN: "the outcome is unknown: see status",
    Exit.SET_ASIDE: "committed, but another program's bytes were set aside",
    Exit.PROGRAM_FAILED: "the program that was run failed",
    Exit.INTERRUPTED: "interrupted, with nothing committed",
    Exit.BROKEN_PIPE: "the output was cut short by its reader",
}


class UsageError(TxCommitError):
    """The command line is wrong, or names a file or folder that cannot be used."""


class Interrupted(TxCommitError):
    """Ctrl-C or SIGTERM stopped the command."""

    default_action = "retry"


class InternalError(TxCommitError):
    """A fault in txcommit itself."""


_BY_KIND: dict[type, Exit] = {
    UsageError: Exit.USAGE,
    txcommit.InvalidConfig: Exit.USAGE,
    txcommit.Conflict: Exit.CONFLICT,
    txcommit.HeadMoved: Exit.CONFLICT,
    txcommit.FileBusy: Exit.BUSY,
    txcommit.WorkspaceBusy: Exit.BUSY,
    txcommit.OutsideAuthority: Exit.FORBIDDEN,
    txcommit.ProtectedPath: Exit.FORBIDDEN,
    txcommit.ReadOnlyFile: Exit.FORBIDDEN,
    txcommit.KeyReused: Exit.KEY_REUSED,
    txcommit.RecoveryPending: Exit.UNFINISHED,
    txcommit.IoError: Exit.IO_ERROR,
    txcommit.CommandFailed: Exit.PROGRAM_FAILED,
    Interrupted: Exit.INTERRUPTED,
}


def exit_for(error: TxCommitError) -> Exit:
    """The outcome comes first: every other code tells a script that nothing was committed."""
    if error.outcome != "not_committed":
        return Exit.UNKNOWN if error.outcome == "unknown" else Exit.SET_ASIDE
    return next((code for kind, code in _BY_KIND.items() if isinstance(error, kind)), Exit.REJECTED)

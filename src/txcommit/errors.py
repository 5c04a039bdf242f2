"""Every error that txcommit raises, sorted by who can put it right."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal

ErrorOutcome = Literal["not_committed", "committed", "unknown"]
Action = Literal[
    "fix_edit",
    "reread",
    "retry",
    "preview",
    "validate",
    "new_key",
    "new_transaction",
    "check_outcome",
    "recover",
    "resolve",
    "upgrade",
    "ask_user",
]


class TxCommitError(Exception):
    """What happened, to which paths, whether anything was written, and what to do next."""

    default_action: ClassVar[Action] = "ask_user"

    def __init__(
        self,
        message: str,
        *,
        paths: Iterable[str] = (),
        outcome: ErrorOutcome = "not_committed",
        action: Action | None = None,
        preserved: Iterable[str] = (),
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.paths = tuple(paths)
        self.outcome: ErrorOutcome = outcome
        self.action: Action = action or self.default_action
        self.preserved = tuple(preserved)
        self.details = dict(details or {})

    @property
    def code(self) -> str:
        return type(self).__name__

    def __str__(self) -> str:
        if not self.preserved:
            return self.message
        kept = ", ".join(map(repr, self.preserved))
        return f"{self.message} Another program's bytes were set aside in {kept}."

    def as_dict(self) -> dict[str, Any]:
        """The error as plain data, for a JSON reply."""
        return {
            "code": self.code,
            "message": str(self),
            "paths": list(self.paths),
            "outcome": self.outcome,
            "action": self.action,
            "preserved": list(self.preserved),
            "details": self.details,
        }


# The sender of the edit can correct it.


class _EditError(TxCommitError):
    default_action = "fix_edit"


class InvalidPath(_EditError):
    """The path cannot name a file."""


class NotFound(_EditError):
    """The path, receipt or recovery entry does not exist."""


class AlreadyExists(_EditError):
    """The edit would overwrite something that it may not."""


class NotAFile(_EditError):
    """The path is a folder, FIFO, socket or device where a file is needed, or the reverse."""


class NoMatch(_EditError):
    """The text or hunk to replace is not in the file."""


class AmbiguousMatch(_EditError):
    """The text or hunk fits in more places than the edit allows."""


class InvalidEdit(_EditError):
    """The edit or argument is malformed."""


class InvalidPatch(_EditError):
    """The patch is malformed or cut off."""


class EncodingError(_EditError):
    """The text cannot be put into the file's encoding."""


class LimitExceeded(_EditError):
    """The file or transaction is larger than the host's limits."""


class ReadOnlyFile(_EditError):
    """The file is not writable, and the transaction does not change its mode."""


class CommandFailed(_EditError):
    """A program could not be started, ended with a bad exit code, timed out or was cancelled."""

    @property
    def exit_code(self) -> int | None:
        """Negative for a signal. None unless it came to an end by itself."""
        return self.details.get("exit_code")

    @property
    def output(self) -> str:
        return str(self.details.get("output", ""))


class KeyReused(TxCommitError):
    """The key already names another request."""

    default_action = "new_key"


class TransactionClosed(TxCommitError):
    """The transaction was committed or rolled back, or its host was closed."""

    default_action = "new_transaction"


# The host's policy said no.


class OutsideAuthority(TxCommitError):
    """The path, or a link on the way to it, leaves the workspace or the host's roots."""


class ProtectedPath(TxCommitError):
    """The path is protected from changes."""


class ReadOnlyHost(TxCommitError):
    """The host may not write."""


class InvalidConfig(TxCommitError):
    """A host option or the configuration file is malformed."""


class NotApproved(TxCommitError):
    """The approver said no, or failed."""


class UnreadFile(TxCommitError):
    """The reader changes a file that it has not read."""

    default_action = "reread"


class DigestMismatch(TxCommitError):
    """What is staged is not what was previewed."""

    default_action = "preview"


class ValidationFailed(TxCommitError):
    """A required check has no current pass."""

    default_action = "validate"


# Somebody else got there first.


class Conflict(TxCommitError):
    """Something that the transaction relied on has changed."""

    default_action = "reread"


class HeadMoved(TxCommitError):
    """The git checkout is not on the expected branch or commit."""

    default_action = "reread"


class FileBusy(TxCommitError):
    """Another program has the file open for writing."""

    default_action = "retry"


class WorkspaceBusy(TxCommitError):
    """Another commit held the workspace for longer than the wait allows."""

    default_action = "retry"


# The machine failed, now or earlier.


class IoError(TxCommitError):
    """The operating system refused or failed a call."""

    default_action = "retry"


class RecoveryPending(TxCommitError):
    """An unfinished commit must be recovered or resolved first."""

    default_action: ClassVar[Action] = "resolve"


class RecoveryConflict(RecoveryPending):
    """Rolling back an unfinished commit would overwrite somebody's later change."""


class RecoveryCorrupt(RecoveryPending):
    """A record is damaged."""


class RecoveryForeign(RecoveryPending):
    """An unfinished record came with a clone or an archive."""


class RecoveryVersionUnsupported(RecoveryPending):
    """A record was written in a format that this release does not know."""

    default_action = "upgrade"


class RecoveryOutsideAuthority(RecoveryPending):
    """An unfinished commit touches paths that this host may not change."""

    default_action = "recover"

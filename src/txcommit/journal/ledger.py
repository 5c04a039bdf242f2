"""What a journal's frames add up to. No I/O.

    journal = CHECKPOINT commit* [CLEAN]
    commit  = [CLAIM] [INTENT [PREPARED] [UNDOING]] END

Only the last commit may lack its END. An UNDOING with a payload was written by a recovery that
could not tell whether the first barrier had passed.
"""

from msgspec import Struct

from txcommit.journal import frames
from txcommit.journal.frames import Frame, Kind, damaged
from txcommit.journal.records import (
    END,
    Checkpoint,
    Intent,
    KeyRecord,
    ReceiptRecord,
    Result,
    decode,
)


class Logged(Struct):
    """One commit, as far as the journal follows it."""

    receipt: ReceiptRecord
    claim: Intent | None = None
    """Names the slots that lie outside the store, before they exist."""
    intent: Intent | None = None
    prepared: bool = False
    """The first barrier is known to have passed."""
    undoing: bool = False
    result: Result | None = None


class Ledger(Struct):
    salt: bytes
    checkpoint: Checkpoint
    last_frame: Frame
    last: Logged | None = None
    keys: dict[bytes, KeyRecord] = {}
    clean: bool = False
    """Every frame is durable, and the last commit left nothing behind."""

    @property
    def unfinished(self) -> Logged | None:
        return self.last if self.last and self.last.result is None else None

    def add(self, frame: Frame) -> None:
        commit = self.unfinished
        if frame.start != self.last_frame.end:
            raise damaged(f"a frame follows a trailer at byte {frame.start}")
        match frame.kind, commit:
            case Kind.CLEAN, None:
                self.clean = True
                return
            case Kind.PREPARED, Logged(intent=Intent()):
                commit.prepared = True
                return
            case Kind.CLAIM, None:
                claim = decode(frame.payload, Intent)
                self.last = Logged(claim.receipt, claim=claim)
            case Kind.INTENT, None | Logged(intent=None):
                intent = decode(frame.payload, Intent)
                self.last = Logged(intent.receipt, commit.claim if commit else None, intent)
            case Kind.UNDOING, Logged(intent=Intent()):
                commit.undoing, commit.prepared = True, not frame.payload
            case Kind.END, Logged():
                (commit.result,) = decode(frame.payload, END)
                if commit.receipt.key is not None and commit.result != "aborted":
                    self.keys[commit.receipt.key] = KeyRecord(commit.receipt, commit.result)
            case _:
                raise damaged(f"the frame at byte {frame.start} is out of order")
        self.last_frame = frame


def parse(image: bytes) -> Ledger:
    """Raises RecoveryCorrupt or RecoveryVersionUnsupported, and nothing else."""
    salt = frames.decode_preamble(image)
    found = frames.scan(image, salt)
    first = next(found, None)
    if first is None or first.kind != Kind.CHECKPOINT:
        raise damaged("it has no checkpoint")
    ledger = Ledger(salt, decode(first.payload, Checkpoint), first)
    if len(image) < ledger.checkpoint.allocated_bytes:
        raise damaged("it has been cut short")
    for frame in found:
        ledger.add(frame)
    return ledger

"""Keys as callers give them."""

from typing import NoReturn

from txcommit.commit.engine import Engine
from txcommit.commit.recovery.outcome import refusal
from txcommit.errors import InvalidEdit, LimitExceeded, TxCommitError
from txcommit.journal.records import encode_key
from txcommit.staging.request import Edit, request_digest

MAX_KEY_CHARACTERS = 1024
MAX_TEXT_CHARACTERS = 10_000


def checked_key(key: str) -> bytes:
    if not isinstance(key, str) or not key:
        raise InvalidEdit("A key is a string that is not empty.", action="new_key")
    if len(key) > MAX_KEY_CHARACTERS:
        raise LimitExceeded(f"A key has at most {MAX_KEY_CHARACTERS} characters.", action="new_key")
    return encode_key(key)


def raise_refusal(engine: Engine, key: str, edits: list[Edit], error: TxCommitError) -> NoReturn:
    told = refusal(engine.config, encode_key(key), request_digest(edits), error)
    if told is error:
        raise error
    raise told from error


def checked_text(text: object, what: str) -> str | None:
    """A message, a label or an author."""
    if text is None or (isinstance(text, str) and len(text) <= MAX_TEXT_CHARACTERS):
        return text
    raise InvalidEdit(f"{what} is a string of at most {MAX_TEXT_CHARACTERS} characters.")

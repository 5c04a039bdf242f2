"""Staging calls as data, and the digest by which a key names them."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from txcommit.errors import InvalidEdit, TxCommitError
from txcommit.models import ABSENT

Edit = dict[str, Any]
Edits = Iterable[Mapping[str, Any]]

_DEFAULTS: dict[str, object] = {
    "count": 1,
    "reverse": False,
    "position_encoding": "utf-16",
    "all_authors": False,
}
_PATCH_FIELDS: dict[str, tuple[type, ...]] = {
    "op": (str,),
    "patch": (str, bytes),
    "strip": (int, type(None)),
    "reverse": (bool,),
    "encoding": (str, type(None)),
}


def as_edit(op: str, **parameters: object) -> Edit:
    """An edit as data, without what was left at its default."""
    edit: Edit = {"op": op}
    for name, value in parameters.items():
        if value is not None and (name not in _DEFAULTS or value != _DEFAULTS[name]):
            edit[name] = value.value if value is ABSENT else value
    return edit


def request_digest(edits: Iterable[Edit]) -> str:
    """What a key names: the edits as given."""
    digest = hashlib.sha256()

    def feed(value: object) -> None:
        if isinstance(value, str):
            value = value.encode("utf-8", "surrogatepass")
            digest.update(b"s")
        if isinstance(value, bytes):
            digest.update(b"%d:" % len(value))
            digest.update(value)
        elif isinstance(value, Mapping):
            digest.update(b"{")
            feed(sorted(value.items(), key=lambda item: str(item[0])))
        elif isinstance(value, list | tuple):
            digest.update(b"[%d:" % len(value))
            for item in value:
                feed(item)
        else:
            digest.update(b"=" + msgspec.json.encode(value) + b";")

    # A program's changes depend on the files, so it is the command that a retry repeats.
    feed([edit.get("request", edit) for edit in edits])
    return digest.hexdigest()


@contextmanager
def naming(index: int) -> Iterator[None]:
    """An error in the block is raised anew, saying which edit it belongs to."""
    try:
        yield
    except TxCommitError as error:
        raise type(error)(
            f"Edit {index}: {error.message}",
            paths=error.paths,
            outcome=error.outcome,
            action=error.action,
            preserved=error.preserved,
            details={**error.details, "index": index},
        ) from error


def _is_plain_patch(given: object) -> bool:
    """Whether it is an `apply_patch` edit that the vocabulary would pass unchanged."""
    return (
        type(given) is dict
        and given.get("op") == "apply_patch"
        and "patch" in given
        and all(type(value) in _PATCH_FIELDS.get(name, ()) for name, value in given.items())
    )


def _parse_edit(given: Mapping[str, Any]) -> Mapping[str, Any]:
    if _is_plain_patch(given):
        return given
    # Imported here so that only a program with other edits as data loads pydantic.
    from txcommit.edits.vocabulary import parse_edit

    return parse_edit(given)


def parse_edits(edits: Edits) -> list[Edit]:
    if isinstance(edits, str | bytes | Mapping) or not isinstance(edits, Iterable):
        raise InvalidEdit("Edits are a list of objects, each with an 'op'.")
    parsed = []
    for index, given in enumerate(edits):
        with naming(index):
            parsed.append(as_edit(**_parse_edit(given)))
    return parsed

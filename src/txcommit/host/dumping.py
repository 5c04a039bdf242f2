"""A transaction as bytes that outlive its process: a sealed `Dump`."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.msgpack import Ext

from txcommit.edits.hunks import LineHunk, describes
from txcommit.errors import (
    InvalidEdit,
    LimitExceeded,
    RecoveryCorrupt,
    RecoveryVersionUnsupported,
)
from txcommit.host.context import Context
from txcommit.host.questions import question
from txcommit.journal.records import Count, seal, unseal
from txcommit.models import FileInfo, Limits, Match
from txcommit.plan import Summary
from txcommit.staging.request import Edit
from txcommit.staging.stored import Entries, StoredTree, load_entries, store_entry
from txcommit.staging.tree import StagedTree
from txcommit.worktree.answers import Answer, Answers
from txcommit.worktree.grepping import Grep

_KIND, _VERSION = "transaction", 1
# Old contents, new contents, and the edits that made them.
_SIZE_IN_TRANSACTIONS = 4
_Option = str | bool | int | None
_ANSWERS: dict[str, Any] = {
    "exists": bool | str,
    "stat": FileInfo | str | None,
    "list": list[str] | str | None,
    "glob": list[str] | str,
    "grep": list[Match] | str,
}
_OPTIONS: dict[str, set[str]] = {
    "exists": set(),
    "stat": {"follow"},
    "list": {"ignored"},
    "glob": {"ignored"},
    "grep": {"glob", "regex", "ignore_case", "ignored", "encoding", "limit"},
}


class StoredAnswer(Struct):
    name: Literal["exists", "stat", "list", "glob", "grep"]
    first: str
    options: dict[str, _Option]
    staged: Entries
    value: Any
    drops_before: Count


class Dump(Struct):
    tree: StoredTree
    digest: str
    edits: list[Edit]
    """Only for `edits`, and for the request that a key names. They are never run."""
    rebases: Annotated[int, Meta(ge=0, lt=1 << 32)] = 0
    branch: str | None = None
    author: str | None = None
    answers: list[StoredAnswer] = []
    drops: list[tuple[int, str]] = []
    """The place of each `drop` among the edits, or -1 if it was undone, and its path."""
    splits: list[tuple[str, str, list[tuple[Count, Count, Count, bytes]]]] = []
    reverted: tuple[str, str] | None = None
    restored: list[str] = []
    skipped: dict[str, str] = {}


def _escaped(value: Any) -> Any:
    """MessagePack's strings cannot hold the surrogates that stand for undecodable bytes."""
    if isinstance(value, dict):
        return {_escaped_key(key): _escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item) for item in value]
    if isinstance(value, str) and not value.isascii():
        return Ext(0, value.encode("utf-8", "surrogatepass"))
    return value


def _escaped_key(key: object) -> object:
    return key.encode("unicode_escape").decode() if isinstance(key, str) else key


def _unescaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key.encode().decode("unicode_escape") if isinstance(key, str) else key: _unescaped(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_unescaped(item) for item in value]
    return str(value.data, "utf-8", "surrogatepass") if isinstance(value, Ext) else value


def _check_size(size: int, limits: Limits) -> None:
    if size > (most := _SIZE_IN_TRANSACTIONS * limits.transaction_bytes + (1 << 20)):
        raise LimitExceeded(f"A stored transaction, with all its edits, has at most {most} bytes.")


def encode_dump(dump: Dump, limits: Limits) -> bytes:
    plain = msgspec.to_builtins(dump, builtin_types=(bytes,))
    parts = seal([_KIND, _VERSION, _escaped(plain)])
    _check_size(sum(map(len, parts)), limits)
    return b"".join(parts)


def not_a_dump(reason: object) -> InvalidEdit:
    return InvalidEdit(
        f"This is not what Transaction.dump returned, or it is damaged: {reason}",
        action="ask_user",
    )


def decode_dump(data: object, limits: Limits) -> Dump:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidEdit(f"load takes bytes, not {type(data).__name__}.")
    _check_size(len(data), limits)
    try:
        kind, version, plain = unseal(bytes(data), tuple[str, int, Any])
    except RecoveryCorrupt as error:
        raise not_a_dump(error) from error
    if kind != _KIND:
        raise not_a_dump("it is another kind of record.")
    if version != _VERSION:
        raise RecoveryVersionUnsupported(
            f"The transaction was stored in version {version}; this release reads {_VERSION}."
        )
    dump = msgspec.convert(_unescaped(plain), Dump, builtin_types=(bytes,))
    for edit in dump.edits:
        for part in (edit, *msgspec.convert(edit.get("parts", []), list[Edit])):
            msgspec.convert(part.get("op"), str)
    return dump


def store_answers(dump: Dump, answers: Answers, edits: Iterable[Edit]) -> None:
    given, drops = answers.parts()
    places = {id(edit): place for place, edit in enumerate(edits)}
    dump.drops = [(places.get(id(edit), -1), path) for edit, path in drops]
    for asked, staged, value, drops_before in given:
        entries = {path: store_entry(entry) for path, entry in staged.items()}
        dump.answers.append(StoredAnswer(*asked[:3], entries, value, drops_before))  # type: ignore[arg-type]


def load_answers(dump: Dump, context: Context, tree: StagedTree) -> Answers:
    answers = []
    for stored in dump.answers:
        if stored.options.keys() != _OPTIONS[stored.name]:
            raise ValueError(f"{stored.name} has other options")
        asked = question(context, stored.name, stored.first, stored.options)
        value, staged = msgspec.convert(stored.value, _ANSWERS[stored.name]), stored.staged
        if isinstance(asked.ask, Grep):
            asked.ask.recall(staged, value if isinstance(value, list) else [])
        answers.append(Answer(asked, load_entries(tree, staged), value, stored.drops_before))
    edits = dict(enumerate(dump.edits))
    return Answers.of(answers, [(edits.get(place), path) for place, path in dump.drops])


def load_splits(dump: Dump, summary: Summary) -> dict[tuple[str, str], list[LineHunk]]:
    """Only those that tell the truth about what is staged, since a reviewer reads them."""
    stored = {(old, new): [LineHunk(*it) for it in hunks] for old, new, hunks in dump.splits}
    found = {}
    for old, new in ((file.old, file.new) for file in summary.files):
        hunks = old and new and stored.get((old.version, new.version))
        if old and new and hunks and describes(hunks, old.data, new.data):
            found[old.version, new.version] = hunks
    return found

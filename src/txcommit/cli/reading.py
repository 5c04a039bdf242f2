"""What `apply` is given: its bytes, and which of the three kinds of input they are."""

import io
import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import webencodings

from txcommit import EncodingError, InvalidEdit, LimitExceeded
from txcommit.cli.exits import UsageError

MAX_INPUT_BYTES = 512 << 20
_CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 1 << 18
# No line of JSON starts like this, so a commit message that quotes JSON stays part of its patch.
_PATCH_LINE = re.compile(
    r"^[ \t]*(?:diff -|\+\+\+ |@@|\*\*[* ]*+(?i:Begin Patch)|<{3,9} ?SEARCH)", re.MULTILINE
)
_FENCE = re.compile(r"^[ \t]*(?:```|~~~).*", re.MULTILINE)
_OPENS_JSON = re.compile(r"\s*[\[{]")
_JSON_LINE = re.compile(r'^[ \t]*(?:\[\s*)?\{\s*"', re.MULTILINE)
_WORKSPACE_EDIT_FIELDS = {"changes", "documentChanges"}


class Request(NamedTuple):
    edits: list[Any]
    listed: bool = False
    """The user wrote these edits, so an error's index means something to them."""
    on_staged: Callable[[Any], None] | None = None
    """Is given what the one staging call returns."""
    message: str | None = None


def read_input(name: str) -> bytes:
    """The bytes of a file, or of standard input for `-`."""
    try:
        if name != "-":
            with open(name, "rb") as file:
                return _read_bounded(file)
        if sys.stdin is None:
            raise UsageError("Standard input is closed. Name a file to apply.")
        return _read_bounded(sys.stdin.buffer)
    except OSError as error:
        source = "standard input" if name == "-" else repr(os.path.abspath(name))
        raise UsageError(f"Cannot read {source}: {error.strerror}.", paths=[name]) from error


def _read_bounded(file: IO[bytes]) -> bytes:
    size = os.fstat(file.fileno()).st_size
    data = io.BytesIO()
    while max(size, data.tell()) <= MAX_INPUT_BYTES:
        data.write(chunk := file.read(_CHUNK_BYTES))
        if len(chunk) < _CHUNK_BYTES:
            return data.getvalue()
    raise LimitExceeded(
        f"The input is larger than the limit of {MAX_INPUT_BYTES >> 20} MiB. Nothing was "
        "committed. Split it into smaller ones."
    )


def as_request(data: bytes, *, strip: int | None, reverse: bool, encoding: str | None) -> Request:
    if not data:
        raise InvalidEdit("The input is empty. Send a patch, or JSON edits.")
    head = _decode(data[:_HEAD_BYTES], "replace")
    is_patch = _PATCH_LINE.search(head)
    if not is_patch and "\0" in head:
        raise EncodingError(
            "The input holds NUL bytes: it is binary or compressed, or UTF-16 without a byte "
            "order mark. Send it as UTF-8 text."
        )
    if is_patch or not _json_starts(head):
        options = {"strip": strip, "reverse": reverse, "encoding": encoding}
        return Request([{"op": "apply_patch", "patch": data, **options}])
    if strip is not None or reverse:
        raise UsageError("-p and -R are for patches, and this input is JSON.")
    value = _parse(data)
    if isinstance(value, list) or "op" in value:
        if encoding is not None:
            raise UsageError("With edits as data, give each edit an 'encoding', not --encoding.")
        return Request(value if isinstance(value, list) else [value], listed=True)
    if _WORKSPACE_EDIT_FIELDS.isdisjoint(value):
        raise InvalidEdit(
            f"The JSON object has the fields {str(list(value))[:200]}. Send a list of edits, "
            "one edit with an 'op', or a WorkspaceEdit with 'changes' or 'documentChanges'."
        )
    return Request([{"op": "apply_workspace_edit", "edit": value, "encoding": encoding}])


def _decode(data: bytes, errors: str) -> str:
    text: str = webencodings.decode(data, webencodings.UTF8, errors)[0]
    return text


def _json_starts(text: str) -> list[int]:
    """Where JSON begins: at the very start, or else in each fenced block that holds some."""
    if _OPENS_JSON.match(text):
        return [0]
    openings = list(_FENCE.finditer(text))[::2]
    fenced = [fence.end() for fence in openings if _OPENS_JSON.match(text, fence.end())]
    # JSON after other text is read from the start, so that the error is about that text.
    return fenced or ([0] if _JSON_LINE.search(text) else [])


def _parse(data: bytes) -> Any:
    import json

    try:
        text = _decode(data, "strict")
    except UnicodeDecodeError as error:
        raise EncodingError(
            f"The JSON is not valid {error.encoding.upper()} at byte {error.start}. "
            "Save it as UTF-8."
        ) from None
    start, *others = _json_starts(text)
    if others:
        raise InvalidEdit("Several fenced blocks hold JSON. Send one, with all edits in one list.")
    closing = _FENCE.search(text, start) if start else None
    try:
        # Blank lines stand in for what comes before, so that an error has the file's line number.
        body = "\n" * text.count("\n", 0, start) + text[start : closing and closing.start()]
        return json.loads(body, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InvalidEdit(
            f"The input looks like JSON, but line {error.lineno}, column {error.colno} is not "
            f"valid: {_cause(error.doc, error.pos, error.msg)}",
            details={"line": error.lineno, "column": error.colno},
        ) from None
    except (RecursionError, ValueError):
        raise InvalidEdit("The JSON is nested too deeply, or has too long a number.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) == len(pairs):
        return fields
    ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
    raise InvalidEdit(f"A JSON object has the field {name!r} twice, and one would be lost.")


def _cause(text: str, position: int, complaint: str) -> str:
    before, rest = text[:position].rstrip(), text[position:].strip()
    if not rest or complaint.startswith("Unterminated"):
        return "it is cut off. Send all of it."
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments."
    if "trailing comma" in complaint or (before.endswith(",") and rest[0] in "]}"):
        return "JSON allows no comma after the last item."
    if not before:
        return "other text comes first. Remove it, or put the JSON in a fenced block."
    if complaint == "Extra data":
        return "more follows its end. Put several edits in one list."
    return f"{complaint.removesuffix(' at')} at {rest[:30]!r}."

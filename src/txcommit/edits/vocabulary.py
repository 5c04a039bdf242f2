"""Edits as data: `op` is a transaction's method, and the other keys are its parameters.

This is where untrusted JSON comes in, so it is the one module of the library that loads pydantic.
"""

import base64
import binascii
import os
from typing import Annotated, Any, Literal, NotRequired, get_args

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from txcommit.errors import InvalidEdit
from txcommit.models import Absent

_STRICT = ConfigDict(extra="forbid", strict=True)


def _octal(value: object) -> object:
    return int(value, 8) if isinstance(value, str) else value


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


# To JSON Schema 2.0 is an integer, and some clients write every number that way.
WHOLE = BeforeValidator(_whole)
_Path = Annotated[str, Field(description="Relative to the workspace, or absolute inside it.")]
_Content = str | SkipJsonSchema[bytes]
_Expected = Annotated[
    str | None, Field(description='The version from your last read or receipt, or "absent".')
]
_ExpectedByPath = Annotated[
    dict[str, str] | None,
    Field(description="For each path that it edits, the version from your last read or receipt."),
]
_Encoding = Annotated[
    str | None, Field(description="A Python codec, for a file that is not UTF-8 and has no BOM.")
]
_Mode = Annotated[int, BeforeValidator(_octal, json_schema_input_type=str | int)]
_Newline = Literal["\n", "\r\n", "\r", ""] | None
_Base64 = Annotated[str, Field(description="Exact bytes, in place of `data`.")]


@with_config(_STRICT)
class Write(TypedDict):
    """Create a file or replace all of it. Text takes on the file's encoding and line ending."""

    op: Literal["write"]
    path: _Path
    data: NotRequired[_Content]
    base64: NotRequired[_Base64]
    expected: NotRequired[_Expected]
    encoding: NotRequired[_Encoding]
    newline: NotRequired[_Newline]


@with_config(_STRICT)
class Create(TypedDict):
    """Create a file that does not exist."""

    op: Literal["create"]
    path: _Path
    data: NotRequired[_Content]
    base64: NotRequired[_Base64]
    encoding: NotRequired[_Encoding]
    newline: NotRequired[_Newline]


@with_config(_STRICT)
class Replace(TypedDict):
    """Replace literal text, which must occur exactly `count` times (default 1)."""

    op: Literal["replace"]
    path: _Path
    old: _Content
    new: _Content
    count: NotRequired[Annotated[int, WHOLE] | Literal["all"]]
    expected: NotRequired[_Expected]
    encoding: NotRequired[_Encoding]


@with_config(_STRICT)
class Insert(TypedDict):
    """Put lines after line number `line`. 0 is the start of the file."""

    op: Literal["insert"]
    path: _Path
    line: Annotated[int, WHOLE]
    text: str
    expected: NotRequired[_Expected]
    encoding: NotRequired[_Encoding]


@with_config(_STRICT)
class Delete(TypedDict):
    """Delete a file, a link, or a folder with all that it holds."""

    op: Literal["delete"]
    path: _Path
    expected: NotRequired[_Expected]


@with_config(_STRICT)
class Move(TypedDict):
    """Move a file, link or folder. It never overwrites."""

    op: Literal["move"]
    source: _Path
    destination: _Path


@with_config(_STRICT)
class Copy(TypedDict):
    """Copy a file, link or folder. It never overwrites."""

    op: Literal["copy"]
    source: _Path
    destination: _Path


@with_config(_STRICT)
class Mkdir(TypedDict):
    """Make a folder, unless it exists."""

    op: Literal["mkdir"]
    path: _Path
    mode: NotRequired[_Mode | None]


@with_config(_STRICT)
class Chmod(TypedDict):
    """Set a file's permission bits, such as "755"."""

    op: Literal["chmod"]
    path: _Path
    mode: _Mode


@with_config(_STRICT)
class Symlink(TypedDict):
    """Make `path` a link to `target`."""

    op: Literal["symlink"]
    path: _Path
    target: str


@with_config(_STRICT)
class ApplyPatch(TypedDict):
    """Apply a unified diff, a git diff or a `*** Begin Patch` envelope."""

    op: Literal["apply_patch"]
    patch: _Content
    strip: NotRequired[Annotated[int, WHOLE] | None]
    reverse: NotRequired[bool]
    encoding: NotRequired[_Encoding]


@with_config(_STRICT)
class ApplyWorkspaceEdit(TypedDict):
    """Apply an LSP WorkspaceEdit."""

    op: Literal["apply_workspace_edit"]
    edit: dict[str, Any]
    position_encoding: NotRequired[Literal["utf-8", "utf-16", "utf-32"]]
    versions: NotRequired[dict[str, int] | None]
    expected: NotRequired[_ExpectedByPath]
    encoding: NotRequired[_Encoding]


@with_config(_STRICT)
class Drop(TypedDict):
    """Forget what is staged at a path."""

    op: Literal["drop"]
    path: _Path


@with_config(_STRICT)
class Revert(TypedDict):
    """Undo an earlier commit, keeping later edits elsewhere in its files."""

    op: Literal["revert"]
    receipt_id: str


@with_config(_STRICT)
class Rewind(TypedDict):
    """Undo what happened since a snapshot, or between two."""

    op: Literal["rewind"]
    since: str
    until: NotRequired[str | None]
    paths: NotRequired[list[str] | None]
    all_authors: NotRequired[bool]


@with_config(_STRICT)
class Reject(TypedDict):
    """Take hunks of the preview out of what is staged."""

    op: Literal["reject"]
    hunk_ids: list[str]


AnyEdit = Annotated[
    Write
    | Create
    | Replace
    | Insert
    | Delete
    | Move
    | Copy
    | Mkdir
    | Chmod
    | Symlink
    | ApplyPatch
    | ApplyWorkspaceEdit
    | Drop
    | Reject
    | Revert
    | Rewind,
    Field(discriminator="op"),
]
_ADAPTER: TypeAdapter[AnyEdit] = TypeAdapter(AnyEdit)
_FIELDS = {
    get_args(kind.__annotations__["op"])[0]: list(kind.__annotations__)
    for kind in get_args(get_args(AnyEdit)[0])
}


def _plain(name: object, value: object) -> object:
    """What a Python caller may pass to the method, as JSON would have it."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Absent):
        return value.value
    if name == "edit" and not isinstance(value, dict):
        from txcommit.edits.lsp import as_json

        return as_json(value)
    return value


def parse_edit(given: object) -> dict[str, Any]:
    """One edit, checked, with its content under `data`. A null is the same as no field."""
    if isinstance(given, dict):
        given = {name: _plain(name, value) for name, value in given.items() if value is not None}
    try:
        edit: dict[str, Any] = dict(_ADAPTER.validate_python(given))
    except ValidationError as error:
        raise InvalidEdit(_explain(error)) from None
    if "base64" in edit:
        if "data" in edit:
            raise InvalidEdit("Give 'data' or 'base64', not both.")
        try:
            edit["data"] = base64.b64decode("".join(edit.pop("base64").split()), validate=True)
        except (binascii.Error, ValueError) as error:
            raise InvalidEdit(f"'base64' is not valid: {error}.") from None
    if edit["op"] == "create":
        edit.setdefault("data", b"")
    elif edit["op"] == "write" and "data" not in edit:
        raise InvalidEdit("The field 'data' is missing.")
    return edit


def _explain(error: ValidationError) -> str:
    problems: dict[object, str] = {}
    advice = ""
    for problem in error.errors(include_input=False, include_url=False):
        field = problem["loc"][1] if len(problem["loc"]) > 1 else None
        if problem["type"] == "extra_forbidden":
            message = f"The field {field!r} is unknown."
            op = problem["loc"][0]
            advice = f" The fields of {op!r} are {_FIELDS[op]!r}."
        elif problem["type"] == "missing":
            message = f"The field {field!r} is missing."
        elif problem["type"].startswith("union_tag"):
            fault = "missing" if problem["type"] == "union_tag_not_found" else "not valid"
            message = f"The field 'op' is {fault}. It is one of {list(_FIELDS)!r}."
        else:
            message = f"{f'{field!r}: ' if field else ''}{problem['msg']}."
        problems.setdefault(field, message)
    return " ".join(list(problems.values())[:5])[:1000] + advice

"""The Language Server Protocol's WorkspaceEdit, applied to a tree."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from txcommit.edits.positions import POSITION_ENCODINGS, TextEdit, apply_text_edits
from txcommit.edits.text import MARK, TextFile, codec_name
from txcommit.edits.tree import Tree
from txcommit.edits.uri import uri_to_path
from txcommit.errors import AlreadyExists, Conflict, InvalidEdit, InvalidPath, OutsideAuthority

_T = TypeVar("_T")


class _WorkspaceEdit(Struct, rename="camel", forbid_unknown_fields=True):
    changes: dict[str, list[TextEdit]] | None = None
    document_changes: list[dict[str, Any]] | None = None
    change_annotations: Any = None


class _Document(Struct):
    uri: str
    version: int | None = None


class _DocumentEdit(Struct, rename="camel"):
    text_document: _Document
    edits: list[TextEdit]


class _Options(Struct, rename="camel", forbid_unknown_fields=True):
    overwrite: bool | None = None
    ignore_if_exists: bool | None = None
    ignore_if_not_exists: bool | None = None
    recursive: bool | None = None


class _Create(Struct, tag_field="kind", tag="create"):
    uri: str
    options: _Options | None = None


class _Rename(Struct, tag_field="kind", tag="rename", rename="camel"):
    old_uri: str
    new_uri: str
    options: _Options | None = None


class _Delete(Struct, tag_field="kind", tag="delete"):
    uri: str
    options: _Options | None = None


def as_json(edit: object) -> dict[str, Any]:
    """A fresh plain copy of a mapping, of JSON text or of lsprotocol's objects."""
    try:
        if not isinstance(edit, str | bytes):
            edit = json.dumps(edit, cls=_Encoder)
        text = edit.removeprefix(MARK) if isinstance(edit, str) else edit
        plain = json.loads(text, object_pairs_hook=_without_repeats)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidEdit(f"The workspace edit is not valid JSON: {error}.") from error
    if not isinstance(plain, dict):
        raise InvalidEdit("A workspace edit is an object with 'changes' or 'documentChanges'.")
    return plain


class _Encoder(json.JSONEncoder):
    def default(self, value: object) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        if type(value).__module__.startswith("lsprotocol."):
            return self._converter.unstructure(value)
        raise TypeError(f"it holds a {type(value).__name__}")

    @cached_property
    def _converter(self) -> Any:
        from lsprotocol.converters import get_converter

        return get_converter()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(plain := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {key!r} occurs twice in one object")
    return plain


def apply_workspace_edit(
    tree: Tree,
    edit: Mapping[str, Any],
    *,
    position_encoding: str = "utf-16",
    versions: Mapping[str, int] | None = None,
    encoding: str | None = None,
) -> None:
    """`versions` maps URIs or paths to the versions of the documents that the caller has open."""
    if position_encoding not in POSITION_ENCODINGS:
        raise InvalidEdit(
            f"position_encoding={position_encoding!r} must be one of {POSITION_ENCODINGS}."
        )
    codec_name(encoding)
    known = _Versions(tree, versions or {})
    for step in _steps(edit):
        if isinstance(step, _DocumentEdit):
            path = _path(step.text_document.uri)
            known.check(path, step.text_document.version)
            if step.edits:
                file = TextFile(tree.read(path), encoding, path)
                tree.write(path, apply_text_edits(file, step.edits, position_encoding))
        else:
            _apply_operation(tree, step)


def _steps(edit: Mapping[str, Any]) -> list[_DocumentEdit | _Create | _Rename | _Delete]:
    parsed = _convert(edit, _WorkspaceEdit, "The workspace edit")
    if parsed.document_changes:
        operation: Any = _Create | _Rename | _Delete
        return [
            _convert(step, operation if "kind" in step else _DocumentEdit, f"documentChanges[{n}]")
            for n, step in enumerate(parsed.document_changes)
        ]
    # Two spellings of one URI both refer to the text as it was.
    by_path: dict[str, _DocumentEdit] = {}
    for uri, edits in (parsed.changes or {}).items():
        path = os.path.normcase(os.path.normpath(_path(uri)))
        by_path.setdefault(path, _DocumentEdit(_Document(uri), [])).edits += edits
    return list(by_path.values())


def _convert(value: object, shape: type[_T], subject: str) -> _T:
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidEdit(
            f"{subject} is malformed: {str(error)[:300]!r}. Send a WorkspaceEdit as the Language "
            "Server Protocol defines it, without snippets."
        ) from error


def _path(uri: str) -> str:
    return uri_to_path(uri, windows=os.name == "nt")


def path_of(uri_or_path: str) -> str:
    return _path(uri_or_path) if uri_or_path.lower().startswith("file:") else uri_or_path


def _apply_operation(tree: Tree, step: _Create | _Rename | _Delete) -> None:
    options = step.options or _Options()
    if isinstance(step, _Delete):
        path = _path(step.uri)
        if not options.ignore_if_not_exists or tree.kind(path):
            tree.delete(path, recursive=bool(options.recursive))
        return
    path = _path(step.uri if isinstance(step, _Create) else step.new_uri)
    source = _path(step.old_uri) if isinstance(step, _Rename) else None
    if tree.kind(path) and not (source and tree.same(source, path)):
        if options.overwrite:
            if source:
                tree.delete(path, recursive=False)
        elif options.ignore_if_exists:
            return
        else:
            raise AlreadyExists(
                f"{path!r} exists. Choose another name, or set the option 'overwrite' or "
                "'ignoreIfExists'.",
                paths=[path],
            )
    if source:
        tree.move(source, path)
    else:
        tree.write(path, b"")


class _Versions:
    """The caller's document versions, found by a path's last parts and confirmed by the tree."""

    def __init__(self, tree: Tree, versions: Mapping[str, int]) -> None:
        self._tree = tree
        self._by_tail: dict[tuple[str, ...], list[tuple[str, int]]] = defaultdict(list)
        self._edits_seen: Counter[str] = Counter()
        for key, version in versions.items():
            if not isinstance(key, str | os.PathLike) or type(version) is not int:
                raise InvalidEdit(f"versions= maps URIs or paths to numbers, not {key!r} to that.")
            path = path_of(os.fspath(key))
            self._by_tail[_tail(path)].append((path, version))

    def check(self, path: str, version: int | None) -> None:
        tail = _tail(path)
        for other, current in self._by_tail[tail] + self._by_tail[tail[-1:]] * (len(tail) > 1):
            # A caller may have other documents open, outside the workspace.
            with suppress(InvalidPath, OutsideAuthority):
                if not self._tree.same(path, other):
                    continue
                # Each edit of a document takes it to its next version, which a server may count.
                if version is not None and not 0 <= version - current <= self._edits_seen[other]:
                    raise Conflict(
                        f"The edit is for version {version} of {path!r}, which is at version "
                        f"{current}. Ask the language server again.",
                        paths=[path],
                        details={"edit_version": version, "document_version": current},
                    )
                self._edits_seen[other] += 1


def _tail(path: str) -> tuple[str, ...]:
    return tuple(re.split(r"[/\\]", os.path.normpath(path).casefold())[-2:])

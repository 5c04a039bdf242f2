"""Input schemas that are short, and that models can be held to in strict mode.

A model reads every schema in every conversation. Strict mode has it send every field, so each
optional one allows null. It allows no open object, so the few that edits hold travel as JSON text.
"""

import json
from collections.abc import Container
from contextlib import suppress
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter

from txcommit.edits.vocabulary import AnyEdit

Schema = dict[str, Any]
_KEPT = ("type", "enum", "items", "minimum", "maximum", "description")
# No tool shows a client the hunks' ids, and `rewind` is a tool of its own.
_UNLISTED = ("reject", "rewind")
_AS_JSON = ("edit", "versions", "expected")
_NOTES = (
    "expected: the file's version from your last read or receipt, or 'absent'. base64: bytes, in "
    "place of data. insert goes after line. mode: such as '755'. An LSP edit takes edit, versions "
    "and expected (by path) as JSON text."
)


def _plain(schema: Schema, *, optional: bool) -> Schema:
    options: dict[str, Schema] = {}
    for option in schema.get("anyOf", [schema]):
        if "const" in option:
            option = {"type": option["type"], "enum": [option["const"]]}
        if option["type"] == "object":
            option = {"type": "string"}
        if option["type"] != "null":
            options[option["type"]] = {name: option[name] for name in _KEPT if name in option}
    told = {"description": schema["description"]} if "description" in schema else {}
    (first, *others) = options.values()
    if others or (optional and "enum" in first):
        first.pop("description", None)
        return {"anyOf": [first, *others, *[{"type": "null"}] * optional]} | told
    return first | ({"type": [first["type"], "null"]} if optional else {}) | told


def _closed(properties: Schema, required: list[str]) -> Schema:
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | {"required": required} if required else schema


@cache
def _edit() -> tuple[Schema, str]:
    """One flat object for all kinds of edit, and their fields in words."""
    properties: Schema = {"op": {"type": "string", "enum": []}}
    calls = []
    for kind in get_args(get_args(AnyEdit)[0]):
        schema = TypeAdapter(kind).json_schema()
        if (op := schema["properties"].pop("op")["const"]) in _UNLISTED:
            continue
        properties["op"]["enum"].append(op)
        for name, field in schema["properties"].items():
            field.pop("description", None)
            text = {"type": "string"} if name in ("mode", "newline", "position_encoding") else field
            properties.setdefault(name, _plain(text, optional=True))
        fields = (name + "?" * (name not in schema["required"]) for name in schema["properties"])
        calls.append(f"{op}({','.join(fields)})")
    return _closed(properties, ["op"]), f"In order, all or none: {' '.join(calls)}. {_NOTES}"


def input_schema(arguments: type[BaseModel], without: Container[str] = ()) -> Schema:
    schema = arguments.model_json_schema()
    required, properties = schema.get("required", []), {}
    for name, field in schema["properties"].items():
        if name == "edits":
            items, words = _edit()
            told = field.get("description", words)
            properties[name] = {"type": "array", "items": items, "description": told}
        elif name not in without:
            properties[name] = _plain(field, optional=name not in required)
    first = {name: properties[name] for name in required}
    return _closed(first | properties, required)


def as_meant(given: dict[str, Any]) -> dict[str, Any]:
    """Arguments without their nulls, and with the objects that came as JSON text."""
    arguments = {name: value for name, value in given.items() if value is not None}
    if isinstance(edits := arguments.get("edits"), list):
        arguments["edits"] = [_with_objects(edit) for edit in edits]
    return arguments


def _with_objects(edit: object) -> object:
    if not isinstance(edit, dict) or edit.get("op") != "apply_workspace_edit":
        return edit
    edit = dict(edit)
    for name in _AS_JSON:
        with suppress(KeyError, TypeError, ValueError, RecursionError):  # The library names it.
            edit[name] = json.loads(edit[name])
    return edit

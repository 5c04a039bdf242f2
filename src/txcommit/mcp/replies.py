"""From a result to a reply: plain data, of bounded size, that any JSON reader takes."""

import json
import re
from typing import Any

import msgspec
from mcp.types import CallToolResult, TextContent
from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from txcommit.mcp.arguments import PAGE_CHARACTERS
from txcommit.mcp.results import Failure

LIST_CHARACTERS = 20_000
_CHARACTERS_A_VALUE = 10
# Bytes that do not decode, in text or in a name. UTF-8 cannot carry them.
_SURROGATE = re.compile("[\ud800-\udfff]")
_CUT = {
    "type": "object",
    "additionalProperties": {"type": "integer"},
    "description": "Present if the reply was cut: each field that was, with its full length.",
}


def is_lossy(text: str) -> bool:
    return _SURROGATE.search(text) is not None


def reply(result: object, *, is_error: bool = False) -> CallToolResult:
    cut: dict[str, int] = {}
    data, _ = _fit(msgspec.to_builtins(result, enc_hook=str), "", cut)
    if cut:
        data["cut"] = cut
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    if is_lossy(text):
        text = _SURROGATE.sub("\ufffd", text)
        data = json.loads(text)
    return CallToolResult(
        content=[TextContent(text=text)], structured_content=data, is_error=is_error
    )


def _fit(value: Any, where: str, cut: dict[str, int]) -> tuple[Any, int]:
    """The value with whatever is too long cut short, and roughly its size."""
    if isinstance(value, str):
        if len(value) > PAGE_CHARACTERS:
            cut[where], value = len(value), value[:PAGE_CHARACTERS]
        return value, len(value) + _CHARACTERS_A_VALUE
    if not isinstance(value, dict | list | tuple):
        return value, _CHARACTERS_A_VALUE
    # An object has fixed fields, except in an error's details, which may have one for each path.
    bounded = not isinstance(value, dict) or where.startswith("details.")
    # A verdict is never left out. There is one for each check that the operator configured.
    bounded = bounded and where != "results"
    kept, size = {}, _CHARACTERS_A_VALUE
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        if bounded and size > LIST_CHARACTERS:
            cut[where] = len(value)
            break
        kept[name], more = _fit(item, f"{where}.{name}" if where else str(name), cut)
        size += more + len(str(name))
    return (kept if isinstance(value, dict) else list(kept.values())), size


class _Terse(GenerateJsonSchema):
    """A model reads every schema in every conversation."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def input_schema(arguments: type[BaseModel]) -> dict[str, Any]:
    schema = arguments.model_json_schema(schema_generator=_Terse)
    return {name: part for name, part in schema.items() if name not in ("title", "description")}


def output_schema(result: Any) -> dict[str, Any]:
    """It allows for a failure too, since some clients check that against the schema as well."""
    adapter: TypeAdapter[object] = TypeAdapter(result | Failure)
    schema = adapter.json_schema(mode="serialization", schema_generator=_Terse)
    return {"type": "object", "properties": {"cut": _CUT}, **schema}

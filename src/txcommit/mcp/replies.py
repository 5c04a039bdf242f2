"""From a result to a reply: plain data, of bounded size, that any JSON reader takes."""

import base64
import json
import re
from typing import Any

import msgspec
from mcp.types import AudioContent, CallToolResult, ImageContent, TextContent

from txcommit.mcp.arguments import PAGE_CHARACTERS
from txcommit.mcp.results import Media

LIST_CHARACTERS = 20_000
_CHARACTERS_A_VALUE = 10
# Bytes that do not decode, in text or in a name. UTF-8 cannot carry them.
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_lossy(text: str) -> bool:
    return _SURROGATE.search(text) is not None


def reply(result: object, *, is_error: bool = False) -> CallToolResult:
    if isinstance(result, Media):
        answer, kind = reply(result.file), result.file.mime_type
        block = ImageContent if kind.startswith("image/") else AudioContent
        answer.content.append(block(data=base64.b64encode(result.data).decode(), mime_type=kind))
        return answer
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
    # An object has fixed fields, except for these, which may have one for each path.
    by_path = where.startswith("details.") or where.endswith("skipped")
    bounded = not isinstance(value, dict) or by_path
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

"""The tool list is small, and a model can be held to it."""

import copy
import json

import jsonschema
import pytest

from tests.mcp.clients import EVERYDAY
from tests.trees import plant, tree_of

# What OpenAI's strict mode and Gemini's JSON schemas both document.
KEYWORDS = {"type", "enum", "anyOf", "items", "minimum", "maximum", "description"}
KEYWORDS |= {"properties", "required", "additionalProperties"}


def size(tools, *fields):
    listed = [it.model_dump(by_alias=True, exclude_none=True) for it in tools.values()]
    return len(json.dumps([{name: it[name] for name in fields or it} for it in listed]))


def parts(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for each in [*inner, *filter(None, [schema.get("items")])]:
        yield from parts(each)


def test_the_lists_are_small(connect):
    every, files = connect().tools(), connect(tools="files").tools()
    assert size(every, "name", "description", "inputSchema") <= 20_000
    assert size(every) <= 28_000
    assert size(files) <= 8000
    assert set(files) == EVERYDAY and "transaction" not in repr(files)


def test_they_keep_to_the_strict_subset(client):
    for tool in client.tools().values():
        for schema in parts(tool.input_schema):
            assert set(schema) <= KEYWORDS
            if schema.get("type") == "object":
                assert schema["additionalProperties"] is False
                for name in schema["properties"].keys() - set(schema.get("required", ())):
                    jsonschema.validate(None, schema["properties"][name])


def filled(schema, given):
    """As a model in strict mode sends it."""
    if isinstance(given, list):
        return [filled(schema["items"], each) for each in given]
    if not isinstance(given, dict):
        return given
    return {name: filled(each, given.get(name)) for name, each in schema["properties"].items()}


def test_the_agents_sdk_converts_them_and_null_is_left_out(client, root):
    strict_schema = pytest.importorskip("agents.strict_schema")
    schemas = {
        name: strict_schema.ensure_strict_json_schema(copy.deepcopy(tool.input_schema))
        for name, tool in client.tools().items()
    }
    plant(root, {"a": b"old\n"})
    start = {"line": 0, "character": 0}
    lsp = {
        "changes": {
            (root / "b").as_uri(): [{"range": {"start": start, "end": start}, "newText": "2"}]
        }
    }
    edits = [
        {"op": "create", "path": "b", "data": "1"},
        {"op": "apply_workspace_edit", "edit": json.dumps(lsp)},
        {"op": "chmod", "path": "b", "mode": "755"},
        {"op": "replace", "path": "a", "old": "new", "new": "newer", "count": "all"},
    ]
    for name, given in [
        ("read_file", {"path": "a"}),
        ("list_files", {}),
        ("search_files", {"pattern": "old"}),
        ("edit_file", {"path": "a", "old": "old", "new": "new"}),
        ("commit_files", {"edits": edits}),
        ("transaction_history", {}),
        ("snapshot", {}),
        ("server_status", {}),
    ]:
        jsonschema.validate(arguments := filled(schemas[name], given), schemas[name])
        client(name, **arguments)
    assert tree_of(root) == {"a": b"newer\n", "b": b"21"}

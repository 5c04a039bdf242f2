"""Short ways to write a staging call as (method, arguments, options), and to check a case."""

import json

import pytest

from tests.edits.trees import read_tree
from txcommit.errors import TxCommitError

BOM = b"\xef\xbb\xbf"


def replace(old, new, **options):
    return ("replace", ("f", old, new), options)


def write(data, **options):
    return ("write", ("f", data), options)


def patch(*lines, **options):
    return ("apply_patch", ("\n".join(lines) + "\n",), options)


def diff(*lines, **options):
    return patch("--- a/f", "+++ b/f", *lines, **options)


def envelope(*lines, **options):
    return patch("*** Begin Patch", *lines, "*** End Patch", **options)


def update(*lines, **options):
    return envelope("*** Update File: f", *lines, **options)


def span(line, column, end_line, end_column, text):
    start, end = {"line": line, "character": column}, {"line": end_line, "character": end_column}
    return {"range": {"start": start, "end": end}, "newText": text}


def lsp(*edits, **options):
    """{root} stands for the workspace's file URI."""
    return ("apply_workspace_edit", ({"changes": {"{root}/f": list(edits)}},), options)


def lsp_steps(*steps, **options):
    return ("apply_workspace_edit", ({"documentChanges": list(steps)},), options)


def document(name, *edits, version=None):
    return {"textDocument": {"uri": "{root}/" + name, "version": version}, "edits": list(edits)}


def f(data):
    return {"f": data}


def cases(rows):
    """A row is (kind, files before, call, files after or the error's code)."""
    rows = [pytest.param(*row[1:], id=f"{row[0]} {n}") for n, row in enumerate(rows)]
    return pytest.mark.parametrize(("before", "call", "expected"), rows)


def check(begin, before, call, expected):
    tx, root = begin(before)
    method, arguments, options = call
    if method == "apply_workspace_edit":
        both = json.dumps([arguments, options]).replace("{root}", root.as_uri())
        arguments, options = json.loads(both)
    if isinstance(expected, str):
        with pytest.raises(TxCommitError) as caught:
            getattr(tx, method)(*arguments, **options)
        assert caught.value.code == expected, caught.value
        expected = before
    else:
        getattr(tx, method)(*arguments, **options)
    tx.commit()
    assert read_tree(root) == expected

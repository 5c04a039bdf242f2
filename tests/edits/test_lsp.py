import json
import os
import subprocess
import sys

import pytest
from lsprotocol import types

from tests.edits.calls import BOM, cases, check, document, f, lsp, lsp_steps, span
from tests.edits.trees import read_tree
from txcommit.edits.lsp import as_json
from txcommit.errors import InvalidEdit

ONE, TWO, FOLDER = f(b"1"), {"f": b"1", "g": b"2"}, {"d/f": b"1"}
SET = span(0, 0, 0, 1, "2")
WIDE = f("é😀ab\n".encode())


def create(name, **options):
    return {"kind": "create", "uri": "{root}/" + name, "options": options}


def delete(name, **options):
    return create(name, **options) | {"kind": "delete"}


def rename(old, new, **options):
    uris = {"oldUri": "{root}/" + old, "newUri": "{root}/" + new}
    return {"kind": "rename", **uris, "options": options}


def whole(edit):
    return ("apply_workspace_edit", (edit,), {})


def versioned(*numbers, known):
    return lsp_steps(*(document("f", SET, version=n) for n in numbers), versions=known)


CASES = [
    ("columns", WIDE, lsp(span(0, 1, 0, 3, ""), span(0, 4, 0, 5, "B")), f("éaB\n".encode())),
    ("columns", WIDE, lsp(span(0, 2, 0, 3, ""), position_encoding="utf-32"), f("é😀b\n".encode())),
    ("columns", WIDE, lsp(span(0, 2, 0, 6, ""), position_encoding="utf-8"), f("éab\n".encode())),
    ("columns", WIDE, lsp(span(0, 2, 0, 3, "")), "InvalidEdit"),
    ("columns", WIDE, lsp(SET, position_encoding="utf-8"), "InvalidEdit"),
    ("columns", ONE, lsp(SET, position_encoding="latin-1"), "InvalidEdit"),
    ("columns", f(BOM + b"1"), lsp(SET), f(BOM + b"2")),
    ("columns", f("😀1".encode("utf-16")), lsp(span(0, 2, 0, 3, "é")), f("😀é".encode("utf-16"))),
    ("columns", f(b"\xe9ab"), lsp(span(0, 1, 0, 2, "ü"), encoding="latin-1"), f(b"\xe9\xfcb")),
    ("columns", f(b"\xe9ab"), lsp(span(0, 1, 0, 2, "ü")), "EncodingError"),
    (
        "lines",
        f(b"a\rb\r\nc\nd"),
        lsp(span(1, 0, 1, 9, "B"), span(3, 0, 3, 1, "D")),
        f(b"a\rB\r\nc\nD"),
    ),
    ("lines", f(b"a\r\nb\n"), lsp(span(0, 0, 2, 0, "a\nb\nc\n")), f(b"a\r\nb\nc\n")),
    ("columns", f(b"\x81ab"), lsp(span(0, 1, 0, 2, ""), encoding="cp1252"), f(b"\x81b")),
    ("columns", f(b"\xe9ab"), lsp(span(0, 2, 0, 3, "")), "EncodingError"),
    ("columns", f(b"a\xe9\nb"), lsp(span(0, 0, 0, 1, ""), span(1, 0, 1, 1, "")), f(b"\xe9\n")),
    ("columns", f(b"\xe9a\n"), lsp(span(0, 2, 0, 2, "!")), f(b"\xe9a!\n")),
    ("lines", f(b"a\r\n"), lsp(span(0, 1, 0, 1, "!\r")), f(b"a!\r\n")),
    ("lines", f(b"a"), lsp(span(1, 0, 1, 0, "\n")), f(b"a\n")),
    ("ranges", f(b"ab"), lsp(span(0, 2, 0, 1, "")), "InvalidEdit"),
    ("ranges", f(b"ab"), lsp(span(0, -1, 0, 1, "")), "InvalidEdit"),
    ("ranges", ONE, lsp(SET, SET), "InvalidEdit"),
    ("ranges", f(b"ab"), lsp(span(0, 1, 0, 2, "B"), span(0, 0, 0, 1, "A")), f(b"AB")),
    ("shape", ONE, lsp({"range": SET["range"], "snippet": {"value": "$0"}}), "InvalidEdit"),
    ("shape", ONE, lsp(SET | {"insertTextFormat": 2}), "InvalidEdit"),
    ("shape", ONE, lsp(SET | {"annotationId": "a"}), f(b"2")),
    ("shape", ONE, whole({"document_changes": [document("f", SET)]}), "InvalidEdit"),
    ("shape", ONE, whole({"changes": {"{root}/f": [SET]}, "documentChanges": [delete("f")]}), {}),
    (
        "shape",
        f(b"1b"),
        whole(
            {"changes": {"{root}/f": [span(0, 0, 0, 1, "")], "{root}/%66": [span(0, 1, 0, 2, "B")]}}
        ),
        f(b"B"),
    ),
    ("shape", ONE, lsp_steps({"kind": "copy"}), "InvalidEdit"),
    ("shape", ONE, lsp_steps(create("f", overWrite=True)), "InvalidEdit"),
    ("create", {}, lsp_steps(create("d/f"), document("d/f", span(0, 0, 0, 0, "1"))), FOLDER),
    ("create", ONE, lsp_steps(create("f")), "AlreadyExists"),
    ("create", ONE, lsp_steps(create("f", ignoreIfExists=True)), ONE),
    ("create", ONE, lsp_steps(create("f", ignoreIfExists=True, overwrite=True)), f(b"")),
    ("rename", TWO, lsp_steps(rename("f", "g")), "AlreadyExists"),
    ("rename", TWO, lsp_steps(rename("f", "g", ignoreIfExists=True)), TWO),
    ("rename", TWO, lsp_steps(rename("f", "g", overwrite=True)), {"g": b"1"}),
    ("rename", ONE, lsp_steps(rename("f", "./f", overwrite=True)), ONE),
    ("rename", ONE, lsp_steps(rename("g", "f", overwrite=True)), "NotFound"),
    ("rename", FOLDER, lsp_steps(rename("d", "e"), document("e/f", SET)), {"e/f": b"2"}),
    ("delete", FOLDER, lsp_steps(delete("d", recursive=True)), {}),
    ("delete", FOLDER, lsp_steps(delete("d")), "InvalidEdit"),
    ("delete", {}, lsp_steps(delete("f")), "NotFound"),
    ("delete", {}, lsp_steps(delete("f", ignoreIfNotExists=True)), {}),
    ("delete", ONE, lsp_steps(delete("f"), document("f", SET)), "NotFound"),
    ("boundary", ONE, lsp_steps(create("%2E%2E/out")), "OutsideAuthority"),
    ("versions", ONE, versioned(3, known={"f": 3}), f(b"2")),
    ("versions", ONE, versioned(3, known={"./f": 4}), "Conflict"),
    ("versions", ONE, versioned(3, known={"{root}/%66": 2}), "Conflict"),
    ("versions", ONE, versioned(3, 4, known={"f": 3}), f(b"2")),
    ("versions", ONE, versioned(None, known={"f": 3}), f(b"2")),
    ("versions", ONE, versioned(3, known={"d/f": 9, "{root}/../f": 9, "untitled:1": 9}), f(b"2")),
]


@cases(CASES)
def test_the_edit_gives_the_intended_bytes_or_changes_nothing(begin, before, call, expected):
    check(begin, before, call, expected)


def test_lsprotocol_objects_and_json_text_are_taken(begin):
    tx, root = begin(ONE)
    old, new = ((root / name).as_uri() for name in "fg")
    edit = types.TextEdit(types.Range(types.Position(0, 0), types.Position(0, 1)), "2")
    steps = [
        types.RenameFile(old, new, options=types.RenameFileOptions(ignore_if_exists=True)),
        types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(new), [edit]),
    ]
    tx.apply_workspace_edit(types.WorkspaceEdit(document_changes=steps))
    tx.apply_workspace_edit(json.dumps({"changes": {new: [span(0, 1, 0, 1, "3")]}}))
    tx.commit()
    assert read_tree(root) == {"g": b"23"}
    assert as_json({"changes": {new: (edit,)}}) == {"changes": {new: [SET]}}


@pytest.mark.parametrize(
    "edit", [None, "{", "[" * 99_999, '{"a": 1, "a": 2}', {"a": {1}}], ids=range(5)
)
def test_what_is_not_one_json_object_is_refused(edit):
    with pytest.raises(InvalidEdit):
        as_json(edit)


def ask(server, method, parameters, request_id=None):
    message = {"jsonrpc": "2.0", "method": method, "params": parameters}
    body = json.dumps(message | ({"id": request_id} if request_id else {})).encode()
    server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    server.stdin.flush()
    while request_id:
        lines = iter(lambda: server.stdout.readline().strip(), b"")
        headers = dict(line.split(b": ") for line in lines)
        reply = json.loads(server.stdout.read(int(headers[b"Content-Length"])))
        if reply.get("id") == request_id:
            return reply["result"]
    return None


def test_a_rename_from_a_real_language_server_reaches_every_file(begin, tmp_path):
    before = {
        "shapes.py": b"def area(side):\n    return side * side\n",
        "app/main.py": "from shapes import area\n\nprint('é', area(2), area(3))".encode(),
        "dos.py": b"import shapes\r\n\r\nshapes.area(1)\r\n",
    }
    tx, root = begin(before)
    with subprocess.Popen(
        [sys.executable, "-c", "from jedi_language_server.cli import cli; cli()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")},
    ) as server:
        try:
            ask(server, "initialize", {"rootUri": root.as_uri(), "capabilities": {}}, 1)
            ask(server, "initialized", {})
            where = {
                "textDocument": {"uri": (root / "shapes.py").as_uri()},
                "position": {"line": 0, "character": 5},
            }
            edit = ask(server, "textDocument/rename", where | {"newName": "surface_of"}, 2)
        finally:
            server.kill()
    tx.apply_workspace_edit(edit)
    tx.commit()
    assert read_tree(root) == {
        n: data.replace(b"area", b"surface_of") for n, data in before.items()
    }


@pytest.mark.parametrize("endings", [["\n"], ["\r\n"], ["\r"], ["\n", "\r", "\r\n"]], ids=repr)
def test_lines_far_into_a_large_file_are_found(root, workspace, endings):
    lines = [f"é line {number}{endings[number % len(endings)]}" for number in range(9000)]
    (root / "f").write_bytes("".join(lines).encode())
    edits = []
    for number in (3, 700, 701, 4321, 8999):
        at = {"line": number, "character": 1}
        edits.append({"range": {"start": at, "end": at}, "newText": "!"})
        lines[number] = "é!" + lines[number][1:]
    tx = workspace.begin()
    tx.apply_workspace_edit({"changes": {(root / "f").as_uri(): edits}})
    assert tx.read("f").text == "".join(lines)

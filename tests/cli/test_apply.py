import json
import os
import subprocess

import pytest

from tests.cli.running import NEW, OLD, PATCH, command, spawn
from tests.trees import everything_in, git, plant, tree_of
from txcommit.cli import reading
from txcommit.cli.exits import Exit

EDITS = [
    {"op": "replace", "path": "a", "old": "one", "new": "ONE"},
    {"op": "write", "path": "b", "data": "TWO\n"},
]
TEXT = json.dumps(EDITS, indent=2)
ENVELOPE = (
    b"*** Begin Patch\n*** Update File: a\n@@\n-one\n+ONE\n"
    b"*** Update File: b\n@@\n-two\n+TWO\n*** End Patch\n"
)
SAME_CHANGE = {
    "unified diff": PATCH,
    "envelope": ENVELOPE,
    "patch in UTF-16": PATCH.decode().replace("\n", "\r\n").encode("utf-16"),
    "patch under a subject in brackets": b"[PATCH] Shout\n\n" + PATCH,
    "patch whose message quotes JSON": b'Use it so:\n```json\n{"op": "x"}\n```\n' + PATCH,
    "edits": EDITS,
    "one edit": {"op": "apply_patch", "patch": PATCH.decode()},
    "edits with a byte order mark": TEXT.encode("utf-8-sig"),
    "edits from PowerShell": (TEXT + "\n").replace("\n", "\r\n").encode("utf-16"),
    "fenced edits": f"Here you are:\n\n```json\n{TEXT}\n```\nDone.".encode(),
    "fenced edits after other code": f"```sh\nls\n```\n[1]\n~~~\n{TEXT}\n~~~\n".encode(),
}


@pytest.mark.parametrize("form", SAME_CHANGE)
def test_every_form_of_input_gives_the_same_files(cli, root, saved, form):
    plant(root, OLD)
    result = cli("apply", saved(SAME_CHANGE[form]))
    assert (result.code, result.err, tree_of(root)) == (0, "", NEW)


def test_a_workspace_edit_applies(cli, root, saved):
    plant(root, {"a": "😀 one\n".encode()})
    span = {"start": {"line": 0, "character": 3}, "end": {"line": 0, "character": 6}}
    edit = {"changes": {(root / "a").as_uri(): [{"range": span, "newText": "ONE"}]}}
    assert cli("apply", saved(edit)).code == 0
    assert tree_of(root) == {"a": "😀 ONE\n".encode()}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT[:-30].encode(), "cut off"),
        (b'[{"op": "delete", "path": "a"},\n]', "no comma after the last"),
        (
            b'[\n// why\n{"op": "delete", "path": "a"}]',
            "line 2, column 1 is not valid: JSON has no",
        ),
        (b'Hello\n\n```\n[{"op" 1}]\n```', "line 4, column 8"),
        (b'{"op": "delete", "path": "a"}\n{"op": "delete", "path": "b"}', "in one list"),
        (f"```\n{TEXT}\n```\n```\n{TEXT}\n```".encode(), "Several fenced blocks"),
        (b'{"op": "delete", "path": "a", "path": "b"}', "'path' twice"),
        ('{"op": "create", "path": "é"}'.encode("cp1252"), "Save it as UTF-8"),
        (TEXT.encode("utf-16-le"), "byte order mark"),
        (PATCH.decode().encode("utf-16-be"), "byte order mark"),
        ({"edits": EDITS}, "['edits']"),
        ([EDITS[0], {"op": "delete", "path": "b", "force": True}], "Edit 1: The field 'force'"),
        (b"[" * 100_000, "nested too deeply"),
        (b"", "empty"),
        (b"hello\n", "no patch"),
        (f"// edits\n{TEXT}".encode(), "no comments"),
        (f"My edits:\n{TEXT}".encode(), "other text comes first"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause_and_writes_nothing(cli, root, saved, content, cause):
    plant(root, OLD)
    result = cli("apply", saved(content))
    assert (result.code, result.out, everything_in(root)) == (Exit.REJECTED, b"", OLD)
    assert cause in result.err


def test_standard_input_is_read(root, patch):
    assert spawn(root, "apply", input=PATCH).returncode == 0
    assert tree_of(root) == NEW


def test_input_past_the_limit_is_refused_unread(cli, root, saved):
    huge = saved(b"")
    os.truncate(huge, 1 << 40)
    assert cli("apply", "--json", huge).json["code"] == "LimitExceeded"


def test_a_stream_is_read_no_further_than_the_limit(cli, monkeypatch):
    monkeypatch.setattr(reading, "MAX_INPUT_BYTES", 2 << 20)
    assert cli("apply", "--json", "/dev/zero").json["code"] == "LimitExceeded"


def test_strip_and_reverse(cli, root, saved):
    plant(root, NEW)
    deeper = saved(PATCH.replace(b" a/", b" x/a/").replace(b" b/", b" x/b/"))
    assert cli("apply", "-p2", "-R", deeper).code == 0
    assert tree_of(root) == OLD


@pytest.mark.parametrize("option", ["-R", "-p1", "--encoding=latin-1"])
def test_an_option_that_would_be_ignored_is_refused(cli, root, patch, saved, option):
    assert cli("apply", option, saved(EDITS)).code == Exit.USAGE
    assert everything_in(root) == OLD


def test_encoding_names_that_of_the_files(cli, root, saved):
    plant(root, {"a": b"caf\xe9\n"})
    change = saved("--- a/a\n+++ b/a\n@@ -1 +1 @@\n-café\n+thé\n".encode())
    assert "--encoding" in cli("apply", change).err
    assert cli("apply", "--encoding", "latin-1", change).code == 0
    assert tree_of(root) == {"a": b"th\xe9\n"}


def test_a_bad_position_does_not_point_to_the_encoding_option(cli, root, saved):
    plant(root, {"a": "😀".encode()})
    inside = {"line": 0, "character": 1}
    edit = {"range": {"start": inside, "end": inside}, "newText": "x"}
    change = saved(json.dumps({"changes": {(root / "a").as_uri(): [edit]}}).encode())
    advice = cli("apply", change).err
    assert "'apply_workspace_edit'" in advice
    assert "--encoding" not in advice


def test_a_piped_dry_run_is_an_exact_diff_and_creates_nothing(cli, root, state, saved):
    old = {"a": b"\x1b[2J\xff\r\nend", "gone": b"\0\1"}
    plant(root, old)
    edits = [
        {"op": "replace", "path": "a", "old": "end", "new": "\x07"},
        {"op": "delete", "path": "gone"},
    ]
    result = cli("apply", "--dry-run", saved(edits))
    assert (result.code, everything_in(root), state.exists()) == (0, old, False)
    assert result.out.startswith(b"diff --git")
    git(root, "apply", stdin=result.out)
    assert tree_of(root) == {"a": b"\x1b[2J\xff\r\n\x07"}


def test_check_lists_the_files_and_creates_nothing(cli, root, patch):
    found = cli("apply", "--check", "--json", "--key", "k", patch).json
    assert [(file["path"], file["added"]) for file in found["files"]] == [("a", 1), ("b", 1)]
    assert everything_in(root) == OLD


@pytest.mark.parametrize("mode", [["--check"], ["--dry-run"], []])
def test_a_rehearsal_fails_where_the_commit_does(cli, root, patch, mode):
    (root / "b").chmod(0o444)
    result = cli("apply", "--json", *mode, patch)
    assert (result.code, result.json["code"]) == (Exit.FORBIDDEN, "ReadOnlyFile")
    assert everything_in(root) == OLD


@pytest.mark.parametrize("path", ["../outside", ".git/config"])
def test_a_path_that_is_not_ours_is_forbidden(cli, root, saved, path):
    assert cli("apply", saved({"op": "create", "path": path})).code == Exit.FORBIDDEN
    assert not (root / path).exists()


def test_the_command_acts_for_the_user_and_may_change_project_files(cli, root, saved):
    assert cli("apply", saved({"op": "create", "path": "x.csproj"})).code == 0
    assert tree_of(root) == {"x.csproj": b""}


@pytest.mark.parametrize("key", [[], ["--key", "k"]])
def test_an_error_in_a_patch_is_the_librarys_and_names_no_edit(cli, root, patch, workspace, key):
    plant(root, {"b": b"other\n"})
    with pytest.raises(Exception, match="'b'") as raised:
        workspace.begin().apply_patch(PATCH)
    assert cli("apply", "--json", *key, patch).json == raised.value.as_dict()
    assert tree_of(root) == {"a": b"one\n", "b": b"other\n"}


def test_a_retry_gets_the_first_receipt_although_the_patch_no_longer_fits(cli, root, patch):
    first = cli("apply", "--json", "--key", "k", patch).json
    assert cli("apply", "--json", "--key", "k", patch).json == first
    assert b"Already committed" in cli("apply", "--key", "k", patch).out
    assert cli("apply", "--check", "--json", "--key", "k", patch).json["already_committed"] == first
    assert cli("apply", "-R", "--key", "k", patch).code == Exit.KEY_REUSED
    assert cli("apply", "-R", "--check", "--key", "k", patch).code == Exit.KEY_REUSED
    assert tree_of(root) == NEW


def test_racing_retries_commit_once(cli, root, patch):
    line = command(root, "apply", "--json", "--key", "k", patch)
    racers = [subprocess.Popen(line, stdout=subprocess.PIPE) for _ in range(3)]
    receipts = [json.loads(racer.communicate()[0]) for racer in racers]
    assert receipts == cli("log", "--json").json * 3
    assert tree_of(root) == NEW


def test_an_undecodable_name_survives_json(cli, root, saved):
    name = os.fsdecode(b"caf\xe9")
    result = cli("apply", "--json", saved({"op": "create", "path": name}))
    assert result.out.isascii()
    assert [file["path"] for file in result.json["files"]] == [name] == list(tree_of(root))
    assert cli("apply", "--json", saved({"op": "create", "path": name})).json["paths"] == [name]


def test_a_plain_patch_loads_neither_pydantic_nor_rich(root, patch):
    prelude = "import sys; sys.modules['pydantic'] = sys.modules['rich'] = None"
    assert spawn(root, "apply", "--key", "k", patch, prelude=prelude).returncode == 0
    assert tree_of(root) == NEW

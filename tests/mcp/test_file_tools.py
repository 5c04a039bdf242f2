"""The everyday tools."""

import base64

import pytest
from mcp.shared.exceptions import MCPError

from tests.mcp.clients import command
from tests.trees import FOLDER, plant, tree_of

TREE = {
    ".gitignore": b"build/\n",
    "a.py": b"one\r\ntwo\r\ntwo\r\n",
    "src/[id]/b.py": b"two\n",
    "build/c.py": b"two\n",
}


@pytest.fixture
def client(connect, root):
    plant(root, TREE)
    return connect(tools="files")


def test_no_other_tool_is_there(client):
    with pytest.raises(MCPError):
        client("transaction_start")


@pytest.mark.parametrize(
    ("arguments", "files"),
    [
        ({}, [".gitignore", "a.py", "src/"]),
        ({"ignored": True}, [".gitignore", "a.py", "build/", "src/"]),
        ({"path": "build"}, ["build/c.py"]),
        ({"path": "a.py"}, ["a.py"]),
        ({"pattern": "**/*.py"}, ["a.py", "src/[id]/b.py"]),
        ({"pattern": "**/"}, ["src/", "src/[id]/"]),
        ({"path": "src/[id]", "pattern": "*"}, ["src/[id]/b.py"]),
    ],
)
def test_listing(client, arguments, files):
    assert client("list_files", **arguments)["files"] == files


@pytest.mark.parametrize("details", [False, True])
def test_a_long_list_comes_in_pages(client, root, details):
    plant(root, names := {f"many/{number:0200}": b"1" for number in range(120)})
    found, start = [], 0
    while start is not None:
        page = client("list_files", path="many", details=details, **{"from": start})
        found, start = found + page["files"], page["next_from"]
    assert [it["path"] if details else it for it in found] == list(names)
    assert not details or (found[0]["size"], found[0]["kind"]) == (1, "file")


def test_searching(client, root):
    found = client(
        "search_files", pattern="T.O", regex=True, ignore_case=True, glob="*.py", limit=2
    )
    assert found == {
        "matches": [{"path": "a.py", "line": n, "text": "two"} for n in (2, 3)],
        "more": True,
    }
    assert len(client("search_files", pattern="two", glob="src/")["matches"]) == 1
    for path in ("src/[id]", "build/c.py"):
        assert len(client("search_files", pattern="two", path=path)["matches"]) == 1
    plant(root, {"min.js": b"x" * 9000 + b"needle" + b"x" * 9000})
    (match,) = client("search_files", pattern="needle")["matches"]
    assert "needle" in match["text"] and len(match["text"]) < 400


@pytest.mark.parametrize(
    ("line", "text"), [(-1, "two\r\n"), (-2, "two\r\n" * 2), (-9, TREE["a.py"].decode())]
)
def test_reading_the_end(client, line, text):
    assert client("read_file", path="a.py", line=line)["text"] == text


def test_reading_some_lines(client):
    page = client("read_file", path="a.py", line=2, lines=1)
    assert (page["text"], page["next_from"]) == ("two\r\n", 10)


def test_a_binary_file_is_deleted_after_one_look(client, root):
    plant(root, {"blob": b"\0" * 200_000})
    assert len(client("read_file", path="blob")["text"]) == 1000
    client("delete_file", path="blob")


def test_an_image_is_sent_as_one(client, root):
    plant(root, {"a.png": (data := b"\x89PNG\r\n\x1a\n\0\0")})
    _, image = client.start("read_file", path="a.png").result().content
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", data)
    client("delete_file", path="a.png")


def test_an_edit_shows_its_diff_and_a_retry_with_a_key_gets_the_same(client, root):
    edit = {"path": "a.py", "old": "two", "new": "2"}
    assert client.refused("edit_file", **edit)["message"] == "Read 'a.py' before changing it."
    client("read_file", path="a.py")
    assert "replace_all" in client.refused("edit_file", **edit)["message"]
    assert "+2" in client("edit_file", **edit, replace_all=True, dry_run=True)["preview"]["diff"]
    first = client("edit_file", **edit, replace_all=True, key="k")
    assert first == client("edit_file", **edit, replace_all=True, key="k")
    assert first["diff"] == "modified 'a.py'\n@@ -1,3 +1,3 @@\n one\r\n-two\r\n-two\r\n+2\r\n+2\r\n"
    assert tree_of(root)["a.py"] == b"one\r\n2\r\n2\r\n"


def test_the_diff_is_bounded(client):
    diff = client("write_file", path="long", content="line\n" * 9000)["diff"]
    assert len(diff) < 4100 and diff.endswith("+line\n[The diff is cut short.]\n")


def test_a_days_work_and_its_rewind(client, root):
    start = client("snapshot", label="start")["id"]
    (file,) = client("write_file", path="new/n.py", content="1\n")["receipt"]["files"]
    client("write_file", path="new/n.py", content="2\n", expected=file["version"])
    client("apply_patch", patch="new/n.py\n<<<<<<< SEARCH\n2\n=======\n3\n>>>>>>> REPLACE\n")
    client("move_file", source="new/n.py", destination="copy.py", copy=True)
    client("move_file", source="src", destination="lib")
    client("create_folder", path="empty")
    client("delete_file", path="a.py", expected=client("read_file", path="a.py")["version"])
    kept = {path: TREE[path] for path in (".gitignore", "build/c.py")}
    new = {"new/n.py": b"3\n", "copy.py": b"3\n", "lib/[id]/b.py": b"two\n", "empty": FOLDER}
    assert tree_of(root) == kept | new
    assert [it["label"] for it in client("snapshot")["earlier"]] == ["start"]
    assert client("rewind", since=start)["outcome"] == "committed"
    assert tree_of(root) == TREE


def test_an_absolute_path_picks_its_root(connect, root, tmp_path):
    plant(other := tmp_path / "other", {"a": b"1"})
    client = connect(roots=[root, other])
    assert client("read_file", path=str(other / "a"))["text"] == "1"
    assert str(other) in client.refused("list_files")["message"]


SECRETS = {".env": b"hunter2", "keys/id_rsa": b"hunter2", ".git/config": b"hunter2", "own": b"1"}


@pytest.mark.parametrize(
    ("config", "shown"),
    [(None, {"own"}), ('hide = ["own", "!.env"]', {".env"}), ("hide = []", set(SECRETS))],
)
def test_secrets_are_hidden_unless_the_operator_says(connect, root, config, shown):
    plant(root, SECRETS)
    client = connect(config)
    results = {path: client.start("read_file", path=path).result() for path in SECRETS}
    assert {path for path, result in results.items() if not result.is_error} == shown
    found = {it["path"] for it in client("search_files", pattern="hunter")["matches"]}
    assert found == shown - {"own", ".git/config"}


def test_a_check_cannot_print_a_secret(connect, root):
    plant(root, {".env": b"hunter2", "open": b"visible"})
    client = connect(command("cat .env open; test ! -e new"))
    error = str(client.refused("write_file", path="new", content=""))
    assert "visible" in error and "hunter2" not in error


def test_the_users_reason_reaches_the_model(connect, root, protocol):
    client = connect(mode="confirm", protocol=protocol, user=lambda _: "Call it b.")
    assert "Call it b." in client.refused("write_file", path="a", content="")["message"]
    assert tree_of(root) == {}

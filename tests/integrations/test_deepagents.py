"""Through a real deep agent, with a scripted model, and beside the stock backend."""

import pytest

from tests.trees import plant, tree_of

OLD = {
    ".gitignore": b"/build/\n",
    ".github/ci.yml": b"two\n",
    "a.py": b"one\r\ntwo\r\ntwo\r\n",
    "src/[id]/b.py": b"two\n",
    "src/empty.py": b"",
    "logo.png": b"\x89PNG\0",
}
READ = "read_file", {"file_path": "/a.py"}
EDIT = (
    "edit_file",
    {"file_path": "/a.py", "old_string": "two", "new_string": "2", "replace_all": True},
)
WRITE = "write_file", {"file_path": "/src/new.py", "content": "2\n"}
NEW = OLD | {"a.py": b"one\r\n2\r\n2\r\n", "src/new.py": b"2\n"}


@pytest.fixture
def backend(root):
    pytest.importorskip("deepagents")
    from txcommit.integrations.deepagents import Backend

    plant(root, OLD)
    return Backend(root)


def run(backend, *calls):
    """Returns what the model was told."""
    from deepagents import create_deep_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    steps = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"c{number}"}])
        for number, (name, arguments) in enumerate(calls)
    ]
    agent = create_deep_agent(Scripted(messages=iter([*steps, "Done."])), backend=backend)
    messages = agent.invoke({"messages": "Go."})["messages"]
    return [message.text for message in messages if message.type == "tool"]


def test_each_edit_is_committed_at_once(root, backend):
    refusal, _, done, _ = run(backend, EDIT, READ, EDIT, WRITE)
    assert "Read 'a.py' before" in refusal and "2 instance" in done
    assert (tree_of(root), len(backend.workspace.history())) == (NEW, 2)


def test_a_turn_lists_and_searches_what_it_has_staged(root, backend):
    looks = ("ls", {"path": "/src"}), ("glob", {"pattern": "*.py"}), ("grep", {"pattern": "2"})
    with backend.turn():
        told = run(backend, READ, EDIT, WRITE, *looks)
        assert tree_of(root) == OLD
    assert all("/src/new.py" in text for text in told[3:]) and "/a.py" in told[-1]
    assert (tree_of(root), len(backend.workspace.history())) == (NEW, 1)


@pytest.mark.parametrize("path", [None, "/src", "/src/[id]/"])
@pytest.mark.parametrize("pattern", ["*", "*.py", "/*.py", "*.yml", "src/**/*.py", "*.{py,yml}"])
def test_it_finds_what_the_stock_backend_finds(root, backend, path, pattern):
    from deepagents.backends import FilesystemBackend

    def found(each):
        return (
            sorted(it["path"] for it in each.glob(pattern, path).matches),
            sorted((it["path"], it["line"]) for it in each.grep("two", path, pattern).matches),
            [(it["path"], it["is_dir"]) for it in each.ls(path or "/").entries],
        )

    assert found(backend) == found(FilesystemBackend(root, virtual_mode=True))


@pytest.mark.parametrize(
    "arguments", [("/a.py",), ("/a.py", 1, 1), ("/a.py", -1, 0), ("/logo.png",)]
)
def test_it_reads_as_the_stock_backend_does(root, backend, arguments):
    from deepagents.backends import FilesystemBackend

    assert backend.read(*arguments) == FilesystemBackend(root, virtual_mode=True).read(*arguments)


def test_what_git_ignores_is_searched_when_it_is_named(root, backend):
    plant(root, {"build/out": b"needle\nneedle\n"})
    assert backend.grep("needle").matches == []
    for path in ("/build", "/build/out"):
        result = backend.grep("needle", path, max_count=1)
        assert (len(result.matches), result.truncated) == (1, True)
    assert not backend.grep("needle", "/build", max_count=2).truncated


def test_only_pages_that_the_model_gets_whole_count_as_read(root, backend):
    plant(root, {"wide.csv": (b"x" * 199 + b"\n") * 900})
    backend.read("/wide.csv")
    assert "Only a part" in backend.write("/wide.csv", "").error
    for offset in (0, 300, 600):
        backend.read("/wide.csv", offset, 300)
    assert backend.write(f"{root}/wide.csv", "").path and tree_of(root)["wide.csv"] == b""


def test_errors_are_results(root, backend):
    plant(root, {".env": b"hunter2"})
    backend.read("/a.py", limit=1)
    assert "replace_all" in backend.edit("/a.py", "two", "2").error
    assert "Only a part" in backend.write("/a.py", "").error
    assert "hidden" in backend.read("/.env").error and not backend.grep("hunter2").matches
    assert all(it.error for it in (backend.ls("/no"), backend.delete("/no"), backend.glob("../*")))
    codes = [
        it.error for it in backend.download_files(["/no", "/src", "/.env", "/../out", "/a.py"])
    ]
    assert codes == ["file_not_found", "is_directory", "permission_denied", "invalid_path", None]
    assert [it.error for it in backend.upload_files([("/src", b""), ("/x", b"\xff")])] == [
        "is_directory",
        None,
    ]
    assert backend.delete("/a.py").path and tree_of(root)["x"] == b"\xff"

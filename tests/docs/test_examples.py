import io
import multiprocessing
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import txcommit
from tests.trees import plant, tree_of
from txcommit.fs import native

TOP = Path(__file__).parents[2]
EDITOR = runpy.run_path(str(TOP / "docs/examples/editor.py"))
OLD = {"app.py": b"import util\n", "util.py": b""}


def test_the_tour_commits_crashes_and_recovers():
    output = subprocess.check_output([sys.executable, TOP / "docs/examples/tour.py"], text=True)
    assert "rename to lexer.py" in output
    assert "Changed so far: ['__init__.py']" in output
    assert "Changed now: []. Its key says: not_committed." in output


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (TOP / page).read_text(), re.DOTALL)


def run_python(page):
    assert blocks(page, "python")
    exec("\n".join(blocks(page, "python")), {})


def run_shell(script, folder):
    command = f'txcommit() {{ {shlex.quote(sys.executable)} -m txcommit "$@"; }}\n{script}'
    return subprocess.check_output(["bash", "-ec", command], cwd=folder, text=True)


@pytest.fixture
def project(root, monkeypatch):
    """The folder that the guide describes."""
    plant(root, OLD)
    monkeypatch.chdir(root.parent)
    return root


@pytest.fixture
def crashed(project):
    """A commit of both files that died after the first."""

    class Dies:
        exchanges = 0

        def __getattr__(self, name):
            self.exchanges += name == "exchange"
            if self.exchanges == 2:
                os._exit(0)
            return getattr(native(), name)

    def commit():
        with txcommit.transaction(project, fs=Dies()) as tx:
            for name in OLD:
                tx.write(name, "new\n")

    child = multiprocessing.get_context("fork").Process(target=commit)
    child.start()
    child.join()
    assert tree_of(project) == OLD | {"app.py": b"new\n"}
    return project


@pytest.mark.parametrize(
    ("page", "path", "content"),
    [
        ("README.md", "project/app.py", b"from lib import util\n"),
        ("docs/api.md", "project/hello.txt", b"Hello\n"),
        ("docs/architecture.md", "project/app.py", b"second\n"),
        ("docs/checks.md", "app/main.py", b"TIMEOUT = 30\n"),
        ("docs/editors.md", "project/app.py", b"import util\nprint('saved')\n"),
        ("docs/edits.md", "menu.txt", b"th\xe9\r\ntea\r\nmilk\r\n"),
        ("docs/format.md", "project/hello.txt", b"Hello\n"),
        ("docs/guide.md", "project/notes.md", b"We moved util.\n\nA colleague's line.\n"),
        ("docs/patches.md", "project/greeting.txt", b"hello\neveryone\n"),
        ("docs/programs.md", "project/app.py", b"import util\nutil.start()\n"),
        ("docs/search.md", "project/app.py", b"import helpers\n"),
        ("docs/snapshots.md", "project/app.py", b"import util\n"),
        ("docs/promises.md", "project/util.py", b"theirs\n"),
    ],
)
def test_the_code_on_the_page_runs(project, page, path, content):
    run_python(page)
    assert Path(path).read_bytes() == content


def test_the_code_on_the_platforms_page_reports(project, capsys):
    run_python("docs/platforms.md")
    assert "/project " in capsys.readouterr().out


def test_the_code_on_the_hosts_page_runs(project, monkeypatch):
    for framework in ("agents", "deepagents"):
        pytest.importorskip(framework)
    client = pytest.importorskip("anthropic").Anthropic(api_key="none")
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel

    plant(project.parent, {"app/main.py": b"timeout = 5\n"})
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    given = {"client": client, "messages": []}
    for code in blocks("docs/hosts.md", "python"):
        given["model"] = GenericFakeChatModel(messages=iter([])) if "deep" in code else "name"
        exec(code, given)
    assert tree_of(Path("app")) == {
        "main.py": b"timeout = 30\n",
        "notes.md": b"Raised the timeout.\n",
    }


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md"])
def test_the_first_commands_on_the_page_apply_a_patch_and_undo_it(project, page):
    patch = {"fix.patch": b"--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-import util\n+import lib\n"}
    plant(project, patch)
    output = run_shell(blocks(page, "sh")[0], project)
    assert output.count("Committed ") == 2
    assert tree_of(project) == OLD | patch


def test_the_snapshot_pages_commands_take_an_edit_back(project):
    assert "+import lib" in run_shell(blocks("docs/snapshots.md", "sh")[0], project)
    assert tree_of(project) == OLD


@pytest.mark.parametrize("answer", ["y", ""])
def test_the_example_wraps_a_turn_that_fails_half_way(project, answer):
    agent = ["sh", "-c", "rm util.py; echo new > app.py; exit 1"]
    command = [sys.executable, TOP / "docs/examples/turns.py", *agent]
    output = subprocess.check_output(command, cwd=project, input=f"{answer}\n", text=True)
    assert "modified 'app.py' (+1 -1)\ndeleted 'util.py'" in output
    assert tree_of(project) == (OLD if answer else {"app.py": b"new\n"})


def test_the_recovery_pages_commands_roll_a_crash_back(crashed):
    assert "Rolled back the commit" in run_shell(blocks("docs/recovery.md", "sh")[0], crashed)
    assert tree_of(crashed) == OLD


def test_the_recovery_pages_code_resolves_a_conflict(crashed, capsys):
    later = {"util.py": b"later\n"}
    plant(crashed, later)
    run_python("docs/recovery.md")
    assert "Set aside:" in capsys.readouterr().out
    assert tree_of(crashed) == OLD | later


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/format.md"])
def test_every_module_that_the_page_names_exists(page):
    modules = re.findall(r"\b\w+/[\w/]+\.py\b", (TOP / page).read_text())
    assert modules
    assert [name for name in modules if not (TOP / "src/txcommit" / name).exists()] == []


def test_the_readme_lists_every_page():
    readme = (TOP / "README.md").read_text()
    assert [page for page in TOP.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_reference_has_every_public_name():
    reference = (TOP / "docs/api.md").read_text()
    members = [
        name
        for kind in (txcommit.Host, txcommit.Workspace, txcommit.Transaction)
        for name in dir(kind)
        if not name.startswith("_")
    ]
    missing = [
        name for name in [*txcommit.__all__, *members] if not re.search(rf"`{name}\b", reference)
    ]
    assert missing == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_every_link_between_pages_leads_somewhere():
    for page in [TOP / "README.md", TOP / "CHANGELOG.md", *TOP.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            assert not anchor or anchor in anchors(target), (page.name, name, anchor)


@pytest.mark.parametrize("all_at_once", [False, True])
@pytest.mark.parametrize(
    ("answer", "saved", "content"),
    [
        ("overwrite", True, b"ours\r\n"),
        ("reload", True, b"theirs\r\n"),
        ("cancel", False, b"theirs\r\n"),
    ],
)
def test_the_editor_asks_about_a_file_that_changed_on_disk(
    root, all_at_once, answer, saved, content
):
    plant(root, {"old": b"first\r\n"})
    new, old = buffers = [EDITOR["Buffer"](root / name).load() for name in ("new", "old")]
    asked = []

    def ask(buffer, on_disk):
        asked.append((buffer.path.name, on_disk))
        return answer

    def save():
        if all_at_once:
            return EDITOR["save_all"](root, buffers, ask)
        return EDITOR["save"](old, ask) and EDITOR["save"](new, ask)

    assert save()
    new.text = old.text = "ours\n"
    plant(root, {"old": b"theirs\r\n"})
    assert save() == saved
    assert asked == [("old", "theirs\r\n")]
    assert tree_of(root) == {"old": content, "new": b"ours\n" if saved else b""}

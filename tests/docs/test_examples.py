import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import txcommit
from tests.trees import plant, tree_of

TOP = Path(__file__).parents[2]
EDITOR = runpy.run_path(str(TOP / "docs/examples/editor.py"))


def test_the_tour_commits_crashes_and_recovers():
    output = subprocess.check_output([sys.executable, TOP / "docs/examples/tour.py"], text=True)
    assert "rename to lexer.py" in output
    assert "Changed so far: ['__init__.py']" in output
    assert "Changed now: []. Its key says: not_committed." in output


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_code_on_the_page_runs(root, monkeypatch, page):
    plant(root, {"app.py": b"import util\n", "util.py": b""})
    monkeypatch.chdir(root.parent)
    blocks = re.findall(r"```python\n(.*?)```", (TOP / page).read_text(), re.DOTALL)
    exec("\n".join(blocks), {})
    assert tree_of(root)["app.py"] == b"from lib import util\n"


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


def test_every_link_between_pages_leads_somewhere():
    for page in [TOP / "README.md", *(TOP / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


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

"""A command runs the staged code, by whatever way it would have reached the workspace's."""

import os
import shutil
import sys
import venv

import pytest

from tests.checks.helpers import shell
from tests.trees import Link, plant
from txcommit import Check

PROJECT = {
    ".gitignore": b".venv/\nbuilt.py\n*.egg-info/\nnode_modules/\n",
    "src/pkg/__init__.py": b"from pkg.inner.value import VALUE\nfrom pkg import built\n",
    "src/pkg/inner/__init__.py": b"",
    "src/pkg/inner/value.py": b"VALUE = 'good'\n",
    "src/pkg/built.py": b"",
}
VALUE = "src/pkg/inner/value.py"
TEST = "import pkg; assert pkg.VALUE == 'good'"
FINDER = """
import importlib.machinery, importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "pkg":
            return importlib.util.spec_from_file_location(name, "{src}/pkg/__init__.py")
        if name.startswith("pkg."):
            folder = "{src}/" + name.rpartition(".")[0].replace(".", "/")
            return importlib.machinery.PathFinder.find_spec(name, [folder])
sys.meta_path.append(Finder)
"""
INSTALLS = {
    "path": lambda src: {"pkg.pth": f"{src}\n".encode()},
    "finder": lambda src: {"pkg.pth": b"import f\n", "f.py": FINDER.format(src=src).encode()},
    "link": lambda src: {"pkg": Link(src / "pkg")},
    "imported at start": lambda src: {"pkg.pth": f"{src}\nimport pkg\n".encode()},
}


def installed(root, folder, how="path", extra=None):
    plant(root, PROJECT)
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    plant(site, INSTALLS[how](root / "src") | (extra or {}))
    return str(folder / "bin/python")


def assert_it_judges_the_staged(workspace, path=VALUE):
    for stage, state in (
        (lambda tx: tx.replace(path, "good", "bad"), "failed"),
        (lambda tx: tx.delete(path), "failed"),
        (lambda tx: tx.write(path, tx.read(path).text + "\n"), "passed"),
    ):
        tx = workspace.begin()
        stage(tx)
        (result,) = tx.validate().results
        assert result.state == state, (result.reason, result.log_tail)


@pytest.mark.parametrize("place", ["project/.venv", "project/unignored", "elsewhere"])
@pytest.mark.parametrize("how", INSTALLS)
def test_an_editable_install_leads_to_the_copy(checked, root, how, place):
    python = installed(root, root.parent / place, how)
    assert_it_judges_the_staged(checked(Check("tests", [python, "-c", TEST])))


@pytest.mark.parametrize(
    "command",
    [
        ["{workspace}/.venv/bin/python", "-I", "-c", TEST],
        ["{workspace}/.venv/bin/python", "-W", "error", "-uEc", TEST],
        ["{workspace}/.venv/bin/script"],
        ["env", "PYTHONPATH=tests", "{workspace}/.venv/bin/script"],
        ["sh", "-c", "PYTHONPATH='tests' {workspace}/.venv/bin/script"],
        ["sh", "-c", f"cd / && grep -q good {{workspace}}/{VALUE}"],
        ["grep", "-rq", "good", "{workspace}/src/"],
    ],
    ids=range(7),
)
def test_each_way_to_start_it_leads_to_the_copy(checked, root, command):
    python = installed(root, root / ".venv")
    plant(root, {".venv/bin/script": f"#!{python}\n{TEST}\n".encode()})
    (root / ".venv/bin/script").chmod(0o755)
    assert_it_judges_the_staged(checked(Check("tests", command)))


def test_a_module_that_the_change_adds_is_found(checked, root):
    python = installed(root, root / ".venv", "finder")
    tx = checked(Check("tests", [python, "-c", "import pkg.new"])).begin()
    tx.create("src/pkg/new.py")
    assert tx.validate().blocking == ()


def test_metadata_and_the_environments_own_sitecustomize_still_work(checked, root):
    extra = {"sitecustomize.py": b"MINE = 1\n"}
    python = installed(root, root / ".venv", extra=extra)
    plant(root, {"src/pkg.egg-info/PKG-INFO": b"Name: pkg\nVersion: 7\n"})
    script = "import sitecustomize as s, importlib.metadata as m; print(s.MINE, m.version('pkg'))"
    tx = checked(Check("tests", [python, "-c", script])).begin()
    tx.create("new")
    assert tx.validate().result("tests").log_tail == "1 7\n"


@pytest.mark.parametrize("script", ["python3 -I -c pass", "env -i true", "unset PYTHONPATH"])
def test_a_command_that_would_drop_the_hook_is_not_run(checked, script):
    tx = checked(shell(script)).begin()
    tx.create("new")
    (result,) = tx.validate().results
    assert result.state == "not_run" and "staged code" in result.reason


def test_the_hosts_own_pythonpath_leads_to_the_copy(checked, root, monkeypatch):
    plant(root, PROJECT)
    (root.parent / "alias").symlink_to(root)
    monkeypatch.setenv("PYTHONPATH", str(root.parent / "alias/src"))
    assert_it_judges_the_staged(checked(Check("tests", [sys.executable, "-c", TEST])))


@pytest.mark.parametrize("folder", ["tools", "node_modules/.bin"])
def test_a_program_on_the_path_is_the_copys(checked, root, monkeypatch, folder):
    plant(root, {**PROJECT, "tools/tool": b"#!/bin/sh\ntest good = go''od\n"})
    plant(root, {"node_modules/.bin/tool": Link("../../tools/tool")})
    (root / "tools/tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{root / folder}:{os.environ['PATH']}")
    assert_it_judges_the_staged(checked(shell("tool")), "tools/tool")


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
@pytest.mark.parametrize(
    "options",
    [{"include_ignored": ["node_modules/"]}, {"env": {"NODE_PATH": "{workspace}/node_modules"}}],
)
def test_a_package_of_an_npm_workspace_is_the_copys(checked, root, options):
    plant(root, {**PROJECT, "packages/lib/index.js": b"module.exports = 'good'\n"})
    plant(root, {"node_modules/@app/lib": Link(root / "packages/lib")})
    script = "require('assert').equal(require('@app/lib'), 'good')"
    workspace = checked(Check("tests", ["node", "-e", script], **options))
    assert_it_judges_the_staged(workspace, "packages/lib/index.js")


def test_a_check_that_names_both_folders_can_compare_them(checked, root):
    plant(root, {"f": b"1"})
    tx = checked(Check("same", ["cmp", "{workspace}/f", "{copy}/f"])).begin()
    tx.write("f", "2")
    assert tx.validate().result("same").state == "failed"

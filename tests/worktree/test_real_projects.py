"""Git, installed packages and real tools work in the copy, with no settings."""

import json
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import pytest

import txcommit
from tests.faults import Meddled
from tests.trees import Link, everything_in, git, plant, tree_of
from txcommit.worktree import dependencies

IDENTITY = "-c user.name=test -c user.email=test@example.invalid"


def sh(script):
    return ["/bin/sh", "-ec", script]


def check_in(root, files):
    plant(root, files)
    for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "first"]):
        git(root, *command)


@pytest.mark.parametrize("kind", ["plain", "subfolder", "worktree", "submodule", "split index"])
def test_git_works_and_cannot_change_the_real_repository(root, tmp_path, kind):
    files = {"a": b"a\n", "b": b"b\n"}
    check_in(
        root,
        {f"app/{it}": data for it, data in files.items()} | {"other/c": b""}
        if kind == "subfolder"
        else files,
    )
    folder = root / "app" if kind == "subfolder" else root
    if kind == "worktree":
        git(root, "worktree", "add", folder := tmp_path / "linked")
    elif kind == "submodule":
        check_in(outer := tmp_path / "outer", {"x": b""})
        git(outer, "-c", "protocol.file.allow=always", "submodule", "add", root, "inner")
        folder = outer / "inner"
    elif kind == "split index":
        git(root, "update-index", "--split-index")
    before = everything_in(tmp_path)
    (tx := txcommit.transaction(folder)).write("a", "staged\n")
    script = f"""
        git ls-files; git diff --name-only --relative; git status --short; git log --format=%s
        git checkout -q b a; git mv b c; git {IDENTITY} commit -qam second; git tag t
        git config user.name other; git gc -q --prune=now
    """
    result = tx.run(sh(script))
    assert result.output == "a\nb\na\n M a\nfirst\n"
    assert (result.changed, result.ignored) == (("a", "b", "c"), ())
    assert [path.removeprefix("../") for path in result.skipped] == [".git"]
    assert tx.run(sh("git log --format=%s; git tag")).output == "first\n"
    assert everything_in(tmp_path) == before


def test_a_subfolder_finds_the_settings_and_packages_above_it(root):
    check_in(root, {".gitignore": b"node_modules\n*.o\n", "settings": b"found", "app/f": b""})
    plant(root, {"node_modules/tool/index": b" too"})
    tx = txcommit.transaction(root / "app")
    result = tx.run(sh("cat ../settings ../node_modules/tool/index; touch f.o; echo > ../settings"))
    assert (result.output, result.ignored) == ("found too", ("f.o",))
    assert (list(result.skipped), tx.preview().files) == (["../settings"], ())


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(dependencies, "SMALL_ENTRIES", 1)
    return request.param


def test_packages_are_reachable_and_what_is_added_to_them_stays_in_the_copy(root, size):
    plant(root, {".gitignore": b"node_modules/", "node_modules/dep/lib/x": b"x"})
    plant(root, {"node_modules/.cache/old": b"", "node_modules/.state": b""})
    before, opened = everything_in(root), []
    fs = Meddled(lambda name, arguments: name == "open_path" and opened.append(arguments[0]))
    script = "cd node_modules; cat dep/lib/x; mkdir .cache; echo > .state; rm -r dep"
    result = txcommit.transaction(root, fs=fs).run(sh(script))
    assert (result.output, result.changed, len(result.ignored)) == ("x", (), 3)
    assert everything_in(root) == before
    assert any(path.endswith("dep/lib") for path in opened) == (size == "small")


def test_a_file_that_is_staged_among_the_packages_has_its_neighbours(root, tx, size):
    plant(root, {".gitignore": b"vendor", "vendor/a/one": b"1", "vendor/a/two": b"2"})
    tx.write("vendor/a/one", "staged")
    assert tx.run(sh("cat vendor/a/*")).output == "staged2"
    assert (root / "vendor/a/one").read_bytes() == b"1"


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
@pytest.mark.parametrize("absolute", [False, True])
def test_an_npm_workspaces_links_lead_to_the_staged_code(root, tx, size, absolute):
    target = root / "packages/lib" if absolute else "../../packages/lib"
    plant(root, {".gitignore": b"node_modules", "packages/lib/index.js": b"exports.n = 'old'"})
    plant(root / "node_modules", {"@acme/lib": Link(target), "dep/index.js": b"exports.n = 'dep'"})
    tx.replace("packages/lib/index.js", "old", "staged")
    script = "console.log(JSON.stringify([require('@acme/lib').n, require('dep').n]))"
    assert json.loads(tx.run(["node", "-e", script]).output) == ["staged", "dep"]


@pytest.mark.parametrize("ignored_by", ["the project", "itself"])
def test_pytest_in_an_editable_install_tests_the_staged_code(root, tx, size, ignored_by):
    venv.create(root / "env", symlinks=True)
    (packages,) = root.glob("env/lib/*/site-packages")
    plant(packages, {"editable.pth": f"{root}/src\n{sysconfig.get_path('purelib')}".encode()})
    plant(root, {".gitignore": b"env"} if ignored_by == "the project" else {"env/.gitignore": b"*"})
    test = b"import calc\ndef test_n(): assert calc.N == 2"
    plant(root, {"src/calc.py": b"N = 1", "test_calc.py": test})
    before = everything_in(root)
    tx.replace("src/calc.py", "1", "2")
    for python in ("env/bin/python", root / "env/bin/python"):
        result = tx.run([python, "-m", "pytest", "-q"], env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
        assert (result.changed, result.ignored) == ((), (".pytest_cache/",))
    assert everything_in(root) == before


CODEMOD = """
import libcst, pathlib
class Rename(libcst.CSTTransformer):
    def leave_Name(self, old, new):
        return new.with_changes(value="renamed") if new.value == "path" else new
for file in pathlib.Path().rglob("*.py"):
    file.write_bytes(libcst.parse_module(file.read_bytes()).visit(Rename()).bytes)
"""


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("ruff", ["-m", "ruff", "format", "--line-length=60"]),
        ("ruff", ["-m", "ruff", "check", "--fix", "--exit-zero", "--select=COM,Q"]),
        ("libcst", ["-c", CODEMOD]),
    ],
)
def test_a_real_tool_does_what_it_does_in_place(root, tmp_path, tx, module, arguments):
    pytest.importorskip(module)
    source = Path(txcommit.__file__).with_name("disk")
    for folder in (root, twin := tmp_path / "twin"):
        shutil.copytree(source, folder / "disk", ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run([sys.executable, *arguments], cwd=twin, check=True, capture_output=True)
    assert tx.run([sys.executable, *arguments]).changed
    tx.commit()
    assert everything_in(root) == tree_of(twin, skip=[".ruff_cache"])


def test_in_a_monorepos_subfolder_the_other_packages_use_the_staged_code(root):
    check_in(root, {".gitignore": b"node_modules", "p/a/f": b"old", "p/b/lib/f": b"theirs"})
    plant(root, {"node_modules/a": Link("../p/a"), "node_modules/b": Link("../p/b")})
    plant(root, {"p/b/node_modules/a": Link("../../a")})
    before = everything_in(root)
    (tx := txcommit.transaction(root / "p/a")).write("f", "staged")
    result = tx.run(sh("cd ../../node_modules/b; cat node_modules/a/f lib/f; echo > lib/f"))
    assert (result.output, list(result.skipped)) == ("stagedtheirs", ["../../p/b/lib/f"])
    assert everything_in(root) == before


@pytest.mark.parametrize("layout", ["tool/pyvenv.cfg\ntool/lib", "vendor/*\n!vendor/src"])
def test_source_files_among_packages_are_still_source(root, tx, size, layout):
    top = layout.partition("/")[0]
    plant(root, {".gitignore": layout.encode()})
    plant(root / top, {"pyvenv.cfg": b"", "lib/dep/f": b"dep", "src/own": b"old"})
    result = tx.run(sh(f"cat {top}/lib/dep/f > {top}/src/own"))
    assert (result.changed, tx.read(f"{top}/src/own").data) == ((f"{top}/src/own",), b"dep")
    assert (root / top / "src/own").read_bytes() == b"old"


def test_no_relative_path_reaches_the_rest_of_the_real_checkout(root, size):
    check_in(root, {"app/c": Link("../shared/c"), "shared/c": b"shared", "vendor/x/a": b""})
    before = everything_in(root)
    script = "cat c; echo > c; test ! -e ../vendor/x/a"
    result = txcommit.transaction(root / "app").run(sh(script))
    assert (result.output, list(result.skipped)) == ("shared", ["../shared/c"])
    assert everything_in(root) == before


def test_an_ignored_folder_can_be_written_and_a_small_one_read(root, tx, size):
    plant(root, {".gitignore": b"build", "build/a": b"built", "build/b": b"", "f": b"ours"})
    result = tx.run(sh("cat build/a 2>/dev/null || :; echo > build/new"))
    assert (result.output, result.ignored) == ("built" * (size == "small"), ("build/new",))
    if size == "large":
        with pytest.raises(txcommit.AlreadyExists, match="include_ignored"):
            tx.run(["mv", "f", "build/a"])
    assert tree_of(root / "build") == {"a": b"built", "b": b""}


def test_a_write_that_reaches_a_real_package_is_reported(root, tx, size):
    packages = ".venv/lib/python3.11/site-packages"
    plant(root, {".gitignore": b".venv", ".venv/pyvenv.cfg": b"", f"{packages}/dep/f": b"old"})
    time.sleep(0.02)
    result = tx.run(sh(f"cd {packages}; mkdir added; sed -i s/old/new/ dep/f"))
    is_changed = tree_of(root / packages) != {"dep/f": b"old"}
    assert result.written_through == (f"{packages}/dep",) * is_changed
    assert (is_changed, (root / packages / "added").exists()) == (size == "large", False)

"""A command's words and environment, such that it runs the copy's code and not the workspace's."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from txcommit.checks.python_hook import SETTINGS_FILE, Redirect
from txcommit.errors import InvalidConfig
from txcommit.git import environment
from txcommit.models import Check

_SEARCH_PATH = re.compile(r"\w*PATH|PERL5?LIB|RUBYLIB")
_IN_WORKSPACE = re.compile(r"""\{workspace\}[^\s"'`:;,&|<>()*?\[]*""")
_PYTHON = r"(?:python|pypy)[\d.]*t?(?:\.exe)?"
_PYTHON_OPTION = re.compile(r"-([bBdEiIOPqRsSuvx]*)(.*)", re.DOTALL)
_SETS_PYTHONPATH = re.compile(r"\bPYTHONPATH=")
_DROPS_PYTHONPATH = re.compile(
    rf"\b{_PYTHON}['\"]?(?: +-[bBdiOPqRsuvx]+)* +-[bBdiOPqRsuvx]*[EI]"
    r"|\benv +(?:-i?|--ignore-environment)(?= )|(?:\bunset|-u) +PYTHONPATH"
)
_DELETED = b"#!/bin/sh\necho the change deletes $0 >&2; exit 127\n"


def prepare(check: Check, redirect: Redirect, spare: str) -> tuple[list[str], dict[str, str]]:
    """The words and the environment. `spare` is a folder for the files that they need."""
    root, copy = redirect.root, redirect.copy
    # A check that names both folders tells them apart on purpose, perhaps to compare them.
    names_copy = any("{copy}" in text for text in (*check.command, *check.env.values()))

    def placed(text: str) -> str:
        if not names_copy:
            text = _IN_WORKSPACE.sub(in_copy, redirect(text))
        return text.replace("{workspace}", root).replace("{copy}", copy)

    def in_copy(found: re.Match[str]) -> str:
        path = found[0].replace("{workspace}", root)
        return os.path.join(redirect(path), "") if path.endswith("/") else redirect(path)

    env = environment() | {
        "PWD": copy,
        "OLDPWD": copy,
        "GIT_CEILING_DIRECTORIES": os.path.dirname(copy),
        # A virtual environment may lie in the workspace, where nothing may be written.
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    env |= {name: placed(value) for name, value in check.env.items()}
    for name in filter(_SEARCH_PATH.fullmatch, env):
        env[name] = os.pathsep.join(_search_path(name, env[name], redirect, spare))
    words = [placed(word) for word in check.command]
    words[0] = redirect(words[0])
    _add_python_hook(words, env, redirect, spare)
    return words, env


def _search_path(variable: str, value: str, redirect: Redirect, spare: str) -> Iterator[str]:
    """A folder with links into the workspace gives way to one with links into the copy."""
    for folder in value.split(os.pathsep):
        if not os.path.isabs(folder) or redirect(folder) != folder:
            yield redirect(folder)
            continue
        paths = list(_entries(Path(folder)))
        links = (path for path in paths if os.path.islink(path))
        moved = {path: end for path in links if (end := redirect(str(path))) != str(path)}
        if not moved:
            yield folder
        elif variable == "PATH":
            # Other programs stay where they are, since they find their own files from there.
            yield from (_folder_of_links(folder, moved, spare), folder)
        else:
            yield _folder_of_links(folder, {path: str(path) for path in paths} | moved, spare)


def _entries(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        for path in folder.iterdir():
            is_npm_scope = path.name.startswith("@") and path.is_dir() and not path.is_symlink()
            yield from _entries(path) if is_npm_scope else [path]


def _folder_of_links(folder: str, targets: dict[Path, str], spare: str) -> str:
    made = tempfile.mkdtemp(dir=spare)
    for path, target in targets.items():
        link = made / path.relative_to(folder)
        link.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(target):
            link.symlink_to(target)
        else:  # A search would pass over a dangling link, and find the workspace's file.
            link.write_bytes(_DELETED)
            link.chmod(0o700)
    return made


def _add_python_hook(words: list[str], env: dict[str, str], redirect: Redirect, spare: str) -> None:
    folder = tempfile.mkdtemp(dir=spare)
    source = files(__package__).joinpath("python_hook.py").read_bytes()
    Path(folder, "sitecustomize.py").write_bytes(source)
    Path(folder, SETTINGS_FILE).write_bytes(redirect.dump())
    for at, word in enumerate(words):
        if re.fullmatch(_PYTHON, os.path.basename(word)):
            _isolate_by_environment(words, at + 1, env)
    if found := _DROPS_PYTHONPATH.search(" ".join(words)):
        raise InvalidConfig(
            f"{found[0]!r} would let Python import the workspace's code in place of the staged "
            "code. Take it out of the command."
        )
    if os.pathsep in folder:
        raise InvalidConfig(f"PYTHONPATH cannot name {folder!r}. Choose another state directory.")
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, env.get("PYTHONPATH")]))
    for at, word in enumerate(words[1:], 1):
        # A word of its own is for `env`, and any other for a shell.
        is_alone = word.startswith("PYTHONPATH=") and words[at - 1] != "-c"
        start = "PYTHONPATH=" + (folder if is_alone else shlex.quote(folder)) + os.pathsep
        words[at] = start.join(_SETS_PYTHONPATH.split(word))


def _isolate_by_environment(words: list[str], at: int, env: dict[str, str]) -> None:
    """Python's -E and -I would ignore the hook too, so get their effects in another way."""
    while at < len(words) and (option := _PYTHON_OPTION.fullmatch(words[at])):
        flags, rest = option.groups()
        if "E" in flags or "I" in flags:
            for name in [name for name in env if name.startswith("PYTHON")]:
                del env[name]
            env["PYTHONDONTWRITEBYTECODE"] = "1"
            if "I" in flags:
                env["PYTHONSAFEPATH"] = "1"
            words[at] = "-" + flags.replace("E", "B").replace("I", "s") + rest
        if rest.startswith(("c", "m")):
            return
        at += 2 if rest in ("W", "X") else 1

"""A command's words and environment, such that it runs the copy's code and not the workspace's."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from txcommit.errors import InvalidConfig
from txcommit.git import environment
from txcommit.worktree.copy import Copy
from txcommit.worktree.items import Inputs
from txcommit.worktree.process import Command
from txcommit.worktree.python_hook import SETTINGS_FILE, Redirect

_SEARCH_PATH = re.compile(r"\w*PATH|PERL5?LIB|RUBYLIB")
_IN_WORKSPACE = re.compile(r"""\{workspace\}[^\s"'`:;,&|<>()*?\[]*""")
_PYTHON = r"(?:python|pypy)[\d.]*t?(?:\.exe)?"
_PYTHON_OPTION = re.compile(r"-([bBdEiIOPqRsSuvx]*)(.*)", re.DOTALL)
# Programs whose later words are another command. To any other, `python -I` may be mere text.
_LAUNCHERS = frozenset(
    {"env", "nice", "nohup", "time", "timeout", "xargs", "xvfb-run"}
    | {"uv", "poetry", "pdm", "hatch", "pipenv", "pixi", "conda", "micromamba"}
)
_SHELL = re.compile(r"(?:ba|da|k|z|a)?sh")
# Only where a shell takes it for an assignment. Anywhere else it may be text that is to be written.
_SETS_PYTHONPATH = re.compile(
    r"""(?P<text>'[^']*'|"(?:\\.|[^"\\])*+"|\\.|<<.*)|"""
    r"(?:^|[;&|({\n])\s*+(?:(?:export|env|exec|then|do|else)\s++|(?!PYTHONPATH=)\w+=\S*+\s++)*+"
    r"PYTHONPATH=",
    re.DOTALL,
)
_DROPS_PYTHONPATH = re.compile(
    rf"\b{_PYTHON}['\"]?(?: +-[bBdiOPqRsuvx]+)* +-[bBdiOPqRsuvx]*[EI]"
    r"|\benv +(?:-i?|--ignore-environment)(?= )|(?:\bunset|-u) +PYTHONPATH"
)
_MAX_LINKS = 40
_DELETED = b"#!/bin/sh\necho the change deletes $0 >&2; exit 127\n"


def prepare(
    given: Sequence[str], added: Mapping[str, str], inputs: Inputs, copy: Copy, *, templates: bool
) -> Command:
    """With `templates`, as in a check, {workspace} and {copy} stand for those folders."""
    root, folder = inputs.real_path(inputs.base[:-1]), copy.path(inputs.base[:-1])
    redirect = Redirect(root, folder, inputs.left_out)
    # A check that names both folders tells them apart on purpose, perhaps to compare them.
    names_copy = templates and any("{copy}" in text for text in (*given, *added.values()))

    def placed(text: str) -> str:
        if not names_copy:
            option, equals, value = text.partition("=") if text.startswith("-") else ("", "", text)
            text = option + equals + in_copy(value)
        if templates and not names_copy:
            text = _IN_WORKSPACE.sub(lambda it: in_copy(it[0].replace("{workspace}", root)), text)
        return text.replace("{workspace}", root).replace("{copy}", folder) if templates else text

    def in_copy(path: str) -> str:
        moved = redirect(path, even_if_missing=True)
        return os.path.join(moved, "") if path.endswith("/") else moved

    env = environment() | {
        "PWD": folder,
        "OLDPWD": folder,
        "GIT_CEILING_DIRECTORIES": os.path.dirname(copy.top),
        # A virtual environment may lie in the workspace, where nothing may be written.
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    env |= {name: placed(value) for name, value in added.items()}
    search_paths = _SearchPaths(redirect, copy.spare)
    for name in filter(_SEARCH_PATH.fullmatch, env):
        env[name] = os.pathsep.join(search_paths.redirected(name, env[name]))
    words = [placed(word) for word in given]
    words[0] = redirect(words[0])
    _add_python_hook(words, env, redirect, copy.spare)
    return Command(words, env, folder, copy.top, inputs.top, copy.lock)


class _SearchPaths:
    """A folder with links into the workspace gives way to one with links into the copy."""

    def __init__(self, redirect: Redirect, spare: str) -> None:
        self._redirect = redirect
        self._spare = spare
        # A system's PATH has hundreds of links, and `realpath` on each would be a third of a run.
        self._real_folder = cache(os.path.realpath)
        self._links_in = cache(self._find_links)

    def redirected(self, variable: str, value: str) -> Iterator[str]:
        redirect, spare = self._redirect, self._spare
        for folder in value.split(os.pathsep):
            if not os.path.isabs(folder) or redirect(folder) != folder:
                yield redirect(folder)
            elif not (moved := self._links_in(self._real_folder(folder))):
                yield folder
            elif variable == "PATH":
                # Other programs stay where they are, since they find their own files from there.
                yield from (_folder_of_links(moved, spare), folder)
            else:
                others = {name: entry.path for name, entry in _entries(folder)}
                yield _folder_of_links(others | moved, spare)

    def _find_links(self, folder: str) -> dict[str, str]:
        """Those that are redirected, by name."""
        links = {name: entry.path for name, entry in _entries(folder) if entry.is_symlink()}
        start = os.path.join(self._redirect.root, "")
        near = {name: path for name, path in links.items() if self._end(path).startswith(start)}
        return {name: end for name, path in near.items() if (end := self._redirect(path)) != path}

    def _end(self, path: str) -> str:
        with suppress(OSError):
            for _hop in range(_MAX_LINKS):
                above, _, name = path.rpartition(os.sep)
                path = f"{self._real_folder(above or os.sep)}{os.sep}{name}"
                target = os.readlink(path)
                path = target if os.path.isabs(target) else f"{above}{os.sep}{target}"
        return os.path.normpath(path) + os.sep


def _entries(folder: str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("@") and entry.is_dir(follow_symlinks=False):  # An npm scope.
                yield from _entries(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, entry


def _folder_of_links(targets: dict[str, str], spare: str) -> str:
    made = tempfile.mkdtemp(dir=spare)
    for name, target in targets.items():
        link = Path(made, name)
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
    names = [os.path.basename(word) for word in words]
    for at, name in enumerate(names if names[0] in _LAUNCHERS else names[:1]):
        if re.fullmatch(_PYTHON, name):
            _isolate_by_environment(words, at + 1, env)
    shell = next((at for at, name in enumerate(names) if _SHELL.fullmatch(name)), len(words))
    scripts = [at for at in range(shell + 2, len(words)) if re.fullmatch("-[a-z]*c", words[at - 1])]
    after_env = names.index("env") if "env" in names and names[0] in _LAUNCHERS else len(words)
    commands = [" ".join(words[after_env : after_env + 3]), *(words[at] for at in scripts)]
    if found := _DROPS_PYTHONPATH.search("\n".join(commands)):
        raise InvalidConfig(
            f"{found[0]!r} would let Python import the workspace's code in place of the staged "
            "code. Take it out of the command."
        )
    if os.pathsep in folder:
        raise InvalidConfig(f"PYTHONPATH cannot name {folder!r}. Choose another state directory.")
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, env.get("PYTHONPATH")]))
    for at in range(after_env, len(words)):
        if at not in scripts and words[at].startswith("PYTHONPATH="):
            words[at] = words[at].replace("=", f"={folder}{os.pathsep}", 1)
    start = shlex.quote(folder) + os.pathsep
    for at in scripts:
        words[at] = _SETS_PYTHONPATH.sub(
            lambda it: it[0] + ("" if it["text"] else start), words[at]
        )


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

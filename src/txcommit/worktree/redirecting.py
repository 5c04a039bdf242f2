"""A command's words and environment, such that it runs the copy's code and not the workspace's."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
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
_SHELL = re.compile(r"(?:ba|da|k|z|a)?sh")
# Only where a shell takes it for an assignment. Anywhere else it may be text that is to be written.
_SETS_PYTHONPATH = re.compile(
    r"(?:^|[;&|({\n])\s*+(?:(?:export|env|exec|then|do|else)\s++|(?!PYTHONPATH=)\w+=\S*+\s++)*+"
    r"PYTHONPATH="
)
_DROPS_PYTHONPATH = re.compile(
    rf"\b{_PYTHON}['\"]?(?: +-[bBdiOPqRsuvx]+)* +-[bBdiOPqRsuvx]*[EI]"
    r"|\benv +(?:-i?|--ignore-environment)(?= )|(?:\bunset|-u) +PYTHONPATH"
)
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
    for name in filter(_SEARCH_PATH.fullmatch, env):
        env[name] = os.pathsep.join(_search_path(name, env[name], redirect, copy.spare))
    words = [placed(word) for word in given]
    words[0] = redirect(words[0])
    _add_python_hook(words, env, redirect, copy.spare)
    return Command(words, env, folder, copy.top, inputs.top, copy.lock)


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
    names = [os.path.basename(word) for word in words]
    shell = next((at for at, name in enumerate(names) if _SHELL.fullmatch(name)), len(words))
    scripts = [at for at in range(shell + 2, len(words)) if re.fullmatch("-[a-z]*c", words[at - 1])]
    after_env = names.index("env") if "env" in names else len(words)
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
        words[at] = _SETS_PYTHONPATH.sub(lambda found: found[0] + start, words[at])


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

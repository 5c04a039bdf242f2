"""From a path as somebody gave it to names under a root. Links are the resolver's business."""

import os
import re
from collections.abc import Iterable, Iterator

from txcommit.commit.mark import CHECKOUTS
from txcommit.disk.files import folders_above
from txcommit.errors import InvalidPath, LimitExceeded, OutsideAuthority
from txcommit.fs import FileSystem

StrPath = str | os.PathLike[str]

MAX_PATH_CHARACTERS = 32_767
MAX_DEPTH = 100
# All that starts with two slashes, or with the kernel's prefix, and is not a local drive.
_SHARE = re.compile(r"(?!//[?.]/[A-Z]:(?!.*/\.\.))(?://[?.]/UNC/|//|/\?\?/)([^/]*)", re.I | re.S)
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:|//")


def as_text(path: StrPath) -> str:
    try:
        text = os.fspath(path)
        if type(text) is str and 0 < len(text) <= MAX_PATH_CHARACTERS and text.isprintable():
            return text
        text = os.fsdecode(text)
    except TypeError:
        raise InvalidPath(f"A path is a str or a PathLike, not {type(path).__name__}.") from None
    if len(text) > MAX_PATH_CHARACTERS:
        raise LimitExceeded(f"The path {text[:80]!r}... has over {MAX_PATH_CHARACTERS} characters.")
    if not text or "\0" in text:
        raise InvalidPath(f"The path {text!r} is empty or holds a NUL.", paths=[text])
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        raise InvalidPath(f"The system cannot encode the path {text!r}.", paths=[text]) from None
    return text


def as_texts(given: StrPath | Iterable[StrPath] | None) -> list[str]:
    """One path or pattern is not a list of its characters."""
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        return [as_text(each) for each in given]
    return [] if given is None else [as_text(given)]


def check_names_a_file(given: str) -> None:
    if given.endswith(("/", "/.", os.sep)):
        raise InvalidPath(
            f"{given!r} names a folder. Give the file's whole path: its folders are then created.",
            paths=[given],
        )


def above_store(path: str) -> tuple[str, str]:
    """Cuts a path before the store of a nested workspace, which goes wherever its folder does."""
    at = (path + "/").find("/.txcommit/")
    return (path, "") if at < 0 else (path[:at], path[at:])


def below(root: str, path: str) -> str | None:
    """`path` relative to `root`, going by the text of two resolved paths. None if outside."""
    if path == root:
        return ""
    prefix = root if root.endswith("/") else root + "/"
    return path[len(prefix) :] if path.startswith(prefix) else None


def on_another_server(root: str, text: str) -> bool:
    """Even resolving such a path makes Windows log in to that server as the user."""
    share = _SHARE.match(text.replace("\\", "/"))
    if share is None or not _WINDOWS_ROOT.match(root):
        return False
    return not (root + "/").lower().startswith(f"//{share[1]}/".lower())


def outside(given: str) -> OutsideAuthority:
    return OutsideAuthority(
        f"The path {given!r} leads outside the workspace.", paths=[given], action="fix_edit"
    )


def names_in(fs: FileSystem, root: str, text: str, given: str) -> tuple[bool, list[str]]:
    """Whether the path starts anew at the root, and its names, `..` included."""
    windows = _WINDOWS_ROOT.match(root) is not None
    if windows:
        text = text.replace("\\", "/")
    absolute = text.startswith("/") or (windows and _WINDOWS_ROOT.match(text) is not None)
    if absolute:
        text = _relative(fs, root, text, given)
    return absolute, [name for name in text.split("/") if name and name != "."]


def _relative(fs: FileSystem, root: str, text: str, given: str) -> str:
    relative = below(root, text)
    if relative is not None:
        return relative
    if on_another_server(root, text):
        raise outside(given)
    # The root may go by another name, such as /tmp for /private/tmp. Only as much is resolved
    # as it takes to get inside, so that links in the workspace are still seen as links.
    names = text.split("/")
    for length in range(2, min(len(names), 2 * MAX_DEPTH) + 1):
        entered = below(root, fs.resolve("/".join(names[:length]) or "/"))
        if entered is not None:
            return "/".join([entered, *names[length:]])
    raise outside(given)


def check_recorded(fs: FileSystem, path: str) -> None:
    """A path from a record must already be in its checked form."""
    if path.count("/") > MAX_DEPTH:
        raise LimitExceeded(f"The path {path[:80]!r}... is more than {MAX_DEPTH} folders deep.")
    for name in as_text(path).split("/"):
        if name in ("", ".", "..") or fs.check_name(name):
            raise outside(path)


def checkout_top(fs: FileSystem, root: str) -> str:
    """The nearest folder that has a `.git` or `.hg`, from the root upwards, or else the root."""
    folders = (root, *folders_above(root))
    tops = (top for top in folders for name in CHECKOUTS if fs.exists(f"{top.rstrip('/')}/{name}"))
    return next(tops, root)


def parents(path: str) -> Iterator[str]:
    """The folders above a checked path, nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def escape_glob(path: str) -> str:
    """A pattern for `glob` that matches just this path."""
    return "".join(f"[{it}]" if it in "*?[{}," else it for it in path)

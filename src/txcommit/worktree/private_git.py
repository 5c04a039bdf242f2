"""A repository of the copy's own, with the real one's index, references and settings.

It borrows the real objects as alternates, which git never adds to or removes.
"""

import os
import re
from contextlib import suppress
from stat import S_ISDIR, S_ISLNK, S_ISREG

from txcommit.disk.files import Closing, read_file, walk
from txcommit.disk.stamps import keeps_stamps
from txcommit.fs import FileSystem
from txcommit.git import GitFailed, run_git
from txcommit.plan import version_of
from txcommit.worktree.items import Inputs, Item, file_item
from txcommit.worktree.repository import Repository

_TAKEN = frozenset(
    {
        "HEAD",
        "ORIG_HEAD",
        "MERGE_HEAD",
        "index",
        "packed-refs",
        "shallow",
        "refs",
        "reftable",
        "info",
    }
)
_CONFIGURATIONS = ("config", "config.worktree")
_CREDENTIALS = re.compile(
    rb"(?<=://)[^/\s]*@|^[ \t]*(?:extraheader|helper|[\w-]*(?:token|pass|secret|key)[\w-]*)[ \t]*="
    rb"(?:\\\r?\n|.)*",
    re.IGNORECASE | re.MULTILINE,
)
# The last value of a setting is the one that counts.
_OVERRIDES = b"""
[core]
bare = false
worktree = ..
fsmonitor = false
hooksPath = /dev/null
[gc]
auto = 0
[maintenance]
auto = false
"""


def _file(data: bytes) -> Item:
    return Item("file", "support", 0o600, len(data), None, version_of(data), data)


def without_credentials(configuration: bytes) -> Item:
    return _file(_CREDENTIALS.sub(b"", configuration))


def private_git(fs: FileSystem, repository: Repository, prefix: str) -> dict[str, Item]:
    git_dir = common = f"{prefix}.git"
    items = _taken(fs, repository.git_dir, git_dir)
    if repository.common != repository.git_dir:
        common += "/common"
        items |= _taken(fs, repository.common, common) | {
            f"{git_dir}/commondir": _file(b"common\n")
        }
    for folder in ("objects", "objects/info", "refs"):
        items[f"{common}/{folder}"] = Item("folder", "support", 0o700)
    objects = os.fsencode(f"{repository.common}/objects\n")
    return items | {f"{common}/objects/info/alternates": _file(objects)}


def _taken(fs: FileSystem, real: str, path: str) -> dict[str, Item]:
    items, now_ns = {path: Item("folder", "support", 0o700)}, fs.now_ns()
    with Closing(fs, fs.open_path(real)) as top:
        trusted = keeps_stamps(fs, top)
        for each in fs.list_folder(top):
            with suppress(FileNotFoundError, PermissionError):
                if each in _CONFIGURATIONS:
                    items[f"{path}/{each}"] = _file(read_file(fs, top, each) + _OVERRIDES)
                elif each in _TAKEN or each.startswith("sharedindex."):
                    for folder, name, within, stat in walk(fs, top, each):
                        if S_ISDIR(stat.st_mode):
                            item = Item("folder", "support", 0o700)
                        elif S_ISLNK(stat.st_mode) and name == "HEAD":
                            item = _file(os.fsencode(f"ref: {fs.read_link(folder, name)}\n"))
                        elif S_ISREG(stat.st_mode) and not name.endswith(".lock"):
                            item = file_item(stat, "support", now_ns, trusted=trusted)
                            item.origin = f"{real}/{each}{within}"
                        else:
                            continue
                        items[f"{path}/{each}{within}"] = item
    return items


def hide_the_rest(inputs: Inputs, top: str) -> None:
    """The copy lacks most of a checkout above the workspace, which must not show as deleted."""
    if inputs.repository is not None:
        rest = [path for path in inputs.repository.tracked if not path.startswith(inputs.base)]
        with suppress(GitFailed):  # As in the middle of a merge. Git works all the same.
            options = "-z", "--assume-unchanged", "--stdin"
            run_git("-C", top, "update-index", *options, given="".join(f"{it}\0" for it in rest))

"""Points each link of a copy into the copy, or at something that is no way into a workspace."""

import os
import posixpath
from contextlib import suppress
from stat import S_ISDIR, S_ISREG

from txcommit.disk.ancestors import ancestors_of
from txcommit.disk.files import stat_path
from txcommit.disk.stamps import stamp_of
from txcommit.staging.paths import below
from txcommit.worktree.dependencies import Dependencies, holds_dependencies
from txcommit.worktree.items import Inputs, Item, Source, file_item

_MAX_LINKS = 40


def _links(inputs: Inputs) -> tuple[dict[str, Item], dict[str, str]]:
    """By their paths in the copy, and their targets by their real paths."""
    links = {
        at: it for at, it in inputs.items.items() if it.kind == "link" and it.link_use != "bridge"
    }
    return links, {inputs.real_path(at): os.fsdecode(it.data or b"") for at, it in links.items()}


def add_link_targets(source: Source, inputs: Inputs, dependencies: Dependencies) -> None:
    """In a checkout's subfolder: what links lead to elsewhere in it, such as other packages.

    Those may use this one's staged code, and a write to them must stay in the copy too.
    """
    items, followed = inputs.items, set[str]()
    while inputs.base:
        links, targets = _links(inputs)
        new = sorted(links.keys() - followed)
        if not new:
            return
        followed.update(new)
        for link in new:
            end = _follow(source, inputs.real_path(link), targets)[0]
            path = end and below(inputs.top, end)
            if not path or path in items or path.startswith(inputs.base):
                continue
            above = ancestors_of([path])
            if all(each not in items or items[each].kind == "folder" for each in above):
                _add_target(source, inputs, dependencies, path)
                for each in above if path in items else ():
                    items.setdefault(each, Item("folder", "support", 0o700))


def _add_target(source: Source, inputs: Inputs, dependencies: Dependencies, path: str) -> None:
    fs = source.scanner.fs
    with suppress(PermissionError):
        stat = stat_path(fs, inputs.real_path(path))
        if stat is None or source.scanner.find_sealed("", path.split("/")):
            return
        if S_ISDIR(stat.st_mode):
            dependencies.add_package(path)
        elif S_ISREG(stat.st_mode):
            inputs.items[path] = file_item(stat, "included", fs.now_ns(), trusted=False)


def confine_links(source: Source, inputs: Inputs) -> None:
    fs, root = source.scanner.fs, source.scanner.root
    links, targets = _links(inputs)
    for path, item in links.items():
        real = inputs.real_path(path)
        end, stayed = _follow(source, real, targets)
        is_copied = end is not None and below(inputs.top, end) in inputs.items
        if end is not None and (is_copied or below(root, end) is not None):
            if not stayed:
                item.data = os.fsencode(posixpath.relpath(end, posixpath.dirname(real)))
            continue
        stat = None
        if end is not None and all(below(each, end) is None for each in source.host_roots):
            with suppress(OSError):
                stat = stat_path(fs, end)
        # Any other folder out there may hold the workspace, or a link back into it.
        is_packages = item.link_use == "package" or holds_dependencies(fs, real)
        is_file = stat is not None and not S_ISDIR(stat.st_mode)
        if end is not None and (is_file or (is_packages and below(end, root) is None)):
            item.data = os.fsencode(end)
        else:
            del inputs.items[path]
            if item.role != "support":
                inputs.left_out[path[len(inputs.base) :]] = (
                    "is a link that leads to no file outside"
                )
        if stat is not None and S_ISREG(stat.st_mode):
            item.stamp = stamp_of(stat)


def _follow(source: Source, link: str, targets: dict[str, str]) -> tuple[str | None, bool]:
    """Where a link ends once the revision is applied, and whether it stayed in the workspace."""
    fs, root = source.scanner.fs, source.scanner.root
    here, name = posixpath.split(link)
    pending, stayed, followed = [name], True, 0
    while pending:
        there = posixpath.normpath(posixpath.join(here, pending.pop()))
        if below(root, there) is None:
            there, stayed = fs.resolve(there), False
        target = targets.get(there)
        if target is None:
            here = there
            continue
        if (followed := followed + 1) > _MAX_LINKS:
            return None, False
        drive, target = os.path.splitdrive(target.replace(os.sep, "/"))
        here = posixpath.dirname(there)
        if target.startswith("/"):
            here, stayed = fs.resolve(drive + "/"), False
        pending += target.split("/")[::-1]
    return here, stayed

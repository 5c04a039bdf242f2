"""A commit of one step and no key. Its rename is the commit, so it needs no journal.

Recovery only has to tell the two known contents from a racing writer's, and the slot's own name
says that, at no flush: `solo-<commit>_<old>_<new>_<path>_`. Until it is durable the slot is
`solo-<commit>`, and whatever it holds is ours.
"""

import re
from collections.abc import Sequence

from txcommit.commit.preserved import Displaced, Preserved, label, unlabel
from txcommit.commit.recorders import Recorder
from txcommit.commit.routes.route import Route
from txcommit.commit.store import ONE_STEP_PREFIX
from txcommit.disk.files import remove_tree
from txcommit.disk.fingerprint import observe
from txcommit.fs import FileSystem, Handle

_NAME = re.compile(
    r".*?-(?P<commit>[0-9a-f]{16})"
    r"(?:_(?P<old>[-0-9a-z]*)_(?P<new>[-0-9a-z]*)_(?P<path>.*)_(?:\.[a-z]+)?)?",
    re.S,
)
_LABEL_BYTES = 100


class OneStepRecorder(Recorder):
    def claim(self, routes: Sequence[Route]) -> None:
        routes[0].slot = ONE_STEP_PREFIX + routes[0].area.commit_id

    def prepared(self, routes: Sequence[Route], discarded: list[Route]) -> None:
        (route,) = routes
        step, draft = route.step, Route(route.area, route.step)
        draft.slot, draft.leftovers = route.slot, ("",)
        discarded.append(draft)
        route.slot += f"_{step.old}_{step.new}_{label(step.path, _LABEL_BYTES)}_"
        if step.new:
            route.fs.replace(route.area.slots, draft.slot, route.area.slots, route.slot)
        discarded.pop()


def is_slot(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def sweep(
    fs: FileSystem, folder: Handle, folder_path: str, name: str, preserved: Preserved
) -> None:
    """Clear the slot of a commit that died."""
    match, seen = _NAME.fullmatch(name), observe(fs, folder, name, writers=True)
    content = None if seen.busy else str(seen.fingerprint)
    if match is None or match["path"] is None or content in (match["old"], match["new"]):
        remove_tree(fs, folder, name)
    elif seen.stat is not None:
        preserved.keep(match["commit"], [Displaced(folder_path, name, unlabel(match["path"]))])


def outcomes(fs: FileSystem, folder: Handle, names: list[str]) -> dict[str, bool]:
    """For each commit whose slot tells: whether it landed."""
    found = {}
    for match in filter(None, map(_NAME.fullmatch, names)):
        seen, old, new = str(observe(fs, folder, match[0]).fingerprint), match["old"], match["new"]
        if match["path"] is None or (old != new and seen in (old, new)):
            found[match["commit"]] = seen == old
    return found

"""What must stay as it is for a path to go on naming the same file."""

import os
from contextlib import suppress

from txcommit.disk.files import Closing
from txcommit.fs import FileSystem


def way_to(fs: FileSystem, path: str) -> tuple[str, ...]:
    """The resolved path, and each link that leads there: retargeting one swaps the file."""
    found = {fs.resolve(path): None}
    pending = [path]
    while pending:
        parent, name = os.path.split(pending.pop().rstrip("/"))
        if not name:
            continue
        pending.append(parent)
        above = fs.resolve(parent or ".")
        place = f"{above.rstrip('/')}/{name}"
        if place not in found:
            with suppress(OSError), Closing(fs, fs.open_path(above)) as folder:
                pending.append(os.path.join(above, fs.read_link(folder, name)))
                found[place] = None
    return tuple(found)

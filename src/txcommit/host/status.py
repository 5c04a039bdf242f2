"""Puts `server_status` together."""

from contextlib import suppress
from dataclasses import replace

from txcommit.disk.files import Closing
from txcommit.fs import Feature, FileSystem
from txcommit.host.supervisor import Supervisor
from txcommit.journal.frames import FORMAT_VERSION
from txcommit.models import PolicySummary, ServerStatus, VolumeStatus
from txcommit.version import __version__

_WITHOUT: dict[Feature, str] = {
    "exchange": (
        "P4: without exchange, a file that another program renames into place in the instant "
        "before ours is lost. P2: a path that changes between file and folder is briefly missing."
    ),
    "hard_links": (
        "P4: without hard links, the backup is a copy, and a write in the instant before the "
        "replacement is lost. A moved file is copied."
    ),
    "leases": (
        "P4: without leases, a program that has the file open is not seen, and what it writes "
        "after the commit is lost."
    ),
    "folder_sync": "P3: without folder sync, a rename is as durable as the file system makes it.",
    "ownership": "A file whose owner or attributes cannot be given back is written in place.",
    "identity": (
        "Without lasting inode numbers, a workspace that is both moved and mounted anew may be "
        "taken for a copy, and its unfinished commit then waits for resolve."
    ),
}


def _volume(fs: FileSystem, path: str) -> VolumeStatus | None:
    with suppress(OSError), Closing(fs, fs.open_path(path)) as folder:
        volume = fs.volume(folder)
        weaker = tuple(text for feature, text in _WITHOUT.items() if feature in volume.lacks)
        return VolumeStatus(path, volume.name, weaker)
    return None


def server_status(
    fs: FileSystem, supervisor: Supervisor, policy: PolicySummary, *, full: bool
) -> ServerStatus:
    owners = supervisor.owners()
    entries = supervisor.entries(owners)
    preserved: list[str] = []
    if full:
        for each, _ in supervisor.all_preserved(owners):
            with suppress(OSError):
                preserved += [where for kept in each.contents().values() for _, where in kept]
    else:
        entries = [replace(entry, next_step=None, files=()) for entry in entries]
    roots = supervisor.known_roots(owners)
    mounts = dict.fromkeys([*roots, *(each for root in roots for each in fs.mount_points(root))])
    volumes = (_volume(fs, path) for path in mounts)
    return ServerStatus(
        __version__,
        FORMAT_VERSION,
        supervisor.presence.host_id,
        policy,
        supervisor.live_hosts(owners),
        tuple(filter(None, volumes)),
        tuple(entries),
        tuple(preserved),
        tuple(supervisor.recovered),
    )

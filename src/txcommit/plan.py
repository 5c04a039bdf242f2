"""What staging hands to the engine: what the transaction saw, and what it wants."""

from collections.abc import Callable, Mapping
from typing import Literal

from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from txcommit.fs import Metadata
from txcommit.models import ChangeKind


class Entry(Struct, frozen=True, gc=False):
    """A file, link or folder, as seen on disk or as staged. A link's data is its target."""

    kind: Literal["file", "link", "folder", "other"]
    mode: int | None = None
    """None for something new, which gets what a plain `open` or `mkdir` would give it."""
    data: bytes = b""
    version: str = ""
    origin: str | None = None
    """The path on disk whose owner, ACL and attributes this entry carries."""
    executable: bool = False
    """Stands in for the mode of a new file."""
    links: int = 1
    spelling: str | None = None
    """The name to give it, where the file system would take that for its present name."""
    children: Mapping[str, "Entry"] | None = None
    """Filled in only for a folder that a `Change` creates or removes whole."""
    metadata: Metadata | None = None
    """Stands in for `origin` for what takes over from a deleted file or folder."""
    size: int = -1
    """The length of a file whose bytes were left on disk. Its `data` is then empty, and its
    `version` is true. Such a file is only moved or deleted. -1 where `data` is the content."""
    copy_of: str | None = None
    """For a copy: the path on disk of the file whose permissions it took."""


class Change(Struct, gc=False):
    """One step of a commit. No change lies under another, so they land in any order."""

    path: str
    old: Entry | None
    new: Entry | None


class FileChange(Struct, gc=False):
    """One file or link, as a preview, a receipt and the history tell it."""

    path: str
    kind: ChangeKind
    old: Entry | None
    new: Entry | None
    old_path: str | None = None


class Summary(Struct):
    files: list[FileChange]
    folders_created: list[str]
    folders_deleted: list[tuple[str, int]]
    """Each with its mode."""
    metadata: Mapping[str, Metadata] = {}
    """In the history alone: of the files and folders that the commit did away with."""
    folders_moved: Mapping[str, str] = {}
    """For each of `folders_created` that a move made, the path that it came from."""
    files_kept: list[str] = []
    """Files and links that are unchanged although the folder that holds them is replaced."""
    folders_above: Mapping[str, Entry] = {}
    """The folders that stay above what is deleted or moved, with their modes and metadata.
    A revert makes them again if they have gone since. Empty in a preview."""
    folder_modes: Mapping[str, int | None] = {}
    """Of `folders_created`. Empty in the history."""
    folder_metadata: Mapping[str, Metadata] = {}
    """The same, of those that are given another owner or ACL than a new one gets."""


Stamp = tuple[int, int, str]
"""A file's inode number and change time just before it was read, and the version that it had."""


class Plan(Struct):
    changes: list[Change]
    manifest: Mapping[str, Entry | None]
    """All that the transaction relied on. None is an absence."""
    listings: Mapping[str, frozenset[str]] = {}
    implied: frozenset[str] = frozenset()
    """Absent folders that were only on the way to a path. Another program may create them."""
    unchanged: list[str] = []
    """Files that already hold the wanted bytes."""
    respellings: list[tuple[str, str]] = []
    """Each a path and the spelling that its last part gets, deepest first."""
    summary: Summary | None = None
    stamps: Mapping[str, Stamp] = {}


version_of: Callable[[bytes], str] = xxh3_128_hexdigest


def split(path: str) -> tuple[str, str]:
    """A checked path's folder, which is empty for the root, and its name."""
    parent, _, name = path.rpartition("/")
    return parent, name


def join(parent: str, name: str) -> str:
    return f"{parent}/{name}" if parent else name

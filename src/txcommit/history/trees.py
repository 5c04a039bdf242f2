"""A snapshot's folders. Each is a content like any other, so an unchanged one is shared."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct
from msgspec.msgpack import Decoder

from txcommit.fs import FileSystem, Handle, Metadata
from txcommit.history.packs import Mode, OwnerId
from txcommit.journal.frames import damaged
from txcommit.journal.records import Count, decode, encode
from txcommit.models import SkipReason
from txcommit.plan import join, version_of

SKIPPED = frozenset(get_args(SkipReason))
Version = Annotated[str, Meta(pattern=r"^([0-9a-f]{32})?\Z")]


class Node(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """One name in a folder. For what was left out, its kind is the reason."""

    name: bytes
    kind: Literal["file", "link", "folder", SkipReason]
    version: Version = ""
    """For what was left out: its `identity`, by which it is known after a move."""
    mode: Mode = 0
    size: Count = 0
    """Of a folder: how many paths under it were left out."""
    uid: OwnerId = 0
    gid: OwnerId = 0
    attributes: dict[bytes, bytes] | None = None

    def __post_init__(self) -> None:
        if self.name in (b".", b"..") or b"/" in self.name or b"\0" in self.name:
            raise ValueError("a name in it is a path")

    @property
    def metadata(self) -> Metadata:
        return Metadata(self.uid, self.gid, self.attributes or {})


_NODES = Decoder(list[Node])
_DEEPEST = 200
Pair = tuple[Node | None, Node | None]


def is_left_out(node: Node | None) -> bool:
    return node is not None and node.kind in SKIPPED


def identity(fs: FileSystem, folder: Handle, name: str) -> str:
    """With its birth time, since inode numbers are soon used again. Empty if it is not there."""
    with suppress(OSError):
        if stat := fs.stat(folder, name):
            return version_of(b"%d %d" % (stat.st_ino, fs.birth_ns(folder, name)))
    return ""


def encode_tree(nodes: Iterable[Node]) -> bytes:
    return encode(sorted(nodes, key=lambda node: node.name))


def decode_nodes(data: bytes) -> list[Node]:
    return decode(data, _NODES)


class Trees:
    """Reads folders by their versions. `read` is also told the path, to name it if it fails."""

    def __init__(self, read: Callable[[str, str], bytes]) -> None:
        self.read = read
        self._decoded: dict[str, dict[str, Node]] = {}

    def inside(self, node: Node | None, path: str) -> dict[str, Node]:
        """Empty for anything but a folder."""
        if node is None or node.kind != "folder":
            return {}
        if path.count("/") > _DEEPEST:
            raise damaged("its folders are too deep")
        if node.version not in self._decoded:
            nodes = decode_nodes(self.read(node.version, path))
            self._decoded[node.version] = {os.fsdecode(each.name): each for each in nodes}
        return self._decoded[node.version]

    def find(self, root: Node, path: str) -> Node | None:
        """What is at the path, or what was left out on the way to it."""
        node: Node | None = root
        above = ""
        for name in filter(None, path.split("/")):
            if node is None or node.kind in SKIPPED:
                break
            node, above = self.inside(node, above).get(name), join(above, name)
        return node

    def skipped(self, folder: Node, path: str = "") -> Iterator[tuple[str, SkipReason]]:
        for name, node in self.inside(folder, path).items() if folder.size else ():
            if node.kind == "folder":
                yield from self.skipped(node, join(path, name))
            elif node.kind != "file" and node.kind != "link":
                yield join(path, name), node.kind

    def differences(
        self, old: Node | None, new: Node | None, path: str = ""
    ) -> Iterator[tuple[str, Pair]]:
        """At the path and under it, but not under a path that either side left out."""
        if old == new:
            return
        if is_left_out(old) or is_left_out(new):
            yield path, (old, new)
            return
        if path and _looks(old) != _looks(new):
            yield path, (old, new)
        if not (old and new and (old.kind, old.version) == (new.kind, new.version)):
            before, after = self.inside(old, path), self.inside(new, path)
            for name in sorted(before.keys() | after.keys()):
                yield from self.differences(before.get(name), after.get(name), join(path, name))


def _looks(node: Node | None) -> object:
    return node and (node.kind, node.mode, node.kind != "folder" and node.version)

"""Brings a copy up to date, by copying only what differs."""

import os
from contextlib import suppress
from stat import S_ISREG
from typing import BinaryIO

from xxhash import xxh3_128

from txcommit.disk.files import Closing, split_absolute
from txcommit.disk.fingerprint import hash_file
from txcommit.fs import FileSystem, Handle, Metadata
from txcommit.models import Checkpoint
from txcommit.plan import split, version_of
from txcommit.worktree.copy import CHUNK_BYTES, MAX_ORIGINAL_BYTES, Copy, Placed
from txcommit.worktree.items import Inputs, Item
from txcommit.worktree.matching import WIDE_MARKS
from txcommit.worktree.permissions import give, unusual_metadata
from txcommit.worktree.scanner import UNREADABLE

_NO_STAMP = (0, 0, 0, 0, 0)


class Update:
    """Makes the copy hold `inputs`, and corrects those to what it then holds."""

    def __init__(self, fs: FileSystem, copy: Copy, inputs: Inputs) -> None:
        self._fs = fs
        self._copy = copy
        self._inputs = inputs
        self._may_clone = True

    def run(self, checkpoint: Checkpoint) -> None:
        copy, inputs = self._copy, self._inputs
        copy.clean(copy.survey())
        items, placed, due = inputs.items, copy.placed, []
        for path, item in items.items():
            known = placed.get(path)
            if known is not None and _is_current(known, item):
                if item.kind == "file":
                    item.version = known.version
            else:
                due.append(path)
        changed_kind = (it for it in due if it in placed and placed[it].kind != items[it].kind)
        for path in sorted([*(placed.keys() - items.keys()), *changed_kind], reverse=True):
            copy.remove(path)
            del placed[path]
            copy.has_changed = True
        with open(copy.originals, "ab") as originals:
            for path in sorted(due):
                checkpoint()
                self._place(path, originals)
        copy.restamp()
        copy.let_the_clock_tick()

    def _place(self, path: str, originals: BinaryIO) -> None:
        fs, copy, inputs = self._fs, self._copy, self._inputs
        item, where = inputs.items[path], copy.path(path)
        if path and split(path)[0] not in copy.placed:
            del inputs.items[path]
        elif item.kind == "folder":
            if path not in copy.placed:
                os.mkdir(where, 0o700)
            is_private = len(path) < len(inputs.base) or not path
            metadata = None if is_private else self._folder_metadata(path, item)
            give(
                where, metadata, 0o700 if is_private else item.mode & 0o777 | 0o700, is_folder=True
            )
            copy.placed[path] = Placed("folder", item.mode, "", None, _NO_STAMP)
            copy.to_restamp.update((path, split(path)[0]))
        elif item.data is not None:
            copy.remove(path)
            if item.kind == "link":
                os.symlink(os.fsdecode(item.data), where)
            else:
                with open(where, "xb") as file:
                    file.write(item.data)
                give(where, self._staged_metadata(item), item.mode & 0o777, is_folder=False)
            stamp = copy.stamp(os.lstat(where))
            copy.placed[path] = Placed(item.kind, item.mode, version_of(item.data), None, stamp)
        elif (source := _open_source(fs, item.origin or inputs.real_path(path))) is not None:
            with Closing(fs, source):
                self._copy_file(source, path, item, originals)
        else:
            copy.remove(path)
            copy.placed.pop(path, None)
            if inputs.items.pop(path).role != "support":
                inputs.left_out[path[len(inputs.base) :]] = "could not be read"

    def _folder_metadata(self, path: str, item: Item) -> Metadata | None:
        if item.role == "source":
            real = self._inputs.real_path(path)
            with suppress(OSError), Closing(self._fs, self._fs.open_path(real)) as folder:
                return unusual_metadata(self._fs, folder)
        return None

    def _staged_metadata(self, item: Item) -> Metadata | None:
        source = _open_source(self._fs, item.origin) if item.origin else None
        if source is None:
            return None
        with Closing(self._fs, source):
            return unusual_metadata(self._fs, source)

    def _copy_file(self, source: Handle, path: str, item: Item, originals: BinaryIO) -> None:
        fs, copy = self._fs, self._copy
        stat, known, where = fs.fstat(source), copy.placed.get(path), copy.path(path)
        if known is not None:
            looks_same = (known.mode, *known.stamp[2:4]) == (
                item.mode,
                stat.st_mtime_ns,
                stat.st_size,
            )
            # A new change time with the same content may be a new group or ACL.
            looks_same &= known.source is None or item.stamp is None
            if looks_same and hash_file(fs, source, stat.st_size) == known.version:
                copy.has_changed |= known.source != item.stamp
                known.source, item.version = item.stamp, known.version
                return
            os.unlink(where)
        copy.to_restamp.add(split(path)[0])
        digest, size, chunk = xxh3_128(), 0, b""
        with open(where, "x+b") as file:
            # One refusal stands for the rest, since asking costs a call for each file.
            self._may_clone = self._may_clone and fs.clone(source, file.fileno())
            while True:
                wanted = CHUNK_BYTES if size else min(stat.st_size + 1, CHUNK_BYTES)
                chunk = file.read(wanted) if self._may_clone else fs.read(source, wanted, size)
                if not self._may_clone:
                    file.write(chunk)
                digest.update(chunk)
                size += len(chunk)
                if len(chunk) < wanted:
                    break
        metadata = unusual_metadata(fs, source) if item.role == "source" else None
        # A build tool must see that only what is staged is newer.
        os.utime(where, ns=(stat.st_mtime_ns, stat.st_mtime_ns))
        give(where, metadata, item.mode & 0o777, is_folder=False)
        item.version, offset = digest.hexdigest(), -1
        is_text = b"\0" not in chunk or chunk.startswith(WIDE_MARKS)
        if item.role == "source" and size == len(chunk) <= MAX_ORIGINAL_BYTES and is_text:
            offset = originals.tell()
            originals.write(chunk)
        stamp = copy.stamp(os.lstat(where))
        copy.placed[path] = Placed("file", item.mode, item.version, item.stamp, stamp, offset)


def _is_current(known: Placed, item: Item) -> bool:
    if known.kind != item.kind or known.mode != item.mode:
        return False
    if item.data is None:
        return item.kind == "folder" or (item.stamp is not None and known.source == item.stamp)
    return known.version == (item.version if item.kind == "file" else version_of(item.data))


def _open_source(fs: FileSystem, path: str) -> Handle | None:
    parent, name = split_absolute(path)
    try:
        with Closing(fs, fs.open_path(parent)) as folder:
            stat = fs.stat(folder, name)
            return fs.open_file(folder, name) if stat and S_ISREG(stat.st_mode) else None
    except OSError as error:
        if error.errno not in UNREADABLE:
            raise
        return None

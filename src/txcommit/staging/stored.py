"""Staged work as plain data, and the way back. The data may have been written by anybody.

So nothing in it is staged as it stands. It only describes a transaction, which is then rebased:
each change passes the resolver and the host's rules, and a file that is as described is read from
the disk.
"""

from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from txcommit.errors import Conflict, InvalidPath, ProtectedPath
from txcommit.fs import Metadata
from txcommit.history.packs import Mode, OwnerId
from txcommit.history.trees import Version
from txcommit.plan import Entry, version_of
from txcommit.staging.baseline import Baseline
from txcommit.staging.overlay import Overlay
from txcommit.staging.paths import MAX_DEPTH, as_text
from txcommit.staging.planning import summarise
from txcommit.staging.reapply import rebase
from txcommit.staging.tree import StagedTree

# These grant powers, or are txcommit's own.
_NEVER_LOADED = (b"security.", b"trusted.", b"user.txcommit")


class StoredEntry(Struct, omit_defaults=True):
    kind: Literal["file", "link", "folder", "other"]
    mode: Mode | None = None
    data: bytes | None = None
    """None for a folder, and for a file whose content is known only by its version."""
    version: Version = ""
    size: Annotated[int, Meta(ge=0)] = 0
    origin: str | None = None
    executable: bool = False
    spelling: str | None = None
    metadata: tuple[OwnerId, OwnerId, dict[bytes, bytes]] | None = None
    copy_of: str | None = None


Entries = dict[str, StoredEntry | None]


class StoredTree(Struct):
    relied: Entries
    listings: dict[str, list[str]]
    staged: Entries


def store_entry(entry: Entry | None, *, with_data: bool = True) -> StoredEntry | None:
    if entry is None:
        return None
    has_data = entry.kind == "link" or (entry.kind == "file" and with_data and entry.size < 0)
    return StoredEntry(
        entry.kind,
        entry.mode,
        entry.data if has_data else None,
        "" if has_data else entry.version,
        0 if has_data else max(entry.size, len(entry.data)),
        entry.origin,
        entry.executable,
        entry.spelling,
        entry.metadata and tuple(entry.metadata),  # type: ignore[arg-type]
        entry.copy_of,
    )


def _is_readable(tree: StagedTree, path: str) -> bool:
    with suppress(ProtectedPath):
        tree.rules.check_read(path)
        return True
    return False


def store_tree(tree: StagedTree) -> StoredTree:
    """It holds the contents that the preview shows, and no others."""
    overlay, shown = tree.overlay, set()
    # The others were only passed on the way to a path.
    relied = [it for it in overlay.relied if it in overlay.staged or _is_readable(tree, it)]
    for file in summarise(overlay).files:
        old, new = file.old, file.new
        if not (
            old and new and file.old_path and (old.version, old.mode) == (new.version, new.mode)
        ):
            shown |= {file.path, file.old_path or file.path}
    seen, listings = overlay.baseline.entries, overlay.baseline.listings
    return StoredTree(
        {path: store_entry(seen[path], with_data=path in shown) for path in relied},
        {path: sorted(names) for path, names in listings.items() if path in overlay.relied},
        {path: store_entry(it, with_data=path in shown) for path, it in overlay.staged.items()},
    )


def _checked(tree: StagedTree, path: str) -> str:
    names, fs = as_text(path).split("/"), tree.overlay.baseline.fs
    if len(names) > MAX_DEPTH + 1 or any(
        it in ("", ".", "..") or fs.check_name(it) for it in names
    ):
        raise InvalidPath(f"{path!r} is not a plain path inside the workspace.", paths=[path])
    tree.rules.check_read(path)
    return path


def _load_entry(tree: StagedTree, stored: StoredEntry | None) -> Entry | None:
    if stored is None:
        return None
    data, metadata = stored.data, None
    if stored.metadata is not None:
        uid, gid, attributes = stored.metadata
        harmless = {
            name: it for name, it in attributes.items() if not name.startswith(_NEVER_LOADED)
        }
        metadata = Metadata(uid, gid, {name: it for name, it in harmless.items() if 0 not in name})
    if stored.kind == "link":
        as_text((data or b"").decode("latin-1"))
    return Entry(
        stored.kind,
        stored.mode,
        data or b"",
        stored.version if data is None else version_of(data),
        None if stored.origin is None else _checked(tree, stored.origin),
        stored.executable,
        spelling=stored.spelling,
        metadata=metadata,
        size=stored.size if data is None and stored.kind == "file" else -1,
        copy_of=None if stored.copy_of is None else _checked(tree, stored.copy_of),
    )


def load_entries(tree: StagedTree, entries: Entries) -> dict[str, Entry | None]:
    return {_checked(tree, path): _load_entry(tree, it) for path, it in sorted(entries.items())}


def _is_as_described(now: Entry | None, then: Entry | None, *, is_staged: bool) -> bool:
    if now is None or then is None:
        return now is then
    same_mode = now.mode == then.mode or (then.kind == "folder" and not is_staged)
    return (now.kind, now.version) == (then.kind, then.version) and same_mode


def load_tree(tree: StagedTree, stored: StoredTree) -> None:
    """`tree` has seen nothing yet. Where the disk has changed, it relies on the old state."""
    baseline = tree.overlay.baseline
    described = Overlay(Baseline(baseline.fs, baseline.root, baseline.limits))
    relied, staged = load_entries(tree, stored.relied), load_entries(tree, stored.staged)
    for path, then in relied.items():
        if then is not None and then.kind != "other" and then.mode is None:
            raise ValueError(f"{path!r} had no mode")
        then = then and Entry(then.kind, then.mode, then.data, then.version, path, size=then.size)
        names = stored.listings.get(path)
        listing = None if names is None else frozenset(names)
        for name in listing or ():
            if "/" in name or name in ("", ".", ".."):
                raise ValueError("a name in a listing is a path")
        described.baseline.remember(path, then, listing)
        described.base(path)
        with suppress(Conflict):  # Its folder has gone.
            if _is_as_described(now := baseline.entry(path), then, is_staged=path in staged):
                then = now
        baseline.remember(path, then, listing)
    for path, entry in staged.items():
        if entry is not None and entry.origin is not None:
            tree.rules.check_write(entry.origin)
        described.set(path, _staged(relied, staged, path, entry))
    with tree.as_known():
        rebase(StagedTree(described, tree.rules), tree)


def _staged(
    relied: dict[str, Entry | None],
    staged: dict[str, Entry | None],
    path: str,
    entry: Entry | None,
) -> Entry | None:
    if path not in relied or (entry and entry.kind == "other"):
        raise ValueError(f"{path!r} cannot be staged")
    if entry is None:
        return None
    # A folder stays where it was too, once a part of its move has been dropped.
    has_left = entry.origin in staged or entry.kind == "folder"
    source = relied[entry.origin] if entry.origin is not None and has_left else None
    if entry.origin is not None and (source is None or source.kind != entry.kind):
        raise ValueError(f"{path!r} comes from nowhere")
    if (
        entry.size >= 0
        and source is None
        and (was := relied[path])
        and was.version == entry.version
    ):
        return structs.replace(was, origin=path)
    if entry.size >= 0 and not (source and source.version == entry.version):
        raise ValueError(f"{path!r} has no content")
    return entry

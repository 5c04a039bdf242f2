"""Takes chosen hunks out of what is staged."""

from collections.abc import Callable, Collection

from msgspec import structs

from txcommit.edits.hunks import with_only
from txcommit.errors import AlreadyExists, InvalidEdit, NotAFile, NotFound
from txcommit.plan import Entry, FileChange, version_of
from txcommit.staging.hunks import Splits, hunks_of, line_hunks, line_id, new_mode
from txcommit.staging.paths import parents
from txcommit.staging.planning import summarise
from txcommit.staging.tree import StagedTree


def reject(tree: StagedTree, ids: Collection[str], splits: Splits) -> None:
    chosen, unknown = [], set(ids)
    for file in summarise(tree.overlay).files:
        if hunks := [hunk for hunk in hunks_of(file, splits) if hunk.id in ids]:
            chosen.append((file, {hunk.kind for hunk in hunks}))
            unknown.difference_update(hunk.id for hunk in hunks)
    if unknown:
        raise NotFound(
            f"Nothing that is staged is the hunk {min(unknown)!r}. It was rejected already, or has "
            "changed since the preview. Nothing was rejected.",
            details={"hunk_ids": sorted(unknown)},
        )
    # All that goes is taken away before anything comes back, since it may be in the way.
    returning: list[tuple[str, Callable[[str], None]]] = []
    vacated = []
    for file, kinds in chosen:
        path = tree.locate(file.path, follow=False, writing=True)
        if file.new is None:
            returning.append((path, _restorer(tree, file.old)))
            continue
        tree.put(path, file.old and _what_is_left(file, kinds, ids, splits))
        if file.old is None or "move" in kinds:
            vacated.append(path)
        if file.old_path is not None and "move" in kinds:
            returning.append((file.old_path, tree.lift(file.path)))
    for path in vacated:
        _remove_new_folders_above(tree, path)
    for path, put_down in returning:
        try:
            put_down(path)
        except (AlreadyExists, NotAFile) as error:
            raise InvalidEdit(
                f"{path!r} cannot come back, because something else is staged in its place. Reject "
                "or drop that too. Nothing was rejected.",
                paths=error.paths,
            ) from error


def _what_is_left(
    file: FileChange, kinds: Collection[str], ids: Collection[str], splits: Splits
) -> Entry:
    old, new = file.old, file.new
    assert old is not None and new is not None
    if "lines" in kinds:
        hunks = line_hunks(file, splits)
        kept = [hunk for hunk in hunks if line_id(file, hunk) not in ids]
        data = with_only(old.data, new.data, hunks, set(kept))
        new = structs.replace(new, data=data, version=version_of(data))
        splits[old.version, new.version] = kept
    if "file" in kinds:
        mode = new_mode(old, new) if old.kind == new.kind else old.mode
        new = structs.replace(old, mode=mode, spelling=new.spelling)
    if "mode" in kinds:
        new = structs.replace(new, mode=old.mode)
    is_as_before = new.version == old.version and new_mode(old, new) == old.mode
    return structs.replace(old, spelling=new.spelling) if is_as_before else new


def _restorer(tree: StagedTree, entry: Entry | None) -> Callable[[str], None]:
    def restore(path: str) -> None:
        if tree.vacate(path) is not None:
            raise AlreadyExists("", paths=[path])
        tree.put(path, entry)

    return restore


def _remove_new_folders_above(tree: StagedTree, path: str) -> None:
    overlay = tree.overlay
    for folder in parents(path):
        on_disk = overlay.base(folder)
        if (on_disk and on_disk.kind == "folder") or not overlay.looks_empty(folder):
            return
        tree.put(folder, None)

"""Applying one commit's files to the tree.

A git diff describes two states, not steps: every rename and copy reads the old tree, and names
are given up before they are taken.
"""

from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator
from posixpath import dirname, normpath

from txcommit.edits.gitformat import EXECUTABLE_MODE, LINK_MODE
from txcommit.edits.patch.content import patched, patched_again
from txcommit.edits.patch.copies import lift_copy, private_files
from txcommit.edits.patch.model import End, FilePatch
from txcommit.edits.patch.reader import as_path
from txcommit.edits.tree import Tree
from txcommit.errors import AlreadyExists, NoMatch, NotAFile


def apply_commit(tree: Tree, files: list[FilePatch], encoding: str | None, limit: int) -> None:
    for batch in _batches(tree, files):
        _Batch(tree, encoding, limit).apply(batch)


def _batches(tree: Tree, files: list[FilePatch]) -> Iterator[list[FilePatch]]:
    """Diffs that were joined end to end part where one builds on what another did."""
    batch: list[FilePatch] = []
    made: set[str] = set()
    removed: set[str] = set()
    changed: set[str] = set()
    for file in files:
        old, new = normpath(file.old.name), normpath(file.new.name)
        takes_name = file.relation in ("rename", "copy") or not file.old.exists
        if (takes_name and new in made) or (
            file.old.exists
            and (
                (old in removed and file.relation != "copy")
                or (old in changed and file.relation in ("rename", "uncopy"))
                or (old in made and tree.kind(file.old.name) is None)
            )
        ):
            yield batch
            batch, made, removed, changed = [], set(), set(), set()
        batch.append(file)
        if takes_name:
            made.add(new)
        if file.relation in ("rename", "uncopy") or not file.new.exists:
            removed.add(old)
        elif not takes_name:
            changed.add(old)
    yield batch


class _Source:
    """A file or link as the patch finds it."""

    def __init__(self, tree: Tree, file: FilePatch) -> None:
        self.data = b""
        self.put_down: Callable[[str], None] | None = None
        self.is_link = file.new.mode == LINK_MODE
        if not file.old.exists:
            return
        path, stated = file.old.name, file.old.mode or file.new.mode
        is_link = tree.kind(path) == "link"
        # A diff that does not speak of modes was made through any link.
        self.is_link = is_link and (stated is not None or file.relation != "same")
        if self.is_link:
            self.data = tree.read_link(path).encode("utf-8", "surrogateescape")
        else:
            self.data = tree.read(path)
        if any(end.mode and (end.mode == LINK_MODE) != is_link for end in (file.old, file.new)):
            found, expected = ("link", "file") if is_link else ("file", "link")
            raise NotAFile(
                f"{path!r} is a {found}, and the patch takes it for a {expected}. "
                "Make the patch again.",
                paths=[path],
            )


class _Batch:
    def __init__(self, tree: Tree, encoding: str | None, max_file_bytes: int) -> None:
        self._tree = tree
        self._encoding = encoding
        self._max_file_bytes = max_file_bytes
        self._vacated: list[str] = []
        self._to_create: list[tuple[FilePatch, _Source]] = []
        self._times_named: Counter[str] = Counter()
        # For a file that is named more than once: its first bytes, and its parts so far.
        self._repeated: dict[str, tuple[bytes, list[FilePatch]]] = {}

    def apply(self, files: list[FilePatch]) -> None:
        tree = self._tree
        files = list(self._with_private_copies(files))
        self._times_named.update(normpath(file.path) for file in files)
        related = [(file, _Source(tree, file)) for file in files if file.relation != "same"]
        for file, source in related:
            if file.relation == "copy":
                self._copy(file, source)
        for file in files:
            if file.relation == "same":
                self._apply_in_place(file)
        for file, _ in related:
            if file.relation == "uncopy":
                self._delete(file.old.name)
        self._rename([pair for pair in related if pair[0].relation == "rename"])
        self._create_all()
        for file, source in related:
            if file.relation == "uncopy":
                self._check_was_copy(file, source)

    def _with_private_copies(self, files: list[FilePatch]) -> Iterator[FilePatch]:
        """The files, with a copy in place of each creation that repeats a deleted private file."""
        private = private_files(self._tree, (file.path for file in files if not file.new.exists))
        for file in files:
            original = None
            if private and not file.old.exists and file.new.mode != LINK_MODE:
                original = private.get(patched(file, b"", self._encoding, self._max_file_bytes))
            if original is None or original == file.path:
                yield file
            else:
                yield FilePatch(End(original), End(file.path, mode=file.new.mode), relation="copy")

    def _copy(self, file: FilePatch, source: _Source) -> None:
        """Copy before the original changes. If its path is not free yet, it is put down later."""
        tree, old, new = self._tree, file.old.name, file.new.name
        if not tree.kind(new) and all(tree.kind(p) in (None, "folder") for p in _with_parents(new)):
            tree.copy(old, new)
            self._put(file, source)
        else:
            source.put_down = lift_copy(tree, old)
            self._to_create.append((file, source))

    def _apply_in_place(self, file: FilePatch) -> None:
        if file.may_create and self._tree.kind(file.path) is None:
            file.old.exists = False
        source = _Source(self._tree, file)
        if not file.old.exists:
            self._to_create.append((file, source))
        elif file.new.exists:
            self._put(file, source)
        elif self._patched(file, source).removeprefix(BOM_UTF8):
            raise NoMatch(
                f"{file.path!r} has lines that the patch which deletes it does not show. "
                "Read it, and make the patch again.",
                paths=[file.path],
            )
        else:
            self._delete(file.path)

    def _delete(self, path: str) -> None:
        self._tree.delete(path, recursive=False)
        self._vacated.append(path)

    def _rename(self, renames: list[tuple[FilePatch, _Source]]) -> None:
        """Move each file whose way is clear. The rest, as in a swap, are put down later."""
        tree = self._tree
        sources = {normpath(file.old.name) for file, _ in renames}
        # The second round goes backwards, which frees a chain of renames from its far end.
        for _ in range(2):
            waiting = []
            for file, source in renames:
                old, new = normpath(file.old.name), normpath(file.new.name)
                if old != new:
                    if not sources.isdisjoint(_with_parents(new)) or (
                        tree.kind(file.new.name) and not tree.same(file.old.name, file.new.name)
                    ):
                        waiting.append((file, source))
                        continue
                    tree.move(file.old.name, file.new.name)
                    self._vacated.append(file.old.name)
                sources.discard(old)
                self._put(file, source)
            renames = waiting[::-1]
        for file, source in renames:
            source.put_down = tree.lift(file.old.name)
            self._vacated.append(file.old.name)
        self._to_create += renames

    def _create_all(self) -> None:
        tree = self._tree
        # Other folders are pruned last, so that one which gets a new file is left as it is.
        wanted = {normpath(file.new.name) for file, _ in self._to_create}
        in_the_way = {p for p in self._vacated if not wanted.isdisjoint(_with_parents(dirname(p)))}
        for path in sorted(in_the_way):
            tree.prune(path)
        for file, source in self._to_create:
            path = file.new.name
            if tree.kind(path):
                raise AlreadyExists(
                    f"The patch would create {path!r}, which exists. Patch that file, or delete "
                    "it first.",
                    paths=[path],
                )
            if source.put_down is not None:
                source.put_down(path)
            self._put(file, source, is_new=source.put_down is None)
        for path in self._vacated:
            if path not in in_the_way:
                tree.prune(path)

    def _put(self, file: FilePatch, source: _Source, *, is_new: bool = False) -> None:
        tree, path = self._tree, file.new.name
        data = self._patched(file, source)
        if is_new or data != source.data:
            if source.is_link:
                tree.symlink(path, as_path(data))
            else:
                tree.write(path, data)
        if source.is_link:
            return
        # An `index` line's mode says what the file is, and asks for no change.
        if file.new.mode and (file.old.mode != file.new.mode):
            tree.set_executable(path, file.new.mode == EXECUTABLE_MODE)

    def _patched(self, file: FilePatch, source: _Source) -> bytes:
        encoding = None if source.is_link else self._encoding
        path = normpath(file.path)
        edits_in_place = file.relation == "same" and file.old.exists and file.new.exists
        if self._times_named[path] > 1 and edits_in_place and file.hunks:
            original, parts = self._repeated.setdefault(path, (source.data, []))
            parts.append(file)
            if len(parts) > 1:
                return patched_again(parts, original, source.data, encoding, self._max_file_bytes)
        return patched(file, source.data, encoding, self._max_file_bytes)

    def _check_was_copy(self, file: FilePatch, source: _Source) -> None:
        copy, original = file.old.name, file.new.name
        if self._patched(file, source) != _Source(self._tree, file.reversed()).data:
            raise NoMatch(
                f"{copy!r} is no longer the copy of {original!r} that the patch made, so undoing "
                "the copy would lose changes. Delete it yourself if that is meant.",
                paths=[copy, original],
            )


def _with_parents(path: str) -> Iterator[str]:
    """The path and the folders above it."""
    path = normpath(path)
    while path:
        yield path
        path = path.rpartition("/")[0]

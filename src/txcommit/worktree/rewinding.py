"""Stages the inverse of a span: as a revert does, sparing what is not its to take back."""

from collections.abc import Callable, Container
from contextlib import suppress

from txcommit.commit.revalidate import conflict
from txcommit.disk.ancestors import ancestors_of
from txcommit.errors import LimitExceeded, NotAFile, NotFound, ProtectedPath, RecoveryPending
from txcommit.history.store import History, author_hash
from txcommit.history.trees import identity
from txcommit.plan import FileChange, Summary
from txcommit.staging.reapply import revert
from txcommit.staging.tree import StagedTree
from txcommit.worktree.layer import Layer
from txcommit.worktree.scanner import Folder, Scanner
from txcommit.worktree.span import Span


def leave_out_others(
    span: Span,
    history: History,
    author: bytes | None,
    after: int,
    up_to: int,
    authors: Container[str] | None,
) -> None:
    """The commits between two sequences that have an author, and not this one.

    `authors` are those who committed in between, if that is known.
    """
    index, ours = history.index(), ("", author_hash(author))
    lost = [by for by, sequence in index.forgotten.items() if by not in ours and sequence > after]
    if any(authors is None or by in authors for by in lost):
        reason = "may hold another author's commit, which the history no longer has."
        span.leave_out_unknown(None, reason)
    packs = [pack for pack in index.packs if after < pack.sequence <= up_to]
    for receipt in history.receipts(pack for pack in packs if pack.author not in ours):
        try:
            commit = history.load(receipt.id)
        except (LimitExceeded, NotFound, RecoveryPending):
            paths = [path for file in receipt.files for path in (file.path, file.old_path) if path]
            reason = f"may hold another author's commit {receipt.id}, whose contents are not kept."
            span.leave_out_unknown(paths or None, reason)
        else:
            span.leave_out(commit, receipt.author or "")


def rewind(tree: StagedTree, scanner: Scanner, span: Span, summary: Summary) -> None:
    """Adds what it leaves as it is to `span.skipped`."""
    _spare_what_is_hidden(tree.rules.is_hidden, span, summary)
    _spare_what_was_not_covered(tree, scanner, span, summary)
    _refuse_new_links(tree, summary)
    if scanner.fs.user():
        _keep_folders_writable(span, summary)
    revert(tree, summary)
    for path, mode in summary.folder_modes.items():
        now = tree.overlay.look(path)
        if mode is None or now is None or now.kind != "folder" or now.mode == mode:
            continue
        span.skipped[path] = f"keeps its mode, which was {mode:o}"
        # It is made anew for that, so not if it holds what the rewind must not touch.
        if now.mode == span.end_modes[path] and not ~mode & 0o700:
            with suppress(ProtectedPath, NotAFile):
                if tree.remake_folder(path, mode):
                    del span.skipped[path]


def _spare_what_is_hidden(is_hidden: Callable[[str], bool], span: Span, summary: Summary) -> None:
    def stays(*paths: str | None) -> bool:
        if hidden := any(path and is_hidden(path) for path in paths):
            span.skipped[paths[0] or ""] = "is hidden by the host"
        return hidden

    summary.files = [file for file in summary.files if not stays(file.path, file.old_path)]
    summary.folders_created = [path for path in summary.folders_created if not stays(path)]
    summary.folders_deleted = [each for each in summary.folders_deleted if not stays(each[0])]


def _keep_folders_writable(span: Span, summary: Summary) -> None:
    """Only root can rename a folder into its place without the right to write it."""
    for path, mode in summary.folders_deleted:
        if ~mode & 0o700:
            span.skipped[path] = f"comes back open to its owner, and had the mode {mode:o}"
    summary.folders_deleted = [(path, mode | 0o700) for path, mode in summary.folders_deleted]


def _spare_what_was_not_covered(
    tree: StagedTree, scanner: Scanner, span: Span, summary: Summary
) -> None:
    """What is ignored now, and what the start left out under another name."""
    doomed = [file.path for file in summary.files if file.kind in ("created", "moved")]
    new = {*doomed, *summary.folders_created}
    ways, spared = ancestors_of(new), dict[str, str]()

    def visit(folder: Folder) -> list[str]:
        prefix, names = folder.prefix, folder.names
        spared.update((prefix + name, "is ignored now") for kind in names.ignored for name in kind)
        if span.gone and folder.handle is not None:
            for name in (name for kind in names.shown for name in kind if prefix + name in new):
                if source := span.gone.get(identity(scanner.fs, folder.handle, name)):
                    spared[prefix + name] = f"was moved from {source!r}, which no snapshot holds"
        return [name for name in names.shown.folders if prefix + name in ways]

    if ways:
        scanner.scan(Layer(tree.overlay.staged, tree.overlay.staged_names), visit)

    def stays(path: str) -> bool:
        found = spared.keys() & {path, *ancestors_of([path])} if spared else ()
        span.skipped.update((each, spared[each]) for each in found)
        return bool(found)

    summary.folders_created = [path for path in summary.folders_created if not stays(path)]
    files, summary.files = summary.files, []
    for file in files:
        if file.kind not in ("created", "moved") or not stays(file.path):
            summary.files.append(file)
        elif file.old_path is not None:
            summary.files.append(FileChange(file.old_path, "deleted", file.old, None))


def _refuse_new_links(tree: StagedTree, summary: Summary) -> None:
    """A snapshot's path never leads through a link, so it must not be restored through one."""
    paths = [path for file in summary.files for path in (file.path, file.old_path) if path]
    paths += [*summary.folders_created, *dict(summary.folders_deleted), *summary.folder_modes]
    going = {file.path for file in summary.files if file.new}
    for folder in sorted(ancestors_of(paths).keys() - going - {""}):
        now = tree.overlay.look(folder)
        if now is not None and now.kind == "link":
            raise conflict({folder: "replaced by a link"})

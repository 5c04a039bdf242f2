"""Stages the inverse of a span: as a revert does, sparing what is not its to take back."""

from contextlib import suppress

from txcommit.commit.revalidate import conflict
from txcommit.disk.ancestors import ancestors_of
from txcommit.errors import LimitExceeded, NotAFile, NotFound, ProtectedPath, RecoveryPending
from txcommit.history.store import History, author_hash
from txcommit.plan import FileChange, Summary
from txcommit.staging.reapply import revert
from txcommit.staging.tree import StagedTree
from txcommit.worktree.layer import Layer
from txcommit.worktree.scanner import Folder, Scanner
from txcommit.worktree.span import Span


def leave_out_others(
    span: Span, history: History, author: bytes | None, after: int, up_to: int
) -> None:
    """The commits between two sequences that have an author, and not this one."""
    index, ours = history.index(), ("", author_hash(author))
    if any(by not in ours and sequence > after for by, sequence in index.forgotten.items()):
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


def rewind(tree: StagedTree, scanner: Scanner, summary: Summary) -> None:
    _spare_what_is_ignored_now(tree, scanner, summary)
    _refuse_new_links(tree, summary)
    revert(tree, summary)
    for path, mode in summary.folder_modes.items():
        now = tree.overlay.look(path)
        if mode is not None and now is not None and now.kind == "folder" and now.mode != mode:
            # It is made anew for that, which one with a repository or a FIFO in it cannot be.
            with suppress(ProtectedPath, NotAFile):
                tree.remake_folder(path, mode)


def _spare_what_is_ignored_now(tree: StagedTree, scanner: Scanner, summary: Summary) -> None:
    doomed = [file.path for file in summary.files if file.kind in ("created", "moved")]
    ways, ignored = ancestors_of([*doomed, *summary.folders_created]), set[str]()

    def visit(folder: Folder) -> list[str]:
        ignored.update(folder.prefix + name for kind in folder.names.ignored for name in kind)
        return [name for name in folder.names.shown.folders if folder.prefix + name in ways]

    if ways:
        scanner.scan(Layer(tree.overlay.staged, tree.overlay.staged_names), visit)

    def stays(path: str) -> bool:
        return bool(ignored) and not ignored.isdisjoint([path, *ancestors_of([path])])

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

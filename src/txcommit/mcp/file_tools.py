"""The everyday tools. They have flat arguments, and need neither a key nor a transaction."""

import mimetypes
import os
import re
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, takewhile
from typing import Any

from anyio.from_thread import check_cancelled

from txcommit import AmbiguousMatch, NotFound, Transaction, TxCommitError, Workspace, escape_glob
from txcommit.mcp import arguments, results
from txcommit.mcp.committing import commit
from txcommit.mcp.registry import tool
from txcommit.mcp.replies import LIST_CHARACTERS
from txcommit.mcp.session import Session

LINE_CHARACTERS = 300
MAX_MEDIA_BYTES = 5 << 20
_EARLIER_SNAPSHOTS = 10
_BINARY_CHARACTERS = 1000
_MEDIA = re.compile(r"image/(png|jpeg|gif|webp)|audio/.*")


def _view(
    session: Session, transaction_id: str | None, given: str | None, path: str | None
) -> tuple[Workspace, Workspace | Transaction]:
    if transaction_id is None:
        return (workspace := session.workspace(given, path)), workspace
    entry = session.find(transaction_id, given)
    return entry.workspace, entry.transaction


@tool(read_only=True, everyday=True)
def read_file(session: Session, asked: arguments.ReadFile) -> results.FilePage | results.Media:
    workspace, view = _view(session, asked.transaction_id, asked.workspace, asked.path)
    document = view.read(asked.path, encoding=asked.encoding, whole=False)
    kind, data = mimetypes.guess_type(document.path)[0] or "", document.data
    if (
        _MEDIA.fullmatch(kind)
        and b"\0" in data
        and len(data) <= MAX_MEDIA_BYTES
        and not asked.encoding
    ):
        view.note_shown(document)
        return results.Media(results.MediaFile(document.path, document.version, kind), data)
    # Nobody learns more from all of a binary file than from its start.
    is_binary = "\0" in document.text[:_BINARY_CHARACTERS]
    if is_binary and "limit" not in asked.model_fields_set:
        asked = asked.model_copy(update={"limit": _BINARY_CHARACTERS})
    page = session.pages.show(workspace.root, document, asked)
    if page.whole or is_binary:
        view.note_shown(document)
    return page


@tool(read_only=True, everyday=True)
def list_files(session: Session, asked: arguments.ListFiles) -> results.Files:
    workspace, view = _view(session, asked.transaction_id, asked.workspace, asked.path)
    place = view.stat(asked.path, follow=True)
    paths, prefix = [place.path], "" if place.path == "." else f"{place.path}/"
    if place.kind == "folder":
        literal = escape_glob(prefix)
        if asked.pattern:
            paths = view.glob(literal + asked.pattern, ignored=asked.ignored)
            paths = [path + "/" * asked.pattern.endswith("/") for path in paths]
        else:
            paths = [prefix + name for name in view.list(place.path, ignored=asked.ignored)]
            folders = set(view.glob(f"{literal}*/", ignored=True))
            paths = [path + "/" * (path in folders) for path in paths]
    # Within the size at which a reply's list is cut, or the next page would not follow on.
    sizes = accumulate(len(path) + (300 if asked.details else 20) for path in paths[asked.start :])
    end = asked.start + max(1, sum(1 for _ in takewhile(LIST_CHARACTERS.__gt__, sizes)))
    page = paths[asked.start : end]
    files = [_details(view, path) for path in page] if asked.details else page
    return results.Files(workspace.root, files, len(paths), end if end < len(paths) else None)


def _details(view: Workspace | Transaction, path: str) -> results.FileDetails:
    try:
        it = view.stat(path.rstrip("/"))
    except NotFound:  # It has gone since it was listed.
        return results.FileDetails(path, "other", 0, None, None, None)
    mode = None if it.mode is None else f"{it.mode:o}"
    return results.FileDetails(path, it.kind, it.size, mode, it.modified, it.target)


@tool(read_only=True, everyday=True)
def search_files(session: Session, asked: arguments.SearchFiles) -> results.Matches:
    _, view = _view(session, asked.transaction_id, asked.workspace, asked.path)
    place, glob = view.stat(asked.path, follow=True), asked.glob or "*"
    if place.kind != "folder":
        glob = escape_glob(place.path)
    elif not os.path.isabs(glob):
        # As for ripgrep, `*.py` is meant at any depth.
        inner = glob + "**" * glob.endswith("/") if "/" in glob else f"**/{glob}"
        glob = f"{escape_glob(place.path)}/{inner}"
    found = view.grep(
        asked.pattern,
        glob=glob,
        regex=asked.regex,
        ignore_case=asked.ignore_case,
        ignored=asked.ignored or place.kind != "folder",
        limit=asked.limit + 1,
    )
    matches = [
        match
        if len(match.text) <= LINE_CHARACTERS
        else replace(match, text=_around(match.text, asked))
        for match in found[: asked.limit]
    ]
    return results.Matches(matches, more=len(found) > asked.limit)


def _around(line: str, asked: arguments.SearchFiles) -> str:
    start = max(0, line.find(asked.pattern) - LINE_CHARACTERS // 3)
    return f"{'…' * bool(start)}{line[start : start + LINE_CHARACTERS]}…"


def _edit(
    session: Session, asked: arguments.Committing, path: str | None, /, **edit: Any
) -> results.Committed:
    try:
        return commit(session.workspace(asked.workspace, path), asked, [edit])
    except TxCommitError as error:
        # It was sent alone, so its place in a list would only confuse.
        if "index" in error.details and isinstance(error.__cause__, TxCommitError):
            raise error.__cause__ from None
        raise


@tool(commits=True, runs_commands=True, everyday=True)
def edit_file(session: Session, asked: arguments.EditFile) -> results.Committed:
    texts = {"old": asked.old, "new": asked.new, "encoding": asked.encoding}
    count = "all" if asked.replace_all else 1
    try:
        return _edit(
            session, asked, asked.path, op="replace", path=asked.path, count=count, **texts
        )
    except AmbiguousMatch as error:
        raise AmbiguousMatch(
            f"{error.message} In this tool, that is replace_all.",
            paths=error.paths,
            details=error.details,
        ) from error


@tool(commits=True, runs_commands=True, everyday=True)
def write_file(session: Session, asked: arguments.WriteFile) -> results.Committed:
    given = {"path": asked.path, "data": asked.content, "expected": asked.expected}
    return _edit(session, asked, asked.path, op="write", encoding=asked.encoding, **given)


@tool(commits=True, runs_commands=True, everyday=True)
def apply_patch(session: Session, asked: arguments.ApplyPatch) -> results.Committed:
    return _edit(session, asked, None, op="apply_patch", patch=asked.patch, encoding=asked.encoding)


@tool(commits=True, runs_commands=True, everyday=True)
def move_file(session: Session, asked: arguments.MoveFile) -> results.Committed:
    ends = {"source": asked.source, "destination": asked.destination}
    return _edit(session, asked, asked.source, op="copy" if asked.keep_source else "move", **ends)


@tool(commits=True, runs_commands=True, everyday=True)
def delete_file(session: Session, asked: arguments.DeleteFile) -> results.Committed:
    return _edit(session, asked, asked.path, op="delete", path=asked.path, expected=asked.expected)


@tool(commits=True, runs_commands=True, everyday=True)
def create_folder(session: Session, asked: arguments.CreateFolder) -> results.Committed:
    return _edit(session, asked, asked.path, op="mkdir", path=asked.path)


@tool(everyday=True)
def snapshot(session: Session, asked: arguments.Snapshot) -> results.Taken:
    workspace = session.workspace(asked.workspace)
    taken = workspace.snapshot(asked.label, progress=lambda *_: check_cancelled())
    earlier = [it for it in workspace.snapshots() if it.id != taken.id][:_EARLIER_SNAPSHOTS]
    return results.Taken(
        taken.id,
        {path: reason for path, reason in taken.skipped.items() if reason != "ignored"},
        [results.EarlierSnapshot(it.id, it.label, it.time) for it in earlier],
    )


@tool(commits=True, runs_commands=True, everyday=True)
def rewind(session: Session, asked: arguments.Rewind) -> results.Committed:
    span: dict[str, Any] = {"since": asked.since, "until": asked.until, "paths": asked.paths}
    skipped: dict[str, str] = {}
    with suppress(TxCommitError):  # The commit names the trouble, unless its key has committed.
        skipped = session.workspace(asked.workspace).rewind(**span).skipped
    return replace(_edit(session, asked, None, op="rewind", **span), skipped=skipped or None)

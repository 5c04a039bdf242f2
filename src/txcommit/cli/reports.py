"""Previews and receipts, for a person or as JSON."""

from collections import Counter
from collections.abc import Mapping, Sequence

from txcommit import CommittedFile, Preview, PreviewFile, Receipt, Snapshot
from txcommit.cli.output import Stream, counted, public_fields, shown

_FILES_LISTED = 20
_SKIPPED_LISTED = 20
_COLOURS = {"created": "green", "deleted": "red"}


def _words(kind: str) -> str:
    return kind.replace("_", " ")


def tally(files: Sequence[CommittedFile | PreviewFile]) -> str:
    kinds = Counter(file.kind for file in files)
    parts = ", ".join(f"{number:,} {_words(kind)}" for kind, number in kinds.items())
    return counted(len(files), "file") + (f" ({parts})" if parts else "")


def list_files(
    stream: Stream, files: Sequence[CommittedFile | PreviewFile], most: int = _FILES_LISTED
) -> None:
    for file in files[:most]:
        source = f"{shown(file.old_path)} -> " if file.old_path else ""
        line = f"  {_words(file.kind):<12}  {source}{shown(file.path)}"
        stream.line(line, **({"fg": _COLOURS[file.kind]} if file.kind in _COLOURS else {}))
    if len(files) > most:
        stream.line(f"  and {len(files) - most:,} more")


def list_folders(stream: Stream, preview: Preview) -> None:
    """Those that no file accounts for, since a diff cannot show them."""
    implied = set()
    for file in preview.files:
        for path in (file.path, file.old_path or ""):
            while (path := path.rpartition("/")[0]) and path not in implied:
                implied.add(path)
    for kind, paths in ("created", preview.folders_created), ("deleted", preview.folders_deleted):
        for path in paths:
            if path not in implied:
                stream.line(f"  {kind:<12}  {shown(path + '/')}", fg=_COLOURS[kind])


def list_unshown(stream: Stream, preview: Preview, *, with_diff: bool = True) -> None:
    """What a diff, or a list of the files, does not show."""
    for file in preview.files if with_diff else ():
        old, new = file.old_mode, file.new_mode
        if old is not None and new is not None and (old ^ new) & ~0o111:
            stream.line(f"  {f'{old:o} to {new:o}':<12}  {shown(file.path)}")
    list_folders(stream, preview)
    list_skipped(stream, preview.skipped)


def list_skipped(stream: Stream, skipped: Mapping[str, str]) -> None:
    for path in list(skipped)[:_SKIPPED_LISTED]:
        stream.line(f"Skipped: {shown(path)} {skipped[path]}.")
    if len(skipped) > _SKIPPED_LISTED:
        stream.line(f"Skipped {counted(len(skipped) - _SKIPPED_LISTED, 'other path')}.")


def _when_and_who(entry: Receipt | Snapshot) -> str:
    by = "" if entry.author is None else f"  by {shown(entry.author)}"
    return f"{entry.id}  {entry.time.astimezone():%Y-%m-%d %H:%M:%S}{by}"


def heading(stream: Stream, receipt: Receipt) -> None:
    key = "" if receipt.key is None else f"  key {receipt.key!r}"
    note = "" if receipt.reverts is None else f"  takes back {receipt.reverts}"
    note += "" if receipt.undoable else "  (cannot be undone)"
    stream.line(f"{_when_and_who(receipt)}  {tally(receipt.files)}{key}{note}", fg="yellow")
    for line in (receipt.message or "").splitlines():
        stream.line(f"  | {line}")


def snapshot_heading(stream: Stream, snapshot: Snapshot) -> None:
    label = f" {snapshot.label!r}" if snapshot.label else ""
    stream.line(f"{_when_and_who(snapshot)}  snapshot{label}", fg="cyan")


def preview_as_data(preview: Preview, *, with_diff: bool) -> dict[str, object]:
    data = public_fields(preview)
    del data["revision"]
    return data | {"diff": preview.diff} if with_diff else data

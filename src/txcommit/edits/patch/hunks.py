"""Reading a unified diff's hunks without losing a line, whatever their counts say."""

import re
from operator import itemgetter

from txcommit.edits.gitformat import NO_FILE
from txcommit.edits.patch.labels import split_label
from txcommit.edits.patch.model import FilePatch, Hunk
from txcommit.edits.patch.reader import Reader

BLANK = (b"\n", b"\r\n")
HUNK_HEADER = re.compile(rb"@@+ *-(\d{1,15})(?:, ?(\d{1,15}))? +\+(\d{1,15})(?:, ?(\d{1,15}))?")
# A list item, a rule or a MIME boundary.
_PROSE = re.compile(rb"- \S|---+\s*$|-{12}")
_SIGNATURE = re.compile(rb"(?!diff |Index: )\w")
_SIGNS = b" +-\\\n"
_FIRST_BYTE = itemgetter(0)
_AFTER_SIGN = itemgetter(slice(1, None))


def read_hunk(reader: Reader, file: FilePatch) -> tuple[Hunk, str]:
    """The next hunk and, if it stops as one that was cut off would, what shows that."""
    is_strict = file.has_index
    header_at = reader.at
    header = HUNK_HEADER.match(reader.line)
    if reader.line.startswith(b"@@"):
        reader.at += 1
    start = reader.at
    old_count, new_count = (int(header[2] or 1), int(header[4] or 1)) if header else (-1, -1)
    counted = _counted_end(reader, start, old_count, new_count) if header else None
    if is_strict:
        if counted is None:
            raise reader.invalid(
                "the hunk does not have the lines that this header counts, so it was cut off or "
                "edited. Send the whole patch as git wrote it.",
                header_at,
            )
        end = counted
    else:
        end = _natural_end(reader, start, counted)
    # A file that is created or deleted has no context, so there an empty line lacks another sign.
    blank_sign = b"+" if not file.old.exists else b" " if file.new.exists else b"-"
    hunk = make_hunk(reader, start, end, header_at, blank_sign)
    reader.at = end
    hunk.counts_are_right = end == counted
    if header:
        hunk.old_start = max(int(header[1]) - bool(old_count and hunk.old), 0)
        hunk.new_start = max(int(header[3]) - bool(new_count and hunk.new), 0)
    if not is_strict:
        while reader.get(end - hunk.loose_lines - 1) in BLANK:
            hunk.loose_lines += 1
    is_short = len(hunk.old) < old_count or len(hunk.new) < new_count
    if is_short and not hunk.signs.endswith(b" "):
        return hunk, "has fewer lines than its header counts"
    stops_in_context = not (hunk.counts_are_right or hunk.signs.strip(b" "))
    return hunk, "stops before it changes a line" * stops_in_context


def make_hunk(
    reader: Reader, start: int, end: int, header_at: int, blank_sign: bytes = b" "
) -> Hunk:
    raw = reader.lines[start:end]
    signs = bytes(map(_FIRST_BYTE, raw))
    if not signs:
        raise reader.invalid(
            "the hunk has no lines. Send the whole patch, and start every line of a hunk with a "
            "space, '+' or '-'.",
            header_at,
        )
    lines = list(map(_AFTER_SIGN, raw))
    if b"\n" in signs or b"\r" in signs:
        lines = [full if full in BLANK else rest for full, rest in zip(raw, lines, strict=True)]
        signs = signs.translate(bytes.maketrans(b"\n\r", blank_sign * 2))
    while (marker := signs.rfind(b"\\")) >= 0:
        sign, later = signs[marker - 1 : marker], signs[marker + 1 :]
        if sign not in (b" ", b"+", b"-") or later.strip({b"-": b"+", b"+": b"-"}.get(sign, b"")):
            raise reader.invalid(
                "this marker must follow the last line of the old or the new file.", start + marker
            )
        signs = signs[:marker] + later
        lines[marker - 1 : marker + 1] = [lines[marker - 1][:-1]]
    return Hunk(signs, lines, header_at + 1)


def _counted_end(reader: Reader, start: int, old_left: int, new_left: int) -> int | None:
    """Where the hunk ends, if it has at least the lines that its header counts."""
    at = start
    while old_left or new_left:
        # No line takes more than one from either count.
        step = min(max(old_left, new_left), 4096)
        raw = reader.lines[at : at + step]
        signs = bytes(map(_FIRST_BYTE, raw))
        others = signs.translate(None, _SIGNS)
        if len(raw) < step or (others and len(others) != raw.count(b"\r\n")):
            return None
        counted = step - signs.count(b"\\")
        old_left -= counted - signs.count(b"+")
        new_left -= counted - signs.count(b"-")
        if old_left < 0 or new_left < 0:
            return None
        at += step
    return at + reader.get(at).startswith(b"\\")


def _natural_end(reader: Reader, start: int, counted: int | None) -> int:
    """Where the hunk's lines stop. Counts only decide about lines that could be read two ways."""
    end = at = start
    while (line := reader.get(at)) and (line[0] in _SIGNS or line in BLANK):
        is_counted = counted is not None and at < counted
        if reader.starts_file(at) and (
            _names_one_file(line, reader.get(at + 1))
            or (not is_counted and reader.get(at + 2).startswith(b"@@"))
        ):
            break
        if end == counted and is_signature(reader, at):
            break
        at += 1
        # Editors and indented string literals leave spaces on the empty line after a patch.
        is_after = end == counted or (reader.ends_mid_line and not reader.get(at))
        is_gap = line in BLANK or (is_after and line.isspace() and line[1:] not in BLANK)
        if not is_gap or at == counted:
            end = at
    return end


def _names_one_file(old: bytes, new: bytes) -> bool:
    """Tells a file's header from the removal of `-- this` and the addition of `++ that`."""
    names = [split_label(line[4:].rstrip()).name for line in (old, new)]
    tails = [name.partition(b"/")[2] for name in names]
    is_path = b"." in names[0] and b" " not in names[0]
    return NO_FILE in names or tails[0] == tails[1] != b"" or (is_path and names[0] == names[1])


def is_stray(line: bytes) -> bool:
    """Whether a line in the prose after a patch looks like one of its changes."""
    return line.startswith((b"+", b"-")) and not _PROSE.match(line)


def is_signature(reader: Reader, at: int) -> bool:
    """Whether the line starts the signature of a mail, as after `git format-patch`."""
    return reader.get(at).rstrip() == b"--" and bool(_SIGNATURE.match(reader.get(at + 1)))

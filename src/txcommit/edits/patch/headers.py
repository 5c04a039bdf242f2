"""Reading the lines that say which file a diff is about, and what becomes of it."""

import re

from txcommit.edits.gitformat import (
    EXECUTABLE_MODE,
    FILE_MODE,
    LINK_MODE,
    NO_FILE,
    QUOTED_NAME,
    unquote,
)
from txcommit.edits.patch.labels import Label, split_label, without_remark
from txcommit.edits.patch.model import End, FilePatch
from txcommit.edits.patch.reader import Reader, as_path, has_foreign_separator, is_in_quotes

GIT_HEADER = b"diff --git "
_MAX_HEADER_BYTES = 40_000
_EXTENDED = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|(?:rename|copy) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.*?)\r?\n"
)
_INDEX = re.compile(rb"([0-9a-f]{4,64})\.\.([0-9a-f]{4,64})(?: (\d+))?\s*")
_QUOTED_PAIR = re.compile(rb'(%s|[^"]+(?= ")) (%s|[^"]+)' % (QUOTED_NAME, QUOTED_NAME))
_NO_OLD_LINES, _NO_NEW_LINES = (re.compile(rb"@@[^@]{0,60}%s0,0\b" % s) for s in (b"-", rb"\+"))
_REMARK = (
    "the end of this line may be a remark or part of the file's name. Leave it out. If it is part "
    "of the name, put the name in double quotes, as git does."
)
_BACKSLASH = (
    "a backslash here would be part of the file's name. Put '/' between folders. If the name does "
    "have one, double it and put the name in double quotes, as git does."
)
_QUOTES = (
    "the quotes here would be part of the file's name. Leave them out. If the name does have "
    "them, put double quotes around it all, as git does."
)


def read_git_header(reader: Reader) -> tuple[FilePatch, bool]:
    """The patch so far, and whether the header promises a change of content."""
    file = FilePatch(has_git_header=True)
    header_at = reader.at
    pair = _take_header(reader)[len(GIT_HEADER) :].rstrip(b"\r\n")
    _check_separators(reader, pair, header_at)
    fields = {}
    while found := _EXTENDED.fullmatch(reader.line):
        _read_field(reader, file, found[1], found[2])
        # Git repeats the name from the first line, with any quotes that belong to it.
        if _is_marked_up(found[2]) and found[2] not in pair:
            raise reader.invalid(_QUOTES)
        fields[found[1]] = found[2]
        reader.at += 1
    for first, second in (
        (b"old mode", b"new mode"),
        (b"rename from", b"rename to"),
        (b"copy from", b"copy to"),
    ):
        if (first in fields) != (second in fields):
            raise reader.invalid(
                f"the header needs both {first.decode()!r} and {second.decode()!r}.", header_at
            )
    if file.relation == "same":
        file.old.name, file.new.name = map(as_path, _split_names(pair))
    elif reader.ends_mid_line and not reader.line and not _ends_in(pair, fields):
        raise reader.invalid("the patch looks cut off in this name. Send all of it.")
    if reader.starts_file(reader.at):
        read_labels(reader, file)
    if not (file.old.name and file.new.name):
        raise reader.invalid("this does not name one file as 'a/NAME b/NAME'.", header_at)
    is_whole = file.old.exists and file.new.exists
    if not is_whole and (file.relation != "same" or file.old.exists == file.new.exists):
        raise reader.invalid(
            "a file can only be one of new, deleted, renamed or copied.", header_at
        )
    ids_differ = file.old.blob_id != file.new.blob_id
    is_only_moved = file.relation != "same" or b"new mode" in fields
    is_similar = fields.get(b"similarity index", b"100%").strip() == b"100%"
    return file, is_whole and (ids_differ or not is_only_moved or not is_similar)


def _ends_in(pair: bytes, fields: dict[bytes, bytes]) -> bool:
    name = fields.get(b"rename to") or fields.get(b"copy to", b"")
    return pair.endswith(tuple(mark + name.removeprefix(b'"') for mark in (b"/", b" ", b'"')))


def _read_field(reader: Reader, file: FilePatch, key: bytes, value: bytes) -> None:
    end = file.new if key.startswith(b"new") or key.endswith(b"to") else file.old
    if key.endswith(b"mode"):
        end.mode = _mode(reader, value)
        if b"file" in key:
            (file.old if end is file.new else file.new).exists = False
    elif key.startswith((b"rename", b"copy")):
        file.relation = "rename" if key.startswith(b"rename") else "copy"
        _check_separators(reader, value, reader.at)
        end.name = as_path(unquote(value))
    elif key == b"index" and (index := _INDEX.fullmatch(value)):
        file.old.blob_id, file.new.blob_id = index[1], index[2]
        if index[3]:
            mode = _mode(reader, index[3])
            if not (file.old.mode or file.new.mode):
                file.old.mode = file.new.mode = mode


def _mode(reader: Reader, value: bytes) -> int:
    value = value.strip()
    if value == b"120000":
        return LINK_MODE
    if not re.fullmatch(rb"100[0-7]{3}", value):
        what = "a submodule" if value == b"160000" else "not a file or a link"
        raise reader.invalid(f"this is {what}, which a patch cannot change. Leave it out.")
    return EXECUTABLE_MODE if int(value, 8) & 0o100 else FILE_MODE


def _split_names(pair: bytes) -> tuple[bytes, bytes]:
    """Git leaves spaces unquoted, but then the two names differ only in their prefixes."""
    if b'"' in pair:
        quoted = _QUOTED_PAIR.fullmatch(pair)
        return (unquote(quoted[1]), unquote(quoted[2])) if quoted else (b"", b"")
    for space in re.finditer(b" ", pair):
        old, new = pair[: space.start()], pair[space.end() :]
        if old == new or old.partition(b"/")[2] == new.partition(b"/")[2] != b"":
            return old, new
    pair = pair.strip()
    for separator in b" ", b" b/":
        if pair.count(separator) == 1:
            return pair[: pair.index(separator)], pair[pair.index(separator) + 1 :]
    return b"", b""


def read_labels(reader: Reader, file: FilePatch) -> None:
    """The `---` and `+++` lines."""
    first_at = reader.at
    old, new = (_take_label(reader, end) for end in (file.old, file.new))
    for at, end, label, other, no_lines in (
        (first_at, file.old, old, new, _NO_OLD_LINES),
        (first_at + 1, file.new, new, old, _NO_NEW_LINES),
    ):
        file.has_program_marks |= label.is_dated
        # A project may have a real `dev/null`, but then the other side says so too.
        if label.name == NO_FILE or (
            label.is_null_device and not other.is_null_device and file.relation == "same"
        ):
            end.exists = False
            continue
        end.exists &= not label.says_absent(has_lines=not no_lines.match(reader.line))
        name = label.name if label.is_delimited else _guess_name(reader, label, other, at)
        _check_separators(reader, name, at)
        if _is_marked_up(name) and not (label.is_dated or file.has_git_header):
            raise reader.invalid(_QUOTES, at)
        _set_name(reader, file, end, as_path(unquote(name)))
    file.old.name, file.new.name = file.old.name or file.new.name, file.new.name or file.old.name
    if not file.old.name or not (file.old.exists or file.new.exists):
        raise reader.invalid("neither this line nor the next names a file.", reader.at - 2)


def _take_label(reader: Reader, end: End) -> Label:
    text = _take_header(reader)[4:].rstrip(b"\r\n")
    # The git header has settled where the name ends.
    return Label(text) if end.name and as_path(text).endswith(end.name) else split_label(text)


def _guess_name(reader: Reader, label: Label, other: Label, at: int) -> bytes:
    """The name in a label that does not mark its end. The other label may show where that is."""
    bare = without_remark(label.name)
    if bare == label.name or other.name.endswith(label.name[len(bare) :]):
        return label.name
    if other.is_null_device:
        raise reader.invalid(_REMARK, at)
    return bare


def _check_separators(reader: Reader, names: bytes, at: int) -> None:
    """Git and diff quote every name that has a backslash."""
    if b"\\" in names and has_foreign_separator(as_path(re.sub(QUOTED_NAME, b"", names))):
        raise reader.invalid(_BACKSLASH, at)


def _is_marked_up(name: bytes) -> bool:
    return is_in_quotes(as_path(name)) and unquote(name) == name


def _set_name(reader: Reader, file: FilePatch, end: End, name: str) -> None:
    if not end.name:
        end.name = name
    elif not (f"/{name}".endswith(f"/{end.name}") or end.name.endswith(f"/{name}")):
        raise reader.invalid(
            f"the header above is about {end.name!r}. Give each file its own 'diff --git' line.",
            reader.at - 1 - (end is file.old),
        )


def _take_header(reader: Reader) -> bytes:
    if len(reader.line) > _MAX_HEADER_BYTES:
        raise reader.invalid("this is too long to name a file.")
    return reader.take()

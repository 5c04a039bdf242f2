"""The `*** Begin Patch` envelope, which adds, deletes, updates and moves files."""

import re
from dataclasses import dataclass, field

from txcommit.edits.lines import without_ending
from txcommit.edits.patch.anchors import Chunk, apply_chunks
from txcommit.edits.patch.hunks import BLANK, is_adrift, make_hunk
from txcommit.edits.patch.names import exists, stripped
from txcommit.edits.patch.reader import (
    BEGIN_PATCH,
    Reader,
    as_path,
    has_foreign_separator,
    is_in_quotes,
)
from txcommit.edits.text import encode
from txcommit.edits.tree import Tree
from txcommit.errors import AlreadyExists, InvalidPatch, NotAFile

_END_PATCH = b"*** End Patch"
_END_OF_FILE = b"*** End of File"
_MOVE_TO = b"*** Move to:"
_SECTION = re.compile(rb"\*\*\* (Add|Delete|Update) File:(.*)\n")
_LINE_NUMBERS = re.compile(rb"-\d+(?:,\d+)? \+\d+(?:,\d+)?(?: @@|$)")
_CUT_OFF = "the patch stops before '*** End Patch', so it looks cut off. Send all of it."


@dataclass
class Section:
    verb: bytes
    path: str
    new_path: str = ""
    content: bytes = b""
    chunks: list[Chunk] = field(default_factory=list)


def parse_envelopes(reader: Reader) -> list[Section]:
    sections = []
    while line := reader.line:
        if line.rstrip() == BEGIN_PATCH:
            reader.at += 1
            while _skip_blank(reader).strip() != _END_PATCH:
                sections.append(_read_section(reader))
        elif (
            _SECTION.match(line) or line.startswith(b"diff --git ") or reader.starts_file(reader.at)
        ):
            raise reader.invalid("this is outside the envelope. Send it as a patch of its own.")
        elif sections and (line.startswith(b"@@") or is_adrift(line)):
            raise reader.invalid("this comes after '*** End Patch', and would be left out.")
        reader.at += 1
    if not sections:
        raise reader.invalid("the envelope names no file.")
    return sections


def _skip_blank(reader: Reader) -> bytes:
    while reader.line.isspace():
        reader.at += 1
    if not reader.line:
        raise reader.invalid(_CUT_OFF)
    return reader.line


def _read_section(reader: Reader) -> Section:
    header_at = reader.at
    header = _SECTION.match(reader.line)
    if not header or not header[2].strip():
        raise reader.invalid(
            "this is neither a line of a file, which starts with '+' (or in an update with a "
            "space or '-'), nor '*** Add File: NAME', '*** Update File: NAME', "
            "'*** Delete File: NAME' or '*** End Patch'."
        )
    reader.at += 1
    section = Section(header[1], as_path(header[2].strip()))
    if section.verb == b"Add":
        start, end = _read_lines(reader, b"+")
        section.content = b"".join(line.removeprefix(b"+") for line in reader.lines[start:end])
        if reader.line.startswith(b"\\ No newline"):
            section.content = section.content[:-1]
            reader.at += 1
        reader.at += reader.line.rstrip() == _END_OF_FILE
    elif section.verb == b"Update":
        if reader.line.startswith(_MOVE_TO):
            section.new_path = as_path(reader.take()[len(_MOVE_TO) :].strip())
            if not section.new_path:
                raise reader.invalid("this names no file.", reader.at - 1)
        while chunk := _read_chunk(reader):
            section.chunks.append(chunk)
        if not (section.chunks or section.new_path) and reader.line.startswith(b"***"):
            raise reader.invalid("this update changes nothing. Add its chunks.", header_at)
    return section


def _read_lines(reader: Reader, signs: bytes) -> tuple[int, int]:
    """A run of lines with these signs. Empty ones count, but not at its end."""
    start = end = reader.at
    while (line := reader.line) and (line[0] in signs or line in BLANK):
        reader.at += 1
        if line not in BLANK:
            end = reader.at
    return start, end


def _read_chunk(reader: Reader) -> Chunk | None:
    header_at = reader.at
    anchors = []
    start, end = _read_lines(reader, b" +-\\")
    while start == end and reader.line.startswith(b"@@"):
        header_at = reader.at
        anchor = without_ending(reader.take())[2:].removeprefix(b" ")
        if anchor.strip(b"@ \t\r\v\f") and not _LINE_NUMBERS.match(anchor):
            anchors.append(anchor.removesuffix(b" @@"))
        start, end = _read_lines(reader, b" +-\\")
    if start == end and not (anchors and reader.line):
        return None
    ends_file = reader.line.rstrip() == _END_OF_FILE
    reader.at += ends_file
    hunk = make_hunk(reader, start, end, header_at)
    return Chunk(anchors, hunk, ends_file or reader.get(end - 1).startswith(b"\\"))


def apply_envelopes(tree: Tree, sections: list[Section], strip: int, encoding: str | None) -> None:
    for section in sections:
        path = _path(tree, section.path, strip)
        if section.verb == b"Add":
            if tree.kind(path):
                raise AlreadyExists(
                    f"The patch adds {path!r}, which exists. Use '*** Update File:', or delete it "
                    "first.",
                    paths=[path],
                )
            text = section.content.decode("utf-8", "surrogateescape")
            tree.write(path, encode(text, None, encoding=encoding, path=path))
        elif section.verb == b"Delete":
            if tree.kind(path) == "folder":
                raise NotAFile(f"{path!r} is a folder. Name the files to delete.", paths=[path])
            tree.delete(path, recursive=False)
        else:
            if section.chunks:
                tree.write(path, apply_chunks(tree.read(path), section.chunks, encoding, path))
            if section.new_path:
                tree.move(path, _path(tree, section.new_path, strip))


def _path(tree: Tree, name: str, strip: int) -> str:
    path = stripped(name, strip)
    if (is_in_quotes(name) or has_foreign_separator(name)) and not exists(tree, path):
        raise InvalidPatch(
            f"The quotes or backslashes in {name!r} would be part of the file's name. Write the "
            "path bare, with '/' between folders. To create such a name, use a write or move edit.",
            paths=[name],
        )
    return path

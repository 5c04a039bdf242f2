"""The `*** Begin Patch` envelope, which adds, deletes, updates and moves files."""

import re
from dataclasses import dataclass, field
from posixpath import normpath

from txcommit.edits.lines import without_ending
from txcommit.edits.patch.chunks import Chunk, apply_chunks
from txcommit.edits.patch.copies import lift_copy, private_files
from txcommit.edits.patch.hunks import BLANK, HUNK_HEADER, is_stray, make_hunk
from txcommit.edits.patch.labels import without_remark
from txcommit.edits.patch.names import check_strip, exists, stripped
from txcommit.edits.patch.prose import check_prose
from txcommit.edits.patch.reader import (
    BEGIN_PATCH,
    MARKER,
    Reader,
    as_path,
    has_foreign_separator,
    is_in_quotes,
)
from txcommit.edits.text import encode
from txcommit.edits.tree import Tree
from txcommit.errors import AlreadyExists, InvalidPatch, NotAFile

_BEGIN_PATCH = re.compile(BEGIN_PATCH)
_END_PATCH = re.compile(MARKER % b"End(?: of)? Patch")
_END_OF_FILE = re.compile(MARKER % b"End of File")
_MOVE_TO = re.compile(rb"\*\*\* ?Move to:(.*)\n", re.IGNORECASE)
_SECTION = re.compile(rb"\*\*\* ?(Add|Delete|Update) File:(.*)\n", re.IGNORECASE)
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
        if _BEGIN_PATCH.match(line):
            reader.at += 1
            while not _END_PATCH.match(_skip_blank(reader).strip()):
                sections.append(_read_section(reader))
        elif (
            _SECTION.match(line) or line.startswith(b"diff --git ") or reader.starts_file(reader.at)
        ):
            raise reader.invalid("this is outside the envelope. Send it as a patch of its own.")
        elif sections and (line.startswith(b"@@") or is_stray(line)):
            raise reader.invalid("this comes after '*** End Patch', and would be left out.")
        else:
            check_prose(reader)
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
    if not header or not _name(header[2]):
        raise reader.invalid(
            "this is neither a line of a file, which starts with '+' (or in an update with a "
            "space or '-'), nor '*** Add File: NAME', '*** Update File: NAME', "
            "'*** Delete File: NAME' or '*** End Patch'."
        )
    reader.at += 1
    section = Section(header[1].title(), _name(header[2]))
    if section.verb == b"Add":
        start, end = _read_lines(reader, b"+")
        section.content = b"".join(line.removeprefix(b"+") for line in reader.lines[start:end])
        if reader.line.startswith(b"\\ No newline"):
            section.content = section.content[:-1]
            reader.at += 1
        reader.at += bool(_END_OF_FILE.match(reader.line))
    elif section.verb == b"Update":
        if move := _MOVE_TO.match(reader.line):
            section.new_path = _name(move[1])
            if not section.new_path:
                raise reader.invalid("this names no file.")
            reader.at += 1
        while chunk := _read_chunk(reader):
            section.chunks.append(chunk)
        if not (section.chunks or section.new_path) and reader.line.startswith(b"***"):
            raise reader.invalid("this update changes nothing. Add its chunks.", header_at)
    return section


def _name(text: bytes) -> str:
    return as_path(text.rstrip().removesuffix(b"***").strip())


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
    anchors, numbers, heading = [], None, b""
    start, end = _read_lines(reader, b" +-\\")
    while start == end and reader.line.startswith(b"@@"):
        header_at = reader.at
        line = without_ending(reader.take())
        if found := HUNK_HEADER.match(line):
            numbers, heading = found, line[found.end() :].partition(b"@@")[2].strip()
        elif line.strip(b"@. \t\r\v\f"):
            anchors.append(line[2:].removeprefix(b" ").removesuffix(b" @@"))
        start, end = _read_lines(reader, b" +-\\")
    if start == end and not (anchors and reader.line):
        return None
    ends_file = bool(_END_OF_FILE.match(reader.line))
    reader.at += ends_file
    hunk = make_hunk(reader, start, end, header_at)
    # Only a count of 0 tells that an addition's number is the line before it.
    if numbers and bool(hunk.old) == (numbers[2] != b"0"):
        hunk.old_start = max(int(numbers[1]) - bool(hunk.old), 0)
    return Chunk(anchors, hunk, ends_file or reader.get(end - 1).startswith(b"\\"), heading)


def apply_envelopes(tree: Tree, sections: list[Section], strip: int, encoding: str | None) -> None:
    if names := _needed(sections):
        check_strip(tree, _path(tree, names[0], strip), names)
    added = {section.content for section in sections if section.verb == b"Add"}
    deleted = (stripped(section.path, strip) for section in sections if section.verb == b"Delete")
    private = private_files(tree, deleted if added else ())
    copies = {data: lift_copy(tree, path) for data, path in private.items() if data in added}
    vacated: list[str] = []
    for section in sections:
        path = _path(tree, section.path, strip)
        if section.verb == b"Add":
            if tree.kind(path) == "folder":
                # A folder that the envelope has emptied makes way for a file.
                for inner in (each for each in vacated if each.startswith(f"{path}/")):
                    tree.prune(inner)
            if section.content in copies:
                copies.pop(section.content)(path)
            else:
                _add(tree, path, section.content, encoding)
        elif section.verb == b"Delete":
            if tree.kind(path) == "folder":
                raise NotAFile(f"{path!r} is a folder. Name the files to delete.", paths=[path])
            tree.delete(path, recursive=False)
            vacated.append(path)
        if section.chunks:
            tree.write(path, apply_chunks(tree.read(path), section.chunks, encoding, path))
        if section.new_path:
            tree.move(path, _path(tree, section.new_path, strip))
            vacated.append(path)
    # Last, so that a folder which gets a new file is left as it is.
    for path in vacated:
        tree.prune(path)


def _needed(sections: list[Section]) -> list[str]:
    """The names that must be there before the envelope is applied."""
    first_verbs: dict[str, bytes] = {}
    for section in sections:
        first_verbs.setdefault(normpath(section.path), section.verb)
        first_verbs.setdefault(normpath(section.new_path), b"Add")
    return [name for name, verb in first_verbs.items() if verb != b"Add"]


def _add(tree: Tree, path: str, content: bytes, encoding: str | None) -> None:
    if tree.kind(path):
        raise AlreadyExists(
            f"The patch adds {path!r}, which exists. Use '*** Update File:', or delete it first.",
            paths=[path],
        )
    text = content.decode("utf-8", "surrogateescape")
    tree.write(path, encode(text, None, encoding=encoding, path=path))


def _path(tree: Tree, name: str, strip: int) -> str:
    path = stripped(name, strip)
    raw = name.encode("utf-8", "surrogateescape")
    if is_in_quotes(name) or has_foreign_separator(name):
        problem = f"The quotes or backslashes in {name!r}"
    elif remark := as_path(raw[len(without_remark(raw)) :]):
        problem = f"The {remark!r} at the end of {name!r}"
    else:
        return path
    if exists(tree, path):
        return path
    raise InvalidPatch(
        f"{problem} would be part of the file's name. Write the path bare, with '/' between "
        "folders and nothing after it. To create such a name, use a write or move edit.",
        paths=[name],
    )

"""SEARCH/REPLACE blocks, as Aider asks models for. Each is placed as an envelope's chunk is."""

import re
from typing import NamedTuple

from txcommit.edits.lines import changes
from txcommit.edits.patch.chunks import Chunk, apply_chunks
from txcommit.edits.patch.model import Hunk
from txcommit.edits.patch.names import exists, stripped
from txcommit.edits.patch.reader import BEGIN_PATCH, SEARCH, Reader, as_path, has_foreign_separator
from txcommit.edits.text import encode
from txcommit.edits.tree import Tree
from txcommit.errors import AlreadyExists, AmbiguousMatch, InvalidPatch, NoMatch

_SEARCH = re.compile(SEARCH)
_DIVIDER = re.compile(rb"={5,9}[ \t]*+\r?$")
_REPLACE = re.compile(rb">{5,9} ?REPLACE[ \t]*+\r?$")
_STRAY = re.compile(rb"[ \t]*(?:(?i:<{3,} ?search|>{3,} ?replace)|diff --git |%s)" % BEGIN_PATCH)
_FENCE = re.compile(rb"\s*(?:(?:`{3,}|~{3,})[\w+#.-]*+|</?(?:source|code|pre|codeblock)>)?\s*$")
_MARKUP = re.compile(
    r"(?:#+ +|\d+\. +|[-*] +|`{3,}\w*[ :])?(?:\**(?i:file(?:name)?|path):\** +)?"
    r"(\*\*|`|\*\*`)?(.+?):?(?(1)[*`]+):?"
)
_NEW_NAME = re.compile(r"[^\s`*'\"<>|:]*[^\s`*'\"<>|:.,!?]")
_MAX_NAME_BYTES = 4096
_MAX_DIVIDERS = 50


class Block(NamedTuple):
    heading: str | None
    """The line that should name its file. None if it directly follows another block."""
    lines: list[bytes]
    dividers: list[int]
    """The places, in `lines`, of all that may be its divider."""
    patch_line: int


def parse_blocks(reader: Reader) -> list[Block]:
    blocks: list[Block] = []
    heading: bytes | None = None
    while line := reader.line:
        if _SEARCH.match(line):
            if heading is None and not blocks:
                raise reader.invalid("the file's path must stand on a line of its own above this.")
            blocks.append(_read_block(reader, heading))
            heading = None
        elif _STRAY.match(line) or reader.starts_file(reader.at):
            raise reader.invalid(
                "this is outside any block, and would be left out. A block is '<<<<<<< SEARCH', "
                "the old lines, '=======', the new lines and '>>>>>>> REPLACE'."
            )
        elif not _FENCE.match(line):
            heading = line.strip()[:_MAX_NAME_BYTES]
        reader.at += 1
    return blocks


def _read_block(reader: Reader, heading: bytes | None) -> Block:
    start, width = reader.at, len(reader.line) - len(reader.line.lstrip(b"<"))
    reader.at += 1
    while not _REPLACE.match(reader.line):
        if not reader.line or _SEARCH.match(reader.line):
            raise reader.invalid(
                "this block has no '>>>>>>> REPLACE', so it looks cut off. Send all of it.", start
            )
        reader.at += 1
    lines = reader.lines[start + 1 : reader.at]
    dividers = [at for at, line in enumerate(lines) if _DIVIDER.match(line)]
    if not dividers:
        raise reader.invalid("this block has no '=======' between its two halves.", start)
    dividers = [at for at in dividers if lines[at].count(b"=") == width] or dividers
    if len(dividers) > 1 and dividers[-1] == len(lines) - 1:
        raise reader.invalid(
            "this block ends with a second '======='. If the file is to have that line, end the "
            "block with the line after it.",
            start,
        )
    return Block(None if heading is None else as_path(heading), lines, dividers, start + 1)


def apply_blocks(tree: Tree, blocks: list[Block], strip: int, encoding: str | None) -> None:
    path = ""
    for block in blocks:
        if block.heading is not None:
            path = _path(tree, block, block.heading, strip)
        is_empty = not tree.kind(path) or not tree.read(path)
        if is_empty and not b"".join(block.lines[: block.dividers[0]]).strip():
            text = as_path(b"".join(block.lines[block.dividers[0] + 1 :]))
            tree.write(path, encode(text, None, encoding=encoding, path=path))
        else:
            tree.write(path, _applied(tree.read(path), block, encoding, path))


def _path(tree: Tree, block: Block, heading: str, strip: int) -> str:
    found = _MARKUP.fullmatch(heading)
    bare = found[2] if found else heading
    for name in (heading, bare):
        if name.count("/") >= strip and exists(tree, stripped(name, strip)):
            return stripped(name, strip)
    # A bare word, such as "Then:" or "python", is more likely prose than a name like "Makefile".
    is_word = not re.search("[./]", bare)
    is_prose = is_word and (heading.endswith(":") or not bare[0].isupper())
    if _NEW_NAME.fullmatch(bare) and not is_prose and not has_foreign_separator(bare):
        return stripped(bare, strip)
    raise InvalidPatch(
        f"The block at line {block.patch_line} of the patch has {heading[:120]!r} above it, which "
        "names no file. Put the file's path there, alone on its line, with '/' between folders. "
        "Start a new name that is a plain word with './'.",
        details={"patch_line": block.patch_line},
    )


def _applied(data: bytes, block: Block, encoding: str | None, path: str) -> bytes:
    """A line of the file can look like the divider. Then just one reading of the block may fit."""
    dividers = [at for at in block.dividers if at]
    if not dividers:
        raise AlreadyExists(
            f"The block at line {block.patch_line} of the patch searches for nothing, which "
            f"creates a file, and {path!r} exists. Search for the lines next to the new ones.",
            paths=[path],
        )
    results, failure = [], None
    for at in dividers[:_MAX_DIVIDERS]:
        hunk = _hunk(block.lines[:at], block.lines[at + 1 :], block.patch_line)
        try:
            results.append(
                apply_chunks(data, [Chunk([], hunk, False, is_block=True)], encoding, path)
            )
        except (NoMatch, AmbiguousMatch) as error:
            failure = failure or error
    if failure and not results:
        raise failure
    if len(results) > 1 or len(dividers) > _MAX_DIVIDERS:
        raise InvalidPatch(
            f"The block at line {block.patch_line} of the patch has several lines of '=======', "
            f"and more than one could divide it. Change {path!r} with a diff or a replace edit.",
            paths=[path],
            details={"patch_line": block.patch_line},
        )
    return results[0]


def _hunk(old: list[bytes], new: list[bytes], patch_line: int) -> Hunk:
    """The lines that both halves have are context, so the file's own bytes stay there."""
    signs, lines, done = bytearray(), [], 0
    for start, end, new_start, new_end in [*changes(old, new), (len(old), len(old), 0, 0)]:
        signs += b" " * (start - done) + b"-" * (end - start) + b"+" * (new_end - new_start)
        lines += old[done:end] + new[new_start:new_end]
        done = end
    return Hunk(bytes(signs), lines, patch_line)

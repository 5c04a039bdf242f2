"""What a diff makes of one file's bytes.

A program's hunks are first placed as git places them, byte for byte. Other hunks, and those that
do not fit so, are placed in the file's text, and only where there is no doubt about the place.
"""

import re
from itertools import chain, islice

from msgspec.structs import replace

from txcommit.edits.endings import CRLF, LF, with_ending
from txcommit.edits.gitformat import is_blob
from txcommit.edits.lines import join_lines, split_lines, without_ending
from txcommit.edits.mismatch import MAX_LISTED, ambiguous
from txcommit.edits.patch.binary import apply_binary, damaged
from txcommit.edits.patch.model import End, FilePatch, Hunk
from txcommit.edits.patch.search import Search
from txcommit.edits.patch.target import Target, is_text, lacks_newline
from txcommit.edits.text import codec_name
from txcommit.errors import AmbiguousMatch, InvalidPatch, NoMatch

_ADD_CONTEXT = "Add context lines, or give the right line number in every header."
_CUT_MID_LINE = "stops in the middle of a line. Send all of it, with its final newline"
# Each part of a file is tried together with all before it, which takes quadratic time.
_MAX_PARTS = 200
_APPENDS = re.compile(rb" *\++")
_NO_CONTEXT = "The file has fewer lines than its header says. Add context lines."


def patched(file: FilePatch, data: bytes, encoding: str | None, max_file_bytes: int) -> bytes:
    if not file.hunks:
        return _without_hunks(file, data, max_file_bytes)
    lines = split_lines(data)
    if _is_applied(file, data, lines):
        raise NoMatch(
            f"{file.path!r} has the patch's changes already, so it seems to have been applied. "
            "Read the file, and make the patch again if more must change.",
            paths=[file.path],
        )
    result = None
    is_recoded = codec_name(encoding) != "utf-8" and is_text(file.hunks)
    if file.is_from_program and not is_recoded and not (file.was_crlf and CRLF in data):
        result = _apply_exactly(file.hunks, lines)
    if result is None:
        try:
            result = _apply_to_text(file, Target(data, file.hunks, encoding, file.path))
        except NoMatch as error:
            if file.has_index and file.ends_mid_line and _is(file.old, data):
                raise _invalid(file, _CUT_MID_LINE) from error
            raise
    if file.was_crlf or file.was_utf16 or file.ends_mid_line:
        return _check_against_ids(file, data, result)
    return result


def patched_again(
    parts: list[FilePatch], original: bytes, data: bytes, encoding: str | None, max_file_bytes: int
) -> bytes:
    """The result of the last of a file's parts, where the others have made `data` of `original`.

    Nothing says which of the two the part was written for, so they must not give different results.
    """
    first, file = parts[0], parts[-1]
    if file.is_from_program and not (file.has_index and file.old.blob_id == first.old.blob_id):
        return patched(file, data, encoding, max_file_bytes)
    if len(parts) > _MAX_PARTS:
        raise _invalid(file, f"has over {_MAX_PARTS} parts. Put all its hunks under one header")
    joined = replace(file, hunks=[hunk for part in parts for hunk in part.hunks])
    unclear = AmbiguousMatch(
        f"The patch names {file.path!r} more than once, and the place of its later hunks depends "
        "on whether they were written for the original or for the changed file. Put all its hunks "
        "under one header, numbered from the original.",
        paths=[file.path],
    )
    try:
        together = patched(joined, original, encoding, max_file_bytes)
    except (InvalidPatch, NoMatch):
        return patched(file, data, encoding, max_file_bytes)
    except AmbiguousMatch as error:
        raise unclear from error
    try:
        in_turn = patched(file, data, encoding, max_file_bytes)
    except (AmbiguousMatch, InvalidPatch, NoMatch):
        return together
    if in_turn != together:
        raise unclear
    return together


def _is(end: End, data: bytes) -> bool:
    """Whether these are the bytes that the patch's `index` line names."""
    return is_blob(end.blob_id, data) if end.exists else not data


def _without_hunks(file: FilePatch, data: bytes, max_file_bytes: int) -> bytes:
    path = file.path
    if not _is(file.old, data):
        raise NoMatch(
            f"{path!r} is not the file that the patch was made from. Make the patch again.",
            paths=[path],
        )
    if file.new.binary:
        result = apply_binary(file.new.binary, data, path, max_file_bytes)
        if not _is(file.new, result):
            raise damaged(path)
        return result
    result = data if file.new.exists else b""
    if not _is(file.new, result):
        raise InvalidPatch(
            f"The patch does not hold the new bytes of {path!r}. Send the whole of one made with "
            "`git diff --binary`.",
            paths=[path],
        )
    return result


def _check_against_ids(file: FilePatch, data: bytes, result: bytes) -> bytes:
    """The ids tell what saving a patch lost, provided that the file is the one it was made from."""
    if (
        not file.has_index
        or not file.new.exists
        or not _is(file.old, data)
        or _is(file.new, result)
    ):
        return result
    if file.was_crlf:
        for ending in CRLF, LF:
            if _is(file.new, candidate := with_ending(result, ending)):
                return candidate
    if file.ends_mid_line:
        raise _invalid(file, _CUT_MID_LINE)
    if result == data or (file.was_utf16 and not result.isascii()):
        raise _invalid(file, "was altered when it was saved. Save it with `git diff --output=FILE`")
    return result


def _invalid(file: FilePatch, problem: str) -> InvalidPatch:
    return InvalidPatch(f"The patch for {file.path!r} {problem}.", paths=[file.path])


def _is_applied(file: FilePatch, data: bytes, lines: list[bytes]) -> bool:
    """Whether the result stands where the headers say. The hunks may well fit a second time."""
    hunks, fits = file.hunks, Search(lines, (), without_ending).fits
    if not any(hunk.new for hunk in hunks) or not all(
        hunk.counts_are_right and fits(hunk.new, hunk.new_start or 0) for hunk in hunks
    ):
        return False
    if file.has_index:
        return _is(file.new, data) and not _is(file.old, data)
    last = hunks[-1]
    ends_file = (last.new_start or 0) + len(last.new) == len(lines)
    if ends_file and _APPENDS.fullmatch(last.signs):
        return True
    return file.is_from_program and not (
        any(hunk.old for hunk in hunks)
        and all(fits(hunk.old, hunk.old_start or 0) for hunk in hunks)
    )


def _apply_exactly(hunks: list[Hunk], lines: list[bytes]) -> bytes | None:
    search = Search(lines, chain.from_iterable(hunk.old for hunk in hunks))
    result: list[bytes] = []
    done = 0
    for hunk in hunks:
        at = _place_as_git(hunk, search, len(lines), done)
        if at is None:
            return None
        result += lines[done:at]
        if hunk.new and lacks_newline(result):
            return None
        result += hunk.new
        done = at + len(hunk.old)
    if done < len(lines) and lacks_newline(result):
        return None
    return join_lines(result, lines[done:])


def _place_as_git(hunk: Hunk, search: Search, line_count: int, start: int) -> int | None:
    """The nearest place to the stated one, but context that stops short marks a file's edge."""
    stated = hunk.old_start or 0
    edges = set()
    if b" " in hunk.signs and stated == 0:
        edges.add(0)
    if b" " in hunk.signs and not hunk.signs.endswith(b" "):
        edges.add(line_count - len(hunk.old))
    if not hunk.old:
        edges.add(stated)
    if not edges:
        return search.nearest(hunk.old, stated, start)
    at = edges.pop()
    return at if not edges and at >= start and search.fits(hunk.old, at) else None


def _apply_to_text(file: FilePatch, target: Target) -> bytes:
    done = drift = 0
    for hunk in file.hunks:
        if file.is_from_program:
            at = _place_as_git(hunk, target.search(without_ending), len(target.lines), done)
            if at is None:
                is_elsewhere = target.search(without_ending).occurs(hunk.old)
                hint = (
                    "Its lines are there, but its header or its lack of context puts it "
                    "elsewhere: it may have been applied already."
                )
                raise target.no_match(hunk.name, hunk.old, hint * is_elsewhere)
        else:
            at = _place_with_certainty(hunk, target, done, drift)
            if at is None and hunk.loose_lines:
                hunk = hunk.without_loose_lines()
                at = _place_with_certainty(hunk, target, done, drift)
            if at is None:
                raise target.no_match(hunk.name, hunk.old, _NO_CONTEXT * (not hunk.old))
        target.place(hunk, at, may_set_endings=True)
        done = at + len(hunk.old)
        drift = 0 if hunk.old_start is None else at - hunk.old_start
    return target.result()


def _place_with_certainty(hunk: Hunk, target: Target, done: int, drift: int) -> int | None:
    """The stated place if the hunk fits there, or else the only one."""
    for key in without_ending, bytes.rstrip:
        search = target.search(key)
        if lacks_newline(hunk.old) or lacks_newline(hunk.new):
            stated = [len(target.lines) - len(hunk.old)]
        else:
            stated = [] if hunk.old_start is None else [hunk.old_start + drift, hunk.old_start]
        fitting = sorted({at for at in stated if search.fits(hunk.old, at)})
        if len(fitting) > 1:
            raise ambiguous(hunk.name, target.path, (at + 1 for at in fitting), _ADD_CONTEXT)
        if fitting:
            return fitting[0]
        if len(stated) == 1 or (stated and not hunk.old and target.lines):
            continue
        for start in done, 0:
            places = list(islice(search.places(hunk.old, start), MAX_LISTED + 1))
            if len(places) > 1:
                raise ambiguous(hunk.name, target.path, (at + 1 for at in places), _ADD_CONTEXT)
            if places:
                return places[0]
    return None

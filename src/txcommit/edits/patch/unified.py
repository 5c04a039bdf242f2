"""Finding the files of a unified or git diff among prose, fences and mail headers."""

import re

from txcommit.edits.patch.binary import read_binary
from txcommit.edits.patch.headers import GIT_HEADER, read_git_header, read_labels
from txcommit.edits.patch.hunks import BLANK, is_signature, is_stray, read_hunk
from txcommit.edits.patch.model import FilePatch
from txcommit.edits.patch.names import compared_folders
from txcommit.edits.patch.prose import HEADING, NO_HUNK, check_notices, check_prose
from txcommit.edits.patch.reader import COMMIT_START, Reader
from txcommit.errors import InvalidPatch

_COMMIT_START = re.compile(COMMIT_START)
_FENCE = re.compile(rb" {0,3}(?:```|~~~)[^`]*$")
_BETWEEN_FILES = (b"diff ", b"Index: ", b"*** End", b"</")
_STRAY = (
    "this would be left out, since it is outside any hunk. Start every line of a hunk with a "
    "space, '+' or '-', make the counts right, and keep other text outside a ``` fence."
)


def parse_diff(reader: Reader, max_file_bytes: int) -> list[list[FilePatch]]:
    """The files of each commit, in order."""
    return _Parser(reader, max_file_bytes).parse()


class _Parser:
    def __init__(self, reader: Reader, max_file_bytes: int) -> None:
        self._reader = reader
        self._max_file_bytes = max_file_bytes
        self._commits: list[list[FilePatch]] = [[]]
        self._in_fence = False
        self._fence_has_diff = False
        # After a hunk, what looks like a diff line may be a stray line of that hunk.
        self._follows_hunk = False
        self._is_set_off = False
        self._sign_of_cut = ""
        self._has_seen_index = False
        self._in_log_message = False
        # The lines that have announced a file whose header is still to come, by their kind.
        self._headings: dict[str | None, int] = {}
        # Text that no empty line or fence sets off from a file's patch, where diff's notices stand.
        self._paragraph: list[int] = []
        self._adjoining: list[int] = []
        self._touches_file = False

    def parse(self) -> list[list[FilePatch]]:
        reader = self._reader
        while line := reader.line:
            if line.startswith(GIT_HEADER) or reader.starts_file(reader.at):
                self._commits[-1].append(self._read_file())
            elif _COMMIT_START.match(line):
                self._commits.append([])
                self._follows_hunk, self._in_log_message = False, True
                self._skip_message()
            else:
                self._check_prose(line)
                self._note_prose(line)
                reader.at += 1
        commits = [commit for commit in self._commits if commit]
        if not commits:
            raise InvalidPatch(
                "The text holds no patch. Send a unified diff with '--- a/NAME' and '+++ b/NAME' "
                "lines, a git diff, a '*** Begin Patch' envelope, or SEARCH/REPLACE blocks."
            )
        self._check_all_had_hunks([file for commit in commits for file in commit])
        if self._sign_of_cut or self._fence_has_diff:
            why = "its ``` fence is not closed"
            if self._sign_of_cut:
                why = f"its last hunk {self._sign_of_cut}"
            raise reader.invalid(f"the patch looks cut off: {why}. Send all of it.")
        for hunk in commits[-1][-1].hunks[-1:]:
            # Unless its empty lines are in the file, the last hunk was cut off.
            hunk.loose_lines = 0
        return commits

    def _skip_message(self) -> None:
        """A commit's message may quote anything, a diff included. A mail's ends at `---`."""
        reader = self._reader
        if not reader.take().startswith(b"From"):
            return
        at, has_ended = reader.at, False
        while (line := reader.get(at)) and not _COMMIT_START.match(line):
            if line == b"---\n":
                reader.at, has_ended = at, True
            elif has_ended and (line.startswith(GIT_HEADER) or reader.starts_file(at)):
                return
            at += 1

    def _note_prose(self, line: bytes) -> None:
        at = self._reader.at
        if heading := HEADING.match(line):
            if heading.lastgroup in self._headings:
                raise self._reader.invalid(NO_HUNK, self._headings[heading.lastgroup])
            self._headings[heading.lastgroup] = at
        if line.isspace() or _FENCE.match(line):
            self._paragraph, self._touches_file = [], False
        else:
            (self._adjoining if self._touches_file else self._paragraph).append(at)

    def _check_all_had_hunks(self, files: list[FilePatch]) -> None:
        if self._headings:
            raise self._reader.invalid(NO_HUNK, min(self._headings.values()))
        plain = [file for file in files if not file.has_git_header]
        if self._adjoining and (folders := compared_folders(plain)):
            names = {end.name for file in plain for end in (file.old, file.new)}
            check_notices(self._reader, self._adjoining, folders, names)

    def _check_prose(self, line: bytes) -> None:
        reader = self._reader
        # Git indents a commit's message, notes and interdiff, which may quote anything.
        if not (self._in_log_message and line.startswith(b" ")):
            check_prose(reader)
        if self._follows_hunk and reader.is_cut_from(GIT_HEADER):
            raise reader.invalid("the patch looks cut off in a header. Send all of it.")
        if _FENCE.match(line):
            self._in_fence = not self._in_fence
            self._fence_has_diff, self._is_set_off = False, True
        elif not self._follows_hunk:
            return
        elif is_signature(reader, reader.at) and self._hunk_is_whole():
            self._follows_hunk = False
        elif line.startswith((b"+", b"-")):
            if is_stray(line) or not self._is_set_off:
                raise reader.invalid(_STRAY)
        elif line in BLANK or (line.isspace() and not reader.get(reader.at + 1)):
            self._is_set_off |= self._hunk_is_whole() and not self._in_fence
        elif line.startswith(_BETWEEN_FILES):
            self._is_set_off = True
        elif not (self._is_set_off or self._hunk_is_whole()) and (
            self._in_fence or reader.get(reader.at - 1) not in BLANK
        ):
            raise reader.invalid(_STRAY)
        elif reader.get(reader.at - 1) in BLANK and not self._in_fence:
            self._is_set_off = True

    def _hunk_is_whole(self) -> bool:
        hunks = self._commits[-1][-1].hunks
        return not hunks or hunks[-1].counts_are_right

    def _read_file(self) -> FilePatch:
        reader = self._reader
        header_at = reader.at
        if reader.line.startswith(GIT_HEADER):
            file, needs_content = read_git_header(reader)
        else:
            file, needs_content = FilePatch(has_program_marks=any(self._headings)), True
            read_labels(reader, file)
        self._adjoining += self._paragraph
        self._headings, self._paragraph = {}, []
        self._touches_file, self._in_log_message = True, False
        has_labels = reader.get(reader.at - 1).startswith(b"+++ ")
        self._sign_of_cut = ""
        if reader.line.rstrip() == b"GIT binary patch":
            read_binary(reader, file, self._max_file_bytes)
        else:
            self._read_hunks(file, has_labels)
        # Git gives an `index` line to every file that it creates or deletes, even an empty one.
        if not (file.has_index or (file.old.exists and file.new.exists)):
            needs_content |= self._has_seen_index and not reader.get(reader.at + 1)
        self._has_seen_index |= file.has_index
        if (needs_content or has_labels) and not (file.hunks or file.is_binary):
            self._check_prose(reader.line)
            raise reader.invalid("no hunk follows this header. Send the whole patch.", header_at)
        file.was_crlf, file.was_utf16 = reader.was_crlf, reader.was_utf16
        file.ends_mid_line = reader.ends_mid_line and not reader.line
        self._follows_hunk, self._is_set_off = True, False
        self._fence_has_diff = self._in_fence
        return file

    def _read_hunks(self, file: FilePatch, has_labels: bool) -> None:
        reader = self._reader
        while True:
            at = reader.at
            # Before the first hunk, a line of spaces may be its context.
            while reader.get(at) in BLANK or (file.hunks and reader.get(at).isspace()):
                at += 1
            line = reader.get(at)
            lacks_header = (
                has_labels
                and not file.hunks
                and line.startswith((b" ", b"+", b"-"))
                and not reader.starts_file(at)
            )
            if not (line.startswith(b"@@") or lacks_header):
                return
            reader.at = at
            hunk, self._sign_of_cut = read_hunk(reader, file)
            file.hunks.append(hunk)

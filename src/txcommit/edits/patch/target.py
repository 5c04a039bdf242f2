"""A text file that hunks are placed in. Only their `+` and `-` lines change it."""

import re
from codecs import BOM_UTF8
from itertools import chain
from operator import itemgetter

from txcommit.edits.endings import CR, CRLF, LF, ending_of, sole_ending
from txcommit.edits.lines import join_lines, split_lines, without_ending
from txcommit.edits.mismatch import no_match
from txcommit.edits.patch.model import Hunk
from txcommit.edits.patch.search import Key, Search
from txcommit.edits.text import TextFile, is_utf8
from txcommit.errors import InvalidPatch, NoMatch

_CHANGED_RUN = re.compile(rb"[+-]+")


def is_text(hunks: list[Hunk]) -> bool:
    """False for hunks that are in the file's own bytes, and not in UTF-8."""
    return all(is_utf8(b"".join(hunk.lines)) for hunk in hunks)


def lacks_newline(lines: list[bytes]) -> bool:
    return bool(lines) and not lines[-1].endswith(LF)


class Target:
    def __init__(self, data: bytes, hunks: list[Hunk], encoding: str | None, path: str) -> None:
        self.path = path
        self._hunks = hunks
        self._is_text = is_text(hunks)
        self._file = TextFile(data, encoding if self._is_text else None, path)
        body = self._file.body
        self._shows_mark = bool(self._file.mark) and any(
            hunk.old and hunk.old[0].startswith(BOM_UTF8) for hunk in hunks
        )
        self._ends_in_cr = sole_ending(body) == CR and not any(
            CR in line for hunk in hunks for line in hunk.old
        )
        self._body = BOM_UTF8 * self._shows_mark + body
        if self._ends_in_cr:
            self._body = self._body.replace(CR, LF)
        self.lines = split_lines(self._body)
        self._lacks_newline = lacks_newline(self.lines)
        self._searches: dict[Key, Search] = {}
        self._edits: list[tuple[int, int, list[bytes], Hunk]] = []

    def search(self, key: Key) -> Search:
        if key not in self._searches:
            sought = chain.from_iterable(hunk.old for hunk in self._hunks)
            self._searches[key] = Search(self.lines, sought, key)
        return self._searches[key]

    def no_match(self, subject: str, wanted: list[bytes], hint: str = "") -> NoMatch:
        text = b"".join(wanted)
        return no_match(subject, self.path, self._body, text, hint or self._file.hint_for(text))

    def place(self, hunk: Hunk, at: int, *, may_set_endings: bool = False) -> None:
        """Put the hunk's first old line on line `at`."""
        # Only a hunk that shows a CR, and has the old lines right, knows the file's endings.
        sets_endings = (
            may_set_endings
            and any(line.endswith(CRLF) for line in hunk.lines)
            and self.lines[at : at + len(hunk.old)] == hunk.old
        )
        added_so_far = 0
        for run in _CHANGED_RUN.finditer(hunk.signs):
            lines = hunk.lines[run.start() : run.end()]
            added = [line for line, sign in zip(lines, run[0], strict=True) if sign == ord("+")]
            start = at + run.start() - added_so_far
            end = start + len(lines) - len(added)
            added_so_far += len(added)
            text = b"".join(added).decode("utf-8", "surrogateescape")
            if self._is_text:
                self._file.check_insertion(text, b"".join(self.lines[start:end]))
            if not sets_endings:
                last = max(end - 1, 0)
                added = [
                    without_ending(line) + self._ending_near(min(start + offset, last))
                    for offset, line in enumerate(added)
                ]
            self._edits.append((start, end, added, hunk))
        if lacks_newline(hunk.old) != lacks_newline(hunk.new):
            self._lacks_newline = lacks_newline(hunk.new)

    def _ending_near(self, index: int) -> bytes:
        for line in self.lines[max(index - 1, 0) : index + 1][::-1]:
            if ending := ending_of(line):
                return ending
        return LF

    def result(self) -> bytes:
        lines = self.lines.copy()
        if lacks_newline(lines):
            lines[-1] += self._ending_near(len(lines) - 1)
        result: list[bytes] = []
        done, previous = 0, None
        for start, end, added, hunk in sorted(self._edits, key=itemgetter(0, 1)):
            if start < done or (start, end, added) == previous:
                raise InvalidPatch(
                    f"{hunk.name} changes lines of {self.path!r} that another hunk changes too. "
                    "Join them into one.",
                    paths=[self.path],
                )
            result += lines[done:start] + added
            done, previous = end, (start, end, added)
        result += lines[done:]
        if self._lacks_newline and result:
            is_untouched = done < len(lines) and lacks_newline(self.lines)
            result[-1] = self.lines[-1] if is_untouched else without_ending(result[-1])
        return self._encode(join_lines(result))

    def _encode(self, body: bytes) -> bytes:
        file = self._file
        if self._ends_in_cr:
            body = body.replace(LF, CR)
        if file.codec != "utf-8" and not self._is_text:
            raise InvalidPatch(
                f"{self.path!r} is {file.codec}, and its hunks are not UTF-8. Save the patch as "
                "UTF-8.",
                paths=[self.path],
            )
        data = file.with_body(body.removeprefix(BOM_UTF8) if self._shows_mark else body)
        drops_mark = self._shows_mark and not body.startswith(BOM_UTF8)
        return data.removeprefix(file.mark) if drops_mark else data

"""What a command printed: bounded, and readable in pages while it grows."""

import io
import threading

from txcommit.errors import InvalidEdit
from txcommit.models import LogPage

HEAD_CHARACTERS = 1 << 20
END_CHARACTERS = 1 << 18
TAIL_CHARACTERS = 2000
PAGE_CHARACTERS = 1 << 15


class Log:
    """Of a log that is too long, the start and the end are kept. Offsets never shift."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._text = io.StringIO(newline="")
        self._length = 0
        self._end = ""
        self._past_head = 0
        self._closed = False

    @property
    def length(self) -> int:
        return self._length

    @property
    def is_whole(self) -> bool:
        return self._length < HEAD_CHARACTERS

    def write(self, text: str) -> None:
        with self._mutex:
            if self._closed:
                return
            room = HEAD_CHARACTERS - self._length
            self._append(text[:room])
            if rest := text[room:]:
                self._end = (self._end + rest)[-END_CHARACTERS:]
                self._past_head += len(rest)

    def note(self, remark: str) -> None:
        self.write(f"[txcommit: {remark}]\n")

    def _append(self, text: str) -> None:
        self._text.seek(self._length)
        self._length += self._text.write(text)

    def close(self) -> None:
        with self._mutex:
            if left_out := self._past_head - len(self._end):
                self._append(f"\n[txcommit: {left_out} characters are left out here]\n")
            self._append(self._end)
            self._end, self._past_head, self._closed = "", 0, True

    def tail(self) -> str:
        with self._mutex:
            self._text.seek(max(0, self._length - TAIL_CHARACTERS))
            return (self._text.read() + self._end)[-TAIL_CHARACTERS:]

    def text(self) -> str:
        with self._mutex:
            return self._text.getvalue() + self._end

    def page(self, start: int, limit: int) -> LogPage:
        if type(start) is not int or type(limit) is not int or start < 0 or limit < 1:
            raise InvalidEdit("A page starts at 0 or later, and holds at least one character.")
        with self._mutex:
            start = self._text.seek(min(start, self._length))
            text = self._text.read(min(limit, self._length))
            end = start + len(text)
            return LogPage(text, None if self._closed and end == self._length else end)

"""A program that is run for its changes: what was asked for, and how it ended."""

import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from txcommit.errors import CommandFailed, InvalidEdit
from txcommit.models import Checkpoint
from txcommit.worktree.copy import Copy
from txcommit.worktree.inputs import Wanted
from txcommit.worktree.items import Inputs
from txcommit.worktree.log import Log
from txcommit.worktree.patterns import matcher
from txcommit.worktree.process import run_command
from txcommit.worktree.redirecting import prepare


def _as_words(given: object) -> list[str] | None:
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping):
        with suppress(TypeError, UnicodeError):
            words = [os.fsdecode(word) for word in given]
            return None if any(b"\0" in os.fsencode(word) for word in words) else words
    return None


def _as_variables(given: object) -> dict[str, str]:
    if isinstance(given, Mapping):
        names, values = _as_words([*given]), _as_words([*given.values()])
        if names is not None and values is not None and all(it and "=" not in it for it in names):
            return dict(zip(names, values, strict=True))
    raise InvalidEdit("env maps the names of variables to text.")


def wanted_by(include_ignored: object) -> Wanted:
    given = [include_ignored] if isinstance(include_ignored, str) else include_ignored
    if (patterns := _as_words(given)) is None:
        raise InvalidEdit("include_ignored takes a list of patterns.")
    try:
        return matcher(patterns) if patterns else None
    except (ValueError, re.error) as error:
        raise InvalidEdit(f"A pattern in include_ignored is not valid: {error}") from error


class Stopped(Exception):
    """Cancelled, or out of time."""


class Program:
    def __init__(
        self, command: object, ok: object, timeout: object, env: object, stop: Checkpoint
    ) -> None:
        """Whatever `stop` raises cancels it."""
        self.words = _as_words(command) or []
        if not self.words:
            raise InvalidEdit(
                "A command is a list of words with no NUL, such as ['ruff', 'format']."
            )
        codes = list(ok) if isinstance(ok, Iterable) else [ok]
        if not codes or any(type(code) is not int for code in codes):
            raise InvalidEdit(f"ok takes exit codes, such as (0, 1), not {ok!r}.")
        if not (
            timeout in (None, math.inf)
            or (isinstance(timeout, int | float) and 0 < timeout <= sys.float_info.max)
        ):
            raise InvalidEdit(f"timeout takes more than 0 seconds, not {timeout!r}.")
        self.env = _as_variables({} if env is None else env)
        self._ok = codes
        self._timeout = timeout if isinstance(timeout, int | float) else math.inf
        self._deadline = math.inf
        self._stop = stop
        self._listener_error: Exception | None = None
        self.log = Log()

    def checkpoint(self) -> None:
        try:
            if self._listener_error is not None:
                raise self._listener_error
            self._stop()
        except Exception as error:
            raise Stopped("was cancelled") from error
        if time.monotonic() > self._deadline:
            raise Stopped(f"timed out after {self._timeout:g} seconds")

    def run(
        self,
        inputs: Inputs,
        copy: Copy,
        on_output: Callable[[str], None] | None,
        stdin: int | None,
    ) -> int:
        def write(text: str) -> None:
            self.log.write(text)
            try:
                if text and on_output is not None and self._listener_error is None:
                    on_output(text)
            except Exception as error:  # The pipe must be read on, or the program would hang.
                self._listener_error = error

        if stdin is not None and (type(stdin) is not int or stdin < 0):
            raise InvalidEdit(f"stdin takes a file descriptor, not {type(stdin).__name__}.")
        command = prepare(self.words, self.env, inputs, copy, templates=False)
        self._deadline = time.monotonic() + self._timeout
        try:
            code = run_command(command._replace(stdin=stdin), write, self.checkpoint)
        except OSError as error:
            raise self.failure(f"could not be started: {str(error).rstrip('.')}") from error
        if code not in self._ok:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            raise self.failure(how, code)
        self._deadline = math.inf
        self.checkpoint()
        self.log.close()
        return code

    def failure(self, how: str, exit_code: int | None = None) -> CommandFailed:
        self.log.close()
        tail = self.log.tail()[-500:].strip()
        summary = f"{self.words[0]!r} {how}. Nothing was staged."
        return CommandFailed(
            summary + (f" Its output ends with {tail!r}." if tail else ""),
            details={"summary": summary, "exit_code": exit_code, "output": self.log.text()},
        )

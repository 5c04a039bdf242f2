"""The built-in checks: Python compiles, and JSON and TOML parse.

Each parser stops at its first error, which may be an old one with a new one behind it. So the
text is patched up at each error and parsed again. Old and new text get the same treatment, and an
error is known by its message and the text around it, wherever that has moved.
"""

import ast
import json
import re
import tomllib
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from importlib.util import decode_source
from itertools import islice
from typing import NamedTuple

import webencodings

from txcommit.checks.run import Checkpoint

MAX_ERRORS_A_FILE = 50
_CONTEXT_CHARACTERS = 40
_SOURCE_NAME = "<txcommit check>"
_POSITION = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")
_NUMBERS = re.compile(r"(?<=line )\d+|(?<=position )[\d-]+")
_PYTHON_HEADER = re.compile(r"(?!\s*match\b)[^#]*:\s*(?:#.*)?")
_JSON_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_JSON_WORD = re.compile(r"""'[^'\n]*'|[^\s,:\[\]{}"]+""")
_JSON_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*+"|(NaN|-?Infinity)')


class Problem(NamedTuple):
    message: str
    line: int = 1
    context: str = ""

    @property
    def identity(self) -> tuple[str, str]:
        return _NUMBERS.sub("", self.message), self.context


def _problem(message: str, lines: Sequence[str], line: int, column: int) -> Problem:
    text = lines[line - 1]
    if len(text.strip()) > 2 * _CONTEXT_CHARACTERS:
        text = text[max(0, column - _CONTEXT_CHARACTERS) : column + _CONTEXT_CHARACTERS]
    return Problem(message, line, text.strip())


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _python(data: bytes) -> Iterator[Problem]:
    # The host's own filters might print a warning about this source, or make an error of it.
    warnings.filterwarnings("ignore", module=_SOURCE_NAME)
    return _python_lines(decode_source(data).split("\n"), 0)


def _python_lines(lines: list[str], flags: int) -> Iterator[Problem]:
    patched: set[int] = set()
    while True:
        try:
            compile("\n".join(lines), _SOURCE_NAME, "exec", flags, dont_inherit=True)
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
            is_header = False
            if at not in patched:
                yield _problem(error.msg, lines, at + 1, error.offset or 0)
                is_header = _PYTHON_HEADER.fullmatch(lines[at]) is not None
            elif (at := _enclosing(lines, at)) < 0:
                return
            patched.add(at)
            body = _blank_block(lines, at)
            first = next((line for line in body if line.strip()[:1] not in ("", "#")), "")
            if is_header and _indent(first):
                # Parsed and not compiled: out of its place, `return` or `break` would be an error.
                yield from _python_lines([""] * at + ["if 1:", *body], ast.PyCF_ONLY_AST)
        else:
            return


def _enclosing(lines: list[str], at: int) -> int:
    depth = len(_indent(lines[at]))
    above = range(at - 1, -1, -1)
    return next((i for i in above if lines[i].strip() and len(_indent(lines[i])) < depth), -1)


def _blank_block(lines: list[str], at: int) -> list[str]:
    """Put a statement that an `else` may follow in place of this line and what hangs from it.

    Returns what hung from it.
    """
    indent, body = _indent(lines[at]), []
    lines[at] = indent + "if 1: pass"
    for below in range(at + 1, len(lines)):
        rest = lines[below].lstrip()
        if rest and rest[0] not in ")]}#" and len(_indent(lines[below])) <= len(indent):
            break
        body.append(lines[below])
        lines[below] = ""
    return body


def _text(data: bytes) -> str:
    text: str = webencodings.decode(data, "utf-8", "strict")[0]
    return text


def _json(data: bytes) -> Iterator[Problem]:
    text: str | None = _text(data)
    while text is not None:
        try:
            _parse_json(text)
        except json.JSONDecodeError as error:
            # What is cut off is known by its last text, or every such error would be the same.
            lines = text.rstrip().split("\n")
            if error.lineno > len(lines):
                yield _problem(error.msg, lines, len(lines), len(lines[-1]))
            else:
                yield _problem(error.msg, lines, error.lineno, error.colno)
            text = _patched_json(text, error)
        else:
            return


def _parse_json(text: str) -> None:
    def refuse(name: str) -> None:
        at = next(found.start() for found in _JSON_CONSTANT.finditer(text) if found[1])
        raise json.JSONDecodeError(f"{name} is not JSON", text, at)

    # As text, a number may have any length.
    json.loads(text, parse_int=str, parse_constant=refuse)


def _patched_json(text: str, error: json.JSONDecodeError) -> str | None:
    """Past a comment, a comma too many or too few, or a badly quoted word. Elsewhere it stops."""
    before, rest = text[: error.pos], text[error.pos :]
    if comment := _JSON_COMMENT.match(rest):
        return before + "\n" * comment[0].count("\n") + rest[comment.end() :]
    if rest.startswith(("]", "}")) and before.rstrip().endswith(","):
        return "".join(before.rsplit(",", 1)) + rest
    if rest.startswith(","):
        return before + rest[1:]
    if rest.startswith('"') and error.msg == "Expecting ',' delimiter":
        return f"{before},{rest}"
    wants_word = error.msg.startswith(("Expecting value", "Expecting property name"))
    if wants_word and (word := _JSON_WORD.match(rest)):
        return f'{before}""{rest[word.end() :]}'
    return None


def _toml(data: bytes) -> Iterator[Problem]:
    lines = _text(data).split("\n")
    while True:
        try:
            tomllib.loads("\n".join(lines))
        except tomllib.TOMLDecodeError as error:
            # Before Python 3.14 the position is in the message alone.
            message, found = _POSITION.sub("", str(error)), _POSITION.search(str(error))
            if found is None or found[1] is None:
                yield Problem(message, len(lines))
                return
            line = int(found[1])
            yield _problem(message, lines, line, int(found[2]))
            # Without its header, a table's keys would clash with those of the one before.
            is_header = lines[line - 1].startswith("[")
            patch = f"[txcommit-{line}]" if is_header else ""
            if lines[line - 1] == patch:
                return
            lines[line - 1] = patch
        else:
            return


_PARSERS: dict[str, Callable[[bytes], Iterator[Problem]]] = {
    "python": _python,
    "json": _json,
    "toml": _toml,
}


def _problems(language: str, data: bytes, checkpoint: Checkpoint) -> list[Problem]:
    found = []
    checkpoint()
    try:
        for problem in islice(_PARSERS[language](data), MAX_ERRORS_A_FILE):
            found.append(problem)
            checkpoint()
    except (SyntaxError, ValueError, LookupError) as error:  # It cannot be decoded, or has a NUL.
        found.append(Problem(str(error)))
    except (RecursionError, MemoryError):
        found.append(Problem("It is nested too deeply to parse"))
    return found


class Verdict(NamedTuple):
    introduced: list[tuple[str, Problem]]
    inherited: list[tuple[str, Problem]]


def compare(
    language: str,
    old_files: Sequence[bytes],
    new_files: Sequence[tuple[str, bytes]],
    checkpoint: Checkpoint,
) -> Verdict:
    """The new files' errors, sorted by whether the old files had them too."""
    verdict = Verdict([], [])
    found = [
        (path, each) for path, data in new_files for each in _problems(language, data, checkpoint)
    ]
    if not found:
        return verdict
    old: Counter[tuple[str, str]] = Counter()
    unparsed: set[str] = set()
    for data in old_files:
        problems = _problems(language, data, checkpoint)
        old.update(problem.identity for problem in problems)
        if len(problems) == MAX_ERRORS_A_FILE:
            # The errors further on were never seen, so any of those lines may hold one.
            rest = data.decode("utf-8", "replace").split("\n")[problems[-1].line :]
            unparsed.update(map(str.strip, rest))
    for path, problem in found:
        inherited = old[problem.identity] > 0 or problem.context in unparsed
        old[problem.identity] -= 1
        (verdict.inherited if inherited else verdict.introduced).append((path, problem))
    return verdict

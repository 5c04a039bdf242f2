"""The built-in checks: Python compiles, and JSON and TOML parse.

Each parser stops at its first error, which may be an old one with a new one behind it. So the
text is patched up at each error and parsed again. Old and new text get the same treatment, and an
error is known by its message and the text around it, wherever that has moved. A change that
lies past an error which cannot be patched up has not been checked, so it fails.
"""

import ast
import json
import re
import tomllib
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.util import decode_source
from typing import NamedTuple

import webencodings

from txcommit.models import Checkpoint

# Each error costs another parse of the file, so a large one is given up on sooner.
_MIN_ERRORS, _PARSE_BYTES = 50, 8 << 20
_CONTEXT_CHARACTERS = 40
_SOURCE_NAME = "<txcommit check>"
_POSITION = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")
_NUMBERS = re.compile(r"(?<=line )\d+|(?<=position )[\d-]+")
_PYTHON_HEADER = re.compile(r"(?!\s*match\b)[^#]*:\s*(?:#.*)?")
_JSON_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
# A string is matched only so that what it holds is passed over. So is a comma with no value before.
_COMMENTS = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|(//[^\r\n]*|/\*(?s:.*?)\*/)|/\*(?s:.*)')
_TRAILING_COMMAS = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[\[{]\s*+,|(,)(?=\s*+[\]}])')
# The files whose own programs read comments and trailing commas.
_JSONC_PATH = re.compile(
    r"(?:^|/)(?:\.(?:vscode|devcontainer|zed)/.*|[^/]*[tj]sconfig[^/]*|appsettings[^/]*"
    r"|\.?(?:api-extractor|babelrc|cspell|deno|devcontainer|devcontainer-feature|eslintrc|jshintrc"
    r"|language-configuration|launchsettings|markdownlint|nx|oxlintrc|pyrightconfig|rush|tsdoc"
    r"|tslint|turbo|typedoc))\.json$|\.(?:jsonc|code-workspace|code-snippets)$",
    re.IGNORECASE,
)
_JSON_WORD = re.compile(r"""'[^'\n]*'|[^\s,:\[\]{}"]+""")
_JSON_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*+"|(NaN|-?Infinity)')


class Problem(NamedTuple):
    message: str
    line: int = 1
    context: str = ""

    @property
    def identity(self) -> tuple[str, str]:
        return _NUMBERS.sub("", self.message), self.context


class _Stuck(Exception):
    """The text cannot be patched up at the last error, so what follows it goes unread."""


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
                raise _Stuck from None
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


def dialect(language: str, path: str, before: bytes) -> str:
    """JSON may have comments and trailing commas if its name says so, or it had some before."""
    if language != "json":
        return language
    if _JSONC_PATH.search(path):
        return "jsonc"
    text = _readable(before)
    with suppress(ValueError, RecursionError):  # Far quicker than a search for comments.
        _parse_json(text)
        return "json"
    return "json" if _as_plain_json(text) == text else "jsonc"


def _as_plain_json(text: str) -> str:
    def blank(found: re.Match[str]) -> str:
        return " " + "\n" * found[1].count("\n") if found[1] else found[0]

    return _TRAILING_COMMAS.sub(blank, _COMMENTS.sub(blank, text))


def _json(text: str) -> Iterator[Problem]:
    while True:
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


def _patched_json(text: str, error: json.JSONDecodeError) -> str:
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
    raise _Stuck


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
                raise _Stuck from None
            lines[line - 1] = patch
        else:
            return


_PARSERS: dict[str, Callable[[bytes], Iterator[Problem]]] = {
    "python": _python,
    "json": lambda data: _json(_text(data)),
    "jsonc": lambda data: _json(_as_plain_json(_text(data))),
    "toml": _toml,
}


class _Parse(NamedTuple):
    problems: list[Problem]
    unread: str = ""
    """The end of the text, from the first line that the parser did not reach."""


def _readable(data: bytes) -> str:
    text: str = webencodings.decode(data, "utf-8", "replace")[0]
    return text.replace("\0", " ").rstrip()


def _parse(language: str, data: bytes, checkpoint: Checkpoint, *, retry: bool = True) -> _Parse:
    found: list[Problem] = []
    checkpoint()
    try:
        for problem in _PARSERS[language](data):
            found.append(problem)
            checkpoint()
            if len(found) >= max(_MIN_ERRORS, _PARSE_BYTES // (len(data) + 1)):
                raise _Stuck
    except _Stuck:
        return _Parse(found, "\n".join(_readable(data).split("\n")[found[-1].line :]))
    except (SyntaxError, ValueError, LookupError) as error:  # It cannot be decoded, or has a NUL.
        text = _readable(data)
        rest = (
            _parse(language, text.encode(), checkpoint, retry=False) if retry else _Parse([], text)
        )
        return _Parse([Problem(str(error)), *rest.problems], rest.unread)
    except (RecursionError, MemoryError):
        return _Parse([Problem("It is nested too deeply to parse")], _readable(data))
    return _Parse(found)


class Verdict(NamedTuple):
    introduced: list[tuple[str, Problem]]
    inherited: list[tuple[str, Problem]]


def compare(
    old_files: Callable[[], Iterable[bytes]],
    new_files: Iterable[tuple[str, str, bytes]],
    checkpoint: Checkpoint,
) -> Verdict:
    """The errors of the new files, each a path, dialect and content, by whether they are old."""
    verdict = Verdict([], [])
    before: dict[str, tuple[Counter[tuple[str, str]], set[str]]] = {}
    for path, language, data in new_files:
        problems, unread = _parse(language, data, checkpoint)
        if not problems:
            continue
        if language not in before:
            parses = [_parse(language, each, checkpoint) for each in old_files()]
            before[language] = (
                Counter(problem.identity for parse in parses for problem in parse.problems),
                {line.strip() for parse in parses for line in parse.unread.split("\n")} - {""},
            )
        # Any line that the parser did not reach before may have held an error.
        old, unreached = before[language]
        for problem in problems:
            inherited = old[problem.identity] > 0 or problem.context in unreached
            old[problem.identity] -= 1
            (verdict.inherited if inherited else verdict.introduced).append((path, problem))
        if unread and inherited and not any(_readable(f).endswith(unread) for f in old_files()):
            message = "The parser cannot get past this error to the change below it. Mend it first"
            verdict.introduced.append((path, Problem(message, problems[-1].line)))
    return verdict

"""Checks as the operator gave them, made sure of before the first one runs."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from txcommit.errors import InvalidConfig
from txcommit.models import Check
from txcommit.worktree.patterns import compiled

BUILT_IN = {"python": ("*.py", "*.pyi", "*.pyw"), "json": ("*.json",), "toml": ("*.toml",)}


def configured(given: Iterable[Check | str]) -> tuple[Check, ...]:
    checks = tuple(_complete(Check(each) if isinstance(each, str) else each) for each in given)
    names = [check.name for check in checks]
    for name in names:
        if names.count(name) > 1:
            raise InvalidConfig(f"Two checks are named {name!r}. Give each its own name.")
    return checks


def _complete(check: Check) -> Check:
    if not isinstance(check, Check) or not isinstance(check.name, str) or not check.name:
        raise InvalidConfig("A check is a txcommit.Check with a name, or a built-in check's name.")
    if isinstance(check.command, str):
        raise _invalid(check, "needs its command as a list of words, such as ['pytest', '-q']")
    command = _words(check, "command", check.command)
    if not command and check.name not in BUILT_IN:
        raise _invalid(check, f"needs a command. The built-in checks are {list(BUILT_IN)!r}")
    if not command and (check.env or check.include_ignored):
        raise _invalid(check, "has no command, so env and include_ignored would do nothing")
    if type(check.timeout) not in (int, float) or not 0 < check.timeout < math.inf:
        raise _invalid(check, "needs a timeout of more than 0 seconds")
    if not isinstance(check.required, bool):
        raise _invalid(check, "needs true or false for required")
    if not isinstance(check.env, Mapping) or not all(
        name and "=" not in name for name in _words(check, "env", list(check.env))
    ):
        raise _invalid(check, "needs an env that maps the names of variables to text")
    return replace(
        check,
        command=command,
        patterns=_patterns(check, "patterns") or (("*",) if command else BUILT_IN[check.name]),
        env=dict(zip(check.env, _words(check, "env", list(check.env.values())), strict=True)),
        include_ignored=_patterns(check, "include_ignored"),
    )


def _words(check: Check, field: str, given: object) -> tuple[str, ...]:
    if isinstance(given, list | tuple):
        words = [each.__fspath__() if hasattr(each, "__fspath__") else each for each in given]
        if all(isinstance(word, str) and "\0" not in word for word in words):
            return tuple(words)
    raise _invalid(check, f"needs strings without a NUL for {field}")


def _patterns(check: Check, field: str) -> tuple[str, ...]:
    given = getattr(check, field)
    patterns = _words(check, field, [given] if isinstance(given, str) else given)
    try:
        spec = compiled(patterns)
    except (ValueError, re.error) as error:
        raise _invalid(check, f"has a pattern in {field} that is not valid: {error}") from error
    # Such a check would be skipped for ever, and look as if it guarded something.
    if patterns and not any(pattern.include for pattern in spec.patterns):
        raise _invalid(check, f"has {field} that match nothing. Put '*' before an exception")
    if any(re.search(r"\{.*,.*\}", pattern) for pattern in patterns):
        raise _invalid(check, f"has braces in {field}. Give each alternative its own pattern")
    return patterns


def _invalid(check: Check, predicate: str) -> InvalidConfig:
    return InvalidConfig(f"The check {check.name!r} {predicate}.")

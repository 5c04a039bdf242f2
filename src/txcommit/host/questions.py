"""Turns a call that looks at the tree into a question, which can be asked again or stored."""

from collections.abc import Callable
from functools import partial
from typing import Any

from txcommit.errors import InvalidEdit
from txcommit.host.context import Context
from txcommit.staging.paths import as_text
from txcommit.worktree.answers import Question
from txcommit.worktree.globbing import Glob, find_paths
from txcommit.worktree.layer import Layer
from txcommit.worktree.view import View


def question(context: Context, name: str, first: str, options: dict[str, Any]) -> Question:
    scanner, subject = context.scanner(), "."
    ask: Callable[[Layer], object]
    if name == "glob":
        ask = partial(find_paths, scanner, glob=Glob(scanner, first), **options)
    elif name == "grep":
        ask = _grep(context, first, **options)
    else:
        view, subject = View(scanner, context.rules, context.limits), as_text(first)
        calls: dict[str, Any] = {"exists": view.exists, "stat": view.stat, "list": view.list}
        ask = partial(calls[name], subject, **options)
    return Question(name, first, options, subject, ask)


def _grep(
    context: Context,
    pattern: str,
    *,
    glob: str | None,
    ignored: bool,
    limit: int | None,
    **matching: Any,
) -> Callable[[Layer], object]:
    from txcommit.worktree.grepping import Grep
    from txcommit.worktree.matching import Matcher

    if limit is not None and (type(limit) is not int or limit < 1):
        raise InvalidEdit(f"limit={limit!r} must be a positive number.")
    scanner, matcher = context.scanner(), Matcher(pattern, **matching)
    files, is_hidden = None if glob is None else Glob(scanner, glob), context.rules.is_hidden
    return Grep(scanner, context.limits, matcher, files, is_hidden, ignored=ignored, limit=limit)

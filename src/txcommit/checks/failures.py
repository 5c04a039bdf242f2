"""Tells whether a command fails less with a change than without it, by the failures that it names.

Test runners, linters and compilers print a line for each failure. Where those lines cannot be
told, or one of them is new, the answer is no.
"""

import re
from collections import Counter

_FAILURE = re.compile(r"\b(?:fail(?:ed|s|ure)?|error|not ok)\b|[✗✕✖×●]|^\S+:\d+(?::\d+)?: ", re.I)
# Such as "2 failed, 1 passed", which differs whenever anything does.
_TALLY = re.compile(
    r"\b\d+ (?:fail|error|problem|test)|\b(?:fail(?:ed|ures)?|errors)[ =:]+\d+(?:[,) ]|$)", re.I
)
# Addresses, line numbers and times, but not the digits in a test's name.
_VARYING = re.compile(r"\b0x[0-9a-f]+|(?<![\w\[])\d+(?:\.\d+)?(?:m?s)?\b(?!\])")


def _failures(output: str) -> Counter[str]:
    lines = (line for line in output.splitlines() if _FAILURE.search(line))
    return Counter(_VARYING.sub("0", it) for it in lines if not _TALLY.search(it))


def fails_less(output: str, before: str) -> bool:
    now, then = _failures(output), _failures(before)
    return bool(now) and now < then

"""Tells whether a command fails less with a change than without it, by the failures that it names.

Test runners, linters and compilers print a line for each failure. Where those lines cannot be
told, or one of them is new, the answer is no.
"""

import re
from collections import Counter

_FAILURE = re.compile(
    r"\b(?:fail(?:ed|s|ure)?|error|not ok)\b|[✗✕✖×●]|^\S+:\d+(?::\d+)?: "
    r"|^\[warn\] \S+$|^would reformat",
    re.I,
)
# Some tools name the file on a line of its own: above its failures, or below each.
_FILE_ABOVE = re.compile(r"\S.*\.[A-Za-z]\w*")
_FILE_BELOW = re.compile(r"\s*--> ")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Such as "2 failed, 1 passed", which differs whenever anything does.
_TALLY = re.compile(
    r"\b\d+ (?:fail|error|problem|test)|\b(?:fail(?:ed|ures)?|errors)[ =:]+\d+(?:[,) ]|$)", re.I
)
# Addresses, line numbers and times, but not the digits in a test's name.
_VARYING = re.compile(r"\b0x[0-9a-f]+|(?<![\w\[])\d+(?:\.\d+)?(?:m?s)?\b(?!\])")


def _failures(output: str) -> Counter[str]:
    found: Counter[str] = Counter()
    heading = previous = ""
    for line in _COLOUR.sub("", output).splitlines():
        if _FILE_BELOW.match(line):
            found[_VARYING.sub("0", previous + line.lstrip())] += 1
        elif _FAILURE.search(line) and not _TALLY.search(line):
            found[heading * line.startswith(" ") + _VARYING.sub("0", line)] += 1
        elif _FILE_ABOVE.fullmatch(line):
            heading = line
        previous = line
    return found


def fails_less(output: str, before: str) -> bool:
    now, then = _failures(output), _failures(before)
    return bool(now) and now < then

"""Tells whether a command fails less with a change than without it, by the failures that it names.

Test runners, linters and compilers print a line for each failure, and most end with a tally. Where
those lines cannot be told, or one of them is new, or the tally is missing, the answer is no.
"""

import re
from collections import Counter

_FAILURE = re.compile(
    r"(?i:\b(?:fail(?:ed|s|ure)?|error|not ok|traceback|panic(?:ked)?)\b)"
    r"|[a-z](?:Error|Exception)\b|[✗✕✖×●]"
    r"|^\S+:\d+(?::\d+)?: |^\[warn\] \S+$|^[Ww]ould reformat"
)
# Some tools name the file on a line of its own: above its failures, or below each.
_FILE_ABOVE = re.compile(r"\S.*\.[A-Za-z]\w*")
_FILE_BELOW = re.compile(r"\s*--> ")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Such as "2 failed, 1 passed in 0.1s", which differs whenever anything does.
_TALLY_WORD = re.compile(
    r"(?:x?fail|x?pass|error|warning|problem|test|suite|file|skip|deselect|ignor|expect)[a-z]*"
    r"|found|checked|source|total|result|measured|filtered|out|finished|in|of|and|m?s",
    re.I,
)
# Addresses, line numbers and times, but not the digits in a test's name.
_VARYING = re.compile(r"\b0x[0-9a-f]+|(?<![\w\[])\d+(?:\.\d+)?(?:m?s)?\b(?!\])")


def _is_tally(line: str) -> bool:
    words = re.findall(r"[^\W\d][\w/.-]*+", line.rstrip(". ").replace(". ", " "))
    has_count = re.search(r"(?i)\d (?:fail|error|problem)|(?:fail|error)[a-z]*[ =:]+\d", line)
    is_about_one = re.match(r"\s*\d+:\d+ ", line)
    return bool(has_count) and not is_about_one and all(map(_TALLY_WORD.fullmatch, words))


def _failures(output: str) -> tuple[Counter[str], int]:
    """And the number of its tallies."""
    found: Counter[str] = Counter()
    heading, previous, tallies = "", "", 0
    for line in _COLOUR.sub("", output).splitlines():
        if _is_tally(line):
            tallies += 1
        elif _FILE_BELOW.match(line):
            found[_VARYING.sub("0", previous + line.lstrip())] += 1
        elif _FAILURE.search(line):
            found[heading * line.startswith(" ") + _VARYING.sub("0", line)] += 1
        elif _FILE_ABOVE.fullmatch(line):
            heading = line
        previous = line
    return found, tallies


def fails_less(output: str, before: str) -> bool:
    (now, tallies), (then, tallies_before) = _failures(output), _failures(before)
    is_part_of_them = not now - then and bool(then - now)
    return bool(now) and is_part_of_them and tallies >= tallies_before

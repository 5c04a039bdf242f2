"""What tools write after `---` and `+++`: a name, then perhaps a date or a remark."""

import re
from typing import NamedTuple

from txcommit.edits.gitformat import QUOTED_NAME

_TIME = rb"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
_ZONE = rb"(?: ?(?:[A-Z]{1,5}|(?:GMT|UTC)?[+-]\d\d(?::?\d\d)?))?"
_WEEKDAY = rb"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?"
_MONTH = rb"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATES = (
    rb"\d{4}[-/]\d\d[-/]\d\d[ T]" + _TIME,  # GNU diff and RCS
    _WEEKDAY + _MONTH + rb"  ?\d\d? " + _TIME + _ZONE + rb" \d{4}",  # BSD diff and Mercurial
    _WEEKDAY + rb"\d\d? " + _MONTH + rb" \d{4} " + _TIME,  # CVS
)
_DATE = re.compile(rb"(?:%s)%s" % (b"|".join(_DATES), _ZONE))
_STATUS = (
    rb"(?:new|deleted|removed|added|created|modified|updated|original|empty)(?: file)?"
    rb"|working copy|(?:revision|date) \w+"
)
# Subversion's word, in each language that it is translated to.
_NONEXISTENT = "nonexistent|nicht existent|finns ej|不存在的".encode()
_KNOWN_REMARK = re.compile(
    rb" (?:%s|[(\[](?i:%s|%s)[)\]])\Z" % (_DATE.pattern, _STATUS, _NONEXISTENT)
)
# Words in brackets, a comment or an arrow. A number in brackets is how copies are named.
_POSSIBLE_REMARK = re.compile(
    rb" (?:\((?!\d+\))[^()/]+\)\Z|\[[^][/]+\]\Z|(?:#|//|<-+|-+>|<!--) )"
    rb"|(?<=\w)\.[A-Za-z]\w{0,7}\b(?P<after_extension>:? (?:--?|\xe2\x80[\x93\x94]) [^./]*\Z)"
)
_NULL_DEVICE = re.compile(rb'"?(?:(?:[a-z.]?/+)?dev/null|NUL|nul)"?')
_SAYS_ABSENT = re.compile(rb"\((?:%s)\)" % _NONEXISTENT)
_MAY_SAY_ABSENT = re.compile(rb"\((?:revision 0|(?:deleted|removed)(?: file)?)\)", re.IGNORECASE)
_NEAR_EPOCH = re.compile(
    rb"(?:(?P<after>1970[-/]01[-/]01|Jan +0?1(?= .* 1970)|\b0?1 Jan 1970)"
    rb"|1969[-/]12[-/]31|Dec 31(?= .* 1969)|31 Dec 1969)"
    rb"[ T](?P<hours>\d\d?):(?P<minutes>\d\d)(?::[03]0(?:[.,]0+)?)?(?![\d:.,])"
)
_OFFSET = re.compile(rb"([+-])(\d\d):?(\d\d)?|\b(?:UTC|GMT)\b(?![+-])|Z$")
_MINUTES_A_DAY = 24 * 60


class Label(NamedTuple):
    name: bytes
    remark: bytes = b""
    # The name's end is marked, by a tab, a closing quote or a remark that was recognised.
    is_delimited: bool = True

    @property
    def is_dated(self) -> bool:
        return bool(_DATE.match(self.remark))

    @property
    def is_null_device(self) -> bool:
        return bool(_NULL_DEVICE.fullmatch(self.name))

    def says_absent(self, has_lines: bool) -> bool:
        """Whether the remark means "no file". Real files carry some of these marks too."""
        if _SAYS_ABSENT.search(self.remark):
            return True
        return not has_lines and bool(_MAY_SAY_ABSENT.search(self.remark) or _is_epoch(self.remark))


def split_label(text: bytes) -> Label:
    name, tab, remark = text.partition(b"\t")
    if quoted := re.match(rb"(%s) +(.*)" % QUOTED_NAME, name):
        return Label(quoted[1], quoted[2])
    if tab:
        # A tab ends a name that has spaces, even at its end.
        return Label(name, remark.strip())
    name = name.strip()
    if name.startswith(b"/dev/null "):
        return Label(b"/dev/null")
    if known := _KNOWN_REMARK.search(name):
        return Label(name[: known.start()].rstrip(), known[0].strip())
    return Label(name, is_delimited=False)


def without_remark(name: bytes) -> bytes:
    """The name up to anything that may be a remark, although it may be part of the name too."""
    name = name.partition(b"\t")[0]
    found = _KNOWN_REMARK.search(name) or _POSSIBLE_REMARK.search(name)
    return name[: found.start(found.lastgroup or 0)].rstrip() if found else name


def _is_epoch(remark: bytes) -> bool:
    """`diff -N` dates a missing file to the start of 1970 in UTC, and prints that in local time."""
    found = _NEAR_EPOCH.search(remark)
    if not found:
        return False
    minutes = int(found["hours"]) * 60 + int(found["minutes"])
    minutes -= 0 if found["after"] else _MINUTES_A_DAY
    zone = _OFFSET.search(remark, found.end())
    if not zone:
        return minutes % 5 == 0 and abs(minutes) <= 14 * 60
    offset = int(zone[2] or 0) * 60 + int(zone[3] or 0)
    # Liberia was 44 minutes and 30 seconds behind, which is printed as -0044.
    return minutes - (-offset if zone[1] == b"-" else offset) in ((-1, 0) if offset == 44 else (0,))

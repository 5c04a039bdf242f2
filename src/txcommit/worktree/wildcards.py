"""Git's wildcards, as gitignore(5) describes them, turned into regular expressions.

pathspec is not used here. Its patterns also match all below a path, where a walk needs git's answer
for the path alone. The atomic groups keep the time linear, whatever the pattern.
"""

import re

STAR = "[^/]*"
Segment = list[str]
"""The pieces of one name. Each is `STAR`, or matches one character."""

_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_MEMBER = r"\[:([^\]]*):\]|(\\.|[^\\])(?:-(\\.|[^\\\]]))?"
_PIECE = re.compile(rf"\[([!^]?+)((?>{_MEMBER})(?:(?!\])(?:{_MEMBER}))*+)\]|\\?.", re.DOTALL)


def parse(pattern: str) -> list[Segment]:
    """Raises ValueError for a pattern with which git matches nothing."""
    segments: list[Segment] = [[]]
    for piece in _PIECE.finditer(pattern):
        text = piece[0]
        if piece[2] is not None:
            segments[-1].append(_bracket(piece[2], negated=bool(piece[1])))
        elif text in ("[", "\\"):
            raise ValueError(f"its {text!r} is not closed")
        elif text[-1] == "/":
            segments.append([])
        else:
            segments[-1].append({"*": STAR, "?": "[^/]"}.get(text) or re.escape(text[-1]))
    return segments


def _bracket(members: str, *, negated: bool) -> str:
    parts = []
    for member in re.finditer(_MEMBER, members, re.DOTALL):
        name, low, high = member.groups()
        if name is not None and name not in _CLASSES:
            raise ValueError(f"there is no class [:{name}:]")
        parts.append(re.escape(low[-1]) if name is None else _CLASSES[name])
        if high and low[-1] < high[-1]:
            parts.append("-" + re.escape(high[-1]))
    return f"(?!/)[{'^' * negated}{''.join(parts)}]"


def is_any_depth(segment: Segment) -> bool:
    return len(segment) > 1 and set(segment) == {STAR}


def between_stars(segment: Segment) -> list[str]:
    runs = [""]
    for piece in segment:
        if piece == STAR:
            runs.append("")
        else:
            runs[-1] += piece
    return runs


def name_regex(segment: Segment) -> str:
    runs = between_stars(segment)
    if len(runs) == 1:
        return runs[0]
    middle = "".join(f"(?>{STAR}?{run})" for run in runs[1:-1] if run)
    return runs[0] + middle + STAR + runs[-1]


def folders_regex(segments: list[Segment]) -> str:
    """Matches a folder's path with a slash after each name."""
    runs = [""]
    for segment in segments:
        if is_any_depth(segment):
            runs.append("")
        else:
            runs[-1] += name_regex(segment) + "/"
    if len(runs) == 1:
        return runs[0]
    middle = "".join(f"(?>(?:[^/]+/)*?{run})" for run in runs[1:-1] if run)
    return runs[0] + middle + "(?:[^/]+/)*" + runs[-1]


def split_name(segments: list[Segment]) -> tuple[list[Segment], Segment]:
    """The folders and the name. A final `**` stands for all that lies below."""
    return (segments, [STAR]) if is_any_depth(segments[-1]) else (segments[:-1], segments[-1])

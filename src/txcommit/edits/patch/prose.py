"""Telling harmless text around a patch from text that stands for a change.

Tools report a change that they cannot write as hunks in a line of words. To skip that line would
commit half of what the sender meant, so it is refused.
"""

import re
from collections.abc import Iterable

from txcommit.edits.patch.reader import BEGIN_PATCH, Reader, as_path

_NO_BYTES = "the patch does not hold this file's bytes. Make it with `git diff --binary`."
_OTHER_FORMAT = "this is an edit in another format, and would be left out. Use one format for all."
NO_HUNK = (
    "this names a change that has no hunk, such as an empty or a binary file. Make the patch with "
    "`git diff --binary`, or remove this line to go without."
)
_ADVICE = {
    rb"(?:Binary files|Files) .*differ\s*$|Binary file .{1,4096} has changed": _NO_BYTES,
    rb"Only in .{1,4096}: \S": (
        "the patch does not create or delete this file. Make it with `diff -ruN`, or remove this "
        "line to go without."
    ),
    rb"Submodule \S.{0,4096} (?:[0-9a-f]{4,64}\.\.|contains (?:modified|untracked) content)": (
        "this is a submodule, which a patch cannot change. Leave it out."
    ),
    rb"diff --(?:cc|combined) |\* Unmerged path ": (
        "the diff of a merge cannot be applied. Make a diff against one parent."
    ),
    rb"\*{15}(?:\s*$| \w)|\d+(?:,\d+)?(?:[acd]\d+(?:,\d+)?|[acd])\s*$": (
        "this kind of diff is not supported. Make a unified one with `diff -u`."
    ),
    rb"File .{1,4096} is a [a-z ]{1,30} while file |Symbolic links .* differ\s*$|=== renamed ": (
        "diff could not express this change. Make the patch with `git diff`."
    ),
    rb"Property changes on: |_{67}\s*$": (
        "a patch cannot change Subversion's properties. Make it with --ignore-properties."
    ),
    rb"%s|\*\*\* (?:(?:Add|Update|Delete) File|Move to):" % BEGIN_PATCH: (
        "this belongs in a patch of its own that starts with '*** Begin Patch'."
    ),
    rb"(?:rename|copy) to \S+\s*$|new mode \d{6}|new file mode (?!100644)\d|GIT binary patch": (
        "this is outside a git header. Put a 'diff --git a/NAME b/NAME' line directly before it."
    ),
    rb"@@(?: |$)": (
        "this hunk has no file. Put '--- a/NAME' and '+++ b/NAME' lines directly before it."
    ),
    rb"\x1b\[[0-9;]*m(?:diff |--- )": "the patch has colour codes. Make it with --color=never.",
    rb"\s*(?:[<-]{3,9} ?(?:SEARCH|ORIGINAL)|>{3,9} ?(?:REPLACE|UPDATED))\s*$": _OTHER_FORMAT,
    rb'.*"(?:op": ?"(?:write|replace|insert|move|copy|delete|mkdir|chmod|symlink|apply_\w+)"'
    rb'|(?:newText|documentChanges|old_str|old_string)":)': _OTHER_FORMAT,
    rb"[ \t]+(?:diff --git |\+\+\+ \S+(?:\t.*)?\s*$|\*\*\* Begin Patch)": (
        "this patch is indented, unlike the rest, and would be left out. Indent all of it alike."
    ),
}
_CHANGE = re.compile(b"|".join(b"(%s)" % pattern for pattern in _ADVICE))
# Lines that announce a file, so that its header must follow. An `Index:` may precede the others.
HEADING = re.compile(
    rb"(?P<outer>Index: \S|=== (?:added|removed|modified) (?:file|symlink) |==== //)"
    rb"|(?P<command>diff -r [0-9a-f]{12}"
    rb'|diff (?:-\S+ ){1,20}"?[^ /]*/(?P<tail>[^"\n]{1,4096})"? "?[^ /]*/(?P=tail)"?\s*$)'
    rb"|(?:new|deleted) file mode \d"
)
_HARMLESS = re.compile(rb"diff |Index: |Common subdirectories: |Files .* are identical\s*$|#")


def check_prose(reader: Reader) -> None:
    """Refuse the current line, which is outside any file's patch, if it stands for a change."""
    if found := _CHANGE.match(reader.line):
        raise reader.invalid(list(_ADVICE.values())[(found.lastindex or 0) - 1])


def check_notices(reader: Reader, lines: Iterable[int], folders: set[str], names: set[str]) -> None:
    """Refuse what diff said about the `folders` that it compared, in whatever language.

    Each of its notices names a path in both folders, or a folder and then an entry that only it
    has. `names` are the files that do have hunks, of which the sender's own words may speak.
    """
    path = rf"(?<![\w/.-])(?:{'|'.join(re.escape(folder.rstrip('/')) for folder in folders)})"
    in_folder = re.compile(rf"{path}/\S*", re.ASCII)
    # Turkish, Irish, Japanese and Chinese put a word before the colon, and Hebrew has no colon.
    only_in = re.compile(
        rf"({path}(?:/[^:]{{0,500}}?)?)"
        r"(?:(?:'da| amh\S+| ?[^\0-\x7f]{1,10})?(?:: |\uff1a)\S|-\u05d1)",
        re.ASCII,
    )
    for at in lines:
        if _HARMLESS.match(reader.get(at)):
            continue
        line = as_path(reader.get(at)[:2000])
        paths = {found.rstrip(".,:'`") for found in in_folder.findall(line)} - names
        lone = only_in.search(line)
        if len(paths) > 1 or (lone and lone[1] not in names):
            raise reader.invalid(NO_HUNK, at)

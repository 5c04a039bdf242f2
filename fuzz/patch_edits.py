"""LSP edits, `replace` and text writes either work or get a typed error.

An input is a file, the text to replace, its replacement and a workspace edit, with `|` between.
"""

import codecs
from contextlib import suppress

from patch_support import (
    ENCODINGS,
    FILES,
    MemoryTree,
    apply_workspace_edit,
    as_json,
    decode,
    encode,
    replace,
    run,
)

from txcommit.errors import EncodingError, TxCommitError

MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def test_one_input(data):
    content, *rest = (data + b"|||").split(b"|")
    old, new, edit = (part.decode("utf-8", "surrogateescape") for part in rest[:3])
    encoding = ENCODINGS[len(data) % 4]
    with suppress(EncodingError):
        text = decode(content, encoding)
        written = encode(text, content, encoding=encoding, path="f")
        # A named encoding converts a file with another's mark, and "utf-16" adds its own.
        if encoding is None or (encoding != "utf-16" and not content.startswith(MARKS)):
            assert written == content
        elif encoding == "utf-16":
            assert decode(written, encoding).lstrip("\ufeff") == text.lstrip("\ufeff")
        encode(new + text + old, content, encoding=encoding, path="f")
    with suppress(TxCommitError):
        replace(content, old, new, count=(1, 2, "all")[len(data) % 3], encoding=encoding, path="f")
    with suppress(TxCommitError):
        apply_workspace_edit(
            MemoryTree({**FILES, "f": content}),
            as_json(edit),
            position_encoding=("utf-8", "utf-16", "utf-32")[len(data) % 3],
            versions={"f": 1},
            encoding=encoding,
        )


if __name__ == "__main__":
    run(test_one_input)

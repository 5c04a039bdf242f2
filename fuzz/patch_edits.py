"""LSP edits, `replace` and text writes either work or get a typed error.

An input is a file, the text to replace, its replacement and a workspace edit, with `|` between.
"""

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


def test_one_input(data):
    content, *rest = (data + b"|||").split(b"|")
    old, new, edit = (part.decode("utf-8", "surrogateescape") for part in rest[:3])
    encoding = ENCODINGS[len(data) % 4]
    with suppress(EncodingError):
        text = decode(content, encoding)
        assert encode(text, content, encoding=encoding, path="f") == content or not content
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

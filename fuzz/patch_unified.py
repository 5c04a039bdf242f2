"""Unified and git diffs, text and binary, either apply or get a typed error."""

from patch_support import ENCODINGS, run, try_patch


def test_one_input(data):
    try_patch(data)
    try_patch(
        data,
        reverse=len(data) % 2 == 0,
        strip=(None, 1, 0)[len(data) % 3],
        encoding=ENCODINGS[len(data) // 6 % 4],
    )


if __name__ == "__main__":
    run(test_one_input)

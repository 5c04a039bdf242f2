"""An envelope either applies or gets a typed error, and never applies without its end marker."""

from patch_support import ENCODINGS, run, try_patch


def test_one_input(data):
    opened = b"*** Begin Patch\n" + data
    try_patch(opened + b"\n*** End Patch\n", encoding=ENCODINGS[len(data) % 4])
    if b"*** End Patch" not in data:
        assert try_patch(opened) is None


if __name__ == "__main__":
    run(test_one_input)

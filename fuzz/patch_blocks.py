"""SEARCH/REPLACE blocks either apply or get a typed error, and never apply without their end."""

from patch_support import ENCODINGS, run, try_patch


def test_one_input(data):
    name, _, rest = data.partition(b"\n")
    opened = name + b"\n<<<<<<< SEARCH\n" + rest
    try_patch(opened + b"\n>>>>>>> REPLACE\n", encoding=ENCODINGS[len(data) % 4])
    if b"REPLACE" not in data and name.isalnum():
        assert try_patch(opened) is None


if __name__ == "__main__":
    run(test_one_input)

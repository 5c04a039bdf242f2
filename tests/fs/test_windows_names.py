import pytest

from txcommit.fs.windows.names import check_name, is_one_name, portable, split_top


@pytest.mark.parametrize(
    "name",
    [
        "a.",
        "a ",
        "NUL",
        "nul.tar.gz",
        "con .txt",
        "LPT¹",
        "CONIN$",
        "a:b",
        "a\\b",
        "\x1f",
        "😀" * 128,
    ],
)
def test_a_name_that_windows_would_change_or_refuse_has_a_reason(name):
    assert check_name(name)


@pytest.mark.parametrize("name", [".a", " a", "null", "com10", "a.nul", "a~1", "語" * 255])
def test_names_that_only_resemble_them_have_none(name):
    assert check_name(name) is None


@pytest.mark.parametrize("name", ["", ".", "..", "a\\b", "a/b", "a:stream", "*"])
def test_nothing_but_one_name_reaches_the_kernel(name):
    assert not is_one_name(name)


@pytest.mark.parametrize(
    ("given", "path", "parts"),
    [
        ("c:\\Dir\\f", "C:/Dir/f", ("\\??\\C:\\", ["Dir", "f"])),
        ("\\\\?\\c:", "C:/", ("\\??\\C:\\", [])),
        ("\\\\?\\UNC\\host\\share\\d", "//host/share/d", ("\\??\\UNC\\host\\share\\", ["d"])),
        ("\\\\host\\share", "//host/share", ("\\??\\UNC\\host\\share\\", [])),
        ("\\\\.\\NUL", "//./NUL", None),
        ("\\\\host", "//host", None),
        ("c:f", "C:f", None),
    ],
)
def test_a_path_has_one_form_above_the_seam_and_one_below(given, path, parts):
    assert (portable(given), split_top(path)) == (path, parts)

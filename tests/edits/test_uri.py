import pytest

from txcommit.edits.uri import uri_to_path
from txcommit.errors import InvalidPath


@pytest.mark.parametrize(
    ("uri", "posix", "windows"),
    [
        ("file:///c%3A/a%20b/%C3%A9", "/c:/a b/é", "C:\\a b\\é"),
        ("FILE://localhost/C:/x", "/C:/x", "C:\\x"),
        ("file:/C:/c#/a+b?", "/C:/c#/a+b?", "C:\\c#\\a+b?"),
        ("file://c:/x", None, "C:\\x"),
        ("file://server/share/x", None, "\\\\server\\share\\x"),
        ("file:///home/%FF%2541", "/home/\udcff%41", None),
        ("untitled:Untitled-1", None, None),
        ("file:relative", None, None),
        ("/home/x", None, None),
    ],
)
def test_a_file_uri_names_an_absolute_path(uri, posix, windows):
    for is_windows, expected in (False, posix), (True, windows):
        if expected:
            assert uri_to_path(uri, windows=is_windows) == expected
        else:
            with pytest.raises(InvalidPath):
                uri_to_path(uri, windows=is_windows)

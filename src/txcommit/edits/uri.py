"""File URIs as paths."""

import re
from urllib.parse import unquote

from txcommit.errors import InvalidPath

# A `?` or `#` is kept as part of the name: a file has no query, and not every server escapes them.
_FILE_URI = re.compile(r"file:(?://([^/]*))?(/.*)", re.IGNORECASE | re.DOTALL)
_DRIVE = re.compile(r"/([A-Za-z])[:|](?=/|$)")


def uri_to_path(uri: str, *, windows: bool) -> str:
    """The absolute path that a file URI names on Windows, or on other systems."""
    match = _FILE_URI.fullmatch(uri)
    if not match:
        raise InvalidPath(f"{uri!r} is not a file URI. Use file:///ABSOLUTE/PATH.", paths=[uri])
    host, path = (unquote(part or "", errors="surrogateescape") for part in match.groups())
    if windows and _DRIVE.fullmatch(f"/{host}"):
        host, path = "", f"/{host}{path}"
    is_local = host.lower() in ("", "localhost")
    if not windows:
        if is_local:
            return path
        raise InvalidPath(
            f"{uri!r} names a file on the host {host!r}. Use file:///ABSOLUTE/PATH.", paths=[uri]
        )
    if not is_local:
        path = f"//{host}{path}"
    elif drive := _DRIVE.match(path):
        path = f"{drive[1].upper()}:{path[drive.end() :] or '/'}"
    elif not path.startswith("//"):
        raise InvalidPath(f"{uri!r} names no drive. Use file:///C:/PATH.", paths=[uri])
    return path.replace("/", "\\")

"""What Windows makes of names and paths. Text only, so it is tested on every system."""

import re

NAME_MAX_UNITS = 255

_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]')
_DEVICE = re.compile(
    r"(?:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[1-9¹²³]) *(?:\.|\Z)", re.IGNORECASE
)
_PREFIXED_SHARE = re.compile(r"\A//[?.]/UNC/", re.IGNORECASE)
_PREFIXED_DRIVE = re.compile(r"\A//[?.]/([A-Za-z]:)(?:/|\Z)")
_TOP = re.compile(r"[A-Za-z]:(?=/)|//(?![.?]/)[^/]+/[^/]+")


def is_one_name(name: str) -> bool:
    """Whether the kernel takes it for one entry, and not for a path or a stream."""
    return name not in ("", ".", "..") and not _FORBIDDEN.search(name)


def check_name(name: str) -> str | None:
    if found := _FORBIDDEN.search(name):
        meaning = ", which names a stream" if found[0] == ":" else ""
        return f"Windows forbids {found[0]!r}{meaning}"
    if name.endswith((".", " ")):
        return "Windows drops a final dot or space"
    if _DEVICE.match(name):
        return "Windows reserves it for a device"
    if len(name.encode("utf-16-le", "surrogatepass")) > 2 * NAME_MAX_UNITS:
        return f"it is longer than {NAME_MAX_UNITS} characters"
    return None


def portable(path: str) -> str:
    """As paths are above the seam: `C:/dir` or `//server/share/dir`."""
    path = _PREFIXED_SHARE.sub("//", path.replace("\\", "/"))
    # Not a template, for which `re` imports a module: that fails while the interpreter exits.
    path = _PREFIXED_DRIVE.sub(lambda found: found[1] + "/", path)
    return path[0].upper() + path[1:] if path[1:2] == ":" else path


def split_top(path: str) -> tuple[str, list[str]] | None:
    """The kernel's name for a path's drive or share, and the names below. None for a device."""
    top = _TOP.match(path)
    if top is None:
        return None
    volume = "UNC" + top[0][1:].replace("/", "\\") if path.startswith("//") else top[0]
    return f"\\??\\{volume}\\", [name for name in path[top.end() :].split("/") if name]

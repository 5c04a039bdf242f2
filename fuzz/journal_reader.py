"""A journal of any bytes, or of any frames with right checksums, is followed or refused.

Recovery, status, `outcome` and `resolve` then stay inside the authority and raise typed errors.
"""

from state_support import (
    DAMAGED,
    ROOT,
    Feed,
    check_keep_releases,
    crashes,
    files_in,
    journal_of,
    mutate,
    off_limits,
    run,
    start_host,
    typed_errors_only,
)

from txcommit.journal import frames
from txcommit.testing import OtherProgram


def reframed(image, feed):
    salt = frames.decode_preamble(image)
    found = [[frame.kind, frame.payload] for frame in frames.scan(image, salt)]
    for _ in range(8):
        if not feed or not found:
            break
        how, at = feed.below(8), -1 - feed.below(len(found))
        if how == 5:
            found[at][0] = feed.below(9)
        elif how == 6:
            del found[at]
        elif how == 7:
            found.append([feed.below(9), found[at][1]])
        else:
            found[at][1] = mutate(found[at][1], feed)
    result = frames.encode_preamble(salt)
    for kind, payload in found:
        result += frames.encode(kind, payload, salt, len(result))
    return result.ljust(len(image), b"\0")


def spliced(image, feed):
    at, keep_tail, data = feed.below(8192), feed.below(2), feed.rest()
    return image[:at] + data + (image[at + len(data) :] if keep_tail else b"")


def test_one_input(data):
    feed = Feed(data)
    fs, how = feed.choice(crashes()).after_kill(), feed.choice(["keep", "restore", "finish"])
    other, journal = OtherProgram(fs), journal_of(fs)
    image = (spliced if feed.below(8) == 7 else reframed)(other.read(journal), feed)
    other.write(journal, image)
    files, protected = files_in(fs), off_limits(fs)
    with start_host(fs) as host:
        entries = host.server_status(detail="full").recovery
        if any(entry.state in DAMAGED and entry.id.startswith("journal-") for entry in entries):
            assert (other.read(journal), files_in(fs)) == (image, files), "P8"
        for key in ("first", "second"):
            with typed_errors_only():
                host.open(ROOT).outcome(key)
        for entry in entries:
            with typed_errors_only():
                host.resolve(entry.id, how)
        check_keep_releases(host)
    assert off_limits(fs) == protected, "P6"


if __name__ == "__main__":
    run(test_one_input)

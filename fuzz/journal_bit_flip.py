"""One flipped bit in a journal either changes nothing, or is reported as damage."""

from functools import cache

from state_support import DAMAGED, ROOT, Feed, crashes, files_in, journal_of, run, start_host

from txcommit.testing import OtherProgram


def recover(fs):
    with start_host(fs) as host:
        states = {entry.state for entry in host.server_status().recovery}
        outcomes = [host.open(ROOT).outcome(key) for key in ("first", "second")]
    return states, files_in(fs), outcomes


@cache
def machines():
    """A power cut also takes the trailers, which would otherwise betray a damaged last frame."""
    return [*crashes(), *(each.after_power_cut() for each in crashes())]


@cache
def undamaged(crashed):
    return recover(crashed.after_kill())


def test_one_input(data):
    feed = Feed(data)
    crashed = feed.choice(machines())
    fs = crashed.after_kill()
    other, journal = OtherProgram(fs), journal_of(fs)
    image = bytearray(other.read(journal))
    # Most of the file is unused, and would otherwise take most of the flips.
    span = len(image) if feed.below(4) == 3 else len(image.rstrip(b"\0"))
    image[feed.below(span)] ^= 1 << feed.below(8)
    other.write(journal, bytes(image))
    states, files, outcomes = recover(fs)
    if states & DAMAGED:
        assert (other.read(journal), files) == (image, files_in(crashed)), "P8"
        assert {outcome.state for outcome in outcomes} == {"unknown"}, "P7"
    else:
        assert (states, files, outcomes) == undamaged(crashed)


if __name__ == "__main__":
    run(test_one_input)

import pytest

from txcommit import RecoveryCorrupt
from txcommit.journal import frames
from txcommit.journal.frames import BLOCK_BYTES, Kind

SALT = b"12345678"
PAYLOADS = [b"first", bytes(range(256)) * 6]


def image_of(payloads):
    image = frames.encode_preamble(SALT)
    for payload in payloads:
        image += frames.encode(Kind.INTENT, payload, SALT, len(image))
    return image


def read(image):
    return [frame.payload for frame in frames.scan(image, frames.decode_preamble(image))]


def with_block(image, number, block):
    return image[: number * BLOCK_BYTES] + block + image[(number + 1) * BLOCK_BYTES :]


@pytest.mark.parametrize("filler", [b"\0", b"\xa5"])
@pytest.mark.parametrize("number", range(2, 6))
def test_a_block_that_never_reached_the_disk_is_a_torn_tail(number, filler):
    image = image_of(PAYLOADS)
    assert read(image) == PAYLOADS
    assert read(with_block(image, number, filler * BLOCK_BYTES)) == PAYLOADS[:1]
    assert read(image[: number * BLOCK_BYTES + 100]) == PAYLOADS[:1]


def test_a_block_left_from_an_earlier_torn_frame_does_not_pass_as_new():
    stale = image_of([PAYLOADS[0], b"x" * 1536])[3 * BLOCK_BYTES : 4 * BLOCK_BYTES]
    assert read(with_block(image_of(PAYLOADS), 3, stale)) == PAYLOADS[:1]


def test_a_missing_block_before_a_later_frame_is_damage():
    with pytest.raises(RecoveryCorrupt):
        read(with_block(image_of(PAYLOADS), 1, bytes(BLOCK_BYTES)))


def test_a_flipped_bit_is_damage_even_in_the_last_frame():
    image = image_of(PAYLOADS)
    for at in range(BLOCK_BYTES, len(image)):
        with pytest.raises(RecoveryCorrupt):
            read(image[:at] + bytes([image[at] ^ 1 << at % 8]) + image[at + 1 :])

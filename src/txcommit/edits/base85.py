"""Git's base 85, which writes each four bytes as five digits.

`base64.b85encode` and `b85decode` loop in Python. With them, a patch that adds a 5 MiB image takes
seven times as long to stage, and the patch from Django 4.2 to 5.2 takes 1.7 times as long. Here
the words sit side by side in one large integer, so each step works on all of them.
"""

import string
from collections.abc import Iterator

ALPHABET = (
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
).encode()
_TO_DIGITS = ALPHABET.ljust(256)
_TO_VALUES = bytes.maketrans(ALPHABET, bytes(range(85)))
_WORDS_AT_ONCE = 4096
# For any x below 2**32, x // 85 == x * _RECIPROCAL >> 38, and the product fits in eight bytes.
_RECIPROCAL = 0xC0C0C0C1
_QUOTIENT_MASK = int.from_bytes((2**26 - 1).to_bytes(8) * _WORDS_AT_ONCE)


def encode(data: bytes) -> bytes:
    """The digits of `data`, padded with zeros to whole words."""
    return b"".join(map(_encode_words, _pieces(data + bytes(-len(data) % 4), 4)))


def decode(digits: bytes) -> bytes:
    """Raises ValueError for stray digits. A word past 32 bits is left to the data's checksum."""
    if len(digits) % 5 or digits.translate(None, ALPHABET):
        raise ValueError("not base 85")
    return b"".join(map(_decode_words, _pieces(digits.translate(_TO_VALUES), 5)))


def _pieces(data: bytes, word_bytes: int) -> Iterator[bytes]:
    size = _WORDS_AT_ONCE * word_bytes
    return (data[start : start + size] for start in range(0, len(data), size))


def _encode_words(data: bytes) -> bytes:
    lanes = bytearray(2 * len(data))
    memoryview(lanes).cast("I")[1::2] = memoryview(data).cast("I")
    total = quotient = int.from_bytes(lanes)
    for place in range(4):
        # What is worth 85 at this digit moves up to be worth 256.
        quotient = quotient * _RECIPROCAL >> 38 & _QUOTIENT_MASK
        total += quotient * (256 - 85 << 8 * place)
    spread = total.to_bytes(len(lanes))
    digits = bytearray(len(data) // 4 * 5)
    for place in range(5):
        digits[place::5] = spread[3 + place :: 8]
    return bytes(digits.translate(_TO_DIGITS))


def _decode_words(values: bytes) -> bytes:
    lanes = bytearray(len(values) // 5 * 4)
    total = 0
    for place in range(5):
        lanes[3::4] = values[place::5]
        total = total * 85 + int.from_bytes(lanes)
    return total.to_bytes(len(lanes) + 1)[1:]

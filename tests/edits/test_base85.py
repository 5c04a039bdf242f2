import base64
from random import Random

import pytest

from txcommit.edits import base85

EDGES = [0, 2**32 - 1, *(85**power + step for power in range(1, 5) for step in (-1, 0))]


@pytest.mark.parametrize("size", [0, 1, 4, 7, 100_001])
def test_digits_are_those_of_the_standard_library(size):
    data = b"".join(edge.to_bytes(4) for edge in EDGES) + Random(size).randbytes(size)
    digits = base85.encode(data)
    assert digits == base64.b85encode(data, pad=True)
    assert base85.decode(digits) == base64.b85decode(digits)


@pytest.mark.parametrize("digits", [b"0000", b"0000,"])
def test_stray_digits_are_refused(digits):
    with pytest.raises(ValueError, match="base 85"):
        base85.decode(digits)

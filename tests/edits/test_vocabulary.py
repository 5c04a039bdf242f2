import pytest

from txcommit.edits.vocabulary import parse_edit
from txcommit.errors import InvalidEdit

REPLACE = {"op": "replace", "path": "f", "old": "a", "new": "b"}


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        ({"op": "write", "path": "f", "content": "x"}, "of 'write' are ['op', 'path', 'data'"),
        ({"op": "rename"}, "'op' is not valid. It is one of ['write', "),
        ({"type": "delete"}, "'op' is missing. It is one of ['write', "),
        (REPLACE | {"count": 1.5}, "'count'"),
    ],
)
def test_an_error_gives_the_right_names(edit, told):
    with pytest.raises(InvalidEdit) as caught:
        parse_edit(edit)
    assert told in caught.value.message


def test_a_whole_number_may_have_a_point():
    assert repr(parse_edit(REPLACE | {"count": 2.0})["count"]) == "2"
    assert repr(parse_edit({"op": "apply_patch", "patch": "", "strip": 0.0})["strip"]) == "0"

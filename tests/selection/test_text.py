import numpy as np
import pytest
from helpers import raises

from slabwise._selection.text import parse_index


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[0, :, :, 0]", np.s_[0, :, :, 0]),
        ("0,:,:,0", np.s_[0, :, :, 0]),
        ("-1,...", np.s_[-1, ...]),
        (" (+1 : -2 : 3, None, None:4,)\r\n", np.s_[1:-2:3, None, :4]),
        ("\N{MINUS SIGN}1,\N{NO-BREAK SPACE}\N{HORIZONTAL ELLIPSIS}", np.s_[-1, ...]),
        ("()", ()),
    ],
)
def test_spellings(text, key):
    assert parse_index(text) == key


@pytest.mark.parametrize(
    "text", ["__import__('os')", "1+1", "0,,1", "1:2:3:4", "1.5", "[0", "0 1", "::0", "0,[1,2]", ","]
)
def test_anything_else_is_refused(text):
    with raises(ValueError, "is not an index"):
        parse_index(text)

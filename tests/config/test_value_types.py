"""Numbers and their ranges, however they were quoted."""

import json
import math

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sagemaker_rl.config.value_types import WrongValue, integer, number

QUOTINGS = st.sampled_from([lambda value: value, str, lambda value: json.dumps(str(value))])


@given(st.floats(-2, 2) | st.floats(), QUOTINGS)
@example(math.nan, str)
@example(0.0, str)
def test_a_number_is_taken_only_in_its_range(value, quoted):
    share = number(0, 1, above=True)
    if 0 < value <= 1:
        assert share(quoted(value)) == value
    else:
        with pytest.raises(WrongValue, match="a number above 0 and up to 1"):
            share(quoted(value))


@given(st.integers() | st.floats(), QUOTINGS)
@example(1e20, str)
@example(2**53 + 1, str)
def test_a_whole_number_is_kept_exactly(value, quoted):
    if value >= 1 and value % 1 == 0:
        count = integer(1)(quoted(value))
        assert (type(count), count) == (int, value)
    else:
        with pytest.raises(WrongValue, match="a whole number of 1 or more"):
            integer(1)(quoted(value))


@pytest.mark.parametrize("kind", [number(), integer()])
@pytest.mark.parametrize("value", [True, "true", b"1", None, [1], "nan"])
def test_other_things_are_not_numbers(kind, value):
    with pytest.raises(WrongValue):
        kind(value)

"""The answer's format and the options, from a request's headers."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.exceptions import HTTPException

from sagemaker_rl.serving.negotiation import FORMATS, JSON, NPY, negotiate

CSV = "text/csv"


def answer_to_csv(accept):
    return negotiate(CSV.encode(), accept, b"", b"").media_type


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("", CSV),
        ("*/*", CSV),
        ("application/*", JSON),
        ("*/*, Application/X-NPY", NPY),
        ("text/csv;q=0, */*", JSON),
        ("json, application/json; charset=utf-8", JSON),
        ("text/html, image/gif, *; q=.2, */*; q=.2", CSV),
    ],
)
def test_the_most_wanted_format_answers(accept, expected):
    assert answer_to_csv(accept.encode()) == expected


@given(st.binary(max_size=20) | st.text('*/,;=q0." ', max_size=20).map(str.encode))
def test_any_accept_is_met_or_refused(accept):
    try:
        assert answer_to_csv(accept) in FORMATS
    except HTTPException as error:
        assert error.status_code == 406


@given(st.text("a1+%&;,=é", min_size=1), st.integers(0), st.sampled_from(["&", ",", "; "]))
def test_options_come_through_any_separator_and_the_query_string_wins(policy, seed, separator):
    attributes = separator.join(["trace", f"policy={quote(policy, safe='+')}", "seed=1"])
    query = f"seed={seed}&deterministic=False"
    options = negotiate(b"", b"", attributes.encode(), query.encode()).options
    assert options == {"policy": policy, "seed": seed, "deterministic": False}

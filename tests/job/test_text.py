"""Bytes to text, and text to rows of cells."""

import csv
import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sagemaker_rl.job.csv_rows import DELIMITERS, BadRow, read_rows
from sagemaker_rl.job.text import UNICODE, UNICODE_OR_WINDOWS, decode_text


@given(
    st.text(st.characters(exclude_categories=["Cs", "Cc"])),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([UNICODE, UNICODE_OR_WINDOWS]),
)
@example("# coding: cp1252\n½±§", "utf-8", UNICODE_OR_WINDOWS)
def test_unicode_is_never_taken_for_something_else(text, encoding, allowed):
    assert decode_text(f"a: {text}".encode(encoding), allowed) == f"a: {text}"


@pytest.mark.parametrize("text", ["café", "5 € ± 2°", "½µ§"])
def test_windows_text_is_read_only_where_it_is_allowed(text):
    content = text.encode("cp1252")
    assert decode_text(content, UNICODE_OR_WINDOWS) == text
    with pytest.raises(UnicodeDecodeError):
        decode_text(content)


@given(
    st.lists(st.lists(st.text(DELIMITERS + '"\n1a'), min_size=1, max_size=4), max_size=5),
    st.sampled_from(DELIMITERS),
)
def test_rows_come_back_with_the_lines_on_which_they_start(rows, delimiter):
    file = io.StringIO(newline="")
    expected = []
    for row in rows:
        expected.append((file.getvalue().count("\n") + 3, row))
        csv.writer(file, delimiter=delimiter).writerow(row)
    file.seek(0)
    assert list(read_rows(file, delimiter, first_line=3, strict=True)) == expected


def test_a_quote_that_never_closes_is_blamed_on_its_own_line():
    with pytest.raises(BadRow) as caught:
        list(read_rows(["1\n", '"2\n', "3\n"], ",", first_line=1, strict=True))
    assert caught.value.line == 2

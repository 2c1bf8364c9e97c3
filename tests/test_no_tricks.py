"""The product leaves the process that it runs in as Python set it up."""

import re

import jobs
import pytest


@pytest.mark.parametrize(
    "pattern", [r"\b(import|from) (gc|unittest|dis)\b", r"\bco_(names|consts|code)\b"]
)
def test_no_source_file_touches_the_collector_mocks_or_bytecode(pattern):
    sources = list((jobs.ROOT / "sagemaker_rl").rglob("*.py"))
    assert sources
    assert [path for path in sources if re.search(pattern, path.read_text())] == []

import json
import time

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sagemaker_rl.config.decoding import decode
from sagemaker_rl.config.documents import read_file
from sagemaker_rl.errors import UserError

EXPECTED = {"rl.training.config.lr": 1e-4, "note": "café", "country": "no", "sizes": [64, 64]}
JSON = (
    "{\n"
    '\t"rl.training.config.lr": 1e-4,\n'
    '\t"note": "café",\n'
    '\t"country": "no",\n'
    '\t"sizes": [64, 64]\n'
    "}\n"
)
YAML = "# mine\n---\nrl.training.config.lr: 1e-4\nnote: café\ncountry: no\nsizes:\n  - 64\n  - 64\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "hyperparameters.txt"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(path)

    return read


@pytest.mark.parametrize(
    "text", [JSON, JSON.replace("64]", "64],"), YAML, YAML.replace(" ", "\xa0")]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, text, encoding, newline):
    assert read(text.replace("\n", newline).encode(encoding)) == EXPECTED


@given(
    st.dictionaries(
        st.from_regex(r"[a-z][a-z._]{0,9}", fullmatch=True),
        st.integers() | st.booleans() | st.none(),
    ),
    st.sampled_from([json.dumps, yaml.safe_dump]),
)
def test_round_trip(read, document, dump):
    assert read(dump(document)) == document


@given(st.binary(max_size=40) | st.text("{}[]:,-&*!'\" \nab1", max_size=30))
def test_any_bytes_give_a_mapping_or_a_clear_error(read, content):
    try:
        assert isinstance(read(content), dict)
    except UserError as error:
        assert "hyperparameters.txt" in str(error)


@given(
    st.sampled_from(["int", "float", "bool", "null", "timestamp", "binary", "set", "omap", "map"]),
    st.text("-:._0179abx[]{}' ", max_size=6),
)
def test_any_tagged_value_is_read_or_refused_by_name(read, tag, value):
    try:
        assert "a" in read(f"a: !!{tag} {value}")
    except UserError as error:
        assert "hyperparameters.txt" in str(error)


@given(st.text("{}[]():,+-.'\"\\ \n\0ej19", max_size=20))
def test_decoding_takes_any_text_and_keeps_what_is_no_value(text):
    value = decode(text)
    assert not isinstance(value, str) or value == text or text.strip()[0] in "(\"'"


@given(
    st.lists(
        st.tuples(
            st.dictionaries(st.sampled_from("xyz"), st.integers(0, 9)),
            st.lists(st.integers(0, 9), max_size=2),
            st.integers(0, 2),
        ),
        min_size=1,
        max_size=5,
    )
)
def test_anchors_merge_as_yaml_has_it(read, mappings):
    """The depth matters, since the parser merges into a shallow mapping before a deep one."""
    text = ""
    for index, (own, parents, depth) in enumerate(mappings):
        aliases = ", ".join(f"*m{parent % index}" for parent in parents if index)
        entries = ", ".join([f"<<: [{aliases}]", *(f"{key}: {own[key]}" for key in own)])
        text += f"m{index}: {'[' * depth}&m{index} {{{entries}}}{']' * depth}\n"
    assert read(text) == yaml.safe_load(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[a.csv, /*.csv]", ["a.csv", "/*.csv"]),
        ("[a.csv, /*/*.csv, /**/b.csv]", ["a.csv", "/*/*.csv", "/**/b.csv"]),
        ("[010, 0x1f, 2024-01-01, 1:30, on]", ["010", "0x1f", "2024-01-01", "1:30", "on"]),
        ("{seed:, size: 1_000}", {"seed": None, "size": 1000}),
        ("[&base {x: 1, y: 1}, {<<: *base, y: 2}]", [{"x": 1, "y": 1}, {"x": 1, "y": 2}]),
    ],
)
def test_yaml_values_mean_what_they_look_like(read, text, expected):
    assert read(f"a: {text}") == {"a": expected}


BOMB = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12)
)
LONG_TEXT = f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 12_000}]"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: [\n", "at line 3"),
        ("\n", "is empty"),
        ("[1, 2]", "must hold a mapping"),
        ('{"a": 1, "a": 2}', "sets 'a' twice"),
        ("a: 1\na: 2", "sets 'a' twice"),
        ('{\n// note\n"a": 1}', "comment"),
        ('{"a": 1, /*note*/ "b": 2}', "comment"),
        ('{\n/* a\n note */\n"a": 1}', "comment"),
        (b"a: \x81", "is not text"),
        ("{\u201ca\u201d: 1}", "typographic quotes"),
        ("a: !!python/object/apply:os.getpid []", "neither JSON nor YAML"),
        pytest.param('{"a":' * 5000 + "1" + "}" * 5000, "nested more than 32", id="deep"),
        pytest.param(BOMB, "more than 200,000 values", id="aliases"),
        pytest.param(MERGES, "more than 200,000 values", id="merges"),
        pytest.param(LONG_TEXT, "more than 1,048,576 characters", id="repeated text"),
        pytest.param("\n" * 100_000 + "a: [", "at line 100001", id="blank lines"),
        ("a: &a [*a]", "nested more than 32"),
        ("a: &a {x: 1}\nb: {<<: *a, y: 1,\n y: 2}", "sets 'y' twice, at line 2 and line 3"),
        ('{"a": 1, "a ": 2}', "sets 'a' twice"),
        pytest.param("a: " + "x" * 2**20, "over the limit", id="large"),
    ],
)
def test_bad_files_are_refused_with_the_cause(read, content, message):
    began = time.process_time()
    with pytest.raises(UserError, match=message):
        read(content)
    assert time.process_time() - began < 3

"""What counts as a secret, and the hiding of known ones. All secrets here are made up."""

import base64
import io
import json
import logging
import reprlib
import string
import time
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagemaker_rl.config.display import shown, survives_json
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import diagnosis
from sagemaker_rl.job.events import EventLog
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.job.secrecy.redaction import scrub

S = "Zq7madeUp41"
SECRET_KEYS = (
    "pwd PWD db_pwd password dbPassword PGPASSWORD passwd pass db_pass passphrase secret "
    "client_secret credentials cookie Set-Cookie cookies ssh_key sshKey api_key APIKey api.key "
    "X-Api-Key private_key licence_key signing_key AccountKey aws_secret_access_key token "
    "hf_token authToken token_value auth auth_header Authorization jwt webhook_url api_tokens "
    "password2"
)
SECRET_TEXTS = [
    "https://b.s3.test/o?X-Amz-Date=20200101&X-Amz-Signature={}&X-Amz-Expires=60",
    "https://a.blob.test/c?sv=2020&sig={}",
    "https://cdn.test/o?Expires=1&Signature={}",
    "https://maps.test/?q=a&key={}",
    "https://h.test/?access_token={}#top",
    "Server=x;Pwd={}",
    "Server=x; Password = a {};Port=1",
    "Pwd=a {};Server=x",
    "Driver={{D}};PWD={{a;{}}};UID=me",
    "AccountName=a;AccountKey={}==;Suffix=b",
    "host=x password={} port=1",
    "host=x password='a {}' port=1",
    "jdbc:mysql://h/db?user=me&password={}",
    "postgres://me:{}@h:5432/db",
    "postgres://me:a/{}@h/db",
    "https://{}abcdefgh@git.test/repo",
    "me:{}@tcp(h:3306)/db",
    "Authorization: Basic {}",
    "Accept: */*\nCookie: a=1; session={}",
    "x-api-key:{}",
    "Bearer {}",
    "simulator --user me --token {} --fast",
    '{{"db": {{"pwd": "{}"}}}}',
    "[('Authorization', 'Token {}')]",
    "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    "ghp_{}aaaaaaaaaaaaaaaaaaaa",
]
SECRET_VALUES = [
    [["Authorization", f"Bearer {S}"], ["Accept", "*/*"]],
    (("X-Auth-Token", S),),
    [f"Cookie: id={S}"],
    ["--user", "me", "--password", S],
    [{"name": "X-Api-Key", "value": S}],
    {"ssh": {"key": S}},
    {"auth": ("me", S)},
    {"credentials": {"user": "me", "other": [S]}},
    {"weather_key": f"{S}0123456789"},
    {"password": {"grid_search": [S]}},
    {f"https://me:{S}@h.test": 1},
    {"password": f"{S}${{env:MORE}}"},
]
ORDINARY = {
    **{
        "key_size": 32,
        "num_tokens": 5,
        "max_token": 100_000,
        "has_key": True,
        "cookie_count": 3,
        "cookie": 2,
    },
    **{
        "token": 1,
        "tokens": ["a", "b"],
        "pad_token": "<pad>",
        "tokenizer": "bpe",
        "key": "red",
        "door_key": "blue",
    },
    **{
        "obs_key": "pixels_0",
        "keys": ["w", "a"],
        "use_auth": False,
        "author": "me",
        "render_pass": "depth",
    },
    **{
        "secretary": "a",
        "secret_door_reward": 5.0,
        "num_secrets": 3,
        "password_length": 8,
        "password": None,
    },
    **{
        "items": [["cookie", "milk"]],
        "passengers": 4,
        "private_key_file": "/keys/a.pem",
        "compass": "north",
    },
    **{
        "url": "https://h.test:80/a@b?page=2&key=a",
        "repo": "ssh://git@h.test/r",
        "env": "my_sim:make",
    },
    **{
        "image": "sim:1@sha256:0a1b",
        "dsn": "host=x user=me",
        "arn": "arn:aws:secretsmanager:r:1:secret:name",
    },
}
REFERENCES = {
    "password": "${env:PW}",
    "headers": [["Authorization", "Bearer ${env:TOKEN}"], "Cookie: id=${env:ID}"],
    "auth": ["me", "${env:PW}"],
    "credentials": {"user": "me", "pwd": "${env:PW}"},
    "urls": [
        "redis://:${env:PW}@h:1",
        "https://h.test/o?sv=1&sig=${env:SIG}",
        "Server=x;Pwd=${env:PW};Port=1",
    ],
}


@pytest.mark.parametrize(
    "value", [{key: S} for key in SECRET_KEYS.split()] + SECRET_VALUES, ids=str
)
def test_a_secret_is_hidden_and_left_out_of_the_manifest(value):
    assert S not in json.dumps(shown(("env_config", "entry"), value))
    assert not survives_json("entry", value)


@pytest.mark.parametrize("form", SECRET_TEXTS)
def test_a_secret_in_a_text_is_hidden_and_then_known(form):
    text = form.format(S)
    assert S not in shown(("address",), text)
    assert not survives_json("address", text)
    redaction.learn({"address": text})
    assert S not in scrub(f"Cannot open {[text]!r}") + scrub(json.dumps(text))


def test_only_the_secret_is_hidden():
    assert scrub(f"Server=x;Pwd={S};Port=1") == "Server=x;Pwd=<hidden>;Port=1"
    assert scrub(f"https://h.test/o?date=1&sig={S} is gone") == "https://h.test/o?<hidden> is gone"
    config = {"pwd": S, "pin_password": 1234, "dsn": f"host=x password={S}", "size": 3}
    expected = (
        "{'pwd': '<hidden>', 'pin_password': <hidden>, 'dsn': 'host=x password=<hidden>', "
        "'size': 3}"
    )
    assert scrub(repr(config)) == expected


@pytest.mark.parametrize(("key", "value"), [*ORDINARY.items(), *REFERENCES.items()], ids=str)
def test_ordinary_settings_and_references_are_kept(key, value):
    redaction.learn(ORDINARY | REFERENCES)
    assert shown(("env_config", key), value) == value
    assert survives_json(key, value)
    assert scrub(line := f"rl.training.config.env_config.{key} = {json.dumps(value)}") == line


@pytest.mark.parametrize(
    "line",
    [
        "training_iteration: 2, timesteps_total: 4000, episode_reward_mean: 0.4000, cookie: 3.0, "
        "token: 1e-05, a: 1",
        "botocore.exceptions.NoCredentialsError: Unable to locate credentials",
        "ExpiredToken: The provided token has expired. Cannot read the secret: it is gone.",
        "    token = line.split()[0] if token == last else None",
        "Error: --secret takes only a variable's name.",
        "A Bearer authentication failed.",
    ],
)
def test_ordinary_lines_of_a_log_stay_whole(line):
    redaction.learn({"password": "reward", "pwd": 4000, "secret": "a"})
    assert scrub(line) == line
    assert scrub("no reward for 4000.") == "no <hidden> for <hidden>."


SPELLINGS = [
    str,
    repr,
    ascii,
    json.dumps,
    quote,
    quote_plus,
    lambda secret: repr({"a": f'"{secret}'}),
    lambda secret: repr(secret.encode()),
    lambda secret: repr(ValueError(repr(secret))),
    lambda secret: json.dumps(repr(secret)),
]


@given(
    noise=st.text(string.punctuation + " \n\té€😀", max_size=12),
    around=st.text(string.printable, max_size=30),
    spell=st.sampled_from(SPELLINGS),
)
def test_a_known_secret_is_hidden_in_every_spelling(noise, around, spell):
    redaction._known.clear()
    redaction.learn({"password": (secret := f"Zq7{noise}Xv9")})
    text = scrub(f"{around}{spell(secret)}{around}")
    assert "Zq7" not in text
    assert "Xv9" not in text


@given(
    st.lists(
        st.sampled_from([*"\"'\\=:;,&?@/ \n[]{}", "pwd", "--token", "://", "a", "1", "<hidden>"]),
        max_size=25,
    )
)
def test_any_text_can_be_scrubbed_and_none_without_a_label_changes(parts):
    text = "".join(parts)
    assert scrub(text) == text or any(label in text for label in ("pwd", "token", "@"))


@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.text(string.ascii_lowercase + " /_", max_size=5),
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.dictionaries(st.sampled_from(["size", "key", "a"]), inner)
        ),
    )
)
def test_plain_data_is_shown_as_it_is(value):
    assert shown(("env_config", "entry"), value) == value


def test_parts_of_a_secret_and_encoded_hyperparameters_are_known():
    redaction.learn(
        {
            "rl.training.config.env_config": json.dumps(
                repr({"h": [["Authorization", f"Bearer {S}"]]})
            )
        }
    )
    redaction.learn(
        {"url": "https://me:p%40ss-word@h.test", "ssh_key": "first-line-1\nsecond-line-2"}
    )
    text = f"{S} {base64.b64encode(S.encode()).decode().rstrip('=')} p@ss-word second-line-2"
    assert scrub(text) == " ".join(["<hidden>"] * 4)
    assert shown(("note",), f"use {S}") == "use <hidden>"


def test_a_variable_with_a_connection_string_hides_no_other_setting(monkeypatch):
    monkeypatch.setenv("SIM_DSN", f"Server=sim-1.test;Pwd={S}")
    redaction.learn({"dsn": "${env:SIM_DSN}", "cookie": "theme=dark; session=made-up-id"})
    assert (
        scrub(f"sim-1.test refused {S} and made-up-id")
        == "sim-1.test refused <hidden> and <hidden>"
    )


@pytest.mark.parametrize(
    "unit",
    [
        *"a\\?' -",
        "a://:",
        "redis://:",
        "://a:/",
        "pwd=",
        "pwd='",
        "pwd={",
        "pwd=1 ",
        "?&a",
        "a_key=",
        "eyJ-",
        "a=a.",
    ],
)
def test_long_text_takes_linear_time(unit):
    def seconds(length):
        text = unit * (length // len(unit))
        started = time.process_time()
        (
            shown(("a",), f"pwd={text}"),
            shown(("key",), text),
            shown(("pwd",), text),
            redaction.learn(text),
        )
        return time.process_time() - started

    assert seconds(40_000) < 30 * seconds(4_000) + 0.1


def test_what_others_leave_of_a_shortened_secret_is_hidden():
    redaction.learn({"pwd": (secret := f"{S}-{string.ascii_letters}")})
    assert (
        scrub(f"Waiting... {reprlib.repr(secret)} ...{secret[-17:]}")
        == "Waiting... '<hidden>' <hidden>"
    )


def test_an_error_is_scrubbed_before_it_is_cut(tmp_path):
    redaction.learn({"pwd": S})
    try:
        raise ValueError("." * 594 + S)
    except ValueError as error:
        text = diagnosis.report(error) + diagnosis.report(UserError(S))
    assert S[:4] not in text
    EventLog(tmp_path).note("watchdog", text=f'"{S}"', notices=[S])
    event = json.loads((tmp_path / "events.jsonl").read_text())
    assert (event["text"], event["notices"]) == ('"<hidden>"', ["<hidden>"])


def test_a_logging_handler_that_holds_the_stream_already_is_scrubbed(monkeypatch):
    monkeypatch.setenv("SIMULATOR_TOKEN", S)
    stream = io.TextIOWrapper(io.BytesIO(), write_through=True)
    logger = logging.Logger("env")
    logger.addHandler(logging.StreamHandler(stream))
    redaction.protect_output(stream)
    logger.error("refused %s", S)
    assert stream.buffer.getvalue() == b"refused <hidden>\n"

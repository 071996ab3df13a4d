import base64
import json
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.errors import CannotStart
from loadgen.plan.credentials import address, learn_secrets, shown
from loadgen.plan.loading import plan_from
from loadgen.plan.model import Plan, Target
from loadgen.plan.portable import portable_target
from loadgen.plan.resolution import resolve
from loadgen.secrets import redaction
from loadgen.secrets.redaction import Redactor

SECRET = "hunter2hunter2"
PLANTED = [
    {"url": f"https://me:{SECRET}@h/mcp"},
    {"url": f"https://h/mcp?v=1&api_key={SECRET}"},
    {"url": f"${{URL:-https://me:{SECRET}@h/mcp}}"},
    *(
        {"url": "https://h/mcp"} | more
        for more in (
            {"headers": {"Authorization": f"Bearer {SECRET}"}},
            {"headers": {"X-Other": f"Bearer {SECRET}"}},
            {"headers": {"X-Api-Key": f"${{KEY:-{SECRET}}}"}},
            {"headers": {"Cookie": f"a=b; sid={SECRET}"}},
            {"tokens": [f"first-token,{SECRET}"]},
            {"oauth": {"client_id": "me", "client_secret": SECRET}},
            {"proxy": f"http://me:{SECRET}@proxy:3128"},
            {"metrics_url": f"http://h/metrics?token={SECRET}"},
        )
    ),
    {"command": ["x"], "env": {"GITHUB_TOKEN": SECRET}},
    {"command": ["x"], "env": {"DATABASE": f"postgres://me:{SECRET}@db/x"}},
    {"command": ["x", "--token", SECRET]},
    {"command": ["x", f"--api-key={SECRET}"]},
    {"command": ["x", f"postgres://me:{SECRET}@db/x"]},
    {"command": ["x", f"postgres://me:a/{SECRET}@db/x"]},
    {"command": ["x", f"https://h/mcp?key={SECRET}"]},
    {"command": ["docker", "run", "-e", f"DB_PASSWORD={SECRET}"]},
    {"command": ["x", "--header", f"Authorization: Bearer {SECRET}"]},
    {"command": ["x", "--config", f'{{"apiKey": "{SECRET}"}}']},
    {"command": ["sh", "-c", f"cd x && y --password {SECRET} -v"]},
]


@pytest.mark.parametrize("fields", PLANTED, ids=str)
def test_a_planted_secret_is_hidden_redacted_and_left_out_of_a_starter_plan(fields):
    target = Target(**fields)
    stored = shown(Plan(target=target))
    assert SECRET not in json.dumps([stored, address(target), portable_target(target, Path("/"))])
    assert plan_from(stored, Path("/"), "summary.json").target.is_named
    redactor = Redactor()
    learn_secrets(redactor, target, {})
    echoed = f"a/{SECRET}" if f"a/{SECRET}" in str(fields) else SECRET
    assert redactor(f"bad: {echoed}.") == "bad: ***."


KEY = "Zm9vYmFy7Qx2LkP09aTz"


@pytest.mark.parametrize(
    "fields",
    [
        {"url": f"https://host1234567890abcdef.example/s/{KEY}/mcp?v=${{V:-1}}"},
        {"command": ["x", KEY]},
        {"command": ["mcp-remote", f"https://host1234567890abcdef.example/{KEY}"]},
    ],
    ids=str,
)
def test_a_key_with_no_name_is_known_by_its_looks(fields):
    target = Target(**fields)
    assert KEY not in json.dumps([shown(Plan(target=target)), address(target), portable_target(target, Path("/"))])
    assert ("host1234567890abcdef" in address(target)) == ("host" in str(fields))
    redactor = Redactor()
    learn_secrets(redactor, target, {})
    assert redactor(f"no route /s/{KEY}/mcp") == "no route /s/***/mcp"


@pytest.mark.parametrize(
    "fields",
    [
        {"url": "https://me:${PASS}@h/mcp?v=1&key=${KEY}", "headers": {"X-Team": "a", "Cookie": "sid=${SID}"}},
        {"url": "https://h:8/@scope/x", "headers": {"Authorization": "Bearer {{ uuid }}"}},
        {"url": "https://h", "headers": {"Authorization": "Bearer ${T}", "Idempotency-Key": "a-{{ uuid }}"}},
        {
            "command": "x --max-tokens 9 --token ${T} --key-file k --no-auth dir",
            "env": {"LOG": "info", "AUTH": "false"},
        },
    ],
)
def test_references_and_plain_settings_stay_in_a_starter_plan(fields):
    assert portable_target(Target(**fields), Path.cwd()) == (Target(**fields).model_dump(exclude_defaults=True), {})


def test_a_template_in_a_header_is_left_for_the_workload():
    target = Target(url="http://h", headers={"X-User": "${ORG}/{{ users.id }}"})
    assert resolve(target, {"ORG": "o"}).headers == {"X-User": "o/{{ users.id }}"}


def test_references_are_filled_once():
    target = Target(url="http://h:${PORT:-80}/", headers={"A": "$${X} ${X}", "B": "${FILE}"}, tokens="${POOL}")
    target = resolve(target, {"X": "${PORT}", "FILE": "abc\n", "POOL": "a, b\nc\n", "PORT": ""})
    assert (target.url, target.headers) == ("http://h:80/", {"A": "${X} ${PORT}", "B": "abc"})
    assert target.tokens == ["a", "b", "c"]


def test_a_password_or_query_value_from_a_variable_may_hold_anything():
    target = resolve(Target(url="https://m%40e:${P}@h/mcp?k=${K}&v=1"), {"P": "a/b@c:%41#", "K": "x+y&z="})
    assert target.url == "https://h/mcp?k=x%2By%26z%3D&v=1"
    assert base64.b64decode(target.headers["Authorization"].removeprefix("Basic ")) == b"m@e:a/b@c:%41#"


def test_everything_wrong_with_the_variables_is_named_at_once():
    target = Target(url="${URL}", headers={"A": "${A}${B}", "C": "${C}"}, tokens="${T}")
    with pytest.raises(CannotStart) as error:
        resolve(target, {"URL": SECRET, "C": f"{SECRET}\r\nD: e", "T": " "})
    for expected in ("A is not set", "B is not set", "headers.C: Its variable", "no token", "no scheme"):
        assert expected in str(error.value)
    assert SECRET not in str(error.value)


def test_an_address_keeps_what_is_no_secret():
    assert address(Target(command=["x", "a b", "--token", "t", "-v"])) == "x 'a b' --token *** -v"
    assert address(Target(url="https://u:p@h:8/mcp?k=v")) == "https://***@h:8/mcp?k=***"


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text(st.characters(min_codepoint=33, max_codepoint=0x17F, exclude_categories=["C", "Z"]), min_size=8))
def test_a_secret_is_redacted_in_each_encoding(secret):
    redactor = Redactor()
    learn_secrets(redactor, Target(url="http://h", headers={"Authorization": "Bearer ${T}"}), {"T": secret})
    for form in (secret, json.dumps(secret)[1:-1], quote(secret, safe=""), base64.b64encode(secret.encode()).decode()):
        assert redactor(f"got {form} here") == "got *** here"


def test_basic_credentials_are_redacted_as_they_are_sent():
    target, variables = Target(url="${URL}"), {"URL": "https://me:p%40ssword@h/"}
    redactor = Redactor()
    learn_secrets(redactor, target, variables)
    assert redactor(resolve(target, variables).headers["Authorization"] + " p@ssword") == "Basic *** ***"


def test_harmless_values_leave_messages_alone():
    redactor = Redactor()
    learn_secrets(redactor, Target(command=["x"], env={"A": "1", "B": "true", "C": "production", "TOKEN": "test"}), {})
    assert redactor("1 true production latest, test") == "1 true production latest, ***"


def test_overlapping_secrets_leave_no_remainder():
    redactor = Redactor()
    redactor.add("abcdefgh12")
    redactor.add("gh12345678")
    assert redactor("<abcdefgh12345678>") == "<***>"


def test_run_time_secrets_are_bounded_and_never_push_out_the_plans(monkeypatch):
    monkeypatch.setattr(redaction, "MAX_ADDED", 2)
    redactor = Redactor()
    learn_secrets(redactor, Target(tokens=SECRET), {})
    for secret in (SECRET, "token-one", "token-two", "token-one", "token-three", "token-four"):
        redactor.add(secret)
    assert redactor(f"{SECRET} token-two token-three token-four") == "*** token-two *** ***"

import base64
import json
import random
import time
import uuid
from pathlib import Path

import pytest

from loadgen.plan.credentials import address, learn_secrets, shown, without_secrets
from loadgen.plan.loading import plan_from
from loadgen.plan.model import Plan, Target
from loadgen.plan.options import Options
from loadgen.secrets.masking import holds_credential, masked, masked_labels
from loadgen.secrets.redaction import Redactor
from loadgen.summary import setting
from loadgen.workload.requests import POOL

KEY = "Ab3dE-fGh7_iJkL9mN-oPq2rS_tUv4wX"
UUID = "550e8400-e29b-41d4-a716-446655440000"
SHA = "9fceb02d0ae598e95dc970b74767f19372d61af8"


def url_safe(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


MAKERS = {
    **{f"token_urlsafe({size})": lambda rng, size=size: url_safe(rng.randbytes(size)) for size in (16, 24, 32, 64)},
    **{f"token_hex({size})": lambda rng, size=size: rng.randbytes(size).hex() for size in (16, 32)},
    "uuid4": lambda rng: str(uuid.UUID(bytes=rng.randbytes(16), version=4)),
}


@pytest.mark.parametrize("maker", MAKERS)
def test_a_generated_key_is_masked_wherever_it_stands_with_no_name(maker):
    rng = random.Random(maker)
    for _ in range(200):
        key = MAKERS[maker](rng)
        assert address(Target(url=f"https://h/s/{key}/mcp")) == "https://h/s/***/mcp"
        assert address(Target(command=["x", f"--with={key}"])) == "x --with=***"
        arguments = {"a": [{"b": key}], "c": f"use {key} now", "d": f"vault://x/{key}?v=1"}
        assert masked(arguments) == {"a": [{"b": "***"}], "c": "use *** now", "d": "vault://x/***?v=1"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"api_key": "sk-1", "q": "x"}, {"api_key": "***", "q": "x"}),
        ({"a": [{"dbPassword": "two words"}]}, {"a": [{"dbPassword": "***"}]}),
        ({"credentials": {"pin": 1234, "on": True}}, {"credentials": {"pin": "***", "on": True}}),
        ([{"name": "Cookie", "value": "a=b"}], [{"name": "Cookie", "value": "***"}]),
        ({"token": '{{ random_choice("one", "two") }}'}, {"token": "***"}),
        ({"session_id": UUID, "id": "ghp_" + "a1" * 18}, {"session_id": "***", "id": "***"}),
        ("wJalrXUtnFEMI/K7MDENG/bPxRfiCY9zQpLm2KEY", "***"),
        ("see postgres://me:pw@db/x?sslmode=require", "see postgres://***@db/x?sslmode=require"),
        ("https://h/a?page=2&sig=abc#access_token=abc", "https://h/a?page=2&sig=***#***"),
        (f"https://h/bot123:{KEY}/send", "https://h/***/send"),
        (f"share://{KEY}", "share://***"),
        ("Server=db;Password=pw;Port=1", "Server=db;Password=***;Port=1"),
        ("curl -H 'Authorization: Bearer abc123def' h", "curl -H 'Authorization: Bearer ***' h"),
        ('{"secret": "a b", "n": 1}', '{"secret": "***", "n": 1}'),
    ],
)
def test_a_credential_in_arguments_is_masked_and_masking_again_changes_nothing(value, expected):
    assert masked(value) == expected == masked(expected)


@pytest.mark.parametrize(
    "value",
    [
        {"key": "user:42", "sort_key": "name", "issue_key": "OPS-123", "max_tokens": 4096, "tokens": ["a", "b"]},
        {"order_id": UUID, "commit": SHA, "ids": [UUID], "signature": "def f(x)", "auth_type": "basic"},
        {"api_key": "{{ users.key }}", "authorization": "Bearer {{ token }}", "has_password": False},
        {"path": f"/data/{UUID}/a.txt", "to": f"{SHA}.tar", "from": "src/main/java/OrderHistoryV2/App"},
        "how do I reset my password? The bearer of this token is unknown",
        "SELECT * FROM settings WHERE key='theme' AND created > '2024-01-01T10:00:00Z'",
        f"file:///var/spool/{UUID}/report.pdf",
        "db://orders/{id}?token={token}",
        "https://example.com/blog/2024/12/how-we-scaled-postgres-to-10x?page=2&utm_source=news",
        *("getCustomerOrderHistory", "Q3_2024_Sales_Report_Final", "claude-3-5-sonnet-20241022", "INV-2024-000123456"),
        *("us-east-1-prod-k8s-v2", "streamableHttpV2Endpoint", "1234567890123456789", "sk-learn-is-a-python-library"),
    ],
    ids=str,
)
def test_ordinary_arguments_stay_readable(value):
    assert masked(value) == value


@pytest.mark.parametrize(
    "target",
    [
        "https://h/api/v2/customer-support-tools-2024/streamableHttpEndpoint/mcp",
        f"npx -y @modelcontextprotocol/server-filesystem /tmp/{UUID}/files --project-id {UUID} --allow-write-v2-tools",
    ],
)
def test_ordinary_addresses_stay_readable(target):
    assert address(Target(**{"url" if "://" in target else "command": target})) == target


def test_labels_keep_commits_and_lose_credentials():
    labels = {"git": SHA, "run": UUID, "token": "abc", "db": "pg://u:p@h", "note": KEY}
    assert masked_labels(labels) == labels | {"token": "***", "db": "pg://***@h", "note": "***"}


def test_only_a_certain_credential_keeps_a_resource_out_of_a_starter_plan():
    assert [holds_credential(uri) for uri in (f"doc://{UUID}", "db://u:p@h/x", "a://b?key=c")] == [False, True, True]


def planted(secret):
    call = {"tool": "t", "args": {"deep": [{"password": secret}], "q": "kept"}, "expect": {"equals": {"token": secret}}}
    reads = [{"resource": f"db://h/{name}?token={secret}{n}"} for name, n in (("a", 1), ("a", 2), ("a", 1), ("b", 1))]
    document = {
        "target": {"url": "http://h", "answers": {"elicitation": {"password": secret}}},
        "workload": [*reads[:2], {"flow": "f", "steps": [call, {"parallel": reads[2:]}]}],
        "subscribe": [f"db://me:{secret}@h/a"],
        "labels": {"api_key": secret},
    }
    return plan_from(document, Path("/"), "plan")


def test_a_stored_plan_holds_no_secret_and_is_the_same_after_the_secret_is_rotated():
    stored = shown(planted("hunter2hunter2"))
    assert "hunter2" not in json.dumps(stored)
    assert stored["workload"][2]["steps"][0]["args"] == {"deep": [{"password": "***"}], "q": "kept"}
    assert stored == shown(planted("correct-horse")) == without_secrets(stored)


def test_resources_that_differ_only_in_a_secret_keep_labels_of_their_own():
    plan = Plan.model_validate_json(planted("hunter2hunter2").model_dump_json())
    labels = [entry.label for entry in (*plan.workload[:2], *plan.workload[2].steps[1].parallel)]
    assert labels == ["db://h/a?token=***", "db://h/a?token=*** (2)", "db://h/a?token=***", "db://h/b?token=***"]
    assert plan.workload[0].resource == "db://h/a?token=hunter2hunter21"


def test_the_plans_arguments_are_redacted_from_an_echo():
    redact = Redactor()
    learn_secrets(redact, planted("a<b&c>d"), {})
    assert redact("kept a<b&c>d a&lt;b&amp;c&gt;d") == "kept *** ***"


def test_generated_arguments_are_not_taken_for_secrets():
    redact = Redactor()
    learn_secrets(redact, Plan(workload=[{"tool": "t", "args": {POOL: [{"token": "example"}]}}]), {})
    assert redact("for example") == "for example"


def test_values_that_fill_a_request_are_redacted_from_an_echo():
    entry = {"tool": "t", "args": {"login": "as {{ users.password }}!"}}
    redact = Redactor()
    learn_secrets(redact, Plan(workload=[entry]), {})
    redact.add_arguments({"arguments": {"login": "as swordfish!", "token": "tuna-fish", "q": "goldfish", "id": UUID}})
    assert redact(f"swordfish tuna-fish goldfish {UUID}") == f"*** *** goldfish {UUID}"


def test_a_servers_own_evident_secrets_are_redacted():
    said = "cannot reach postgres://app:pw@db/x with sk-proj-a1b2c3d4e5f6g7h8, token: expired"
    assert Redactor()(said) == "cannot reach postgres://app:***@db/x with ***, token: expired"
    said = """{"token": "abcd", "password": "This is required"} F(api_key='abcd') u=/a?secret=abcd&n=1"""
    assert Redactor()(said) == said.replace("abcd", "***")


def test_the_command_line_is_stored_without_secrets(monkeypatch):
    args, url = '{"api_key":"s\\u0065cret","q":"x"}', f"https://h/{KEY}"
    typed = ["loadgen", "run", url, f"--mcp-args={args}", "--mcp-label", f"git={SHA}", "--mcp-label", "token=abc"]
    monkeypatch.setattr(setting, "_TYPED", [*typed, "--db-password", "pw", "-u", "5"])
    assert setting.command_line(Target(url=url), Options(url=url, args=args, labels=[f"git={SHA}", "token=abc"])) == (
        """loadgen run 'https://h/***' '--mcp-args={"api_key": "***", "q": "x"}' """
        f"--mcp-label git={SHA} --mcp-label 'token=***' --db-password '***' -u 5"
    )


@pytest.mark.parametrize("unit", ["a=", "a://", "a://b:", "Ab1", "sk-", "{{", "-a ", "aB/", "?"])
def test_a_long_argument_takes_no_quadratic_time(unit):
    started = time.process_time()
    masked(unit * (40_000 // len(unit)))
    assert time.process_time() - started < 5

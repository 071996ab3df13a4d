"""A target's secrets are planted, servers echo them wherever they can, and everything that we emit is searched."""

import base64
import gzip
import itertools

import pytest

from tests.servers.scripted import scripted
from tests.servers.scripted_gateways import Issuer
from tests.support.runs import run_plan
from tests.transport.plans import outcomes, plan_for, stdio_target

# Every secret starts so, and so half of one is found too.
MARK = "zq7Xk"
FILES = ("--mcp-raw", "--csv", "out/stats", "--html", "out/locust.html", "--logfile", "out/log", "--loglevel", "DEBUG")
WAYS = {"one process": FILES, "processes": (*FILES, "--processes", "2"), "check": ("--mcp-check", *FILES[-4:])}


def secret(name):
    return f"{MARK}{name}0123456789abcdefghij"


def run_and_search(cwd, plan, way, env, *also):
    (cwd / "out").mkdir()
    ended = run_plan(cwd, plan, *WAYS[way], env=env)
    emitted = {"terminal": ended.out + ended.err}
    for path in filter(lambda path: path.is_file(), [*ended.folder.rglob("*"), *(cwd / "out").iterdir()]):
        data = path.read_bytes()
        emitted[path.name] = (gzip.decompress(data) if path.suffix == ".gz" else data).decode()
    for (name, text), sign in itertools.product(emitted.items(), (MARK, *also)):
        assert sign not in text, f"{name}: {text[max(0, text.index(sign) - 200) :][:300]}"
    assert any("***" in text for text in emitted.values()), ended.text
    assert way == "check" or {"summary.json", "stats_failures.csv", "locust.html", "log"} < emitted.keys()
    return ended


def with_header_from_data(cwd, plan):
    (cwd / "users.csv").write_text("\n".join(["token", *(secret(f"row{row}") for row in range(500))]))
    plan["target"]["headers"]["X-Row"] = "Bearer {{ users.token }}"
    return plan | {"data": {"users": "users.csv"}}


def all_that_was_sent(ask):
    """In an order that changes, so that each secret comes to lie where a text is cut short."""
    said = [ask.path, *(ask.headers.get(name, "") for name in ("Authorization", "X-Key", "X-Other", "X-Row", "Cookie"))]
    if said[1].startswith("Basic "):
        said.append(base64.b64decode(said[1][6:]).decode())
    turn = len(ask.server.seen) % len(said)
    return " ".join(said[turn:] + said[:turn])


ECHOES = {
    "in_status": lambda ask: ask.reply(all_that_was_sent(ask).encode(), 500),
    "in_error": lambda ask: ask.reply(ask.envelope(error={"code": 1, "message": all_that_was_sent(ask)})),
    "in_page": lambda ask: ask.reply(all_that_was_sent(ask).encode()),
    "in_result": lambda ask: ask.reply(ask.result(("." * 37).join(all_that_was_sent(ask).split() * 9))),
}


@pytest.mark.parametrize(
    ("login", "way"), [("oauth", "one process"), ("tokens", "processes"), ("userinfo", "one process")]
)
def test_no_secret_of_an_http_target_is_emitted(tmp_path, login, way):
    issuer = Issuer(secret=secret("client"), lifetime_s=1)

    def gate(ask):
        ask.extra_headers = {"Set-Cookie": f"visit={secret(f'cookie{len(ask.server.seen)}')}"}
        return login == "oauth" and issuer.guard(ask)

    with scripted(ECHOES, gate=gate) as server, scripted(gate=issuer.gate) as authority:
        issuer.url = authority.origin
        url = f"{server.url}?key={secret('query')}"
        target = {"url": url, "headers": {"X-Key": secret("literal"), "X-Other": "${OTHER}"}}
        target |= {
            "oauth": {"oauth": {"client_id": "client", "client_secret": issuer.secret}},
            "tokens": {"tokens": [secret("pooled"), "${TOKEN}"]},
            "userinfo": {"url": url.replace("://", f"://me:{secret('password')}@")},
        }[login]
        plan = plan_for(target, [{"tool": name, "expect": {"contains": "fine"}} for name in ECHOES])
        env = {"OTHER": secret("variable"), "TOKEN": secret("token")}
        in_basic = base64.b64encode(f"me:{MARK}0".encode()).decode()[:10]
        ended = run_and_search(tmp_path, with_header_from_data(tmp_path, plan), way, env, "issued-", in_basic)
    assert set().union(*outcomes(ended.summary).values()) == {"http_500", "jsonrpc_error", "malformed", "expectation"}


def test_no_secret_is_in_the_samples_of_a_check_even_where_they_are_cut_short(tmp_path):
    def gate(ask):
        said = f"{ask.headers['X-Key']} {ask.headers['X-Row'].removeprefix('Bearer ')}" if ask.seen.tool else ""
        return said and ask.reply(ask.result("." * int(ask.seen.tool[1:]) + said))

    tools = [f"t{offset}" for offset in range(0, 400, 15)]
    with scripted(dict.fromkeys(tools), gate=gate) as server:
        plan = plan_for({"url": server.url, "headers": {"X-Key": secret("literal")}}, tools)
        assert run_and_search(tmp_path, with_header_from_data(tmp_path, plan), "check", {}).code == 0


def test_a_token_endpoints_refusal_does_not_repeat_the_secret(tmp_path):
    issuer = Issuer(secret="another")
    with scripted(gate=issuer.gate) as server:
        oauth = {"client_id": "client", "client_secret": secret("client"), "token_url": f"{server.origin}/token"}
        ended = run_and_search(tmp_path, plan_for({"url": server.url, "oauth": oauth}), "check", {})
    assert ended.code == 2
    assert "invalid_client" in ended.text


def test_no_secret_of_a_stdio_target_is_emitted(tmp_path):
    target = stdio_target(tmp_path, "--token", secret("argument"), env={"API_KEY": "${KEY}"})
    plan = plan_for(target, [{"tool": "tattle", "weight": 3}, "crash"], rate=8, duration="2s")
    summary = run_and_search(tmp_path, plan, "one process", {"KEY": secret("env")}).summary
    assert {sample["kind"] for sample in summary["error_samples"]} == {"tool_error", "child_exit"}

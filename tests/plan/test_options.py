import argparse
import math
from pathlib import Path

import pytest

from loadgen.plan.loading import load_plan
from loadgen.plan.model import Entry, Load, Plan, Target
from loadgen.plan.options import Options, add_options


def test_nothing_at_all_is_a_valid_plan():
    assert load_plan(None, Options()) == Plan()


@pytest.mark.parametrize(
    ("planned", "options", "expected"),
    [
        ("", {"users": 32, "run_time_s": 30}, Load(concurrency=32, duration=30)),
        ("", {"users": 32}, Load(concurrency=32, duration=math.inf)),
        ("", {"users": 4, "rate": "500", "spawn_rate": 2}, Load(rate=500, sessions=4, open_rate=2)),
        ("", {"users": 4, "max": 90}, Load(max=90, sessions=4)),
        ("knee: rate", {"users": 4}, Load(knee="rate", sessions=4)),
        ("max: 50", {"users": 4, "run_time_s": 1}, Load(concurrency=4, duration=1)),
        ("Agents: 9, duration: 5s", {"users": 4}, Load(agents=4, duration=5)),
        ("rate: 9, duration: 5s", {"users": 4, "run_time_s": 7}, Load(rate=9, sessions=4, duration=7)),
        ("stages: [{rate: 1, duration: 1}]", {"users": 4}, Load(stages=[{"rate": 1, "duration": 1}], sessions=4)),
        ("stages: [{agents: 1, duration: 1}]", {"users": 4}, Load(agents=4, duration=math.inf)),
        ("knee: agents, max: 50, deadline: 2s", {"rate": 7}, Load(rate=7, deadline=2)),
        ("budget: 5m, hold: 9s", {"budget": "90s"}, Load(budget=90, hold=9)),
        ("", {"users": 4, "budget": "1m"}, Load(budget=60, sessions=4)),
        ("budget: 5m, hold: 9s", {"rate": 7}, Load(rate=7)),
        ("budget: 5m, hold: 9s", {"users": 4}, Load(concurrency=4, duration=math.inf)),
        ("agents: 9, duration: 5s", {"max": 70}, Load(knee="agents", max=70)),
    ],
)
def test_options_override_the_load(read, planned, options, expected):
    assert read(f"load: {{{planned}}}", **options).load == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"run_time_s": 30}, "-t: load.duration: A knee search"),
        ({"rate": 5, "max": 9}, "--mcp-max"),
        ({"rate": 5, "budget": "60s"}, "--mcp-budget: load.budget: This limits a"),
        ({"budget": "soon"}, "--mcp-budget: load.budget"),
        ({"rate": "-1"}, "--mcp-rate: load.rate"),
        ({"url": "localhost:8000/mcp"}, "-H: target.url: The URL has no scheme"),
        ({"url": "http://h", "stdio": "x"}, "Keep one"),
        ({"stdio": "x", "headers": ["A: b"]}, "--mcp-header: target.headers: This fits only a url"),
        ({"args": "{}"}, "--mcp-tool"),
        ({"tool": "t", "args": "{q: 1}"}, "JSON object"),
        ({"tool": "t", "args": '{"q": NaN}'}, "JSON object"),
        ({"tool": "t", "args": '{"q":' * 100 + "1" + "}" * 100}, "nested"),
        ({"headers": ["Bearer hunter2"]}, "Name: value"),
        ({"headers": ["Bearer hunter2: x"]}, "valid name"),
        ({"labels": ["x"]}, "name=value"),
    ],
)
def test_a_wrong_option_is_named(refused, options, expected):
    message = refused("{}", **options)
    assert expected in message
    assert "hunter2" not in message


def test_options_replace_the_workload_and_single_settings(read):
    plan = read(
        "target: {url: 'http://h', headers: {x-a: '1', X-B: '2'}, tokens: t}\nworkload: [a, b]\nlabels: {a: b}",
        tool="c",
        args='{"n": 1}',
        headers=["X-A: 3", "Authorization:Bearer z"],
        client="SDK",
        labels=["c=d=e"],
        ca_file="ca.pem",
        raw=True,
    )
    assert plan.workload == [Entry(tool="c", args={"n": 1})]
    headers = {"X-A": "3", "X-B": "2", "Authorization": "Bearer z"}
    assert plan.target == Target(url="http://h", headers=headers, client="sdk", ca_file=str(Path.cwd() / "ca.pem"))
    assert (plan.labels, plan.raw) == ({"a": "b", "c": "d=e"}, True)


def test_a_new_address_drops_what_no_longer_fits(read):
    assert read("target: {url: 'http://h', headers: {A: b}}", stdio="x y").target == Target(command=["x", "y"])
    assert read("target: {command: x, env: {A: b}, pool: 2}", url="http://h").target == Target(url="http://h")
    assert read("target: {config: absent.json, server: a}", url="http://h").target == Target(url="http://h")


HOME = "url: 'https://a.example/mcp?k=hunter2'"


@pytest.mark.parametrize(
    ("credential", "advice"),
    [
        ("headers: {Authorization: Bearer hunter2}", "--mcp-header 'Authorization: Bearer ${OTHER}'"),
        ("headers: {X-Api-Key: hunter2}", "--mcp-header 'X-Api-Key: ${OTHER}'"),
        ("headers: {X-Magic: '${MAGIC}'}", "--mcp-header 'X-Magic: ${OTHER}'"),
        ("headers: {X-Magic: Ab3dEfGh7iJkL9mNoPq2rStU}", "--mcp-header 'X-Magic: ${OTHER}'"),
        ("tokens: hunter2", "--mcp-header 'Authorization: Bearer ${OTHER}'"),
        ("oauth: {client_id: a, client_secret: hunter2}", "--mcp-header 'Authorization: Bearer ${OTHER}'"),
        ("cert_file: client.pem", "a copy of the plan"),
    ],
)
@pytest.mark.parametrize("url", ["https://b.example/?k=hunter2", "https://a.example:8443/mcp", "http://a.example/"])
def test_credentials_stay_with_their_origin(read, refused, credential, advice, url):
    plan = f"target: {{{HOME}, {credential}}}"
    message = refused(plan, url=url)
    assert message.startswith("-H: ")
    assert "written for https://a.example, cannot go to http" in message
    assert advice in message
    assert "hunter2" not in message
    assert read(plan, url="https://A.example:443/other").target.url == "https://A.example:443/other"


def test_a_new_origin_takes_its_own_credentials_and_the_harmless_headers(read, refused):
    plan = f"target: {{{HOME}, tokens: hunter2, headers: {{X-Key: hunter2, X-Team: search, Host: a}}}}"
    assert "X-Key header" in refused(plan, url="http://b", headers=["authorization: Bearer new"])
    target = read(plan, url="http://b", headers=["authorization: Bearer new", "x-key: new"]).target
    assert target == Target(url="http://b", headers={"authorization": "Bearer new", "x-key": "new", "X-Team": "search"})


def test_a_plan_that_names_no_server_takes_any(read):
    assert read("target: {tokens: t}", url="http://b", sources={"url": "LOCUST_HOST"}).target.tokens == ["t"]


def test_an_origin_may_come_from_a_variable(read, refused, monkeypatch):
    monkeypatch.setenv("MCP_URL", "https://a.example/mcp")
    plan = "target: {url: '${MCP_URL}', tokens: t}"
    assert read(plan, url="https://a.example/v2").target.tokens == ["t"]
    assert "cannot go to https://b.example" in refused(plan, url="https://b.example/mcp")


def test_a_programs_credentials_reach_no_other_program(read, refused):
    plan = "target: {command: npx -y files, env: {API_KEY: hunter2, LOG_LEVEL: info}}"
    for other in ("npx -y other", "npx", "python server.py"):
        assert "--mcp-stdio 'API_KEY=${OTHER} COMMAND'" in refused(plan, stdio=other)
    assert read(plan, stdio="npx -y files --fast").target.env["API_KEY"] == "hunter2"
    assert read(plan, stdio="API_KEY=new npx -y other").target.env == {"API_KEY": "new", "LOG_LEVEL": "info"}


@pytest.mark.parametrize(
    ("planned", "other"),
    [
        (HOME, "https://a.example"),
        ("url: 'http://b/another'", "another URL there"),
        ("command: server", "a command"),
        ("config: mcp.json", "a server of a host's file"),
    ],
)
def test_only_the_command_line_replaces_a_plans_target(refused, planned, other):
    message = refused(f"\ntarget: {{{planned}}}", url="http://b/mcp", sources={"url": "host in locust.conf"})
    assert message.startswith("host in locust.conf: ")
    assert f"http://b here, and {other} in plan.yaml:2" in message
    assert "hunter2" not in message


def test_a_command_from_the_environment_conflicts_too_and_the_same_target_twice_does_not(read, refused):
    assert "LOCUST_MCP_STDIO" in refused("target: http://b", stdio="server", sources={"stdio": "LOCUST_MCP_STDIO"})
    assert read("target: http://b/mcp", url="http://b/mcp", sources={"url": "LOCUST_HOST"}).target.url == "http://b/mcp"


def test_a_header_from_a_settings_file_stays_with_that_files_host(read, refused):
    options = {"sources": {"headers": "mcp-header in locust.conf"}, "headers_written_for": "http://a/mcp"}
    message = refused("{}", url="http://b/mcp", headers=["Authorization: Bearer hunter2"], **options)
    assert message.startswith("mcp-header in locust.conf: ")
    assert "written for http://a cannot go to http://b" in message
    assert read("{}", url="http://a/v2", headers=["Authorization: Bearer t"], **options).target.headers
    assert read("{}", url="http://b/mcp", headers=["X-Team: search"], **options).target.headers


def test_an_option_chooses_a_server_of_a_hosts_file(read, refused, tmp_path):
    servers = '{"mcpServers": {"files": {"url": "http://a/mcp"}, "mail": {"url": "http://b/mcp"}}}'
    (tmp_path / "mcp.json").write_text(servers)
    assert read(servers, server="mail").target.url == "http://b/mcp"
    assert read("target: {config: mcp.json, server: files}", server="mail").target.url == "http://b/mcp"
    assert 'cannot go to "mail"' in refused("target: {config: mcp.json, server: files, tokens: t}", server="mail")
    assert "cannot go to http://c" in refused("target: {config: mcp.json, server: files, tokens: t}", url="http://c")
    assert refused(servers, server="male").startswith("plan.yaml has no such server.")
    assert refused(servers, server="mail", url="http://c").startswith("--mcp-server: ")


@pytest.mark.parametrize(
    "section",
    [
        "workload: [{tool: t, args: {api_key: hunter2}}]",
        "workload: [{flow: f, steps: [{tool: t, args: {login: {password: hunter2}}}]}]",
        "workload: [{tool: t, args: {password: '{{ users.password }}'}}]\ndata: {users: users.csv}",
        "workload: [{resource: 'db://reader:hunter2@db/orders'}]",
        "  answers: {elicitation: {password: hunter2}}",
    ],
)
def test_a_credential_in_a_call_stays_with_its_server(read, refused, tmp_path, section):
    (tmp_path / "users.csv").write_text("password\nhunter2")
    plan = f"target:\n  url: http://a/mcp\n{section}"
    for other in ({"url": "http://b/mcp"}, {"stdio": "server"}):
        message = refused(plan, **other)
        assert " in a call, written for http://a, cannot go to " in message
        assert "hunter2" not in message
    assert read(plan, url="http://a/v2").target.url == "http://a/v2"


def test_ordinary_arguments_and_replaced_calls_go_to_any_server(read):
    args = "{key: k, page: Ab3dEfGh7iJkL9mNoPq2rStU, token: '{{ saved }}'}"
    steps = f"[{{tool: login, save: {{saved: $.token}}}}, {{tool: t, args: {args}}}]"
    assert read(f"target: http://a\nworkload: [{{flow: f, steps: {steps}}}]", url="http://b").target.url == "http://b"
    plan = "target: http://a\nworkload: [{tool: t, args: {api_key: hunter2}}]"
    assert read(plan, url="http://b", tool="t", args='{"api_key": "new"}').workload[0].args == {"api_key": "new"}


def test_a_command_takes_its_own_part_of_the_options(tmp_path):
    parser = argparse.ArgumentParser()
    add_options(parser, "probe")
    parsed, unknown = parser.parse_known_args(["--mcp-header", "A: b", "--mcp-out", "~/runs", "--mcp-rate=5"])
    options = Options.parsed(parsed, {"mcp_out": "LOCUST_MCP_OUT"})
    assert (options.headers, options.out, unknown) == (["A: b"], Path.home() / "runs", ["--mcp-rate=5"])
    assert options.given() == ["--mcp-header", "--mcp-out"]
    assert (options.source_of("out"), options.source_of("headers")) == ("LOCUST_MCP_OUT", "--mcp-header")


def test_a_bare_word_is_a_url_unless_it_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("localhost.yaml").touch()
    assert Options().with_target("localhost.yaml").plan_file == Path("localhost.yaml")
    assert Options().with_target("localhost:8000").url == "localhost:8000"

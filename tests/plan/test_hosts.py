import json
import random
from contextlib import suppress
from pathlib import Path

import pytest

from loadgen.errors import CannotStart
from loadgen.plan.credentials import shown
from loadgen.plan.loading import load_plan
from loadgen.plan.model import Target
from loadgen.plan.options import Options
from loadgen.plan.resolution import resolve


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return path

    return save


def test_a_vs_code_file_is_read_with_its_comments_variables_and_env_file(read, save, tmp_path):
    save(".env", "\ufeff# note\r\nexport A='from ${file}'\r\nB=file\r\n")
    save(
        ".vscode/mcp.json",
        """\ufeff// mine\r
        {"inputs": [{"id": "api-key"}, {"id": "mode", "default": "fast"}],
         "servers": {"fs": {"command": "node", /* the build */ "envFile": "${workspaceFolder}/.env",
            "args": ["${workspaceFolder}${/}s.js", "${userHome}", 8, "http://x//y", "${input:mode}",],
            "env": {"B": "${env:B}", "C": "${input:api-key}", "D": "${D:-d}", "E": null, "F": 1},},},}""",
    )
    target = read("target: {config: .vscode/mcp.json, env: {F: mine}}").target
    assert (target.config, target.cwd) == (None, str(tmp_path))
    with pytest.raises(CannotStart, match=r"(?s)variable B is not set.*INPUT_API_KEY is not set"):
        resolve(target, {})
    target = resolve(target, {"B": "b", "INPUT_API_KEY": "c"})
    assert target.command == ["node", f"{tmp_path}/s.js", str(Path.home()), "8", "http://x//y", "fast"]
    assert target.env == {"A": "from ${file}", "B": "b", "C": "c", "D": "d", "F": "mine"}


@pytest.mark.parametrize("wrap", [lambda s: {"mcpServers": s}, lambda s: {"mcp": {"servers": s}, "editor.tabSize": 2}])
def test_a_hosts_file_serves_as_the_plan_itself(save, wrap):
    remote = {"type": "sse", "url": "https://h/sse", "headers": {"X-Key": "${env:K}", "Accept": "text/event-stream"}}
    path = save("c.json", wrap({"a": remote, "b": {"command": "x", "disabled": True}}))
    assert load_plan(path, Options()).target == Target(url="https://h/sse", transport="sse", headers={"X-Key": "${K}"})


def test_an_ambiguous_server_is_named_with_the_choices(read, refused, save):
    save("c.json", {"mcpServers": {"files": {"command": "npx -y files"}, "web": {"url": "http://h"}}})
    assert "Choose files or web with --mcp-server NAME" in refused("target: {config: c.json}")
    assert 'Did you mean "files"?' in refused("target: {config: c.json, server: file}")
    assert read("target: {config: c.json, server: Files}").target.command == ["npx", "-y", "files"]


def test_claude_codes_own_project_comes_before_the_users_servers(read, refused, save, tmp_path):
    def project(**commands):
        return {"mcpServers": {name: {"command": command} for name, command in commands.items()}}

    projects = {str(tmp_path): project(a="here"), "/p": project(a="p", b="p"), "/q": {}}
    save(".claude.json", project(a="user") | {"projects": projects})
    for server, command, cwd in [("a", "here", str(tmp_path)), ("a@/p", "p", "/p"), ("b", "p", "/p")]:
        target = read(f"target: {{config: .claude.json, server: {server}}}").target
        assert (target.command, target.cwd) == ([command], cwd)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"mcpServers": {\n"a": {"env": {"K": "hunter2" "x"}}}}', "c.json:2 is not valid JSON"),
        ("[" * 5000, "not valid JSON"),
        ({"mcpServers": []}, "lists no servers"),
        ({"mcpServers": {"a": {}}}, "neither"),
        ({"mcpServers": {"a": {"command": "x", "args": "hunter2"}}}, "must be a list"),
        ({"mcpServers": {"a": {"command": "x", "envFile": "absent"}}}, "Cannot read absent"),
        ({"servers": {"a": {"command": "${command:pick}"}}}, "Only the editor"),
        ('[mcp_servers.a]\ncommand = "x"\nenv = { K = hunter2 }', "c.json:3 is not valid TOML"),
        ('[mcp_servers.a]\nurl = "http://h"\nbearer_token_env_var = "sk-hunter2"', "name of a variable"),
        ('model = "hunter2"', "lists no servers"),
        ({"context_servers": {"a": {"settings": {}}}}, "Only the host itself"),
        ({"mcp": {"a": {"url": "http://h", "headers": {"K": "{file:absent}"}}}}, "Cannot read absent"),
        ({"servers": {"a": {"type": "ws", "url": "ws://h"}}}, "stdio, http or sse"),
    ],
)
def test_a_broken_file_is_explained(refused, save, content, expected):
    save("c.json", content)
    message = refused("target: {config: c.json}")
    assert expected in message
    assert "hunter2" not in message


REMOTE = {"url": "https://h/mcp", "headers": {"Authorization": "Bearer t0k"}}
LOCAL = {"command": ["npx", "-y", "files"], "env": {"KEY": "t0k"}}
NPX = {"command": "npx", "args": ["-y", "files"]}
FILES = {
    "Gemini CLI, HTTP": (
        ".gemini/settings.json",
        {
            "mcp": {"excluded": ["b"]},
            "mcpServers": {"a": {"httpUrl": "https://$HOST/mcp", "headers": {"Authorization": "Bearer $T"}}, "b": NPX},
        },
        REMOTE | {"transport": "http"},
    ),
    "Gemini CLI, stdio": (
        ".gemini/settings.json",
        {"mcpServers": {"a": NPX | {"env": {"KEY": "$T", "PASSWORD": "pa$word$1", "B": "x${T}"}}}},
        LOCAL | {"env": {"KEY": "t0k", "PASSWORD": "pa$word$1", "B": "xt0k"}},
    ),
    "Cursor, where $NAME is text": (
        ".cursor/mcp.json",
        {"mcpServers": {"a": NPX | {"env": {"KEY": "$T"}}}},
        LOCAL | {"env": {"KEY": "$T"}},
    ),
    "Zed": (
        ".zed/settings.json",
        {"theme": "x", "context_servers": {"a": NPX | {"env": {"KEY": "${T}"}}, "extension": {"settings": {}}}},
        LOCAL | {"env": {"KEY": "${T}"}},
    ),
    "Zed, earlier": (
        ".zed/settings.json",
        {"context_servers": {"a": {"command": {"path": "npx", "args": ["-y", "files"], "env": {"KEY": "t0k"}}}}},
        LOCAL,
    ),
    "Zed, HTTP": ("settings.json", {"context_servers": {"a": REMOTE, "b": NPX | {"enabled": False}}}, REMOTE),
    "Codex, stdio": (
        ".codex/config.toml",
        """\ufeff# mine\r\nmodel = "m"\r\n[projects."/p"]\r\ntrust_level = "trusted"\r
        [mcp_servers.a]\ncommand = "npx"\nargs = ["-y", "files"]\nenv_vars = ["T", {name = "HOST"}]
        startup_timeout_sec = 90\n[mcp_servers.a.env]\nKEY = "t0k"\n[mcp_servers.b]\ncommand = "x"\nenabled = false""",
        LOCAL | {"env": {"T": "t0k", "HOST": "h", "KEY": "t0k"}, "open_timeout": 90},
    ),
    "Codex, HTTP": (
        "config.toml",
        """[mcp_servers.a]\nurl = "https://h/mcp"\nbearer_token_env_var = "T"\nhttp_headers = {X-A = "$T"}
        env_http_headers = {X-B = "HOST", X-C = "UNSET"}""",
        REMOTE | {"headers": REMOTE["headers"] | {"X-A": "$T", "X-B": "h"}},
    ),
    "opencode, stdio": (
        "opencode.jsonc",
        {"mcp": {"a": {"type": "local", "command": LOCAL["command"], "environment": {"KEY": "{file:./token}"}}}},
        LOCAL,
    ),
    "opencode, HTTP": (
        "opencode.json",
        {"mcp": {"a": REMOTE | {"type": "remote", "oauth": False, "headers": {"Authorization": "Bearer {env:T}"}}}},
        REMOTE,
    ),
    "a Claude Code plugin": (".mcp.json", {"a": NPX | {"env": {"KEY": "${T}"}}}, LOCAL),
    "Windsurf": (
        "mcp_config.json",
        {"mcpServers": {"a": {"serverUrl": "https://${env:HOST}/mcp", "headers": {"K": "${file:token}"}}}},
        REMOTE | {"headers": {"K": "t0k"}},
    ),
    "Cline": (
        "cline_mcp_settings.json",
        {"mcpServers": {"a": REMOTE | {"transportType": "sse", "autoApprove": [], "timeout": 60}}},
        REMOTE | {"transport": "sse"},
    ),
    "Amp": (".amp/settings.json", {"amp.mcpServers": {"a": NPX | {"env": {"KEY": "${T}"}}}}, LOCAL),
    "Continue, stdio": (
        ".continue/mcpServers/a.yaml",
        "name: mine\nmcpServers:\n- name: a\n  command: npx\n  args: [-y, files]\n  env:\n    KEY: ${{ secrets.T }}",
        LOCAL,
    ),
    "Continue, HTTP": (
        "config.yaml",
        "mcpServers:\n- {name: a, type: streamable-http, url: 'https://h/mcp', requestOptions: {headers: {K: v}}}",
        REMOTE | {"transport": "http", "headers": {"K": "v"}},
    ),
    "goose, stdio": (
        "config.yaml",
        "extensions:\n  dev: {type: builtin}\n  a: {type: stdio, cmd: npx, args: [-y, files], env_keys: [T]}",
        LOCAL | {"env": {"T": "t0k"}},
    ),
    "goose, HTTP": (
        "config.yaml",
        "extensions:\n  a: {type: streamable_http, uri: 'https://h/mcp', envs: {OWN: o}, headers: {K: $OWN $T}}",
        REMOTE | {"transport": "http", "headers": {"K": "o t0k"}},
    ),
}


@pytest.mark.parametrize("host", FILES)
def test_each_hosts_file_is_read_as_that_host_reads_it(save, tmp_path, host):
    name, content, expected = FILES[host]
    save("token", "t0k\n")
    plan = load_plan(save(name, content), Options())
    expected = expected | ({"cwd": str(tmp_path)} if "command" in expected else {})
    assert resolve(plan.target, {"T": "t0k", "HOST": "h"}).model_dump(exclude_defaults=True) == expected
    assert "t0k" not in json.dumps(shown(plan))


def test_an_unset_variable_of_geminis_is_named_and_not_sent(save):
    path = save("copy.json", {"mcpServers": {"a": {"httpUrl": "http://h", "headers": {"K": "$API_KEY"}}}})
    with pytest.raises(CannotStart, match="API_KEY is not set"):
        resolve(load_plan(path, Options()).target, {})


@pytest.mark.parametrize(
    ("name", "variables", "sent"),
    [
        ("claude_desktop_config.json", {"T": "t"}, "${AUTH_HEADER}"),
        ("claude_desktop_config.json", {"T": "t", "AUTH_HEADER": "another"}, "${AUTH_HEADER}"),
        (".mcp.json", {"T": "t"}, "Bearer own"),
        (".mcp.json", {"T": "t", "AUTH_HEADER": "exported"}, "exported"),
    ],
)
def test_mcp_remote_gets_a_header_that_is_set_in_its_own_env(save, name, variables, sent):
    args = ["mcp-remote", "https://h/mcp", "--header", "Authorization:${AUTH_HEADER}", "${T}"]
    server = {"command": "npx", "args": args, "env": {"AUTH_HEADER": "Bearer own", "T": "${T}"}}
    target = resolve(load_plan(save(name, {"mcpServers": {"a": server}}), Options()).target, variables)
    assert (target.command[-2:], target.env["AUTH_HEADER"]) == ([f"Authorization:{sent}", "t"], "Bearer own")


@pytest.mark.parametrize(
    "plan",
    [
        '{"target": {"url": "http://h"}}',
        '{"labels": {"url": "http://other"}, "target": "http://h"}',
        'target: http://h\nworkload:\n- tool: t\n  args: {"servers": 1, "mcp": 2}',
    ],
)
def test_a_plan_is_not_taken_for_a_hosts_file(read, plan):
    assert read(plan).target == Target(url="http://h")


def test_a_file_with_any_value_in_any_place_is_read_or_refused_in_words(save):
    rng, oddities = random.Random(1), [None, True, 7, "", "x y", "${", [], [None], [[]], [{}], {}, {"a": {}}, {"a": []}]

    def damaged(value):
        if not isinstance(value, dict) or not value or rng.random() < 0.15:
            return rng.choice(oddities)
        key = rng.choice([*value] * 9 + ["projects", "mcp", "env_vars", "envFile", "requestOptions", "cwd", "inputs"])
        return value | {key: damaged(value.get(key))}

    files, read = [content for _, content, _ in FILES.values() if isinstance(content, dict)], 0
    for _ in range(200):
        with suppress(CannotStart):
            read += load_plan(save("c.json", json.dumps(damaged(rng.choice(files)))), Options()).target.is_named
    assert read > 20

import json
from pathlib import Path

import pytest

from loadgen.errors import CannotStart
from loadgen.plan.loading import load_plan
from loadgen.plan.model import Target
from loadgen.plan.options import Options
from loadgen.plan.secrets import resolve


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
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
    assert "Choose files or web" in refused("target: {config: c.json}")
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
        ({"servers": {"a": {"type": "ws", "url": "ws://h"}}}, "stdio, http or sse"),
    ],
)
def test_a_broken_file_is_explained(refused, save, content, expected):
    save("c.json", content)
    message = refused("target: {config: c.json}")
    assert expected in message
    assert "hunter2" not in message

"""A host's variables, turned into their values, or into our `${NAME}` where a worker must supply them."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from loadgen.plan.hosts.files import read_text
from loadgen.plan.hosts.servers import Server, Syntax, at
from loadgen.plan.values import absolute, text
from loadgen.secrets.variables import REFERENCE, escaped

_BRACES = r"\$\{\{\s*(?:secrets|inputs)\.(?P<secret>\w+)\s*\}\}|\$\{(?P<inner>[^{}]*)\}"
_PATTERNS = {
    Syntax.BRACES: re.compile(_BRACES, re.ASCII),
    Syntax.SHELL: re.compile(rf"{_BRACES}|\$(?P<bare>[A-Za-z_]\w*)", re.ASCII),
    Syntax.OPENCODE: re.compile(r"\{(?P<inner>(?:env|file):[^{}]+)\}"),
    Syntax.NONE: re.compile(r"(?!)"),
}


class Variables:
    def __init__(self, server: Server, config: dict[str, Any], path: Path) -> None:
        self._pattern = _PATTERNS[server.syntax]
        self._folder = path.absolute().parent
        self._input_defaults = _input_defaults(config)
        # Claude Code and Gemini CLI look in their own environment before the server can.
        self._host_expands_first = path.name in (".mcp.json", ".claude.json") or server.syntax == Syntax.SHELL
        workspace = server.workspace
        names = ("workspaceFolder", "workspaceRoot", "workspacePath", "cwd", "CLAUDE_PROJECT_DIR")
        self._known = {
            **dict.fromkeys(names, str(workspace)),
            **dict.fromkeys(("extensionPath", "CLAUDE_PLUGIN_ROOT"), str(self._folder)),
            **dict.fromkeys(("pathSeparator", "/"), "/"),
            "workspaceFolderBasename": workspace.name,
            "userHome": str(Path.home()),
        }

    def __call__(self, value: Any, childs_own: Collection[str] = ()) -> str:
        """`${NAME}` stays as it is for a name in `childs_own`: mcp-remote fills those in from its own environment."""
        written, result, position = text(value), "", 0
        for match in self._pattern.finditer(written):
            is_childs = match[0][:2] == "${" and match["inner"] in childs_own
            if (not is_childs or self._host_expands_first) and (translated := self._translated(match)) is not None:
                result += escaped(written[position : match.start()]) + translated
                position = match.end()
        return result + escaped(written[position:])

    def _translated(self, match: re.Match[str]) -> str | None:
        if match.lastgroup == "secret":
            return f"${{{match['secret']}}}"
        if match.lastgroup == "bare":
            # The host leaves an unset one as it is, so `pa$word` or a script's `$f` must not be refused.
            name, within_a_word = match["bare"], match.string[match.start() - 1 : match.start()].isalnum()
            return f"${{{name}}}" if name.isupper() and not within_a_word else f"${{{name}:-${name}}}"
        scope, _, rest = match["inner"].partition(":")
        if scope in self._known:
            return escaped(self._known[scope])
        if scope == "file" and rest:
            return escaped(read_text(Path(absolute(rest, self._folder))).strip())
        if scope == "input":
            default = self._input_defaults.get(rest)
            name = "INPUT_" + re.sub(r"[^A-Z0-9]", "_", rest.upper())
            return f"${{{name}:-{default}}}" if default and not re.search("[{}]", default) else f"${{{name}}}"
        if scope in ("command", "config"):
            raise ValueError(f"Only the editor can fill in ${{{scope}:...}}. Write ${{env:NAME}} in its place.")
        reference = f"${{{rest if scope == 'env' and rest else match['inner']}}}"
        return reference if REFERENCE.fullmatch(reference) else None


def _input_defaults(config: dict[str, Any]) -> dict[str, str]:
    """Those of VS Code's prompts."""
    prompts = config.get("inputs") or at(config, "mcp").get("inputs")
    return {
        str(prompt.get("id")): str(prompt["default"])
        for prompt in (prompts if isinstance(prompts, list) else ())
        if isinstance(prompt, dict) and prompt.get("default")
    }

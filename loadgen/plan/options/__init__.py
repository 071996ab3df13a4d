"""Our command-line options. Each is declared once, here, for Locust's parser and for our own commands."""

# Our helpers return `field(...)`.
# ruff: noqa: RUF009

from argparse import Action, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

PREFIX = "mcp_"
_TARGET = ("init", "probe")
_PROBE = ("probe",)


def _ours(name: str, metavar: str | None, purpose: str, also_for: Sequence[str] = (), action: str = "store") -> Any:
    """The option --mcp-NAME. `run` and `matrix` have Locust's parser, which knows them all."""
    how = {"action": action, "metavar": metavar} if metavar else {"action": "store_true"}
    names = {"flag": f"--mcp-{name}", "dest": PREFIX + name.replace("-", "_")}
    return field(default=None, metadata=names | {"argparse": how | {"help": purpose}, "also_for": also_for})


def _locusts(flag: str, dest: str) -> Any:
    return field(default=None, metadata={"flag": flag, "dest": dest})


@dataclass(frozen=True, repr=False)
class Options:
    """Each as it was typed, or None. There is no repr, since several may hold credentials."""

    url: str | None = _locusts("-H", "host")
    users: int | None = _locusts("-u", "num_users")
    run_time_s: float | None = _locusts("-t", "run_time")
    spawn_rate: float | None = _locusts("-r", "spawn_rate")
    plan_file: Path | None = _ours("plan", "FILE", "A YAML plan, or a host's configuration file. Options override it.")
    stdio: str | None = _ours("stdio", "COMMAND", "Start this stdio server, in place of a URL.", _TARGET)
    server: str | None = _ours("server", "NAME", "Which server of a host's file, such as mcp.json.", _TARGET)
    headers: Sequence[str] | None = _ours(
        "header", '"NAME: VALUE"', "An HTTP header; ${NAME} is a variable. May be repeated.", _TARGET, "append"
    )
    ca_file: str | None = _ours("ca-file", "FILE", "Trust this CA for the server's certificate.", _TARGET)
    protocol: str | None = _ours("protocol", "REVISION", "Speak only this revision of MCP.", _TARGET)
    client: str | None = _ours("client", "fast|sdk", "Our client (the default), or the official SDK's.", ["init"])
    pid: str | None = _ours("pid", "PID", "The process of an HTTP server on this machine, to watch.", _PROBE)
    tool: str | None = _ours("tool", "NAME", "Call this tool, and not those that are marked read-only.", _PROBE)
    args: str | None = _ours("args", "JSON", "The tool's arguments. Default: generated from its schema.", _PROBE)
    rate: float | str | None = _ours("rate", "N", "Hold this many calls a second. Default: search for the knee.")
    max: float | str | None = _ours("max", "N", "The most that a search may offer. Default: 1000/s if remote.")
    budget: str | None = _ours("budget", "TIME", "The most time that a search may take, such as 60s.")
    out: Path | None = _ours("out", "DIR", "Where the results go. Default: runs/<time>.", _PROBE)
    labels: Sequence[str] | None = _ours(
        "label", "NAME=VALUE", "Record this with the results. May be repeated.", _PROBE, "append"
    )
    metrics: str | None = _ours("metrics", "[HOST:]PORT", "Prometheus's endpoint, or `off`. Default: 127.0.0.1:9646.")
    raw: bool | None = _ours("raw", None, "Also write a row for each call.")
    check: bool | None = _ours("check", None, "Run preflight alone, and show a sample of each call.")

    sources: Mapping[str, str] = field(default_factory=dict)
    """Where each option that was not typed was set: `LOCUST_HOST`, `host in locust.conf`, `Agent.host`."""
    headers_written_for: str | None = None
    """The URL that the source of `headers` names, even if another has overridden it."""

    @classmethod
    def parsed(cls, parsed: Namespace, sources: Mapping[str, str] | None = None) -> Options:
        """`sources` is keyed as `parsed` is. An option that the parser lacks is None."""
        values: dict[str, Any] = {name: getattr(parsed, about["dest"], None) for name, about in _DECLARED.items()}
        values |= {name: Path(values[name]).expanduser() if values[name] else None for name in ("plan_file", "out")}
        named = {name: source for name, about in _DECLARED.items() if (source := (sources or {}).get(about["dest"]))}
        return cls(**values, sources=named)

    def with_target(self, word: str | None) -> Options:
        """With a bare word of the command line: a URL, or else a plan or a host's file."""
        if not word:
            return self
        return replace(self, url=word) if is_url(word) else replace(self, plan_file=Path(word))

    def given(self) -> list[str]:
        return [about["flag"] for name, about in _DECLARED.items() if getattr(self, name)]

    def source_of(self, name: str) -> str:
        return self.sources.get(name) or str(_DECLARED[name]["flag"])


_DECLARED = {each.name: each.metadata for each in fields(Options) if each.metadata}


def add_options(parser: Any, command: str | None = None) -> list[Action]:
    """Those that the command takes. With none, `parser` is Locust's, which takes all, also from LOCUST_MCP_*."""
    ours = [about for about in _DECLARED.values() if "argparse" in about]
    if command:
        return [parser.add_argument(each["flag"], **each["argparse"]) for each in ours if command in each["also_for"]]
    return [
        parser.add_argument(each["flag"], **each["argparse"], env_var=f"LOCUST_{each['dest'].upper()}") for each in ours
    ]


def is_url(word: str) -> bool:
    """Also where the scheme was forgotten, so that the message is about a URL and not about a missing file."""
    looks_so = "://" in word or word.startswith(("localhost", "127.")) or word.endswith(("/mcp", "/sse"))
    return looks_so and " " not in word and not Path(word).is_file()

"""Our command-line options, and the defaults of Locust's that we change."""

import socket
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path

from locust.argument_parser import LocustArgumentParser
from locust.env import Environment

from loadgen.locust_plugin.fleet_key import KEY
from loadgen.locust_plugin.option_sources import Sources
from loadgen.locust_plugin.users.classes import class_with_host
from loadgen.plan.options import Options

LOOPBACK = "127.0.0.1"
PREFIX = "mcp_"

_OPTIONS = {
    "plan": ("FILE", "A YAML plan, or a host's configuration file. An option overrides it."),
    "stdio": ("COMMAND", "Start this stdio server, in place of -H URL."),
    "server": ("NAME", "Which server of a host's file, where it lists several."),
    "tool": ("NAME", "Call this tool. Default: every tool that is marked read-only."),
    "args": ("JSON", "The tool's arguments. Default: generated from its schema."),
    "header": ('"NAME: VALUE"', "An HTTP header; ${NAME} is read on each worker. May be repeated."),
    "rate": ("N", "Hold this many calls a second, across all workers. Default: search for the knee."),
    "max": ("N", "The most that a search may offer. Default: 1000 for a remote server, else no limit."),
    "out": ("DIR", "Where the results go. Default: runs/<time>."),
    "metrics": ("[HOST:]PORT", "Where Prometheus can scrape the run, or `off`. Default: 127.0.0.1:9646."),
    "ca-file": ("FILE", "Trust this CA for the server's certificate."),
    "protocol": ("REVISION", "Speak this revision of MCP. Default: detect it."),
    "client": ("fast|sdk", "Whose client makes the calls: ours (default), or the official SDK."),
    "pid": ("PID", "Sample the CPU and memory of this local server process."),
    "label": ("NAME=VALUE", "Record this with the results. May be repeated."),
    "raw": (None, "Also write a row for each call."),
    "check": (None, "Run preflight alone, and show a sample of each call."),
}
_REPEATED = ("header", "label")


def add_options(parser: LocustArgumentParser) -> None:
    group = parser.add_argument_group("MCP options")
    for name, (metavar, purpose) in _OPTIONS.items():
        kind = {"action": "append" if name in _REPEATED else "store", "metavar": metavar}
        # Options added to a group never show in the web UI.
        group.add_argument(
            f"--mcp-{name}",
            env_var=f"LOCUST_MCP_{name.upper().replace('-', '_')}",
            help=purpose,
            **(kind if metavar else {"action": "store_true"}),
        )
    parser.set_defaults(web_host=LOOPBACK)


def keep_fleet_private(options: Namespace, sources: Sources) -> None:
    """Without a key, a master and its workers stay on loopback. Raises CannotStart."""
    if options.worker:
        KEY.check("--master-host", options.master_host)
    elif options.master or options.processes:
        if (options.processes or not KEY) and not sources.of("master_bind_host"):
            options.master_bind_host = LOOPBACK
        if options.processes:
            KEY.make_if_unset()
            _choose_forks_port(options, sources)
        KEY.check("--master-bind-host", options.master_bind_host)


def _choose_forks_port(options: Namespace, sources: Sources) -> None:
    """Unless told one, the master behind --processes takes a port that no other run holds."""
    if sources.of("master_bind_port"):
        options.master_port = options.master_port if sources.of("master_port") else options.master_bind_port
    elif sources.of("master_port"):
        options.master_bind_port = options.master_port
    else:
        with socket.create_server((LOOPBACK, 0)) as spare:
            options.master_bind_port = options.master_port = spare.getsockname()[1]


@dataclass(frozen=True)
class CliArgs:
    """All that the user told us."""

    plan_file: Path | None
    options: Options = field(repr=False)
    out: Path | None
    metrics: str | None
    check: bool

    @classmethod
    def read(cls, environment: Environment, sources: Sources) -> CliArgs:
        parsed = environment.parsed_options
        assert parsed
        names = {"url": "host", "stdio": "mcp_stdio", "headers": "mcp_header"}
        standing = {ours: sources.standing[name] for ours, name in names.items() if name in sources.standing}
        url = environment.host or parsed.host or None
        if not (url or parsed.mcp_stdio) and (user := class_with_host(environment.user_classes)):
            url, standing["url"] = user.host, f"{user.__name__}.host"
        options = Options(
            url=url,
            stdio=parsed.mcp_stdio,
            server=parsed.mcp_server,
            tool=parsed.mcp_tool,
            args=parsed.mcp_args,
            headers=parsed.mcp_header,
            rate=parsed.mcp_rate,
            max=parsed.mcp_max,
            users=parsed.num_users,
            run_time_s=parsed.run_time,
            spawn_rate=parsed.spawn_rate,
            client=parsed.mcp_client,
            protocol=parsed.mcp_protocol,
            ca_file=parsed.mcp_ca_file,
            pid=parsed.mcp_pid,
            labels=parsed.mcp_label,
            raw=parsed.mcp_raw,
            sources=standing,
            headers_written_for=sources.host_beside("mcp_header"),
        )
        plan_file, out = (Path(path).expanduser() if path else None for path in (parsed.mcp_plan, parsed.mcp_out))
        return cls(plan_file, options, out, parsed.mcp_metrics, parsed.mcp_check)


def take_ours_out(parsed: Namespace) -> None:
    """Locust would send them to every worker in clear, and let the web UI overwrite them."""
    for name in [name for name in vars(parsed) if name.startswith(PREFIX)]:
        delattr(parsed, name)

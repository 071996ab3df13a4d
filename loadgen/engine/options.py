"""Our command-line options, and the defaults of Locust's that we change."""

import socket
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path

from locust.argument_parser import LocustArgumentParser

from loadgen.engine.fleet_key import KEY
from loadgen.plan.options import Options

LOOPBACK = "127.0.0.1"
PREFIX = "mcp_"

_OPTIONS = {
    "plan": ("FILE", "A YAML plan. An option overrides it."),
    "stdio": ("COMMAND", "Start this stdio server, in place of -H URL."),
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


def keep_fleet_private(parser: LocustArgumentParser, given: Namespace) -> None:
    """Without a key, a master and its workers stay on loopback. Raises CannotStart."""
    if given.worker:
        KEY.check("--master-host", given.master_host)
    elif given.master or given.processes:
        if given.processes:
            KEY.make_if_unset()
        if not KEY:
            parser.set_defaults(master_bind_host=LOOPBACK)
        KEY.check("--master-bind-host", parser.parse_known_args()[0].master_bind_host)


def keep_forked_workers_private(parser: LocustArgumentParser, given: Namespace) -> None:
    """The master behind --processes needs no open door, nor a port that another run may hold."""
    parser.set_defaults(master_bind_host=LOOPBACK)
    if (given.master_bind_port, given.master_port) == (parser.get_default("master_bind_port"),) * 2:
        with socket.create_server((LOOPBACK, 0)) as spare:
            port = spare.getsockname()[1]
        parser.set_defaults(master_bind_port=port, master_port=port)


@dataclass(frozen=True)
class Given:
    """All that the user told us."""

    plan_file: Path | None
    options: Options = field(repr=False)
    out: Path | None
    metrics: str | None
    check: bool

    @classmethod
    def read(cls, parsed: Namespace) -> Given:
        options = Options(
            url=parsed.host or None,
            stdio=parsed.mcp_stdio,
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
        )
        plan_file, out = (Path(path).expanduser() if path else None for path in (parsed.mcp_plan, parsed.mcp_out))
        return cls(plan_file, options, out, parsed.mcp_metrics, parsed.mcp_check)


def take_ours_out(parsed: Namespace) -> None:
    """Locust would send them to every worker in clear, and let the web UI overwrite them."""
    for name in [name for name in vars(parsed) if name.startswith(PREFIX)]:
        delattr(parsed, name)

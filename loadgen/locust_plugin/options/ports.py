"""The addresses that a master and the web UI listen on."""

import socket
from argparse import Namespace

from loadgen.errors import CannotStart
from loadgen.locust_plugin.fleet_key import KEY
from loadgen.locust_plugin.options.sources import Sources
from loadgen.text import printable

LOOPBACK = "127.0.0.1"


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


def check_ports(options: Namespace) -> None:
    """Locust opens them after it has forked its workers, and answers a failure with a traceback."""
    if options.worker or options.list_commands or options.show_task_ratio or options.show_task_ratio_json:
        return
    # ZeroMQ also takes an interface's name, which a plain socket does not.
    if (options.master or options.processes) and options.master_bind_host not in dict(socket.if_nameindex()).values():
        _check_port("master", options.master_bind_host, options.master_bind_port, "--master-bind")
    if options.headful or not options.headless:
        _check_port("web UI", options.web_host, options.web_port, "--web")


def _check_port(whose: str, host: str, port: int, flag: str) -> None:
    """It binds without listening: a worker that is already waiting would connect, fail, and never try again."""
    address = host.strip("*[]")
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((address, port))
    except (OSError, OverflowError) as error:
        reason = error.strerror if isinstance(error, OSError) else "A port is at most 65535"
        raise CannotStart(
            f"The {whose} cannot listen on {printable(host or '*')}:{port}: {reason}. "
            f"End what holds the port, or change {flag}-port or {flag}-host."
        ) from None

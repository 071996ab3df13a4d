"""Admits only holders of the fleet's key, and encrypts all that passes between a master and its workers.

It turns on CurveZMQ in Locust's own sockets, so Locust's messages are covered as well as ours. Both ends derive the
master's and the workers' key pairs from the shared key, and each accepts only the other's.
"""

import hmac
import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

import gevent
import zmq.green as zmq
from locust.rpc import zmqrpc
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from loadgen.errors import CannotStart, ExitCode
from loadgen.plan.target import is_loopback

VARIABLE = "LOADGEN_FLEET_KEY"
_MIN_LENGTH = 32
_HOW_TO_SET = f"Set {VARIABLE} to the same value on the master and each worker; `openssl rand -hex 16` makes one."
_FAILED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH
_GREETING_START = b"\xff"


class FleetKey:
    """The key of this process. Its sockets read it when they are made, so it may be chosen until then."""

    def __init__(self) -> None:
        self._key = os.environ.get(VARIABLE, "").strip()

    def __bool__(self) -> bool:
        return bool(self._key)

    def make_if_unset(self) -> None:
        """For --processes, whose workers inherit it in memory."""
        self._key = self._key or secrets.token_hex(_MIN_LENGTH)

    def check(self, option: str, host: str) -> None:
        """Raises CannotStart unless it is safe to listen on, or connect to, this host."""
        if self._key and len(self._key) < _MIN_LENGTH:
            raise CannotStart(f"{VARIABLE} must have at least {_MIN_LENGTH} characters. {_HOW_TO_SET}")
        address = host if ":" not in host or host.startswith("[") else f"[{host}]"
        # As a target, the unspecified address is this machine. To listen on, it is every interface.
        if not self._key and (address in ("0.0.0.0", "[::]") or not is_loopback(f"tcp://{address}")):
            raise CannotStart(f"{option} {host} is not loopback, so the fleet needs a key. {_HOW_TO_SET}")

    def pair(self, role: bytes) -> tuple[bytes, bytes]:
        """A role's public and secret key, as ZeroMQ takes them."""
        secret = z85.encode(hmac.digest(os.fsencode(self._key), b"mcp-loadgen fleet " + role, "sha256"))
        return zmq.curve_public(secret), secret


KEY = FleetKey()


def secure_locusts_sockets() -> None:
    """Locust makes its sockets by these names, also when it reconnects and when a worker fetches its locustfile."""
    zmqrpc.Server, zmqrpc.Client = MasterSocket, WorkerSocket  # type: ignore[misc]


class _SocketHook(zmqrpc.BaseSocket):
    """Locust's constructors make the socket and open it at once. Options have to be set between the two."""

    @property
    def socket(self) -> Any:
        return self._socket

    @socket.setter
    def socket(self, new: Any) -> None:
        self._socket = new
        self._watchers: list[gevent.Greenlet[..., None]] = [gevent.spawn(self._watch, _handshakes(new))]
        if KEY:
            self._encrypt()

    def _encrypt(self) -> None:
        raise NotImplementedError

    def _watch(self, handshakes: Iterator[int]) -> None:
        raise NotImplementedError

    def close(self, linger: int | None = None) -> None:
        gevent.killall(self._watchers)
        super().close(linger)  # type: ignore[no-untyped-call]


class MasterSocket(_SocketHook, zmqrpc.Server):
    def __init__(self, host: str, port: int) -> None:
        super().__init__(host, port)  # type: ignore[no-untyped-call]
        if not KEY:
            print(f"{VARIABLE} is not set, so only workers on this machine can join.", file=sys.stderr)

    def _encrypt(self) -> None:
        self.socket.curve_server = True
        self.socket.curve_secretkey = KEY.pair(b"master")[1]
        # With a domain enforced, ZeroMQ admits nobody unless the handler below says so.
        self.socket.zap_domain = b"fleet"
        self.socket.setsockopt(zmq.ZAP_ENFORCE_DOMAIN, 1)
        requests = self.socket.context.socket(zmq.REP)
        requests.bind("inproc://zeromq.zap.01")
        self._watchers.append(gevent.spawn(_admit_workers, requests))

    def _watch(self, handshakes: Iterator[int]) -> None:
        warned = False
        for outcome in handshakes:
            if outcome != zmq.EVENT_HANDSHAKE_SUCCEEDED and not warned:
                warned = True
                logging.getLogger(__name__).warning(
                    f"A connection to the master was refused. If it was a worker, its {VARIABLE} is not the master's, "
                    "or it was started by `locust -f -`, which cannot present one: use `loadgen run -f - --worker`."
                )


class WorkerSocket(_SocketHook, zmqrpc.Client):
    def __init__(self, host: str, port: int, identity: str) -> None:
        KEY.check("--master-host", host)
        self._master = host.strip("[]"), port
        super().__init__(host, port, identity)  # type: ignore[no-untyped-call]

    def _encrypt(self) -> None:
        self.socket.curve_serverkey = KEY.pair(b"master")[0]
        self.socket.curve_publickey, self.socket.curve_secretkey = KEY.pair(b"worker")

    def _watch(self, handshakes: Iterator[int]) -> None:
        """A refused worker would wait five minutes for a master that is already there."""
        master_is_up = False
        for outcome in takewhile(lambda outcome: outcome != zmq.EVENT_HANDSHAKE_SUCCEEDED, handshakes):
            if outcome == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL and not master_is_up:
                # ZeroMQ tries again after a hang-up, and only one by a master that was known to be up is a refusal.
                master_is_up = _is_zeromq(*self._master)
            else:
                host, port = self._master
                print(
                    f"loadgen: The master at {host}:{port} does not have this worker's key. {_HOW_TO_SET}",
                    file=sys.stderr,
                )
                self.socket.linger = 0
                # gevent hands this on to the main greenlet.
                sys.exit(ExitCode.NEVER_STARTED)


def _handshakes(watched: Any) -> Iterator[int]:
    """How each of a socket's handshakes ended, from now on."""
    monitor = watched.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | _FAILED)
    return iter(lambda: parse_monitor_message(monitor.recv_multipart())["event"], None)


def _admit_workers(requests: Any) -> None:
    """Answers ZeroMQ's authentication requests (RFC 27), whose last frame is the public key that a peer has proved."""
    workers_key = z85.decode(KEY.pair(b"worker")[0])
    while True:
        version, request_id, *_, presented = requests.recv_multipart()
        status = b"200" if hmac.compare_digest(presented, workers_key) else b"400"
        requests.send_multipart([version, request_id, status, b"", b"", b""])


def _is_zeromq(host: str, port: int) -> bool:
    """A proxy in front of a master that has yet to start also hangs up during the handshake, but sends no greeting."""
    with suppress(OSError), socket.create_connection((host, port), timeout=5) as connection:
        return connection.recv(1) == _GREETING_START
    return False

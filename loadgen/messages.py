"""What passes between the coordinator and its workers, as Locust's custom messages."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from loadgen.client.connector import Route
from loadgen.metrics.worker_report import WorkerReport
from loadgen.protocol.catalog import Catalog
from loadgen.strategy.step import Step
from loadgen.summary.environment import EnvironmentInfo
from loadgen.workload.data.table import DataTable
from loadgen.workload.preflight.samples import Sample

HELLO = "mcp_hello"
"""Its data is {"version": ...} in every release, so that any two can send that they differ."""
ORDER = "mcp_order"
REPLY = "mcp_reply"


class Shard(NamedTuple):
    """One worker's part of the load."""

    worker: int
    workers: int

    def in_fleet(self, rank: int) -> int:
        """The fleet-wide number of this worker's nth user or session. Workers take numbers in rotation."""
        return rank * self.workers + self.worker


class _Tagged(Struct, tag=True):
    pass


class Preflight(_Tagged):
    run_id: str
    plan: str
    """As JSON."""
    tables: dict[str, DataTable]
    at_a_rate: bool = False
    """Whether any of the load will be an open loop."""


class Prepare(_Tagged):
    """Switch to this plan. An earlier plan's users stop, but its stdio servers are kept for its next step."""

    run_id: str
    plan: str
    route: Route
    catalog: Catalog
    tables: dict[str, DataTable]
    shard: Shard
    entry: int | None = None
    """Call only this entry of the workload."""


class Resize(_Tagged):
    users: int
    per_s: float | None
    at_a_rate: bool = False


class Begin(_Tagged):
    """Start a step on arrival: no two machines' clocks are ever compared."""

    number: int
    step: Step
    shard: Shard


class Halt(_Tagged):
    """Start no more iterations. Those in flight run to their end."""


class Finish(_Tagged):
    """Cancel what is in flight, and close everything."""


class Checked(_Tagged):
    """The answer to Preflight."""

    route: Route
    catalog: Catalog
    plan: str
    """With the workload that preflight settled on."""
    warnings: list[str]
    samples: list[Sample]
    left_out: dict[str, str]
    environment: EnvironmentInfo


class Done(_Tagged):
    """The answer to Prepare and Resize."""

    refusal: str | None = None
    """Why no session could be opened."""


class Refused(_Tagged):
    reason: str


class PreflightProgress(_Tagged):
    line: str


class Spawned(_Tagged):
    """Every user of a Resize now exists, though some may still be in `on_start`."""


class Sent(_Tagged):
    """The step's scored window has ended."""

    number: int
    out_of_data: str | None


class Settled(_Tagged):
    """Every call of the step has ended, and has been reported."""

    number: int


class UsersStopped(_Tagged):
    """How many of the worker's users have stopped themselves."""

    users: int


class StopAsked(_Tagged):
    """The locustfile wants the run to end here."""

    reason: str


class Failed(_Tagged):
    """The worker's figures can no longer be trusted."""

    reason: str


class Finished(_Tagged):
    """The worker's last message, whether it was told to finish or is shutting down."""


type Order = Preflight | Prepare | Resize | Begin | Halt | Finish
type Answer = Checked | Done | Refused
type Notice = PreflightProgress | Spawned | Sent | Settled | UsersStopped | StopAsked | Failed | Finished
type Reply = Answer | Notice | WorkerReport

pack = msgspec.msgpack.Encoder().encode
unpack_order = msgspec.msgpack.Decoder(Order).decode
unpack_reply = msgspec.msgpack.Decoder(Reply).decode

"""What the coordinator and its workers say to each other, through Locust's custom messages."""

from typing import Any

import msgspec
from msgspec import Struct

from loadgen.client.connector import Route
from loadgen.metrics.worker_report import WorkerReport
from loadgen.protocol.catalog import Catalog
from loadgen.strategy.step import Step
from loadgen.workload.data.table import DataTable
from loadgen.workload.preflight.samples import Sample

HELLO = "mcp_hello"
"""Its data is {"version": ...} in every release, so that any two can tell that they differ."""
ORDER = "mcp_order"
REPLY = "mcp_reply"


class Preflight(Struct, tag=True):
    run_id: str
    plan: str
    """As JSON."""
    tables: dict[str, DataTable]
    at_a_rate: bool = False
    """Whether any of the load will be an open loop."""


class Checked(Struct, tag=True):
    route: Route
    catalog: Catalog
    plan: str
    """With the workload that preflight settled on."""
    warnings: list[str]
    samples: list[Sample]
    left_out: dict[str, str]
    environment: dict[str, Any]


class Prepare(Struct, tag=True):
    """Take up this plan. An earlier one's users leave, while its pool of children waits for its next turn."""

    run_id: str
    plan: str
    route: Route
    catalog: Catalog
    tables: dict[str, DataTable]
    place: tuple[int, int]
    """The worker's index, and the size of the fleet."""
    entry: int | None = None
    """Call only this entry of the workload."""


class Resize(Struct, tag=True):
    users: int
    per_s: float | None
    at_a_rate: bool = False


class Begin(Struct, tag=True):
    """Start on arrival: no two machines' clocks are ever compared."""

    number: int
    step: Step
    place: tuple[int, int]


class Halt(Struct, tag=True):
    """Begin no more turns. Those in flight run to their end."""


class Finish(Struct, tag=True):
    """Cancel what is in flight, and close everything."""


class Done(Struct, tag=True):
    """The answer to Prepare and Resize."""

    refusal: str | None = None
    """Why no session could be opened."""


class Refused(Struct, tag=True):
    reason: str


class Sent(Struct, tag=True):
    """The step's window has ended."""

    number: int
    out_of_data: str | None


class Settled(Struct, tag=True):
    """Every call of the step has ended, and has been reported."""

    number: int


class Progress(Struct, tag=True):
    line: str


class Spawned(Struct, tag=True):
    """Every user of a Resize now exists, though some may still be in `on_start`."""


class UsersStopped(Struct, tag=True):
    """How many of the worker's users have stopped themselves."""

    users: int


class StopAsked(Struct, tag=True):
    """A user's code wants the run to end here."""

    reason: str


class Failed(Struct, tag=True):
    """The worker's figures can no longer be trusted."""

    reason: str


class Finished(Struct, tag=True):
    """The worker's last word, whether it was told to finish or is leaving."""


type Order = Preflight | Prepare | Resize | Begin | Halt | Finish
type Reply = (
    Checked
    | Done
    | Refused
    | Sent
    | Settled
    | Progress
    | Spawned
    | UsersStopped
    | StopAsked
    | Failed
    | Finished
    | WorkerReport
)

pack = msgspec.msgpack.Encoder().encode
unpack_order = msgspec.msgpack.Decoder(Order).decode
unpack_reply = msgspec.msgpack.Decoder(Reply).decode

"""The plan. Once validated, durations are in seconds, shares are fractions, sizes are bytes and paths are absolute."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Revision = Literal["auto", "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class OAuth(Section):
    client_id: str
    client_secret: str | None = None
    private_key: str | None = None
    algorithm: str = "RS256"
    scope: str | None = None
    token_url: str | None = None
    issuer: str | None = None


class Answers(Section):
    """What we say when the server asks for input. Only what has an answer here is declared as a capability."""

    sampling: str | None = None
    elicitation: dict[str, Any] | Literal["decline", "cancel"] | None = None
    roots: list[str] | None = None
    delay: float = 0.0


class Target(Section):
    url: str | None = None
    command: list[str] | None = None
    config: str | None = None
    server: str | None = None
    transport: Literal["auto", "http", "sse"] = "auto"
    protocol: Revision = "auto"
    client: Literal["fast", "sdk"] = "fast"
    headers: dict[str, str] = {}
    tokens: list[str] = []
    oauth: OAuth | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    proxy: str | Literal[False] | None = None
    reuse_connections: bool = True
    compression: bool = True
    env: dict[str, str] = {}
    cwd: str | None = None
    pool: int | Literal["per-session"] = 1
    listen: bool = False
    answers: Answers = Answers()
    max_message: int = 64 << 20
    open_timeout: float = 30.0
    pid: int | None = None
    metrics_url: str | None = None


class Slo(Section):
    percentiles: dict[float, float] = {}
    """Written as `p99: 250ms`; held as {99.0: 0.25}."""
    errors: float | None = None
    goodput: float | None = None


class Think(Section):
    """Written as `2s`, or as a mapping."""

    distribution: Literal["fixed", "uniform", "exponential", "lognormal"] = "fixed"
    mean: float = 0.0
    min: float = 0.0
    max: float | None = None
    sigma: float = 0.5


class Expect(Section):
    contains: list[str] = []
    regex: str | None = None
    equals: dict[str, Any] = {}
    """Path to value."""
    min_size: int | None = None
    max_size: int | None = None
    output_schema: bool = False


class RetryPolicy(Section):
    attempts: int = 3
    backoff: float = 0.1


class Entry(Section):
    """One call, or in `flow` a sequence of them. `think` and `parallel` stand only within a flow."""

    tool: str | None = None
    resource: str | None = None
    prompt: str | None = None
    complete: str | None = None
    """A prompt's name or a resource template, with the one argument to complete in `args`."""
    method: (
        Literal["ping", "server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list"]
        | None
    ) = None
    flow: str | None = None
    steps: list["Entry"] = []
    parallel: list["Entry"] = []
    think: Think | None = None
    name: str | None = None
    args: dict[str, Any] | None = None
    weight: float = 1.0
    expect: Expect | None = None
    save: dict[str, str] = {}
    """Variable to path, for later steps of the flow."""
    progress: bool = False
    task: bool = False
    retry: RetryPolicy | None = None
    idempotency_key: str | None = None
    """The argument that gets a fresh key for each call, kept over its retries."""
    slo: Slo | None = None

    @property
    def label(self) -> str:
        return self.name or self.tool or self.resource or self.prompt or self.complete or self.flow or self.method or ""


class DataFile(Section):
    """Written as a path, or as a mapping."""

    file: str
    order: Literal["sequential", "random", "once"] = "sequential"


class Stage(Section):
    rate: float | None = None
    concurrency: int | None = None
    agents: int | None = None
    duration: float
    ramp: bool = False
    """Move there in a straight line from the stage before, or from nothing."""
    name: str | None = None


class Load(Section):
    knee: Literal["rate", "concurrency", "agents"] | None = None
    max: float | None = None
    rate: float | None = None
    concurrency: int | None = None
    agents: int | None = None
    stages: list[Stage] = []
    duration: float | None = None
    warmup: float | None = None
    sessions: int = 16
    max_in_flight: int = 2000
    deadline: float = 10.0
    arrivals: Literal["even", "poisson"] = "even"
    seed: int = 0
    think: Think = Think(distribution="exponential", mean=1.0)
    """Between an agent's turns."""
    session_life: Literal["kept", "per-flow"] | int = "kept"
    """A number renews each session after that many calls."""
    abandon: float = 0.0
    open_rate: float | None = None
    """Sessions opened a second; all at once if absent."""


class Plan(Section):
    target: Target = Target()
    workload: list[Entry] = []
    subscribe: list[str] = []
    """Resources that every session subscribes to."""
    data: dict[str, DataFile] = {}
    load: Load = Load()
    slo: Slo = Slo()
    labels: dict[str, str] = {}
    raw: bool = False
    """Write a row for each call."""

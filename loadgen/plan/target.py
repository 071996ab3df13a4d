"""The server under test, and how to reach it."""

# Pydantic copies a mutable default for each instance.
# ruff: noqa: RUF012

import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, WithJsonSchema

from loadgen.plan import values
from loadgen.plan.section import Mistake, Section, listed, refusal
from loadgen.plan.values import ANY_CASE, SCALAR, Duration, FilePath, Name, Names, Pause, Size, Switch, Text, Whole
from loadgen.secrets.variables import REFERENCE, TEMPLATE

Revision = Literal["auto", "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]

ADDRESSES = ("url", "command", "config")
HTTP_ONLY = (
    *("transport", "headers", "tokens", "oauth", "ca_file", "cert_file", "key_file"),
    *("proxy", "reuse_connections", "compression", "pid"),
)
STDIO_ONLY = ("env", "cwd", "pool")

_HEADER_NAME = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
OUR_HEADERS = re.compile(
    "content-(length|type|encoding)|transfer-encoding|connection|upgrade|te|trailer|expect|accept(-encoding)?"
    "|last-event-id|mcp-(session-id|protocol-version|method|name|param-.*)",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


def checked_url(url: str) -> str:
    """Raises ValueError without repeating the URL. What a variable will supply is checked on the worker."""
    url = url.strip()
    if url.startswith("${"):
        return url
    scheme, separator, rest = url.partition("://")
    if not separator:
        raise ValueError("The URL has no scheme. Start it with https://, or with http:// for a server without TLS.")
    if scheme.lower() not in ("http", "https"):
        raise ValueError("The URL must start with https:// or http://.")
    plain = REFERENCE.sub("1", url)
    if re.search(r"[\x00-\x20\x7f]", plain):
        raise ValueError("The URL holds a space or a control character. Write a space as %20.")
    with suppress(ValueError):
        parts = urlsplit(plain)
        if parts.hostname and parts.port != 0:
            return f"{scheme.lower()}://{rest}"
    raise ValueError("The URL's host or port is not valid. In a password, write / ? # and @ percent-encoded.")


def is_loopback(url: str) -> bool:
    try:
        host = (urlsplit(url).hostname or "").removesuffix(".")
        is_local_name = host == "localhost" or host.endswith(".localhost")
        return is_local_name or is_loopback_address(host) or ip_address(host).is_unspecified
    except ValueError:
        return False


def is_loopback_address(address: str) -> bool:
    parsed = ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def words_of(command: str) -> list[str]:
    try:
        words, as_typed = shlex.split(command), command.split()
    except ValueError:
        raise ValueError("The command has a quote that is never closed, or ends in a backslash.") from None
    if any(word in as_typed for word in words if re.fullmatch(r"&&?|\|\|?|;|<|\d?>.*", word)):
        raise ValueError("The command runs without a shell. For pipes, && or redirection, write sh -c '...'.")
    return words


def _command(written: Any, info: ValidationInfo) -> Any:
    words = words_of(written) if isinstance(written, str) else written
    if not isinstance(words, list | tuple):
        raise ValueError("Write the command as one line, or as a list of words.")
    if not words or words[0] == "":
        raise ValueError("The command names no program.")
    if any("\0" in word for word in words if isinstance(word, str)):
        raise ValueError("A command cannot hold a NUL character.")
    if info.context is None:
        return words
    return [str(Path.home()) + word[1:] if str(word)[:2] in ("~", "~/") else word for word in words]


def _pairs(written: Any, example: str, name_form: str, mistake_in: Callable[[str, str], str | None]) -> dict[str, str]:
    """A malformed entry is reported by its position alone, since its name may be the secret itself."""
    if not isinstance(written, dict):
        raise ValueError(f"Write a mapping here, such as {example}.")
    pairs, mistakes = {}, list[Mistake]()
    for position, (name, value) in enumerate(written.items(), start=1):
        if not re.fullmatch(name_form, str(name)) or value is None:
            mistakes.append(((), f"Entry {position} needs a valid name and a value, as in {example}."))
        elif isinstance(value, dict | list):
            mistakes.append(((name,), "Write text here, in quotes if it starts with a bracket."))
        elif mistake := mistake_in(str(name), values.text(value)):
            mistakes.append(((name,), mistake))
        else:
            pairs[str(name)] = values.text(value)
    if mistakes:
        raise refusal(mistakes)
    return pairs


def _headers(written: Any) -> dict[str, str]:
    seen: set[str] = set()

    def mistake_in(name: str, value: str) -> str | None:
        if name.lower() in seen:
            return "This header is given twice. Keep one."
        seen.add(name.lower())
        if OUR_HEADERS.fullmatch(name):
            return "This header is set for each request as the protocol requires. Remove it."
        if CONTROL_CHARACTER.search(value.strip()):
            return "A header's value cannot hold a line break or another control character."
        return None

    pairs = _pairs(written, '"X-Team: search"', _HEADER_NAME, mistake_in)
    return {name: value.strip() for name, value in pairs.items()}


def _env(written: Any) -> dict[str, str]:
    def mistake_in(name: str, value: str) -> str | None:
        return "A variable cannot hold a NUL character." if "\0" in value else None

    return _pairs(written, '"LOG_LEVEL: info"', r"[^=\s\0]+", mistake_in)


def _proxy(written: Any) -> str | Literal[False]:
    if written is False or values.choice(written) in ("false", "no", "off", "none"):
        return False
    if not isinstance(written, str):
        raise ValueError("Write the proxy's URL, or false for none.")
    return checked_url(written)


def _resource(uri: str) -> str:
    # RFC 8707, section 2: any absolute URI, so api://orders will do.
    if not re.fullmatch(r"\$\{.*|[A-Za-z][A-Za-z0-9+.-]*:[^\s#]+", uri):
        raise ValueError("Write a whole URI with no #fragment, such as https://mcp.example.com/mcp.")
    return uri


def _elicitation(written: Any) -> Any:
    if not isinstance(written, dict) and values.choice(written) not in ("decline", "cancel"):
        raise ValueError("Write decline, cancel, or a mapping of the fields to answer with.")
    return values.choice(written)


Url = Annotated[str, AfterValidator(checked_url)]
_WORDS = WithJsonSchema({"type": ["string", "array"], "items": SCALAR, "minItems": 1, "minLength": 1})


class OAuth(Section):
    """OAuth client credentials. Tokens are fetched and renewed on each worker."""

    client_id: Name
    """The client's registered id."""
    client_secret: Name | None = None
    """The client's secret, best written as `${NAME}`."""
    private_key: Name | None = None
    """A PEM key that signs a client assertion, in place of a secret."""
    algorithm: Name = "RS256"
    """How the assertion is signed."""
    scope: Text | None = None
    """Scopes to ask for, with spaces between them."""
    token_url: Url | None = None
    """The token endpoint; discovered from the server if absent."""
    issuer: Url | None = None
    """The authorization server that the credentials belong to."""
    resource: Annotated[Name, AfterValidator(_resource)] | None = None
    """The server's name to its authorization server, where that is not the address that we reach it at."""

    @classmethod
    def key_mistakes(cls, given: dict[str, Any]) -> Iterator[Mistake]:
        if ("client_secret" in given) == ("private_key" in given):
            yield (), "Give either client_secret or private_key."


class Answers(Section):
    """What we say when the server asks for input. Only what has an answer here is declared as a capability."""

    sampling: Text | None = None
    """The text that the model replies."""
    elicitation: Annotated[
        dict[str, Any] | Literal["decline", "cancel"] | None, values.JSON_ONLY, BeforeValidator(_elicitation)
    ] = None
    """The fields that the person fills in, or their refusal."""
    roots: Names | None = None
    """The roots that the client lists."""
    delay: Pause = 0.0
    """How long the model or the person takes to answer."""


class Target(Section):
    """The server under test: one of url, command and config. With none, the run is a demo on the reference server."""

    short_form = {"type": "string", "description": "The server's URL."}
    advice = {
        "args": "Put the arguments in command, as in [npx, -y, some-server].",
        "host": 'Did you mean "url"?',
        "stdio": 'Did you mean "command"?',
        "type": 'Did you mean "transport"?',
        "verify": "Certificates are always verified. Name a private CA in ca_file.",
        "insecure": "Certificates are always verified. Name a private CA in ca_file.",
        "timeout": "A call's time limit is load.deadline; that for opening a session is open_timeout.",
    }

    url: Url | None = None
    """The MCP endpoint of an HTTP server."""
    command: Annotated[list[Text], BeforeValidator(_command), _WORDS] | None = None
    """The command that starts a stdio server, as one line or a list of words. No shell runs it."""
    config: FilePath | None = None
    """The configuration file of a host, such as Claude Desktop, Cursor, VS Code, Gemini CLI or Codex."""
    server: Name | None = None
    """Which server of `config`, where it lists several."""
    transport: Annotated[Literal["auto", "http", "sse"], ANY_CASE] = "auto"
    """Streamable HTTP, legacy HTTP+SSE, or whichever the server speaks."""
    protocol: Annotated[Revision, ANY_CASE] = "auto"
    """The MCP revision to speak."""
    client: Annotated[Literal["fast", "sdk"], ANY_CASE] = "fast"
    """Our own client, or the official Python SDK's."""
    headers: Annotated[dict[str, Text], BeforeValidator(_headers)] = {}
    """Sent with every request. `${NAME}` is read on each worker."""
    tokens: Names = []
    """Bearer tokens, one for each session. One variable may hold many, between commas or white space."""
    oauth: OAuth | None = None
    ca_file: FilePath | None = None
    """PEM certificates of a private CA to trust."""
    cert_file: FilePath | None = None
    """A PEM client certificate."""
    key_file: FilePath | None = None
    """The client certificate's key, if it is in a file of its own."""
    proxy: Annotated[str | Literal[False], BeforeValidator(_proxy)] | None = None
    """An HTTP proxy's URL, or false for none. If absent, the usual proxy variables apply."""
    reuse_connections: Switch = True
    """Keep connections alive between calls."""
    compression: Switch = True
    """Accept compressed replies."""
    env: Annotated[dict[str, Text], BeforeValidator(_env)] = {}
    """Variables for a stdio server, on top of a minimal environment."""
    cwd: FilePath | None = None
    """The folder that a stdio server runs in; the plan's own if absent."""
    pool: Annotated[int | Literal["per-session"], values.count_or("per-session")] = 1
    """Stdio servers for each worker."""
    listen: Switch = False
    """Hold a stream open for the server's notifications, as real hosts do."""
    answers: Answers = Answers.model_construct()
    max_message: Annotated[Size, Field(ge=1)] = 64 << 20
    """The largest message to accept."""
    open_timeout: Duration = 30.0
    """The time limit for opening a session."""
    pid: Annotated[Whole, Field(ge=1)] | None = None
    """The process of an HTTP server on this machine, whose CPU and memory are to be sampled."""
    metrics_url: Url | None = None
    """The server's Prometheus endpoint, from which its CPU and memory are read."""

    @property
    def is_named(self) -> bool:
        return bool(self.url or self.command or self.config)

    @property
    def is_stdio(self) -> bool:
        return self.command is not None

    @property
    def is_nearby(self) -> bool:
        """Stdio or a loopback host. No name is looked up, and a host that a variable supplies counts as remote."""
        return self.is_stdio or is_loopback(self.url or "")

    @classmethod
    def expand_short_form(cls, written: Any, mistakes: list[Mistake]) -> Any:
        if isinstance(written, str):
            return {"url": written}
        if not isinstance(written, dict):
            return written
        if isinstance(written.get("command"), str) and isinstance(written.get("env", {}), dict):
            with suppress(ValueError):  # The field reports it.
                words, env = words_of(written["command"]), dict(written.get("env", {}))
                while words and _ASSIGNMENT.match(words[0]):
                    name, _, env[name] = words.pop(0).partition("=")
                written = written | {"command": words, "env": env}
        transport = str(values.choice(written.get("transport"))).replace(" ", "-")
        if transport == "streamable-http":
            return written | {"transport": "http"}
        return written | {"transport": "auto"} if transport == "stdio" and "command" in written else written

    @classmethod
    def key_mistakes(cls, given: dict[str, Any]) -> Iterator[Mistake]:
        addresses = [key for key in ADDRESSES if key in given]
        if len(addresses) > 1:
            yield (addresses[-1],), f"A target has one address, but this has {listed(addresses)}. Keep one."
        elif "command" in given:
            yield from (
                ((key,), "This fits only a url, but the target is a command.") for key in HTTP_ONLY if key in given
            )
        elif "url" in given:
            yield from (
                ((key,), "This fits only a command, but the target is a url.") for key in STDIO_ONLY if key in given
            )
        if "server" in given and "config" not in given:
            yield ("server",), "This chooses among the servers of a host's file. Name that file in config."
        if "key_file" in given and "cert_file" not in given:
            yield ("key_file",), "A key needs its certificate. Add cert_file."

    def value_mistakes(self) -> Iterator[Mistake]:
        sources = {
            "an Authorization header": any(name.lower() == "authorization" for name in self.headers),
            "a user name in the url": re.match(r"\w+://[^/?#]*@", self.url or ""),
            "tokens": self.tokens,
            "oauth": self.oauth,
        }
        if len(given := [source for source, present in sources.items() if present]) > 1:
            yield (), f"A request takes one credential, but this target has {listed(given)}. Keep one."
        if self.url and TEMPLATE.search(self.url):
            yield ("url",), "A {{ template }} cannot stand in the url. For a variable, write ${NAME}."

"""The calls that a Python task can make."""

from collections.abc import Callable, Sequence

from loadgen.protocol.failure import Failure
from loadgen.protocol.request import Check, Json, Request
from loadgen.secrets.masking import masked
from loadgen.worker.caller import Caller
from loadgen.workload.mix import Mix

type Expectation = Callable[[Json], object]


class Mcp:
    """Each method makes one measured call and returns its result, or raises `Failure` if the call was not ok.

    `name` files the call's figures under another name. `expect` is given the result; if it returns a false value or
    raises, the call fails as an `expectation`.
    """

    def __init__(self, caller: Caller, mix: Mix) -> None:
        self._caller = caller
        self._mix = mix

    def call_tool(
        self,
        tool: str,
        arguments: Json | None = None,
        *,
        name: str | None = None,
        expect: Expectation | None = None,
        progress: bool = False,
        task: bool = False,
    ) -> Json:
        params = {"name": tool, "arguments": arguments or {}}
        return self._caller.call(self._request("tools/call", params, name or tool, expect, progress, task))

    def call_tools(self, calls: Sequence[tuple[str, Json]]) -> list[Json]:
        """All at once, in this session. Raises the first failure once all have ended."""
        return self._caller.gather(
            [self._request("tools/call", {"name": tool, "arguments": arguments}, tool) for tool, arguments in calls]
        )

    def read_resource(self, uri: str, *, name: str | None = None, expect: Expectation | None = None) -> Json:
        return self.request("resources/read", {"uri": uri}, name=name or masked(uri), expect=expect)

    def get_prompt(
        self,
        prompt: str,
        arguments: dict[str, str] | None = None,
        *,
        name: str | None = None,
        expect: Expectation | None = None,
    ) -> Json:
        params = {"name": prompt, "arguments": arguments or {}}
        return self.request("prompts/get", params, name=name or prompt, expect=expect)

    def request(
        self, method: str, params: Json | None = None, *, name: str | None = None, expect: Expectation | None = None
    ) -> Json:
        """Any other method, such as `tools/list` or `completion/complete`."""
        return self._caller.call(self._request(method, params or {}, name or method, expect))

    def think(self, seconds: float) -> None:
        self._caller.think(seconds)

    def _request(
        self,
        method: str,
        params: Json,
        name: str,
        expect: Expectation | None = None,
        progress: bool = False,
        task: bool = False,
    ) -> Request:
        if not isinstance(name, str):
            raise TypeError(f"the name of a call must be a str, not {type(name).__name__}")
        check = self._mix.default_check(method, params, expects=expect is not None)
        if expect is not None:
            check = _expecting(expect, check)
        return Request(method, params, name, check, progress, task, None, self._mix.call_headers())


def _expecting(expect: Expectation, first: Check | None) -> Check:
    def check(result: Json) -> str | Failure | None:
        if first and (complaint := first(result)):
            return complaint
        try:
            return None if expect(result) else "`expect` was not met"
        except Exception as error:
            return f"`expect` raised {error!r}"

    return check

"""The official `ClientSession`, set up as the plan says.

`mcp.Client` is not used. It would answer lists from its cache, and list the tools behind a call to check its result.
"""

from functools import cache, partial
from typing import Any

import mcp_types as types
from mcp import ClientSession
from mcp_types.methods import MONOLITH_RESULTS
from pydantic import BaseModel, TypeAdapter

from loadgen.client.answers import answer
from loadgen.client.sdk.loop import process_loop
from loadgen.plan.model import Answers
from loadgen.protocol.request import Json
from loadgen.protocol.revision import CLIENT_INFO, STATELESS_REVISION

AnyRequest = types.Request[Json, str]

STATELESS_SERVER = types.DiscoverResult(
    supported_versions=[STATELESS_REVISION], capabilities=types.ServerCapabilities()
)
"""What preflight found, so that no session has to ask again."""


def new_client(streams: Any, answers: Answers) -> ClientSession:
    def callback(method: str, scripted: object) -> Any:
        return None if scripted is None else partial(_answer, answers, method)

    return ClientSession(
        streams,
        streams,
        sampling_callback=callback("sampling/createMessage", answers.sampling),
        elicitation_callback=callback("elicitation/create", answers.elicitation),
        elicitation_capabilities=types.ElicitationCapability(),
        list_roots_callback=callback("roots/list", answers.roots),
        client_info=types.Implementation.model_validate(CLIENT_INFO),
    )


async def _answer(answers: Answers, method: str, _: object, params: BaseModel | None = None) -> Any:
    asked = params.model_dump(by_alias=True, exclude_none=True) if params else None
    return result_type(method).validate_python(await process_loop().in_greenlet(answer, answers, method, asked))


@cache
def result_type(method: str) -> TypeAdapter[Any]:
    model: Any = MONOLITH_RESULTS.get(method, types.Result)
    return TypeAdapter(model)

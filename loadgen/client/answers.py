"""Scripted answers to what a server asks of its client."""

import gevent

from loadgen.plan.model import Answers
from loadgen.protocol.messages import member, object_in
from loadgen.protocol.request import Json


def capabilities(answers: Answers) -> Json:
    scripted = {"sampling": answers.sampling, "elicitation": answers.elicitation, "roots": answers.roots}
    return {name: {} for name, answer in scripted.items() if answer is not None}


def answer(answers: Answers, method: object, params: object) -> Json | None:
    """None where the plan has no answer. Blocks for the delay that stands for the model or the person."""
    if method == "ping":
        return {}
    if method == "roots/list" and answers.roots is not None:
        return {"roots": [{"uri": uri} for uri in answers.roots]}
    if method == "sampling/createMessage" and answers.sampling is not None:
        gevent.sleep(answers.delay)
        content = {"type": "text", "text": answers.sampling}
        return {"role": "assistant", "content": content, "model": "mcp-loadgen", "stopReason": "endTurn"}
    if method == "elicitation/create" and answers.elicitation is not None:
        gevent.sleep(answers.delay)
        if isinstance(answers.elicitation, str):
            return {"action": answers.elicitation}
        return {"action": "accept", "content": _filled_form(params, answers.elicitation)}
    return None


def _filled_form(params: object, values: Json) -> Json:
    if not isinstance(fields := member(params, "requestedSchema", "properties"), dict):
        return values
    defaults = {name: each["default"] for name, each in fields.items() if "default" in object_in(each)}
    return defaults | {name: value for name, value in values.items() if name in fields}

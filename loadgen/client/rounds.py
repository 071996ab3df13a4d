"""From a call's first result to its outcome, which can take more rounds: requests for input, pages, and tasks."""

from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

import gevent
from msgspec.structs import replace

from loadgen.client.answers import answer
from loadgen.client.listing import whole_list
from loadgen.client.session import Call, Outcome, Session
from loadgen.metrics.meter import Count, Phase
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.messages import LISTS, error_failure, judge, object_in
from loadgen.protocol.request import Json, Request

MAX_INPUT_ROUNDS = 10
_PAUSE_BEFORE_STATE_ONLY_ROUND_S = 0.05
_DEFAULT_POLL_S = 0.5
_LEAST_POLL_S = 0.01
_LONGEST_POLL_MS = 3_600_000
_CANCEL_TIMEOUT_S = 2.0
_NO_REASON = "it gave no reason"
_UNFINISHED = ("working", "input_required")


def finish(session: Session, call: Call, result: Json) -> None:
    if call.one_round:
        call.done(call, result)
    elif result.get("resultType", "complete") == "complete" and not call.request.task and "nextCursor" not in result:
        call.done(call, judge(call.request, result) or result)
    else:
        session.follow_ups[call.id] = call, gevent.spawn(_follow_up, session, call, result)


def _follow_up(session: Session, call: Call, first_result: Json) -> None:
    outcome: Outcome
    try:
        result = _final_result(session, call, first_result)
        outcome = judge(call.request, result) or result
    except Failure as failure:
        # It may be kept as a sample, and its traceback would keep the results with it.
        outcome = failure.with_traceback(None)
    if session.follow_ups.pop(call.id, None):
        call.done(call, outcome)


def _final_result(session: Session, call: Call, result: Json) -> Json:
    """Blocks, until the call's deadline ends its greenlet. Raises Failure."""
    request = call.request
    for _ in range(MAX_INPUT_ROUNDS):
        if result.get("resultType") != "input_required":
            break
        result = _next_round(session, call, result)
    match result.get("resultType", "complete"):
        case "complete" if request.task and isinstance(result.get("task"), dict):
            return _await_task(session, call, result["task"], inlined=False)
        case "complete" if request.method in LISTS and result.get("nextCursor") is not None:
            return _all_pages(session, request, result)
        case "complete":
            return result
        case "task" if request.task:
            return _await_task(session, call, result, inlined=True)
        case "task":
            raise Failure(Kind.MALFORMED, "the server answered with a task, which the call did not allow (task: true)")
        case "input_required":
            raise Failure(Kind.INPUT_REQUIRED, f"the server still asked for input after {MAX_INPUT_ROUNDS} rounds")
        case other:
            raise Failure(Kind.MALFORMED, f"unknown resultType {other!r}")


def _all_pages(session: Session, request: Request, first: Json) -> Json:
    whole = whole_list(session, request, first)
    if whole != first:
        text = f"{request.method} comes in pages. Each call reads them all, and is counted and timed as one."
        session.meter.notice("pages", text)
    return whole


def _next_round(session: Session, call: Call, result: Json) -> Json:
    params = dict(call.request.params)
    if result.get("inputRequests"):
        params["inputResponses"] = _responses(session, result["inputRequests"])
    else:
        gevent.sleep(_PAUSE_BEFORE_STATE_ONLY_ROUND_S)
    if result.get("requestState") is not None:
        params["requestState"] = result["requestState"]
    session.meter.count(Count.INPUT_ROUNDS)
    started = perf_counter()
    result = session.round_trip(replace(call.request, params=params, wire=None), part_of=call)
    session.meter.time(Phase.INPUT_ROUND, perf_counter() - started)
    return result


def _responses(session: Session, questions: Any) -> Json:
    if not isinstance(questions, dict) or not all(isinstance(question, dict) for question in questions.values()):
        raise Failure(Kind.MALFORMED, "inputRequests is not a map of requests")
    responses = {}
    for key, question in questions.items():
        responses[key] = answer(session.target.answers, question.get("method"), question.get("params"))
        if responses[key] is None:
            raise Failure(Kind.INPUT_REQUIRED, f"the server asks for {question.get('method')}; set target.answers")
    return responses


def _await_task(session: Session, call: Call, task: Json, *, inlined: bool) -> Json:
    """The tasks extension has the outcome `inlined` in the task; 2025-11-25 has it behind `tasks/result`."""
    task_id, headers = task.get("taskId"), call.request.headers
    if not isinstance(task_id, str):
        raise Failure(Kind.MALFORMED, "a task with no taskId")

    def ask(method: str, timeout_s: float | None = None, **params: Any) -> Json:
        return session.round_trip(Request(method, {"taskId": task_id} | params, headers=headers), timeout_s)

    def poll() -> Json:
        session.meter.count(Count.TASK_POLLS)
        return ask("tasks/get")

    def cancel() -> None:
        with suppress(Failure):
            ask("tasks/cancel", _CANCEL_TIMEOUT_S)

    answered: set[str] = set()
    pause_s = 0.0
    try:
        if inlined and task.get("status") != "working" and not task.keys() & {"result", "error", "inputRequests"}:
            # The reply that creates a task carries no result, even if the task is already complete.
            task = poll()
        while (result := _result_of(task, ask, inlined=inlined)) is None:
            fresh = {key: each for key, each in object_in(task, "inputRequests").items() if key not in answered}
            if fresh and task["status"] == "input_required":
                answered.update(fresh)
                ask("tasks/update", inputResponses=_responses(session, fresh))
                pause_s = 0.0
            # Short pauses first, or a quick task would seem to take the server's whole interval.
            pause_s = max(_LEAST_POLL_S, min(2 * pause_s, _poll_interval_s(task)))
            gevent.sleep(pause_s)
            task = poll()
    except gevent.GreenletExit, Failure:
        if task.get("status") in _UNFINISHED:
            session.background.spawn(cancel)
        raise
    session.meter.time(Phase.TASK, perf_counter() - call.sent)
    session.meter.time(Phase.TASK_POLL_WAIT, pause_s)
    return result


def _result_of(task: Json, ask: Callable[[str], Json], *, inlined: bool) -> Json | None:
    """None while the task goes on. Blocks. Raises Failure."""
    status = task.get("status")
    if status == "cancelled":
        raise Failure(Kind.TASK_FAILED, f"the server cancelled the task: {task.get('statusMessage') or _NO_REASON}")
    if not inlined and status in ("completed", "failed", "input_required"):
        return ask("tasks/result")
    if status == "completed" and isinstance(result := task.get("result"), dict):
        return result
    if status == "failed":
        reason = error_failure(task["error"]).detail if "error" in task else task.get("statusMessage") or _NO_REASON
        raise Failure(Kind.TASK_FAILED, str(reason))
    if status not in _UNFINISHED:
        raise Failure(Kind.MALFORMED, f"a task with the status {status!r} and no result")
    return None


def _poll_interval_s(task: Json) -> float:
    interval_ms = task.get("pollIntervalMs", task.get("pollInterval"))
    return min(interval_ms, _LONGEST_POLL_MS) / 1000 if isinstance(interval_ms, int | float) else _DEFAULT_POLL_S

"""Tool calls that differ only in a serial number, at nearly the cost of a fixed call.

Encoding would cost a third as much as the rest of a call over stdio. So the bytes that the session made for one request
are cut at its serial number, and joined with the next.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from loadgen.protocol.request import EncodedRequest, Request
from loadgen.workload.generate.pool import ArgumentSet
from loadgen.workload.generate.serials import filled


def spliced_requests(model: Request, each: ArgumentSet, serials: Iterator[str]) -> Iterator[Request]:
    """Requests like `model`, with these arguments. None of the slots may be mirrored in a header."""
    method, tool, name, task, retry = model.method, model.params["name"], model.name, model.task, model.retry
    arguments, slots = each
    (key, *deeper), before, after, is_number, _ = slots[0]
    is_simple = len(slots) == 1 and not deeper and not is_number
    # The check reads the arguments only to recognise an echo of an error, where a serial number makes no difference.
    check = model.check
    for serial in serials:
        request = replace(model, params={"name": tool, "arguments": filled(arguments, slots, serial)})
        yield request
        if (sent := request.wire) is None:
            continue
        parts = sent.after_id.split(serial.encode())
        if len(parts) != len(slots) + 1:
            continue
        headers, cache_key, encoded_headers = sent.headers, sent.cache_key, sent.encoded_headers
        for serial in serials:
            if is_simple:
                own = arguments.copy()
                own[key] = f"{before}{serial}{after}"  # type: ignore[index]
            else:
                own = filled(arguments, slots, serial)
            wire = EncodedRequest(serial.encode().join(parts), headers, cache_key, encoded_headers)
            request = Request(method, {"name": tool, "arguments": own}, name, check, False, task, retry, None, wire)
            yield request
            if request.wire is not wire:
                # The session encoded it again, so these parts are out of date.
                break

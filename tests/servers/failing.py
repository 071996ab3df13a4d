"""The faulty server with tools that stop working: `failing.py stdio|PORT FOLDER FAULT SOUND_CALLS [SWITCH...]`.

After SOUND_CALLS calls, each is answered with `error-text`, or by a `crash`. With `no-progress`, only calls that ask
for progress fail. With `endless`, a listening stream never stops sending.
"""

import os
import sys
from itertools import count

import faulty
import faulty_http
from faulty_tools import Tools, answer


class FailingTools(Tools):
    def __init__(self, switches, folder, fault, sound_calls):
        super().__init__(switches, folder)
        self._fault, self._calls = fault, count(-sound_calls)

    def reply(self, message, notify, is_cancelled):
        if message["method"] != "tools/call" or next(self._calls) < 0 or self._fault == "endless":
            return super().reply(message, notify, is_cancelled)
        if self._fault == "no-progress" and "progressToken" not in message["params"].get("_meta", {}):
            return super().reply(message, notify, is_cancelled)
        if self._fault == "crash":
            os._exit(1)
        text = f"Error: the database is down, given {message['params'].get('arguments')}"
        return answer(message, {"content": [{"type": "text", "text": text}], "isError": self._fault == "no-progress"})


def send_endlessly(handler, session):
    while not handler.hung_up():
        handler.chunk(b'data: {"jsonrpc": "2.0", "method": "notifications/message"}\n\n' * 1000)


if __name__ == "__main__":
    where, folder, fault, sound_calls, *switches = sys.argv[1:]
    tools = FailingTools(switches, folder, fault, int(sound_calls))
    if fault == "endless":
        faulty_http.Handler.hold = send_endlessly
    if where == "stdio":
        faulty.serve_stdio(tools)
    else:
        faulty_http.serve_http(int(where), tools)

"""A server with the protocol's rarer features, and its rarer habits, written by hand so that their truth is known.

    features.py                  HTTP: prints its URL. The path sets the habits, as in /era=old,probe=404/mcp
    features.py HABITS JOURNAL   stdio

GET /HABITS/journal returns the messages that came to that path. Over stdio they are appended to the file JOURNAL.
"""

import json
import os
import queue
import sys
import threading
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NEW, OLD = "2026-07-28", "2025-11-25"
TASK_S = 0.2
TOOLS = ["echo", "steps", "asks", "nags", "task", "endless_task", "failing_task", "asking_task", "regional"]
QUESTIONS = {
    "model": {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 9}},
    "person": {
        "method": "elicitation/create",
        "params": {"message": "?", "requestedSchema": {"properties": {"name": {}, "age": {"default": 30}}}},
    },
    "roots": {"method": "roots/list"},
}
PROBE_ERRORS = {
    "only-old": (-32022, {"supported": ["2025-06-18"]}),
    "only-future": (-32022, {"supported": ["2099-01-01"]}),
    "refuses-own": (-32022, {"supported": [NEW]}),
    "mismatch": (-32020, None),
    "capability": (-32021, {"requiredCapabilities": {"sampling": {}}}),
    "unknown": (-32601, None),
    "params": (-32602, None),
}


class RefusedError(Exception):
    def __init__(self, code, data=None, status=200):
        self.code, self.data, self.status = code, data, status


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def notice(method, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


class Server:
    def __init__(self, habits):
        self.habits = dict(habit.partition("=")[::2] for habit in habits.split(","))
        self.new = self.habits.get("era") != "old"
        self.journal, self.tasks, self.answers = [], {}, defaultdict(queue.Queue)
        self.regional_calls = self.probes = 0

    def handle(self, message, headers, send):
        """Sends whatever belongs to the request. Returns its reply and an HTTP status, or None for no reply."""
        self.journal.append(message | {"region": headers.get("Mcp-Param-Region")})
        if "method" not in message:
            self.answers[message["id"]].put(message)
        if "method" not in message or "id" not in message:
            return None
        reply = {"jsonrpc": "2.0", "id": str(message["id"]) if "quoted" in self.habits else message["id"]}
        try:
            result = self.result(message["method"], message.get("params", {}), headers, send)
        except RefusedError as no:
            return reply | {"error": {"code": no.code, "message": "No", "data": no.data}}, no.status
        if result is None:
            return None
        reply["result"] = {"resultType": "complete"} | result if self.new else result
        return ([notice("tools/list_changed"), reply] if "batch" in self.habits else reply), 200

    def result(self, method, params, headers, send):
        match method:
            case "server/discover":
                return self.discover()
            case "initialize" if self.habits.get("era") == "new":
                raise RefusedError(-32022, {"supported": [NEW]}, 400)
            case "initialize":
                revision = self.habits.get("revision", params["protocolVersion"])
                tasks = {} if "no-tasks" in self.habits else {"tasks": {"requests": {"tools": {"call": {}}}}}
                return {"protocolVersion": revision, "capabilities": {"tools": {}} | tasks, "serverInfo": {}}
            case "tools/list":
                return self.page(params.get("cursor"))
            case "tools/call":
                return self.call(params, headers, send)
            case "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel":
                return self.task(method, params, send)
            case "subscriptions/listen" if "listen" in self.habits:
                granted = params["notifications"] if self.habits["listen"] == "brief" else {}
                send(notice("subscriptions/acknowledged", notifications=granted))
                send(notice("resources/updated", uri="x://a"))
                return {}
        raise RefusedError(-32601, status=404 if self.new else 200)

    def discover(self):
        self.probes += 1
        probe = self.habits.get("probe", "answer" if self.new else "unknown")
        if probe in PROBE_ERRORS:
            code, data = PROBE_ERRORS[probe]
            raise RefusedError(code, data, 200 if code in (-32601, -32602) else 400)
        if probe.isdigit():
            raise RefusedError(-32000, status=int(probe))
        if probe == "hiccup" and self.probes == 1:
            raise RefusedError(-32000, status=503)
        if probe == "once" and self.probes == 1:
            raise RefusedError(-32022, {"supported": [NEW]}, 400)
        if probe == "die":
            os._exit(1)
        versions = ["2025-03-26"] if probe == "lists-old" else [NEW]
        return None if probe == "silent" else {"supportedVersions": versions, "capabilities": {"tools": {}}}

    def page(self, cursor):
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
        for tool in tools:
            tool |= {"execution": {"taskSupport": "optional"}} if "task" in tool["name"] else {}
        header = {"x-mcp-header": "Region"} if self.wants_region else {}
        tools[-1]["inputSchema"]["properties"] = {"region": {"type": "string"} | header}
        if "pages" not in self.habits:
            return {"tools": tools}
        second = "" if self.new else "b"
        last = {"nextCursor": second} if self.habits["pages"] == "loop" else {} if self.new else {"nextCursor": ""}
        pages = {None: (tools[:2], {"nextCursor": second}), second: (tools[2:4], {"nextCursor": "c"})}
        some, more = pages.get(cursor, (tools[4:], last))
        return {"tools": some} | more

    @property
    def wants_region(self):
        return self.regional_calls >= 5

    def call(self, params, headers, send):
        name, token = params["name"], params.get("_meta", {}).get("progressToken")
        if name == "steps" or (name == "asks" and token):
            for step in range(3 if name == "steps" else 1):
                time.sleep(0.05)
                send(notice("progress", progressToken=token, progress=step + 0.5))
        if name == "regional":
            if self.wants_region and headers.get("Mcp-Param-Region") != params["arguments"]["region"]:
                raise RefusedError(-32020, status=400)
            self.regional_calls += 1
        if name == "nags":
            return {"resultType": "input_required", "requestState": "again"}
        if name == "asks":
            return self.ask_in_rounds(params) if self.new else self.ask_at_once(send)
        if "task" in name and (self.new or "task" in params):
            task_id = uuid.uuid4().hex
            self.tasks[task_id] = {"name": name, "ends": time.monotonic() + TASK_S, "token": token}
            if "instant" in self.habits:
                self.tasks[task_id]["ends"] = 0
                return {"resultType": "task", "taskId": task_id, "status": self.status(task_id)["status"]}
            return {"resultType": "task"} | self.status(task_id) if self.new else {"task": self.status(task_id)}
        return text("done")

    def ask_in_rounds(self, params):
        match params.get("requestState"):
            case None:
                return {"resultType": "input_required", "requestState": "é 1"}
            case "é 1" if "inputResponses" not in params:
                return {"resultType": "input_required", "requestState": "2", "inputRequests": QUESTIONS}
        return text(params["inputResponses"])

    def ask_at_once(self, send):
        answers = {}
        for key, question in (QUESTIONS | {"ping": {"method": "ping"}, "odd": {"method": "no/such"}}).items():
            question_id = uuid.uuid4().hex
            send({"jsonrpc": "2.0", "id": question_id} | question)
            answer = self.answers[question_id].get()
            answers[key] = answer["result"] if "result" in answer else answer["error"]["code"]
        return text(answers)

    def status(self, task_id):
        task, state = self.tasks[task_id], {"status": "completed"}
        if task["name"] == "endless_task" or time.monotonic() < task["ends"]:
            state = {"status": "working"}
        elif task["name"] == "failing_task":
            state = {"status": "failed", "error": {"code": -32603, "message": "It broke"}}
        elif task["name"] == "asking_task" and "answers" not in task:
            state = {"status": "input_required", "inputRequests": QUESTIONS}
        elif self.new:
            state["result"] = text(task.get("answers", "done"))
        return {"taskId": task_id, "pollIntervalMs" if self.new else "pollInterval": 50} | state

    def task(self, method, params, send):
        task = self.tasks[params["taskId"]]
        if method == "tasks/update":
            task["answers"] = params["inputResponses"]
        if method != "tasks/result":
            return self.status(params["taskId"])
        if task["token"]:
            send(notice("progress", progressToken=task["token"], progress=1))
        if task["name"] == "asking_task":
            return self.ask_at_once(send)
        return text("done") | {"isError": task["name"] == "failing_task"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    servers = {}  # noqa: RUF012

    @property
    def mcp(self):
        habits = self.path.split("/")[1]
        return self.servers.setdefault(habits, Server(habits))

    def do_GET(self):
        if self.path.endswith("/journal"):
            return self.reply(self.mcp.journal, 200)
        self.mcp.journal.append({"method": "GET"})
        return self.reply(None, 405)

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.streaming = False
        with suppress(ConnectionError):
            reply, status = self.mcp.handle(message, self.headers, self.event) or (None, 202)
            if self.streaming:
                self.event(reply)
                self.wfile.write(b"0\r\n\r\n")
            else:
                self.reply(reply, status)

    def reply(self, document, status):
        body = b"" if document is None else json.dumps(document).encode()
        self.begin(status, {"Content-Type": "application/json", "Content-Length": len(body)})
        self.wfile.write(body)

    def event(self, message):
        if not self.streaming:
            self.streaming = True
            self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        data = f"data: {json.dumps(message)}\n\n".encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def serve_stdio(habits, journal_path):
    server, writing = Server(habits), threading.Lock()
    time.sleep(float(server.habits.get("slow", 0)))

    def send(message):
        with writing:
            print(json.dumps(message), flush=True)

    def handle(message):
        if answer := server.handle(message, {}, send):
            send(answer[0])

    with open(journal_path, "a", buffering=1) as journal:  # noqa: PTH123
        for line in sys.stdin:
            journal.write(line)
            message = json.loads(line)
            if message.get("method") in ("tools/call", "tasks/result"):
                threading.Thread(target=handle, args=(message,), daemon=True).start()
            else:
                handle(message)


if __name__ == "__main__":
    if sys.argv[1:]:
        serve_stdio(*sys.argv[1:])
    else:
        ThreadingHTTPServer.request_queue_size = 256
        listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        print(f"http://127.0.0.1:{listener.server_port}", flush=True)
        listener.serve_forever()

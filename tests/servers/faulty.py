"""An MCP server that is sound until a switch gives it a fault: `faulty.py stdio|PORT FOLDER [SWITCH...]`.

It is written on the standard library alone, so that it starts at once and shares no mistake with the client.
"""

import atexit
import json
import signal
import socket
import subprocess
import sys
import threading
import time

from faulty_tools import Tools


def serve_stdio(tools):
    cancelled, writing = set(), threading.Lock()

    def send(message):
        with writing:
            print(json.dumps(message), flush=True)

    def work(message):
        if tools.on("json-log") and message["method"] == "tools/call":
            send({"level": "info", "method": "tools/call"})
        if reply := tools.reply(message, send, lambda: message["id"] in cancelled):
            send(reply)

    lock = tools.folder / "lock"
    if tools.on("stale-lock"):
        if lock.exists():
            sys.exit("another instance holds the lock")
        lock.touch()
        atexit.register(lock.unlink)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if tools.on("orphan"):
        sleep = [sys.executable, "-c", "import time; time.sleep(60)"]
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "start_new_session": True}
        with (tools.folder / "orphans").open("a") as orphans:
            print(subprocess.Popen(sleep, **quiet).pid, file=orphans)
    held = [(tools.folder / "writes").open(), socket.create_server(("127.0.0.1", 0))] if tools.on("holding") else []
    for line in sys.stdin:
        message = json.loads(line)
        if "id" in message:
            threading.Thread(target=work, args=(message,), daemon=True).start()
        elif message["method"] == "notifications/cancelled" and not tools.on("deaf"):
            cancelled.add(message["params"]["requestId"])
    for each in held:
        each.close()
    if tools.on("farewell"):
        print("Goodbye", end="")
    if tools.on("linger"):
        time.sleep(60)


if __name__ == "__main__":
    where, folder, *switches = sys.argv[1:]
    if where == "stdio":
        serve_stdio(Tools(switches, folder))
    else:
        from faulty_http import serve_http

        serve_http(int(where), Tools(switches, folder))

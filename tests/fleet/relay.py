"""A TCP relay on loopback that keeps what passes through it."""

import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress


class _Pipe(socketserver.BaseRequestHandler):
    def handle(self):
        relay, inward, outward = self.server, bytearray(), bytearray()
        relay.streams += [inward, outward]
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.destination)) as far:
            ends = {self.request: (far, inward), far: (self.request, outward)}
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select(list(ends), [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    sink, stream = ends[source]
                    stream += data
                    if sink is far:
                        relay.arrivals.append((time.monotonic(), data))
                    sink.sendall(data)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, destination):
        super().__init__(("127.0.0.1", 0), _Pipe)
        self.destination, self.port = destination, self.server_address[1]
        self.streams = []
        self.arrivals = []
        """(when, bytes) for each read on the way to the destination."""

    @property
    def everything(self):
        return b"".join(self.streams)


@contextmanager
def relay_to(port):
    with Relay(port) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()

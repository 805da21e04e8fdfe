"""A loopback proxy that adds 20 ms to each HTTP request, and does not parse or hold bodies."""

import socket
import socketserver
import threading
import time
from contextlib import suppress

from tests.support.proxies import Proxy

DELAY_SECONDS = 0.02


def delaying_proxy(upstream_port):
    return Proxy(upstream_port, _Handler)


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.is_between_requests = True
        with self.server.connect_upstream() as upstream:
            replies = threading.Thread(target=_pump, args=(upstream, self.request, self.on_reply))
            replies.start()
            _pump(self.request, upstream, self.on_request)
            replies.join()

    def on_request(self, _data):
        if self.is_between_requests:
            self.is_between_requests = False
            time.sleep(DELAY_SECONDS)

    def on_reply(self, data):
        self.is_between_requests = data[:12] != b"HTTP/1.1 100"


def _pump(source, sink, notice):
    buffer = memoryview(bytearray(2**19))
    with suppress(OSError):
        while size := source.recv_into(buffer):
            notice(buffer[:size])
            sink.sendall(buffer[:size])
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)

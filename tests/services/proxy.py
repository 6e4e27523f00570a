"""A forward proxy on loopback that wants a login, and notes what passes."""

import base64
import contextlib
import socket
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

LOGIN = b"Basic " + base64.b64encode(b"me:p@ss")


class Proxy(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://me:p%40ss@127.0.0.1:{self.server_address[1]}"
        # The ports that it has connected from, by which a server can tell its requests.
        self.ports = set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()


class Handler(BaseRequestHandler):
    def handle(self):
        head = b""
        while b"\r\n\r\n" not in head and (more := self.request.recv(1 << 16)):
            head += more
        if LOGIN not in head:
            self.request.sendall(b"HTTP/1.1 407 Login\r\nContent-Length: 0\r\n\r\n")
            return
        method, target = head.decode("latin-1").split()[:2]
        port = urlsplit(f"//{target}" if method == "CONNECT" else target).port
        with socket.create_connection(("127.0.0.1", port)) as server:
            self.server.ports.add(server.getsockname()[1])
            if method == "CONNECT":
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(head)
            threading.Thread(target=pass_on, args=[server, self.request], daemon=True).start()
            pass_on(self.request, server)


def pass_on(source, target):
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_RDWR)

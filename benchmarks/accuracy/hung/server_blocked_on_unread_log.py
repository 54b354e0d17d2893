"""A test server's log goes to a pipe that its client never reads (as in pallets/flask#4851)."""

import socket
import socketserver
import subprocess
import sys

import marks

CASE = {"causes": ["deadlock"], "mentions": "pipe"}


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        marks.culprit()
        print("request " * 50_000, flush=True)
        self.request.sendall(b"ok")


if sys.argv[1:] == ["server"]:
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    print(server.server_address[1], flush=True)
    server.serve_forever()
else:
    child = subprocess.Popen([sys.executable, __file__, "server"], stdout=subprocess.PIPE)
    client = socket.create_connection(("127.0.0.1", int(child.stdout.readline())))
    marks.culprit()
    client.recv(2)

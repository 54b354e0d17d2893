"""A loop asks one address for a different page each time."""

import http.server
import os
import time
import urllib.request

import marks

CASE = {"finished": 1}


class H(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path.encode() * 40)

    def log_message(self, *a):
        pass


srv = http.server.HTTPServer(("127.0.0.1", 0), H)
if (pid := os.fork()) == 0:
    srv.serve_forever()
srv.socket.close()
rows = []
for page in range(26):
    rows.append(urllib.request.urlopen(f"http://127.0.0.1:{srv.server_port}/page/{page}").read())
    time.sleep(0.5)
os.kill(pid, 9)
os.wait()
marks.finished()

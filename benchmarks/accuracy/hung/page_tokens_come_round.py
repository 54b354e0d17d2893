"""A server's last token leads back to its first page, and the client stores each page again."""

import http.server
import json
import os
import time
import urllib.request

import marks

CASE = {"causes": ["no-progress", "livelock"], "within": 15}
FOLLOWING = {"start": "b", "b": "c", "c": "start"}


class Pages(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        page = {"rows": [self.path] * 2000, "next": FOLLOWING[self.path[1:]]}
        self.wfile.write(json.dumps(page).encode())

    def log_message(self, *_):
        pass


def export(port):
    rows, token = [], "start"
    while token:
        page = json.load(urllib.request.urlopen(f"http://127.0.0.1:{port}/{token}"))
        rows += page["rows"]
        token = page["next"]
        print(f"{len(rows)} rows", flush=True)
        time.sleep(0.2)


server = http.server.HTTPServer(("127.0.0.1", 0), Pages)
if os.fork() == 0:
    marks.culprit()
    server.serve_forever()
server.socket.close()
marks.waiter()
export(server.server_port)

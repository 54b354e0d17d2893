"""The script was meant to start its server in a thread, and then call it."""

import http.server

import marks

CASE = {"causes": ["no-progress"], "mentions": "server"}

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
marks.culprit()
server.serve_forever()

"""The ZAP handler (ZeroMQ RFC 27) that holds CURVE clients to the allow-list."""

import contextlib
import os

import zmq
from zmq.utils import z85

from hangwatch.bus.keys import AllowList
from hangwatch.bus.threads import start_thread


class Gate:
    """Answers for every CURVE server of `context`, until the context is terminated.

    Without a handler libzmq admits anyone who knows the server's public key. So this one cannot
    be stopped while a socket still listens, as pyzmq's authenticator can.
    """

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], allowed: AllowList) -> None:
        self.refused = 0
        self._allowed = allowed
        self._socket = context.socket(zmq.REP)
        self._socket.linger = 0
        self._socket.bind("inproc://zeromq.zap.01")
        start_thread("hangwatch-gate", self._serve)

    def _serve(self) -> None:
        with self._socket, contextlib.suppress(zmq.ContextTerminated):
            while True:
                version, request, *_, mechanism, key = self._socket.recv_multipart()
                name = self._allowed.name_of(z85.encode(key)) if mechanism == b"CURVE" else None
                if name is None:
                    self.refused += 1
                    answer = [b"400", b"key not allowed", b""]
                else:
                    answer = [b"200", b"OK", os.fsencode(name)]
                self._socket.send_multipart([version, request, *answer, b""])

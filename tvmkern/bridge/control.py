"""The socket that takes requests. They are worked out on threads of their own."""

import concurrent.futures
import json
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import zmq

from tvmkern.bridge import addresses, reactor
from tvmkern.bridge.faults import log

MAX_BYTES = 2**20
_HANG_UP_BYTES = 2**26  # up to here a request is read, so that it can be answered
_AT_ONCE = 4  # requests, so that one whose model is being compiled keeps no other waiting
_MOST_WAITING, _REPEAT_S = 64, 10.0


def _parsed(parts: list[bytes]) -> dict[str, Any]:
    if len(parts) != 1:
        raise ValueError("a request is a message of one part")
    if len(parts[0]) > MAX_BYTES:
        raise ValueError(f"the request has {len(parts[0]):,} bytes; the limit is {MAX_BYTES:,}")
    try:
        request = json.loads(parts[0])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the request is not JSON: {error}") from None
    if not isinstance(request, dict):
        raise TypeError('a request is one JSON object, such as {"status": true}')
    return request


class ControlSocket:
    """Answers one JSON object with another, as a REP socket does. `execute` may block."""

    def __init__(
        self, sockets: reactor.Reactor, address: str, execute: Callable[[Any], dict[str, Any]]
    ) -> None:
        self._sockets, self._execute = sockets, execute
        self._socket = sockets.open(zmq.ROUTER, self._receive, _HANG_UP_BYTES)
        addresses.bind(self._socket, address, "control")
        self._threads = concurrent.futures.ThreadPoolExecutor(_AT_ONCE, "bridge control")
        self._waiting = 0
        self._refused: deque[tuple[str, float]] = deque(maxlen=16)  # lately, and when

    def close(self) -> None:
        """Take no more requests."""
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _receive(self) -> None:
        parts = self._socket.recv_multipart(reactor.NOW)
        self._sockets.touched[self._socket] = reactor.POLLIN
        if b"" not in parts[1:]:  # it has no envelope, and a REP socket would drop it too
            return
        body = parts.index(b"", 1) + 1
        self._waiting += 1
        if self._waiting > _MOST_WAITING:
            self._reply(parts[:body], {"ok": False, "error": "too many requests wait; try again"})
        else:
            self._threads.submit(self._answer, parts[:body], parts[body:])

    def _answer(self, envelope: list[bytes], parts: list[bytes]) -> None:
        try:
            reply = self._execute(_parsed(parts))
        except Exception as error:  # whatever it is, the client is owed an answer
            reply = {"ok": False, "error": " ".join(str(error).split())[:500] or repr(error)}
        self._sockets.call(lambda: self._reply(envelope, reply))

    def _reply(self, envelope: list[bytes], reply: dict[str, Any]) -> None:
        self._waiting -= 1
        if (error := reply.get("error")) and not self._is_repeat(error):
            log.warning("refused a control request: %s", error)
        self._socket.send_multipart([*envelope, json.dumps(reply).encode()])
        self._sockets.touched[self._socket] = reactor.POLLIN

    def _is_repeat(self, error: str) -> bool:
        now = time.monotonic()
        if any(text == error and now < then + _REPEAT_S for text, then in self._refused):
            return True
        self._refused.append((error, now))
        return False

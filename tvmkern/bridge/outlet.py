"""The socket on which a receiver asks for one antenna's samples."""

from collections import deque
from collections.abc import Callable

import zmq

from tvmkern.bridge import addresses, reactor
from tvmkern.bridge.faults import Faults
from tvmkern.bridge.reactor import NOW, POLLIN, receive, send

ANY = 2**32  # samples wanted
_MAX_REQUEST_BYTES = 2**16
_SOURCE, _FIRST = int(zmq.SRCFD), NOW | int(zmq.SNDMORE)
_EVENTS = zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED


class Outlet:
    """Answers as a REP socket does. It is a ROUTER, which tells peers apart and knows a dead one.

    `on_loss` is called when the peer has gone, or before another takes its place.
    """

    def __init__(
        self,
        sockets: reactor.Reactor,
        address: str,
        faults: Faults,
        on_request: Callable[[], None],
        on_loss: Callable[[], None],
    ) -> None:
        self.address = address
        self.peer: bytes | None = None  # it is known from its first request
        self.requests: deque[tuple[list[bytes], int]] = deque(maxlen=64)  # envelope, samples wanted
        self.connections: set[int] = set()
        self._sockets, self._faults = sockets, faults
        self._on_request, self._on_loss = on_request, on_loss
        self._connection = self._greeting = -1
        self._is_req = False  # whether its requests are a delimiter and a body
        self._displaced: deque[bytes] = deque(maxlen=16)
        self._socket = sockets.open(zmq.ROUTER, self._receive, _MAX_REQUEST_BYTES)
        self._socket.router_mandatory, self._socket.sndhwm = True, 64
        self._monitor = sockets.monitor(self._socket, _EVENTS, self._notice)
        addresses.bind(self._socket, address, faults.radio)

    def answer(self, samples: memoryview) -> bool:
        """Reply to the oldest request; False if the peer has gone, or does not read."""
        socket, (envelope, _) = self._socket, self.requests.popleft()
        self._sockets.touched[socket] = POLLIN
        try:
            for part in envelope:
                send(socket, part, _FIRST)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EHOSTUNREACH, zmq.EAGAIN):
                raise
            return False
        send(socket, samples, NOW)
        return True

    def _notice(self) -> None:
        self._sockets.touched[self._socket] = POLLIN
        for event, value in reactor.events(self._monitor):
            greeting, self._greeting = self._greeting, -1
            if event == zmq.EVENT_ACCEPTED:
                self.connections.add(value)
                self._greeting = value
            elif event == zmq.EVENT_DISCONNECTED:
                self.connections.discard(value)
                if value == self._connection:
                    self._lose()
                elif value == greeting:  # ZeroMQ has no event for a peer of the wrong kind
                    text = f"had a peer on {self.address} that is not a ZeroMQ REQ socket"
                    self._faults.report("not_req", f"{text}; a SUB or a PULL cannot ask", once=True)

    def _lose(self) -> None:
        self.peer, self._connection = None, -1
        self.requests.clear()
        self._on_loss()

    def _receive(self) -> None:
        socket = self._socket
        parts = [peer := receive(socket, NOW)]
        if is_known := peer == self.peer and self._is_req:
            parts.append(receive(socket, NOW))  # bytes are quicker than a frame
        body = receive(socket, NOW, False)
        if not is_known or body.more or len(self.connections) != 1:
            self._sockets.touched[socket], connection = POLLIN, body.get(_SOURCE)
            while body.more:
                parts.append(body.bytes)
                body = receive(socket, NOW, False)
            if peer != self.peer and not self._adopt(peer, connection):
                return
            self._is_req = len(parts) == 2 and not parts[1]
        self.requests.append(
            (parts, int.from_bytes(body.bytes[:4], "little") if len(body) > 3 else ANY)
        )
        self._on_request()

    def _adopt(self, peer: bytes, connection: int) -> bool:
        self._notice()
        if connection not in self.connections or peer in self._displaced:
            return False  # the request has outlived its sender
        if self.peer is not None:
            self._displaced.append(self.peer)
            text = f"has a second receiver on {self.address}; only the newer one is served"
            self._faults.report("two_receivers", text)
            self._lose()
        self.peer, self._connection = peer, connection
        return True

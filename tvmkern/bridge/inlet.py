"""The socket on which the bridge asks for one antenna's samples."""

from collections.abc import Callable
from typing import Any

import zmq

from tvmkern.bridge import addresses, reactor, wire
from tvmkern.bridge.faults import Faults
from tvmkern.bridge.reactor import NOW, POLLIN, receive, send

_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
_SLOWEST_RETRY_MS = 400  # ZeroMQ starts at 100, and each try wakes its thread


class Inlet:
    """A REQ socket, which gives each reply to `take`.

    `on_change` is called when it has become `connected`, or `lost`, or is to be opened again.
    """

    def __init__(
        self,
        sockets: reactor.Reactor,
        address: str,
        faults: Faults,
        take: Callable[[Any], None],
        on_change: Callable[[], None],
    ) -> None:
        self.address = address
        self.connected = self.lost = False
        self._sockets, self._faults, self._take, self._on_change = sockets, faults, take, on_change
        self._socket: zmq.Socket | None = None
        self._refusals, self._asked = 0, False

    def open(self) -> None:
        """Start to connect, unless it has."""
        if self._socket is None:
            self._socket = self._sockets.open(zmq.REQ, self._receive, wire.MAX_BYTES)
            self._socket.reconnect_ivl_max = _SLOWEST_RETRY_MS
            self._monitor = self._sockets.monitor(self._socket, _EVENTS, self._notice)
            addresses.connect(self._socket, self.address)

    def ask(self) -> None:
        """Request any number of samples."""
        assert self._socket is not None
        send(self._socket, b"\xff", NOW)
        self._sockets.touched[self._socket], self._asked = POLLIN, True

    def close(self) -> None:
        """Forget the peer. A REQ socket would wait for ever for a dead one's reply."""
        if self._socket is not None:
            self._sockets.close(self._socket)
        self._socket, self.connected, self.lost, self._asked = None, False, False, False

    def _receive(self) -> None:
        assert self._socket is not None
        if not self._asked:
            reactor.readable(self._socket)  # which takes the signal that woke it
            return
        frame, self._asked = receive(self._socket, NOW, False), False
        if frame.more:
            self._socket.recv_multipart()
            text = f"sent a message of several parts on {self.address}; dropped it"
            self._faults.report("several_parts", text)
            self._take(b"")
        else:
            self._take(frame)

    def _notice(self) -> None:
        assert self._socket is not None
        for event, _ in reactor.events(self._monitor):
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.connected, self._refusals = True, 0
                continue
            had_peer, self.connected = self.connected, False
            if reactor.readable(self._socket):
                self._receive()
            self._refusals += not had_peer
            if self._refusals > 2:  # a peer that is just dying refuses once
                text = f"is not a ZeroMQ REP socket on {self.address}; still trying"
                self._faults.report("not_rep", text, once=True)
            self.close()
            self.lost = had_peer
            break
        self._on_change()

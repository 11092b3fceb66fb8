"""Waits for many ZeroMQ sockets with few system calls.

`zmq.Poller` makes system calls for every socket on every call. A socket's descriptor can be given
to the system's `poll` instead, but it signals an edge, which any use of the socket may swallow.
So a socket that is used goes in `touched`, to be asked again before a sleep, unless it was found
empty or nothing can come before its next use.
"""

import contextlib
import itertools
import os
import select
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import zmq
import zmq.backend
from zmq.utils.monitor import recv_monitor_message

# Plain numbers: arithmetic on pyzmq's enumerations takes microseconds.
NOW, POLLIN, _EVENTS = int(zmq.DONTWAIT), int(zmq.POLLIN), int(zmq.EVENTS)
# Without the options that `zmq.Socket` sorts out in Python.
send, receive = zmq.backend.Socket.send, zmq.backend.Socket.recv
_poll = zmq.backend.zmq_poll


def readable(socket: zmq.Socket) -> bool:
    """Whether a message waits."""
    return bool(socket.get(_EVENTS) & POLLIN)  # type: ignore[operator]


def events(monitor: zmq.Socket) -> Iterator[tuple[int, int]]:
    """The events that wait on a monitor, each with its connection's descriptor."""
    while readable(monitor):
        message = recv_monitor_message(monitor)
        yield message["event"], message["value"]


class Reactor:
    """Owns sockets, and calls a socket's handler when a message may wait on it."""

    def __init__(self) -> None:
        if os.name != "posix":  # elsewhere, there is no `poll` to wait for a pipe
            raise RuntimeError("the bridge needs a POSIX system; on Windows, run it in WSL")
        self._context = zmq.Context()
        self._selector = select.poll()
        self._handlers: dict[Any, Callable[[], object]] = {}  # by socket, and by descriptor
        self._monitors: dict[zmq.Socket, zmq.Socket] = {}
        self.touched: dict[zmq.Socket, int] = {}  # each with `POLLIN`
        self._names = itertools.count()
        self._calls, self._shutting = deque[Callable[[], None]](), threading.Lock()
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self._selector.register(self._woken, select.POLLIN)
        self._handlers[self._woken], self.is_serving = self._run_calls, True

    def open(self, kind: int, handler: Callable[[], object], max_bytes: int) -> zmq.Socket:
        """A socket that hangs up on a peer whose message is over `max_bytes`."""
        socket = self._context.socket(kind)
        socket.linger, socket.maxmsgsize, socket.rcvhwm = 0, max_bytes, 16
        self._add(socket, handler)
        return socket

    def monitor(self, socket: zmq.Socket, wanted: int, handler: Callable[[], object]) -> zmq.Socket:
        """A socket that carries the `wanted` events of another, and closes with it."""
        monitor = socket.get_monitor_socket(wanted, f"inproc://events-{next(self._names)}")
        self._monitors[socket] = monitor
        self._add(monitor, handler)
        return monitor

    def serve(self, work: Callable[[], float | None], lock: threading.Lock) -> None:
        """While it `is_serving`, call each ready socket's handler once, and then `work`.

        That returns how many seconds it may be until its next call. Both run under `lock`.
        """
        touched, handlers, wait = self.touched, self._handlers, self._selector.poll
        rest: float | None = 0.0
        while self.is_serving:
            ready: list[Any] = _poll([*touched.items()], 0) if touched else []
            touched.clear()
            ready += wait(0 if ready else rest and 1e3 * rest)
            with lock:
                for key, _ in ready:
                    try:
                        if key in handlers:  # an earlier one may have closed it
                            handlers[key]()
                    except zmq.Again:
                        pass
                rest = work()

    def call(self, task: Callable[[], None]) -> None:
        """From any thread: have the serving thread run `task`."""
        self._calls.append(task)
        with self._shutting, contextlib.suppress(BlockingIOError):
            if not self._context.closed:
                os.write(self._waker, b"\0")

    def close(self, socket: zmq.Socket) -> None:
        """Close a socket and its monitor."""
        if socket in self._monitors:
            socket.disable_monitor()
            self.close(self._monitors.pop(socket))
        self._selector.unregister(socket.FD)
        del self._handlers[socket], self._handlers[socket.FD]
        self.touched.pop(socket, None)
        socket.close()

    def shut(self) -> None:
        """Close everything. Replies already made get a moment to leave."""
        for socket in self._monitors:
            socket.disable_monitor()
        for socket in (each for each in self._handlers if isinstance(each, zmq.Socket)):
            socket.close(linger=0 if socket.type == zmq.REQ else 200)
        with self._shutting:
            self._context.term()
        os.close(self._woken)
        os.close(self._waker)

    def _add(self, socket: zmq.Socket, handler: Callable[[], object]) -> None:
        self._handlers[socket] = self._handlers[socket.FD] = handler
        self._selector.register(socket.FD, select.POLLIN)
        self.touched[socket] = POLLIN

    def _run_calls(self) -> None:
        os.read(self._woken, 4096)
        while self._calls:
            self._calls.popleft()()

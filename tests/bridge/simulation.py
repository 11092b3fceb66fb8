"""A cell on sockets and a clock that the test works, so that any order of events can be made."""

from collections import deque

import numpy as np

from tests.bridge.radios import RATE
from tvmkern.bridge import Scenario, changes
from tvmkern.bridge.agenda import Agenda
from tvmkern.bridge.air import Air
from tvmkern.bridge.cell import Cell
from tvmkern.bridge.status import status
from tvmkern.bridge.workers import Workers


class Inlet:
    def __init__(self, address, faults, take, on_change):
        self.address, self._take, self._on_change = address, take, on_change
        self.close()

    def open(self):
        self.is_open = True

    def close(self):
        self.is_open = self.connected = self.lost = self.asked = False
        self.peer = None

    def ask(self):
        assert self.connected and not self.asked
        self.asked = True

    def connect(self, peer=None):
        self.connected, self.peer = True, peer
        self._on_change()

    def reply(self, x):
        assert self.asked
        self.asked = False
        self._take(bytearray(x.tobytes()))

    def lose(self):
        self.close()
        self.lost = True
        self._on_change()


class Outlet:
    """A peer is a list, to which its replies are added."""

    def __init__(self, address, faults, on_request, on_loss):
        self.address, self._on_request, self._on_loss = address, on_request, on_loss
        self.peer, self.requests, self.connections = None, deque(), set()

    def request(self, peer):
        if self.peer and self.peer[0] is not peer:
            self.lose()
        self.peer = (peer,)
        self.requests.append(([], 2**32))
        self._on_request()

    def answer(self, samples):
        self.requests.popleft()
        self.peer[0].append(np.frombuffer(bytes(samples), np.complex64))
        return True

    def lose(self):
        self.peer = None
        self.requests.clear()
        self._on_loss()


class Simulation:
    """`radios` gives each name's keys, with counts of antennas for `from` and `to`."""

    def __init__(self, radios, links, workers=0, **top):
        radios = {
            name: own
            | {k: [f"ipc://{name}{k}{n}" for n in range(own.get(k, 0))] for k in ("from", "to")}
            for name, own in radios.items()
        }
        given = {"sample_rate_hz": RATE, "radios": radios, "links": links, **top}
        self.scenario, self.now, self._calls = Scenario.from_mapping(given), 1.0, deque()
        self.air, self.agenda = Air(self.scenario, True), Agenda(lambda: self.now)
        self.workers = Workers(workers, self._calls.append)
        self.cell = Cell(self.air, self.agenda, self.workers, Inlet, Outlet, pace=False)
        self.run(0.5)

    def inlets(self, name):
        return self.cell.clocks[name].sender.inlets

    def outlets(self, name):
        return self.cell.clocks[name].receiver.outlets

    def run(self, seconds=0.0):
        self.now += seconds
        while self._calls:
            self._calls.popleft()()
        return self.agenda.run()

    def request(self, message):
        return self.cell.change(self.air.with_models(changes.parse(message, self.scenario), False))

    def status(self):
        return status(self.cell)

    def stream(self, inputs, cuts=(1000,), seed=0):
        """What each receiver gets for the senders' `(antennas, n)`, in messages of such lengths."""
        rng, n = np.random.default_rng(seed), min(x.shape[1] for x in inputs.values())
        heard = {name: [[] for _ in self.outlets(name)] for name in self.cell.chains}
        rows = {
            inlet: row
            for name, x in inputs.items()
            for inlet, row in zip(self.inlets(name), x, strict=True)
        }
        ears = [
            pair for name in heard for pair in zip(self.outlets(name), heard[name], strict=True)
        ]
        for inlet in rows:
            inlet.connect()
        while any(sum(map(len, got)) < n for _, got in ears):
            for inlet, row in rows.items():
                if inlet.asked and len(row):
                    part, rows[inlet] = np.split(row, [rng.choice(cuts)])
                    inlet.reply(part)
            for outlet, got in ears:
                if not outlet.requests:
                    outlet.request(got)
            self.run()
        self.workers.close()
        return {
            name: np.stack([np.concatenate(got) for got in each]) for name, each in heard.items()
        }


def through(x, link, changes=(), cuts=(1000,), **receiver):
    """The output of one link, from `tx` to `rx`, with those changes to it."""
    radios = {"tx": {"from": len(x)}, "rx": {"to": len(x), **receiver}}
    cell = Simulation(radios, [{"from": "tx", "to": "rx", "model": "none", **link}])
    for change in changes:
        cell.request(change if "radio" in change else {"link": ["tx", "rx"], **change})
    return cell.stream({"tx": x}, cuts)["rx"]

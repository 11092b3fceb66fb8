"""Radios that start, lag, hang and die in any order keep one clock for both directions."""

import itertools

import numpy as np
import pytest

from tests.bridge.radios import RATE
from tests.bridge.simulation import Simulation

NAMES = "gnb", "ue1", "ue2"
LEAD = RATE / 100  # for a radio that may be waiting to receive before it sends


class Run:
    """One life of a radio. The samples that it sends are its number and their own count.

    It sends `ahead` blocks before it has received any; an `eager` one asks from another thread.
    """

    def __init__(self, name, number, block=100, ahead=1, eager=False):
        self.name, self.number, self.block, self.ahead, self.eager = (
            name,
            number,
            block,
            ahead,
            eager,
        )
        self.sent, self.asked, self.replies, self.hangs = 0, 0, [], False

    @property
    def heard(self):
        return np.concatenate([np.empty(0, np.complex64), *filter(len, self.replies)])

    def send(self, inlet):
        allowed = len(self.heard) + (self.ahead - 1) * self.block
        while inlet.peer is self and inlet.asked and self.sent <= allowed and not self.hangs:
            counts = self.sent + np.arange(self.block)
            inlet.reply((self.number + 1j * counts).astype(np.complex64))
            self.sent += self.block

    def ask(self, outlet):
        due = self.eager or (not self.hangs and len(self.heard) < self.sent + self.block)
        if due and self.asked == len(self.replies):
            self.asked += 1
            outlet.request(self.replies)


class World:
    """The base station hears ue1, so that its samples are no sum. Both handsets hear it."""

    def __init__(self, optional=()):
        radios = {name: {"from": 1, "to": 1, "optional": name in optional} for name in NAMES}
        ends = ("gnb", "ue1"), ("gnb", "ue2"), ("ue1", "gnb")
        self.cell = Simulation(radios, [{"from": a, "to": b, "model": "none"} for a, b in ends])
        self.runs, self.live, self.ports = [], {}, {}  # a port is held until its run dies

    def start(self, name, **habits):
        self.runs.append(run := Run(name, len(self.runs) + 1, **habits))
        self.live[name] = run

    def close(self, run, direction):
        (inlet,), (outlet,) = self.cell.inlets(run.name), self.cell.outlets(run.name)
        run.hangs, run.eager = True, False
        if direction == "tx" and self.ports.get(run.name) is run:
            del self.ports[run.name]
            if inlet.peer is run:
                inlet.lose()
        if direction == "rx" and outlet.peer and outlet.peer[0] is run.replies:
            outlet.lose()

    def step(self, name, act):
        (inlet,), (outlet,), run = (
            self.cell.inlets(name),
            self.cell.outlets(name),
            self.live.get(name),
        )
        if act == "bind" and run and not run.hangs:
            self.ports.setdefault(name, run)
        if act == "bind" and name in self.ports and inlet.is_open and not inlet.connected:
            inlet.connect(self.ports[name])
        if run and act != "bind":
            run.send(inlet) if act == "send" else run.ask(outlet)
        self.cell.run(0.02)

    def go(self, rounds):
        for _, name, act in itertools.product(range(rounds), NAMES, ("bind", "send", "ask")):
            self.step(name, act)


def offsets(world):
    """For each run that has heard another: its count of a sample, less the other's."""
    found = {}
    for run in world.runs:
        at = np.flatnonzero(heard := run.heard)
        for number, offset in set(zip(heard.real[at], at - heard.imag[at], strict=True)):
            assert found.setdefault((run.number, int(number)), offset) == offset
    return found


@pytest.mark.parametrize("seed", range(60))
def test_every_run_has_one_origin_and_the_cell_recovers(seed):
    rng = np.random.default_rng(seed)
    world, dying = World([name for name in NAMES if rng.random() < 0.5]), []

    def restart(name):
        if old := world.live.get(name):
            old.hangs, old.eager = True, False
            dying.extend((old, direction) for direction in rng.permutation(["tx", "rx"]))
        habits = {"ahead": int(rng.integers(1, 5)), "eager": rng.random() < 0.5}
        world.start(name, block=int(rng.choice([70, 100, 250])), **habits)

    def is_known(name):
        """Until both of its sockets have met the bridge, nothing tells a run from the next."""
        run = world.live.get(name)
        return not run or (run.sent and len(run.heard))

    speeds = rng.dirichlet(np.ones(3)) * 0.85 + 0.05
    for _ in range(500):
        name, chance = NAMES[rng.choice(3, p=speeds)], rng.random()
        if chance < 0.03 and is_known(name):
            restart(name)
        elif chance < 0.08 and dying:
            world.close(*dying.pop(0))
        else:
            world.step(name, ("bind", "send", "ask")[rng.integers(3)])
    for each in dying:
        world.close(*each)
    for name in (name for name in NAMES if name not in world.live):
        restart(name)
    world.go(20)
    before = [run.sent for run in world.live.values()]
    world.go(10)
    assert all(run.sent > n for run, n in zip(world.live.values(), before, strict=True))
    found = offsets(world)
    assert all(found.get((b, a), -offset) == -offset for (a, b), offset in found.items())
    radios = world.cell.status()["radios"]
    for a, b in ("gnb", "ue1"), ("ue1", "gnb"), ("ue2", "gnb"):
        latest = world.live[a].number, world.live[b].number
        assert found[latest] == radios[b]["origin"] - radios[a]["origin"]


@pytest.mark.parametrize(("subframes", "pause"), [(9, 0), (10, 1), (15, 1)])
def test_a_base_station_never_returns_on_its_old_frame_timing(subframes, pause):
    world, subframe = World(), round(RATE / 1000)
    for name in NAMES:
        world.start(name, block=subframe)
    while (old := world.live["gnb"]).sent < subframes * subframe:
        world.go(1)
    assert old.sent == subframes * subframe >= len(old.heard)
    world.close(old, "tx"), world.close(old, "rx"), world.start("gnb", block=subframe)
    world.go(20)
    new, ue, found = world.live["gnb"].number, world.live["ue1"].number, offsets(world)
    assert found[ue, new] == -found[new, ue] == (subframes + pause) * subframe


def test_silence_never_runs_ahead_of_what_a_slow_radio_has_sent():
    world = World(["ue1", "ue2"])
    world.start("gnb", ahead=4, eager=True)
    for _ in range(30):
        world.step("gnb", "bind"), world.step("gnb", "send")
        for _ in range(3):
            world.step("gnb", "ask")
        if (run := world.live["gnb"]).sent:
            world.cell.run(5.0)
        assert len(run.heard) <= run.sent
    assert len(run.heard) == run.sent > 2000


@pytest.mark.parametrize("hangs", [False, True])
def test_a_radio_that_has_sent_nothing_gets_a_short_lead_and_no_more(hangs):
    world = World(["ue1", "ue2"])
    world.start("gnb", block=6400, ahead=0, eager=True)
    world.go(1)
    (run := world.live["gnb"]).hangs = hangs
    world.go(40)
    assert len(run.heard) == LEAD if hangs else run.sent + LEAD >= len(run.heard) > 4 * LEAD


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize(("culprit", "rounds"), [("gnb", 9), ("ue1", 9), ("ue1", 0), ("ue2", 9)])
def test_only_the_radio_that_hangs_is_blamed(culprit, rounds, eager):
    world = World()
    for name in NAMES:
        world.start(name, block=30_000, ahead=2, eager=eager)
        world.step(name, "bind")
    world.go(rounds)
    world.live[culprit].hangs = True
    world.go(20)
    assert world.cell.status()["waiting_for"] == [culprit]


def test_a_receiver_that_outlasts_its_sender_is_served_again_with_a_warning(caplog):
    world = World()
    for name in NAMES:
        world.start(name)
    world.go(5)
    world.cell.inlets("gnb")[0].lose()
    before = len(world.live["gnb"].heard)
    world.go(10)
    assert len(world.live["gnb"].heard) > before and "restart the whole radio" in caplog.text


def test_a_cell_at_rest_has_no_timer():
    world = World()
    for name in NAMES:
        world.start(name)
    world.go(5)
    assert world.cell.run(10.0) is None

"""A cell's state, as the control socket reports it."""

import math
from typing import Any

from tvmkern.bridge import blame
from tvmkern.bridge.cell import Cell
from tvmkern.bridge.clock import Clock
from tvmkern.bridge.scenario import Link


def _radio(cell: Cell, clock: Clock, late: blame.Late, at_fault: bool) -> dict[str, Any]:
    sender, receiver, mixer = clock.sender, clock.receiver, clock.mixer
    rate, outlets = cell.air.scenario.sample_rate_hz, receiver.outlets if receiver else []
    return {
        "state": "awaited" if at_fault else "running" if clock.placed else "away",
        "awaited": late if at_fault or not clock.placed else {verb: [] for verb in late},
        "unasked": [each.address for each in outlets if each.connections and not each.peer],
        "origin": clock.origin,
        "sent": sender and sender.tape.length,
        "received": mixer and mixer.position,
        "speed": mixer and cell.chains[clock.radio.name].rate() / rate,
        "noise_rms": mixer and mixer.noise.values["noise_rms"],
        "faults": dict(cell.air.faults[clock.radio.name].counts),
    }


def _link(cell: Cell, link: Link, radio: dict[str, Any]) -> dict[str, Any]:
    running, position = cell.air.mixers[link.receiver].links[link.sender], radio["received"]
    power, rms = (
        running.level.mean if cell.clocks[link.receiver].placed else None,
        radio["noise_rms"],
    )
    stage, delay = running.stage, running.delay.at(position)
    return {
        "link": [link.sender, link.receiver],
        "position": position,
        "speed": radio["speed"],
        "input_power": cell.air.levels[link.sender].mean
        if cell.clocks[link.sender].placed
        else 0.0,
        "output_power": power,
        "snr_db": 10 * math.log10(power) - 20 * math.log10(rms) if power and rms else None,
        **running.values,
        "model": stage.design.facts().get("model"),
        "delay_s": delay / link.sample_rate_hz,
        "filter_delay": round(stage.lag.at(position) + stage.filter_delay - delay),
    }


def status(cell: Cell) -> dict[str, Any]:
    """Positions, speeds, levels and who is awaited, as JSON holds them."""
    late = {name: blame.lateness(clock, cell.agenda.now()) for name, clock in cell.clocks.items()}
    faulty = blame.at_fault(cell, late)
    radios = {
        name: _radio(cell, clock, late[name], name in faulty) for name, clock in cell.clocks.items()
    }
    served = [radios[name] for name in cell.chains if cell.clocks[name].placed]
    return {
        "position": max(mixer.position for mixer in cell.air.mixers.values()),
        "speed": min((radio["speed"] for radio in served), default=0.0),
        "waiting_for": faulty,
        "radios": radios,
        "links": [_link(cell, link, radios[link.receiver]) for link in cell.air.scenario.links],
    }

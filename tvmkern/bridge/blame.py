"""Which radios hold a cell up. When one hangs, all stand still, so lateness alone does not say."""

from collections.abc import Mapping

from tvmkern.bridge.cell import Cell
from tvmkern.bridge.clock import Clock

_STALLED_S = 1.0

Late = dict[str, list[str]]  # addresses, under "to_send" and "to_receive"


def lateness(clock: Clock, now: float) -> Late:
    """The radio's sockets that have no peer, or have stood still for a second."""
    late: Late = {"to_send": [], "to_receive": []}
    if sender := clock.sender:
        for inlet, asked_at in zip(sender.inlets, sender.asked_at, strict=True):
            if not inlet.connected or (asked_at is not None and now - asked_at > _STALLED_S):
                late["to_send"].append(inlet.address)
    if receiver := clock.receiver:
        for at, outlet in enumerate(receiver.outlets):
            still = not outlet.requests and now - receiver.answered_at[at] > _STALLED_S
            if still or outlet.peer is None or at in receiver.leftovers:
                late["to_receive"].append(outlet.address)
    return late


def _is_there(clock: Clock) -> bool:
    sender, receiver = clock.sender, clock.receiver
    return (not sender or sender.connected) and (not receiver or receiver.is_served)


def _awaited_by(cell: Cell, name: str) -> set[str]:
    """Those whose samples the radio has asked for, or who must take its own before it can send."""
    clock, awaited = cell.clocks[name], set()
    if clock.receiver and clock.mixer and clock.receiver.is_served and clock.receiver.asking:
        position = clock.mixer.position
        awaited |= {each.name for each in cell.chains[name].senders if each.reach <= position}
    if clock.sender and clock.sender.is_full:
        slowest = min(each.done for each in clock.sender.listeners)
        mixers = cell.air.mixers.items()
        awaited |= {n for n, each in mixers if name in each.links and each.done == slowest}
    return awaited if _is_there(clock) else set()


def _debt(clock: Clock) -> int:
    """How much more the radio has been given than it has sent."""
    return clock.mixer.position - clock.sender.reach if clock.mixer and clock.sender else 0


def at_fault(cell: Cell, late: Mapping[str, Late]) -> list[str]:
    """The late radios that wait for no other. In a circle of waits, those furthest behind.

    A radio whose own thread hangs may go on asking from another, as srsRAN does.
    """
    waits, faulty = {name: _awaited_by(cell, name) for name in cell.clocks}, []
    for name, clock in cell.clocks.items():
        if not clock.placed or not any(late[name].values()):
            continue
        circle, new = {name}, waits[name]
        while new := new - circle:
            circle |= new
            new = {further for each in new for further in waits[each]}
        debts = [_debt(cell.clocks[each]) for each in circle]
        closed = all(waits[each] for each in circle) and any(name in waits[each] for each in circle)
        if not waits[name] or (closed and (_debt(clock) > min(debts) or min(debts) == max(debts))):
            faulty.append(name)
    return faulty

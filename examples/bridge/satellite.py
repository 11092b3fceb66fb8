"""A satellite in low orbit passes overhead. Its delay and its Doppler shift follow one distance.

python examples/bridge/satellite.py

The radios' addresses are those of srsran-two-handsets.toml's base station and first handset.
"""

import contextlib
import math

from tvmkern.bridge import Bridge

RATE, CARRIER_HZ, LIGHT = 7.68e6, 2e9, 299_792_458.0
EARTH_M, HEIGHT_M, GRAVITY = 6.371e6, 600e3, 3.986e14
PASS_S = 240  # with the satellite overhead halfway
ORBIT_M = EARTH_M + HEIGHT_M
LINKS = ["gnb", "ue"], ["ue", "gnb"]


def distance_m(time_s: float) -> float:
    """From the handset to the satellite, which carries the base station."""
    angle = math.sqrt(GRAVITY / ORBIT_M**3) * (time_s - PASS_S / 2)
    return math.sqrt(EARTH_M**2 + ORBIT_M**2 - 2 * EARTH_M * ORBIT_M * math.cos(angle))


def link_at(time_s: float) -> dict[str, float]:
    """A delay that changes shifts no carrier by itself, so the shift is stated too."""
    speed = (distance_m(time_s + 1e-3) - distance_m(time_s - 1e-3)) / 2e-3
    return {
        "delay_s": distance_m(time_s) / LIGHT,
        "frequency_offset_hz": -CARRIER_HZ * speed / LIGHT,
    }


def loss_at(time_s: float) -> dict[str, float]:
    """It changes by under 0.06 dB in a second, so steps serve, and take less CPU than a move."""
    return {"gain_db": 20 * math.log10(HEIGHT_M / distance_m(time_s))}


SCENARIO = {
    "sample_rate_hz": RATE,
    "control": "tcp://127.0.0.1:5555",
    "radios": {
        "gnb": {"from": "tcp://127.0.0.1:2000", "to": "tcp://127.0.0.1:2001"},
        "ue": {"from": "tcp://127.0.0.1:2101", "to": "tcp://127.0.0.1:2100"},
    },
    "links": [{"from": a, "to": b, "model": "none", **link_at(0), **loss_at(0)} for a, b in LINKS],
    "changes": [
        {"at_s": t, "link": ends, **change}
        for t in range(PASS_S)
        for ends in LINKS
        for change in ({"over_s": 1, **link_at(t + 1)}, loss_at(t + 0.5))
    ],
}
for link in SCENARIO["links"]:
    link["max_delay"] = math.ceil(link["delay_s"] * RATE) + 1

if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt), Bridge(SCENARIO) as bridge:
        print("ready; `tvmkern control tcp://127.0.0.1:5555` shows the pass", flush=True)
        bridge.wait()

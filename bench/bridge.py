"""Time the bridge beside a plain loop on the same channels; save the results and their tables.

python -m bench.bridge [--only cell,heavy,paced,delay,replacing,idle,memory] [--tables]

The stand-in radios are C, and need a compiler and ZeroMQ's header: apt-get install libzmq3-dev
"""

import argparse
import concurrent.futures
import contextlib
import ctypes
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import zmq
from numpy.typing import ArrayLike

from bench import bridge_peers as peers
from bench import report
from bench.bridge_peers import RATE
from tvmkern.bridge import request
from tvmkern.compiler import toolset
from tvmkern.measure import benchmark
from tvmkern.spec import isa

BLOCK = 11_520  # half a millisecond
MESSAGE = np.random.default_rng(0).standard_normal(2 * BLOCK, np.float32).tobytes()
HANDSETS = (1, 2, 4, 8)
SPELL_S, ROUNDS = 0.05, 81
PACED_S, PACED_ROUNDS = 1, 11
MEMORY_RATE, MEMORY_S, IDLE_S = 0.24e6, 600, 5
FADING = f'model = "{peers.MODEL}"'
HEAVY = 'model = "TDL-C"\ndelay_spread_s = 1e-5\ndoppler_hz = 5000\ndelay_s = 1.00001e-3'


class Served(NamedTuple):
    """A process that serves a cell, whose first radio is the base station."""

    process: psutil.Process
    sends_on: list[str]
    receives_on: list[str]
    control: str = ""

    def cpu_s(self) -> float:
        """Of all its threads, in user code and in the kernel."""
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


class Rig(contextlib.ExitStack):
    """Starts processes on free loopback ports, and ends them."""

    def ports(self, count: int = 1) -> list[str]:
        """Addresses that stay reserved."""
        holders = [self.enter_context(socket.socket()) for _ in range(count)]
        for holder in holders:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
        return [f"tcp://127.0.0.1:{holder.getsockname()[1]}" for holder in holders]

    def folder(self) -> Path:
        """An empty one."""
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    def plain_loop(self, handsets: int) -> Served:
        """`bridge_peers.plain_loop`."""
        ends = self.ports(handsets + 1), self.ports(handsets + 1)
        return Served(self._start("bench.bridge_peers", *map(",".join, ends)), *ends)

    def bridge(
        self,
        handsets: int,
        pace: bool = False,
        rate: float = RATE,
        top: str = "",
        link: str = FADING,
    ) -> Served:
        """`tvmkern bridge`."""
        ends, (control,) = (self.ports(handsets + 1), self.ports(handsets + 1)), self.ports()
        lines = [f'sample_rate_hz = {rate}\ncontrol = "{control}"\n{top}']
        for name, (sends_on, receives_on) in enumerate(zip(*ends, strict=True)):
            lines.append(f'[radios.r{name}]\nfrom = "{sends_on}"\nto = "{receives_on}"')
            lines.append(f"noise_rms = {peers.NOISE_RMS}")
        pairs = [pair for n in range(1, handsets + 1) for pair in ((0, n), (n, 0))]
        lines += [f'[[links]]\nfrom = "r{a}"\nto = "r{b}"\nseed = 1\n{link}' for a, b in pairs]
        (path := self.folder() / "cell.toml").write_text("\n".join(lines))
        process = self._start("tvmkern", "bridge", str(path), *["--no-pace"] * (not pace))
        return Served(process, *ends, control)

    def radios(self, served: Served) -> Callable[[float], int]:
        """A function that runs the cell's radios for some seconds, and gives each one's samples."""
        source, built = Path(__file__).with_name("bridge_radios.c"), self.folder() / "radios.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-lzmq", "-o", built], check=True)
        library, count = ctypes.CDLL(str(built)), len(served.sends_on)
        library.cell_open.restype, library.cell_run.restype = ctypes.c_void_p, ctypes.c_long
        ends = ((ctypes.c_char_p * count)(*map(str.encode, each)) for each in served[1:3])
        cell = ctypes.c_void_p(
            library.cell_open(count, *ends, MESSAGE, ctypes.c_size_t(len(MESSAGE)))
        )
        self.callback(library.cell_close, cell)

        def run(seconds: float) -> int:
            if (turns := library.cell_run(cell, ctypes.c_double(seconds))) < 0:
                raise RuntimeError("the cell stood still")
            return int(turns) * BLOCK

        run(0)
        return run

    def _start(self, *command: str) -> psutil.Process:
        child = subprocess.Popen([sys.executable, "-m", *command], stdout=subprocess.PIPE)
        self.enter_context(child)
        self.callback(child.kill)
        if not child.stdout.readline().startswith(b"ready"):
            raise RuntimeError(f"{command[0]} did not start")
        return psutil.Process(child.pid)


def _quartiles(values: ArrayLike) -> list[float]:
    return np.percentile(values, [25, 50, 75]).tolist()


def _race(rig: Rig, servers: Mapping[str, Served]) -> dict[str, Any]:
    """Each one's Msps and its CPU seconds for a second of air: medians of interleaved spells.

    `share` has the quartiles of the second one's rate over the first one's, spell by spell.
    """
    runs = {name: rig.radios(each) for name, each in servers.items()}
    spells: dict[str, list[float]] = {key: [] for name in runs for key in (name, f"{name}_cpu")}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            cpu_s, start = servers[name].cpu_s(), time.perf_counter()
            count = run(SPELL_S)
            spells[name].append(count / (time.perf_counter() - start) / 1e6)
            spells[f"{name}_cpu"].append((servers[name].cpu_s() - cpu_s) * RATE / count)
    first, second = (np.array(spells[name]) for name in runs)
    medians = {key: float(np.median(each)) for key, each in spells.items()}
    return {**medians, "share": _quartiles(second / first)}


def cell() -> list[dict[str, Any]]:
    """A base station and handsets in lock step."""
    rows = []
    for handsets in HANDSETS:
        with Rig() as rig:
            servers = {"plain": rig.plain_loop(handsets), "bridge": rig.bridge(handsets)}
            rows.append({"handsets": handsets, **_race(rig, servers)})
    return rows


def heavy() -> dict[str, Any]:
    """One handset behind long channels and fractional delays, on one thread and on the default."""
    with Rig() as rig:
        one, default = rig.bridge(1, top="threads = 1", link=HEAVY), rig.bridge(1, link=HEAVY)
        return _race(rig, {"one": one, "default": default})


def paced() -> dict[str, list[float]]:
    """One handset against real time: quartiles, held to the sample rate and in the free loop."""
    with Rig() as rig:
        runs = {
            "speed": rig.radios(rig.bridge(1, pace=True)),
            "plain": rig.radios(rig.plain_loop(1)),
        }
        speeds: dict[str, list[float]] = {name: [] for name in runs}
        for name, run in [*runs.items()] * PACED_ROUNDS:
            run(0.2)  # in which the bridge makes up what it may of the pause
            start = time.perf_counter()
            speeds[name].append(run(PACED_S) / (time.perf_counter() - start) / RATE)
    return {name: _quartiles(each) for name, each in speeds.items()}


def delay() -> dict[str, list[float]]:
    """Microseconds from sending a block to having it, when both ends are already waiting."""

    def trip(sender: zmq.Socket, receiver: zmq.Socket) -> float:
        receiver.send(b"\0")
        sender.recv()
        time.sleep(BLOCK / RATE)
        start = time.perf_counter()
        sender.send(MESSAGE)
        receiver.recv(copy=False)
        return time.perf_counter() - start

    with Rig() as rig:
        direct, ways = rig.ports(2), {}
        for name, (a, b) in {
            "direct": (direct, direct[::-1]),
            "plain": rig.plain_loop(1)[1:3],
            "bridge": rig.bridge(1)[1:3],
        }.items():
            sockets = [*map(rig.enter_context, peers.servers(a) + peers.clients(b[::-1]))]
            ways[name] = [sockets[0::2], sockets[1::2]]  # down, then up
        times: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(10):
            for name, both in ways.items():
                times[name] += [trip(*each) for each in both * 100]
    return {name: (np.percentile(each, [50, 99]) * 1e6).tolist() for name, each in times.items()}


def replacing() -> dict[str, dict[str, float]]:
    """A cell's longest turn in ms: left alone, and while a model is compiled or loaded."""

    def longest(work: Callable[[], object]) -> dict[str, float]:
        times, job = [time.perf_counter()], pool.submit(work)
        while not job.done():
            run(0), times.append(time.perf_counter())
        job.result()
        turns_ms = np.diff(times) * 1e3
        return {
            "seconds": times[-1] - times[0],
            "median": np.median(turns_ms),
            "most": max(turns_ms),
        }

    def replace(*names: str) -> None:
        for name in names:
            change = {"link": ["r0", "r1"], "model": name, "over_s": 0.01}
            request(served.control, change, timeout_s=600)
            time.sleep(0.1)

    with Rig() as rig, concurrent.futures.ThreadPoolExecutor(1) as pool:
        rig.callback(os.environ.update, dict(os.environ))
        rig.callback(os.environ.pop, "TVMKERN_CACHE")
        os.environ["TVMKERN_CACHE"] = str(rig.folder())
        run = rig.radios(served := rig.bridge(1, link='model = "none"'))
        return {
            "alone": longest(lambda: time.sleep(2)),
            "compiled": longest(lambda: replace(peers.MODEL)),
            "cached": longest(lambda: replace(*["none", peers.MODEL] * 10)),
        }


def idle() -> dict[str, float]:
    """The share of a core that a bridge of three radios uses while nothing flows."""

    def share() -> float:
        time.sleep(5)
        before = served.cpu_s()
        time.sleep(IDLE_S)
        return (served.cpu_s() - before) / IDLE_S

    with Rig() as rig:
        served = rig.bridge(2, pace=True)
        absent = share()
        rig.radios(served)
        return {"absent": absent, "silent": share()}


def memory() -> dict[str, Any]:
    """Resident MB at each minute of air, unpaced. Gain, delay and model change each second."""
    with Rig() as rig:
        served = rig.bridge(2, rate=MEMORY_RATE, link=f"{FADING}\nmax_delay = 4000")
        run, sizes, position = rig.radios(served), [], 0
        for second in range(MEMORY_S + 1):
            while position < second * MEMORY_RATE:
                position += run(0.005)
            change = {"gain_db": -(second % 10), "delay_s": second % 7 * 2e-4, "seed": second}
            request(served.control, {"link": ["r0", "r1"], **change, "over_s": 0.1}, timeout_s=600)
            if second % 60 == 0:
                sizes.append(served.process.memory_info().rss / 1e6)
    return {"resident_mb": sizes}


def tables(saved: dict[str, Any]) -> str:
    """The bridge's part of `docs/benchmarks.md`."""
    header = ["handsets", "loop, Msps", "bridge, Msps", "share (quartiles)", "times real time"]
    text = report.table(
        [*header, "loop, CPU", "bridge, CPU"],
        (
            [
                str(row["handsets"]),
                *(f"{row[key]:.1f}" for key in ("plain", "bridge")),
                "{1:.0%} ({0:.0%} to {2:.0%})".format(*row["share"]),
                *(
                    f"{x:.2f}"
                    for x in (row["bridge"] * 1e6 / RATE, row["plain_cpu"], row["bridge_cpu"])
                ),
            ]
            for row in saved["cell"]
        ),
    )
    delays, turns, heavy = saved["delay"], saved["replacing"], saved["heavy"]
    (low, usual, high), free = saved["paced"]["speed"], saved["paced"]["plain"][1]
    median, tail = (each - delays["direct"][0] for each in delays["bridge"])
    text += (
        f"\n- All processes share {saved['conditions']['cores']} cores. Paced, one handset runs at "
        f"{usual:.3f} of real time ({low:.3f} to {high:.3f}), and the free loop at {free:.2f}.\n"
        f"- The bridge adds a median {median:.0f} µs to a block's trip, and {tail:,.0f} µs at the "
        f"99th percentile. The loop adds {delays['plain'][0] - delays['direct'][0]:.0f} µs.\n"
        f"- With TDL-C at 10 µs and 5 kHz, and a fractional delay, one handset runs at "
        f"{heavy['one']:.1f} Msps on one thread, and {heavy['share'][1]:.2f} times that on two.\n"
        f"- The longest wait for a block is {turns['cached']['most']:.1f} ms while cached models "
        f"are replaced, {turns['compiled']['most']:.1f} ms while one compiles, and otherwise "
        f"{turns['alone']['most']:.1f} ms.\n"
        f"- Idle, it uses up to {max(saved['idle'].values()):.2%} of a core.\n"
    )
    if "memory" in saved:
        sizes = saved["memory"]["resident_mb"]
        text += (
            f"- With two handsets at {MEMORY_RATE / 1e6:g} Msps, unpaced, it holds "
            f"{sizes[1]:.0f} MB after a minute of samples and {sizes[-1]:.0f} MB after "
            f"{len(sizes) - 1}.\n"
        )
    return text


def main() -> None:
    """Measure, unless only the tables are asked for."""
    parts = {each.__name__: each for each in (cell, heavy, paced, delay, replacing, idle, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(parts), help="the parts to measure again")
    parser.add_argument("--tables", action="store_true", help="only write the saved results")
    args = parser.parse_args()
    for name in () if args.tables else args.only.split(","):
        print(name, result := parts[name](), flush=True)
        facts = {"cpu": toolset.cpu_name(), "isa": isa.resolve().name, "cores": psutil.cpu_count()}
        versions = benchmark.conditions()["versions"]
        versions |= {"pyzmq": zmq.__version__, "libzmq": zmq.zmq_version()}
        conditions = {**facts, "versions": versions}
        report.save("bridge", report.load("bridge") | {name: result, "conditions": conditions})
    if parts.keys() - {"memory"} <= report.load("bridge").keys():
        report.publish("bridge", tables)


if __name__ == "__main__":
    main()

"""`Bridge`: a scenario at work, on a thread of its own."""

import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Mapping
from typing import Any, Self

from tvmkern.bridge import addresses, changes
from tvmkern.bridge.agenda import Agenda
from tvmkern.bridge.air import Air
from tvmkern.bridge.cell import Cell
from tvmkern.bridge.control import ControlSocket
from tvmkern.bridge.inlet import Inlet
from tvmkern.bridge.outlet import Outlet
from tvmkern.bridge.reactor import Reactor
from tvmkern.bridge.recording import Recorder
from tvmkern.bridge.scenario import Scenario
from tvmkern.bridge.status import status
from tvmkern.bridge.workers import Workers
from tvmkern.spec import keys


def _warn_of_exposure(scenario: Scenario) -> None:
    bound = [each for radio in scenario.radios.values() for each in radio.receives_on]
    for address in filter(None, [*bound, scenario.control]):
        if not addresses.is_local(address):
            warnings.warn(
                f"{address} is not loopback and has no authentication, so whoever can reach it "
                "can use it; bind 127.0.0.1 unless the network is yours",
                stacklevel=3,
            )


class Bridge:
    """Serves a scenario's radios from `start` to `close`, or for the length of a `with` block.

    scenario    a `Scenario`, a TOML file's name, or a mapping with such a file's keys
    pace        whether to hold each receiver to the sample rate
    changeable  whether `request` takes changes even if the scenario has no control socket

    Making one gets all its kernels, and opens nothing. It reports to the logger "tvmkern.bridge".
    """

    def __init__(
        self,
        scenario: Scenario | Mapping[str, Any] | str | os.PathLike[str],
        *,
        pace: bool = True,
        changeable: bool = True,
    ) -> None:
        if isinstance(scenario, Mapping):
            scenario = Scenario.from_mapping(scenario)
        elif not isinstance(scenario, Scenario):
            scenario = Scenario.read(scenario)
        self.scenario, self._pace = scenario, pace
        self._changeable = changeable or bool(scenario.control)
        self._air = Air(scenario, self._changeable)
        _warn_of_exposure(scenario)
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._new_models = threading.Lock()  # each starts from the one before
        self._recorders: dict[str, Recorder] = {}
        self._started = self._serving = False
        self._failure: BaseException | None = None

    def start(self) -> None:
        """Open the sockets and the recordings, and serve. A port in use raises `OSError`."""
        if self._started:
            raise RuntimeError("this bridge has been started before; make a new one")
        scenario = self.scenario
        with contextlib.ExitStack() as stack:
            self._sockets = sockets = Reactor()
            stack.callback(sockets.shut)
            threads = min(scenario.threads or os.cpu_count() or 1, len(self._air.mixers))
            stack.callback((workers := Workers(threads - 1, sockets.call)).close)
            ends = functools.partial(Inlet, sockets), functools.partial(Outlet, sockets)
            self._cell = Cell(self._air, Agenda(), workers, *ends, self._pace)
            if scenario.control:
                stack.callback(ControlSocket(sockets, scenario.control, self.request).close)
            for radio in (radio for radio in scenario.radios.values() if radio.record):
                with keys.within(f"radios.{radio.name}.record"):
                    self._recorders[radio.name] = recorder = Recorder(radio, scenario)
                stack.callback(recorder.close)
                self._cell.chains[radio.name].record = recorder.add
            self._started = self._serving = True
            arguments = (stack.pop_all(),)
            threading.Thread(target=self._run, args=arguments, name="bridge", daemon=True).start()

    def request(self, message: Mapping[str, Any]) -> dict[str, Any]:
        """Do what the control socket would, and return its reply; but a refusal is raised."""
        if not self._started:
            raise RuntimeError("the bridge has not started; call start(), or use `with`")
        if isinstance(message, Mapping) and "status" in message:
            if len(message) > 1 or message["status"] is not True:
                raise ValueError(f'the request is {message!r:.80}; pass only {{"status": true}}')
            return self.status()
        if not self._changeable:
            raise ValueError("this bridge takes no changes; make it with changeable=True")
        asked = changes.parse(message, self.scenario)
        with self._new_models if any(each.model for each in asked) else contextlib.nullcontext():
            asked = self._air.with_models(asked)
            with self._lock:
                if not self._serving:
                    raise RuntimeError("the bridge has been closed")
                return {"ok": True, "position": self._cell.change(asked)}

    def status(self) -> dict[str, Any]:
        """Positions, speeds, levels, and who is awaited."""
        if not self._started:
            raise RuntimeError("the bridge has not started; call start(), or use `with`")
        with self._lock:
            reply = {"ok": True, **status(self._cell)}
        for name, radio in reply["radios"].items():
            radio["recording"] = self._recorders[name].status() if name in self._recorders else None
        return reply

    def wait(self, timeout_s: float | None = None) -> bool:
        """Block until the bridge has ended, or for `timeout_s`. Returns whether it has."""
        return self._ended.wait(timeout_s)

    def close(self) -> None:
        """Stop, and finish the recordings. Raises whatever ended it, or one of them, early."""
        with self._lock:
            if self._serving:
                self._serving = self._sockets.is_serving = False
                self._sockets.call(lambda: None)
        if self._started:
            self._ended.wait()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, resources: contextlib.ExitStack) -> None:
        # Python gives signals to the main thread, so no interrupt can fall inside a block here.
        try:
            with resources:
                try:
                    self._sockets.serve(self._cell.agenda.run, self._lock)
                except Exception as error:  # what was recorded so far is still kept
                    self._failure = error
                with self._lock:
                    self._serving = False
        except Exception as error:
            self._failure = error
        finally:
            self._ended.set()

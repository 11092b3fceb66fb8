"""What a bridge is to do: its radios, the links between them, and changes over time."""

import dataclasses
import functools
import math
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from tvmkern.bridge import addresses, changes
from tvmkern.bridge.changes import Change, NoiseKeys
from tvmkern.files.recordings import formats
from tvmkern.files.recordings.types import SampleType
from tvmkern.files.transfer import refuse_overwriting
from tvmkern.radio.description import KEYS, Description, Design
from tvmkern.spec import checks, keys, quantities
from tvmkern.spec.arguments import whole_number
from tvmkern.spec.limits import MAX_ANTENNAS, MAX_DELAY, MAX_THREADS

_MAX_FILE_BYTES = 2**22
_MAX_SOCKETS = 256  # each has a monitor of two more, and ZeroMQ allows 1,023
# Room for longer taps takes seconds to compile, so it is made only where changes are expected.
_USUAL_MAX_DELAY = 1023

_EACH = f"an address for each of up to {MAX_ANTENNAS} antennas"
_Addresses = Annotated[str | list[str], Meta(description=_EACH)]


@dataclasses.dataclass(kw_only=True)
class _TopKeys:
    sample_rate_hz: keys.Number
    sample_type: Annotated[Literal["cf32", "ci16"], Meta(description="cf32 or ci16")] = "cf32"
    control: Any = None
    threads: Annotated[int, keys.span(1, MAX_THREADS)] | None = None
    radios: Annotated[dict[str, Any], Meta(min_length=1, description="tables, as [radios.gnb]")]
    links: Annotated[list[Any], Meta(min_length=1, description="tables, each headed [[links]]")]
    changes: Annotated[list[Any], Meta(description="tables, each headed [[changes]]")] | None = None


@dataclasses.dataclass(kw_only=True)
class _RadioKeys(NoiseKeys):
    from_: _Addresses | None = None
    to: _Addresses | None = None
    optional: keys.Flag = False
    seed: keys.Seed | None = None
    record: Annotated[str, Meta(pattern="^(?!-?$)", description="a file's name")] | None = None


@dataclasses.dataclass(kw_only=True)
class _LinkKeys(NoiseKeys):
    """Those beside its channel's."""

    from_: keys.Name
    to: keys.Name
    delay_s: keys.Number = 0.0
    max_delay: Annotated[int, keys.span(0, MAX_DELAY)] | None = None


@dataclasses.dataclass(frozen=True)
class Radio:
    """An address for each antenna and direction, and what its receiver adds and keeps."""

    name: str
    sends_on: tuple[str, ...]
    receives_on: tuple[str, ...]
    sample_type: str
    optional: bool
    noise: Mapping[str, float]
    seed: int | None
    record: Path | None


@dataclasses.dataclass(frozen=True)
class Link:
    """A channel from one radio to another. `place` is how errors refer to it."""

    sender: str
    receiver: str
    design: Design
    place: str
    sample_rate_hz: float
    max_delay: int  # of taps that a change may set
    delay: float  # in samples
    longest_delay: int  # that a change may set


@dataclasses.dataclass(frozen=True)
class Scenario:
    """Made by `read`, `from_mapping` or `one_link`, which check it and read the files it names."""

    sample_rate_hz: float
    radios: Mapping[str, Radio]
    links: tuple[Link, ...]
    control: str | None = None
    changes: tuple[Change, ...] = ()
    threads: int | None = None

    @functools.cached_property
    def by_ends(self) -> Mapping[tuple[str, str], Link]:
        """The links by their senders and receivers."""
        return {(link.sender, link.receiver): link for link in self.links}

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Scenario":
        """From a TOML file. Other files are named from its folder."""
        path = Path(path)
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        with keys.within(str(path)):
            if len(data) > _MAX_FILE_BYTES:
                raise ValueError(f"a scenario has at most {_MAX_FILE_BYTES:,} bytes")
            try:
                given = tomllib.loads(text := data.decode("utf-8-sig"))
            except UnicodeDecodeError:
                raise ValueError("this is not UTF-8 text, as TOML is; save it as UTF-8") from None
            except RecursionError:
                raise ValueError("lists are nested too deeply") from None
            except tomllib.TOMLDecodeError as error:
                at = re.search(r"at line (\d+)", str(error))
                line = ": " + re.split("\r?\n|\r", text)[int(at[1]) - 1][:80] if at else ""
                raise ValueError(f"this is not TOML: {error}{line}") from None
            scenario = cls.from_mapping(given, path.parent)
            _check_recordings(scenario, [path])
        return scenario

    @classmethod
    def from_mapping(
        cls, given: Mapping[str, Any], folder: str | os.PathLike[str] = "."
    ) -> "Scenario":
        """From the keys that a TOML file would have. Files are named from `folder`."""
        return cls._parsed(given, Path(folder), "radios.{}", "links[{}]")

    @classmethod
    def one_link(
        cls,
        sender: str | Sequence[str],
        receiver: str | Sequence[str],
        sample_rate_hz: float,
        *,
        sample_type: str = "cf32",
        control: str | None = None,
        record: str | os.PathLike[str] | None = None,
        noise_rms: float | None = None,
        snr_db: float | None = None,
        signal_db: float | None = None,
        bandwidth_hz: float | None = None,
        **channel: Any,
    ) -> "Scenario":
        """From a radio `tx` to a radio `rx`, at these addresses. `channel` holds a link's keys."""
        own = {"to": receiver, "noise_rms": noise_rms, "snr_db": snr_db, "record": record}
        own |= {"signal_db": signal_db, "bandwidth_hz": bandwidth_hz}
        given = {"sample_rate_hz": sample_rate_hz, "sample_type": sample_type, "control": control}
        radios = {"tx": {"from": sender}, "rx": own}
        links = [{**channel, "from": "tx", "to": "rx"}]
        return cls._parsed({**given, "radios": radios, "links": links}, Path(), "", "")

    @classmethod
    def _parsed(cls, given: object, folder: Path, of_radio: str, of_link: str) -> "Scenario":
        """`of_radio` and `of_link` are the formats by which errors refer to their tables."""
        top, radios, links = keys.parse(given, _TopKeys), {}, dict[tuple[str, str], Link]()
        with keys.within(of_link and "sample_rate_hz"):
            rate = quantities.sample_rate(top.sample_rate_hz)
        for name, table in top.radios.items():
            with keys.within(of_radio.format(name)):
                own = keys.parse(table, _RadioKeys)
                radios[name] = _radio(name, own, top.sample_type, rate, folder)
        _check_addresses(radios, top.control)
        changing, noises = bool(top.control or top.changes), []
        for number, table in enumerate(top.links, 1):
            with keys.within(place := of_link.format(number)):
                noises.append((link := keys.parse(table, _LinkKeys, KEYS)).noise(rate))
                if (ends := (link.from_, link.to)) in links:
                    raise ValueError(f"a link from {link.from_} to {link.to} comes earlier")
                links[ends] = _link(link, table, radios, rate, folder, place, changing)
        listed = list(links.values())
        for each, noise in zip(listed, noises, strict=True):
            with keys.within(each.place):
                radios[each.receiver] = _with_noise(noise, radios[each.receiver], listed)
        scenario = cls(rate, _seeded(radios, listed), tuple(listed), top.control, (), top.threads)
        _check_recordings(scenario, [file for each in listed for file in each.design.files])
        script = []
        for number, table in enumerate(top.changes or (), 1):
            with keys.within(place := f"changes[{number}]"):
                script += [
                    dataclasses.replace(each, place=place)
                    for each in changes.parse(table, scenario)
                ]
                if script[-1].at is None:
                    raise ValueError("the key at_s is missing; say when the change comes")
        return dataclasses.replace(scenario, changes=tuple(script))


def _addresses(key: str, given: str | list[str] | None) -> tuple[str, ...]:
    listed = [each.strip() for each in given.split(",")] if isinstance(given, str) else given or []
    if len(listed) > MAX_ANTENNAS:
        raise ValueError(f"{key} has {len(listed)} addresses; pass {_EACH}")
    return tuple(addresses.checked(key, each, bound=key == "to") for each in listed)


def _check_addresses(radios: Mapping[str, Radio], control: object) -> None:
    uses = (
        [] if control is None else [("control", addresses.checked("control", control, bound=True))]
    )
    for radio in radios.values():
        uses += [(f"radios.{radio.name}.from", each) for each in radio.sends_on]
        uses += [(f"radios.{radio.name}.to", each) for each in radio.receives_on]
    if len(uses) > _MAX_SOCKETS:
        raise ValueError(f"radios have {len(uses)} addresses; the most is {_MAX_SOCKETS}")
    users: dict[str, str] = {}
    for user, address in uses:
        if first := users.get(socket := addresses.identity(address)):
            raise ValueError(f"{user} has {address}, as {first} does; each socket needs its own")
        users[socket] = user


def _radio(name: str, given: _RadioKeys, sample_type: str, rate: float, folder: Path) -> Radio:
    if not name or not name.isprintable():
        raise ValueError("a radio's name must be printable text")
    sends_on, receives_on = _addresses("from", given.from_), _addresses("to", given.to)
    if not sends_on and not receives_on:
        raise ValueError("a radio needs addresses in from, in to, or in both")
    noise = given.noise(rate)
    for key in () if receives_on else keys.stated(given, *noise, "seed", "record"):
        raise ValueError(f"{key} is for a receiver, but this radio has no addresses in to")
    seed = None if given.seed is None else checks.seed(given.seed)
    record = folder / given.record if given.record else None
    return Radio(name, sends_on, receives_on, sample_type, given.optional, noise, seed, record)


def _link(
    given: _LinkKeys,
    table: Mapping[str, Any],
    radios: Mapping[str, Radio],
    rate: float,
    folder: Path,
    place: str,
    changing: bool,
) -> Link:
    sender = changes.radio_named("from", given.from_, radios)
    receiver = changes.radio_named("to", given.to, radios)
    rx, tx = len(receiver.receives_on), len(sender.sends_on)
    for key, radio, count in (("from", sender, tx), ("to", receiver, rx)):
        if not count:
            raise ValueError(f"{key} is {radio.name!r}, but radios.{radio.name} has no {key}")
    options = {key: value for key, value in table.items() if value is not None}
    if not options.keys() & {"model", "taps"}:
        raise ValueError('a link needs a model or taps; model = "none" passes samples as they are')
    if options.get("model") == "none" and "taps" not in options:
        del options["model"]
    description = Description.from_mapping({"shape": (rx, tx), **options}, folder)
    quantities.real("frequency_offset_hz", description.frequency_offset_hz, -rate / 2, rate / 2)
    antennas = f"{sender.name} sends on {tx} and {receiver.name} receives on {rx}"
    if description.shape != (rx, tx):
        raise ValueError(f"shape is {options['shape']!r}, but {antennas} addresses: {rx}x{tx}")
    with keys.within(place and ("taps" if description.taps else "model")):
        design = description.load(rate)
        if tuple(design.shape) != (rx, tx):
            raise ValueError("the shape is {}x{}, but {}".format(*design.shape, antennas))
    design.check_length(None)
    if design.is_fixed_point and sender.sample_type != "ci16":
        raise ValueError("arithmetic is fixed, which is for a sample type of ci16")
    delay = changes.delay_in_samples(given.delay_s, rate, design)
    own, most = int(design.taps.delays.max()) if design.taps else 0, given.max_delay
    if most is None:
        most = max(own, _USUAL_MAX_DELAY * changing)
    else:
        whole_number(most, "max_delay", own, MAX_DELAY)
        if delay > most:
            raise ValueError(f"delay_s is {delay:,.1f} samples, past max_delay; raise that")
    longest = max(most, math.ceil(delay), _USUAL_MAX_DELAY * (given.max_delay is None))
    return Link(sender.name, receiver.name, design, place, rate, most, delay, longest)


def _with_noise(noise: Mapping[str, float], radio: Radio, links: list[Link]) -> Radio:
    """A receiver's only link may state its noise, as `apply`'s options would."""
    if noise and (radio.noise or sum(link.receiver == radio.name for link in links) > 1):
        raise ValueError(
            f"{next(iter(noise))} is added once at each receiver; set it in radios.{radio.name}"
        )
    return dataclasses.replace(radio, noise=noise or radio.noise)


def _seeded(radios: dict[str, Radio], links: list[Link]) -> dict[str, Radio]:
    """A receiver's noise has its first link's seed, as offline, or the next that no other has."""
    taken, seeded = {radio.seed for radio in radios.values()}, dict(radios)
    for name, radio in radios.items():
        if radio.receives_on and radio.seed is None:
            seed = next((each for each in links if each.receiver == name), links[0]).design.seed
            while seed in taken:
                seed = (seed + 1) % 2**64
            taken.add(seed)
            seeded[name] = dataclasses.replace(radio, seed=seed)
    return seeded


def _check_recordings(scenario: Scenario, inputs: list[Path]) -> None:
    written: set[Path] = set()
    for radio in scenario.radios.values():
        if radio.record is None:
            continue
        with keys.within(f"radios.{radio.name}.record"):
            target = formats.destination(radio.record, SampleType.named(radio.sample_type), None)
            if target.needs_length:
                raise ValueError(
                    f"{radio.record} must state its length first; record to SigMF or a raw file"
                )
            files = target.files
            refuse_overwriting(inputs, files)
            if written & (own := {file.resolve() for file in files}):
                raise ValueError(f"another radio is recorded to {radio.record}")
            written |= own

"""Reads a table of keys, such as a scenario's, into a dataclass whose annotations are its schema.

Each annotation has a `Meta`, whose description says what to pass.
"""

import contextlib
import dataclasses
import difflib
import os
import reprlib
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta

from tvmkern.spec.arguments import Argument, ArgumentError

Schema = TypeVar("Schema")


def span(low: float, high: float) -> Meta:
    """For a number within these limits, and a whole one if they are whole."""
    limits = f"whole number from {low} to {high:,}" if isinstance(high, int) else ""
    return Meta(ge=low, le=high, description=f"a {limits or f'number from {low:g} to {high:g}'}")


_LARGEST = sys.float_info.max
Number = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST, description="a finite number")]
Name = Annotated[str, Meta(min_length=1, description="a name, as text")]
Flag = Annotated[bool, Meta(description="true or false, without quotes")]
Seed = Annotated[int, Meta(ge=0, description="a whole number from 0 up")]
Gain = Annotated[float, span(-400.0, 400.0)]


def _value(key: str, given: Any, kind: Any) -> Any:
    value = given.item() if isinstance(given, np.generic) else given
    if isinstance(value, float) and value.is_integer():  # as in `at = 1e6`
        value = int(value)
    try:
        return msgspec.convert(os.fspath(value) if isinstance(value, os.PathLike) else value, kind)
    except msgspec.ValidationError:
        (meta,) = (kind if get_origin(kind) is Annotated else get_args(kind)[0]).__metadata__
        quoted = ", which is text" if isinstance(given, str) and meta.ge is not None else ""
        came = reprlib.repr(given) + quoted
        raise ArgumentError(Argument(key), f" is {came}; pass {meta.description}") from None


def parse(given: object, schema: type[Schema], others: Collection[str] = ()) -> Schema:
    """Refuses a key that is unknown, missing or of the wrong kind. `others` are passed over."""
    if not isinstance(given, Mapping):
        raise TypeError(f"this is {given!r:.40}; pass a table of keys and values")
    fields = {field.name.removesuffix("_"): field for field in dataclasses.fields(schema)}  # type: ignore[arg-type]
    known, values = [*fields, *others], {}
    for key in given:
        if key not in known:
            with_unit = [each for each in known if each.rpartition("_")[0] == key]
            close = with_unit or difflib.get_close_matches(str(key).lower(), known, 1)
            advice = f"was {close[0]} meant?" if close else f"the keys are {', '.join(known)}"
            raise ValueError(f"the key {key!r:.40} is unknown; {advice}")
    for key, field in fields.items():
        if key in given:
            values[field.name] = _value(key, given[key], field.type)
        elif field.default is dataclasses.MISSING:
            raise ValueError(f"the key {key} is missing")
    return schema(**values)


def stated(table: object, *names: str) -> dict[str, Any]:
    """Those of a parsed table's keys that have a value."""
    return {name: value for name in names if (value := getattr(table, name)) is not None}


def one_of(table: object, *names: str) -> dict[str, Any]:
    """The same, for keys of which there may be only one."""
    if len(found := stated(table, *names)) > 1:
        raise ValueError("{} does not go with {}; leave one out".format(*found))
    return found


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Say where an error lies, if there is a place. The arguments that it names are keys there."""
    try:
        yield
    except (ValueError, TypeError, OSError, OverflowError) as error:
        if not place:
            raise
        text = str(error)
        if isinstance(error, OSError) and error.filename:
            text = f"{error.filename}: {error.strerror}"
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{place}: {text}") from None

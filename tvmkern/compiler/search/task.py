"""A kernel to tune, and its decisions as a MetaSchedule trace."""

import abc
import math

from tvm import s_tir, tirx

from tvmkern.host.cached import cached_property
from tvmkern.host.timing import Repeat
from tvmkern.spec.isa import Isa
from tvmkern.spec.logs import Decisions


class WrongResultError(RuntimeError):
    """A candidate does not match the reference."""


class UnfitError(RuntimeError):
    """A candidate compiled badly, and is not worth timing."""


class Task(abc.ABC):
    """One hand schedule on one problem. Decisions are whole numbers by name, in a fixed order."""

    family: str
    isa: Isa
    key: str  # names its log file
    block: int | None  # samples in the timed calls; each has its own winner

    @abc.abstractmethod
    def default(self) -> Decisions:
        """The untuned rule's decisions."""

    @abc.abstractmethod
    def space(self) -> list[Decisions]:
        """Every candidate."""

    @abc.abstractmethod
    def build(self, decisions: Decisions) -> Repeat:
        """Compile, check against the reference or raise `WrongResultError`, and return the work."""

    def rival(self) -> Repeat | None:
        """What would run in this kernel's place, if channels can do without it."""
        return None

    def features(self, decisions: Decisions) -> list[float]:
        """What the cost model sees. Every task of one search must give as many numbers."""
        return [math.log2(1 + abs(value)) for value in decisions.values()]

    @cached_property
    def options(self) -> dict[str, list[int]]:
        """The values that each decision takes."""
        everything = [self.default(), *self.space()]
        return {name: sorted({each[name] for each in everything}) for name in everything[0]}

    def sample(self, sch: s_tir.Schedule, decisions: Decisions) -> None:
        """Put the decisions in the trace, as sampling instructions."""
        for name, values in self.options.items():
            chances = [1 / len(values)] * len(values)
            sch.sample_categorical(values, chances, decision=values.index(decisions[name]))

    def sampled(self, sch: s_tir.Schedule) -> Decisions:
        """The decisions that `sample` put in a trace."""
        trace = sch.trace
        return {
            name: values[int(trace.decisions[instruction])]
            for (name, values), instruction in zip(self.options.items(), trace.insts, strict=False)
        }


class ScheduledTask(Task):
    """A task whose decisions are steps of a TVM schedule, so a trace can rebuild its kernel."""

    @abc.abstractmethod
    def workload(self, decisions: Decisions) -> tirx.PrimFunc:
        """The unscheduled function."""

    @abc.abstractmethod
    def apply(self, sch: s_tir.Schedule, decisions: Decisions) -> None:
        """The hand schedule."""

    @abc.abstractmethod
    def machine_code(self, sch: s_tir.Schedule) -> str:
        """The assembly of a scheduled workload."""

"""The kernels that serve a request, from a list of families."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tvmkern.compiler.driver.kernel import Kernel
from tvmkern.spec.request import DEFAULT_RULE, Plan, Request


@dataclass(frozen=True)
class Choice:
    """A kernel, and where its tiling came from."""

    kernel: Kernel
    source: str = DEFAULT_RULE
    block: int | None = None  # the block length that it won on
    beaten: bool = False  # whether tuning found channels faster without it

    @property
    def plan(self) -> Plan:
        """The plan of running it."""
        return Plan(
            isa=self.kernel.isa.name,
            method=self.kernel.family.method.name.lower(),
            kernel=self.kernel.name,
            tiling=str(self.kernel.tiling),
            tuned=self.source != DEFAULT_RULE,
            source=self.source,
            tuned_block=self.block,
            arithmetic=self.kernel.family.arithmetic,
        )


# A family's kernels for a request, best first, given those of the families before it.
Offer = Callable[[Request, Sequence[Choice]], list[Choice]]


def in_order(choices: Iterable[Choice]) -> list[Choice]:
    """The first of each kernel name, in the order that the driver is to try them."""
    named: dict[str, Choice] = {}
    for choice in choices:
        named.setdefault(choice.kernel.name, choice)
    return sorted(named.values(), key=lambda choice: choice.kernel.rank)


def gather(offers: Iterable[Offer], request: Request) -> list[Choice]:
    """What the families offer for a request."""
    choices: list[Choice] = []
    for offer in offers:
        choices += offer(request, choices)
    return in_order(choices)

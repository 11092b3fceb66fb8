"""The intermediate representation: a forward-only DAG in single-assignment form.

Tensors (`Input`, `Constant`, `Call`, `Sum` and a few more) and `Graph`s are values that the
executor holds. The dense and edge operations between them are `Inner`: they are worked out as part
of the `Sum` that they lead to.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from tvmkern.host.cached import cached_property


class Ref(int):
    """The name of a value."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"%{int(self)}"


_NESTED = (tuple, list, dict, slice)


def substitute(template: Any, convert: Callable[[Any], Any], kind: Any = Ref) -> Any:
    """`template` with each instance of `kind` converted, through plain containers and slices."""
    if isinstance(template, kind):
        return convert(template)
    if not isinstance(template, _NESTED):
        return template
    if isinstance(template, slice):
        return slice(*substitute((template.start, template.stop, template.step), convert, kind))
    if isinstance(template, dict):
        result: Any = template.copy()
        for key, value in template.items():
            result[key] = substitute(value, convert, kind)
        return result
    items = [substitute(item, convert, kind) for item in template]
    return getattr(type(template), "_make", type(template))(items)


def collect(template: Any, kind: Any = Ref) -> list[Any]:
    """The instances of `kind` in `template`, in order: by default, the values that it names."""
    found, waiting = [], [template]
    while waiting:
        if isinstance(item := waiting.pop(), _NESTED):
            if isinstance(item, slice):
                item = item.start, item.stop, item.step
            waiting += item.values() if isinstance(item, dict) else item
        elif isinstance(item, kind):
            found.append(item)
    return found[::-1]


@dataclass(frozen=True, eq=False)
class Op:
    """An operation. Its operands are the `Ref`s in its fields."""

    @cached_property
    def operands(self) -> list[Ref]:
        """The values that it reads."""
        return collect([getattr(self, f.name) for f in dataclasses.fields(self)])

    def __str__(self) -> str:
        shown = [f for f in dataclasses.fields(self) if f.repr and f.name != "label"]
        values = ((f, getattr(self, f.name)) for f in shown)
        text = ", ".join(f"{f.name}={v!r}" for f, v in values if v is not f.default)
        label = getattr(self, "label", "")
        return f"{type(self).__name__}({text})" + (f"  # {label}" if label else "")


@dataclass(frozen=True, eq=False)
class Input(Op):
    """One of the tensors among the arguments."""

    index: int
    label: str


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """A tensor that the model holds, such as a parameter. Its values are read at each call."""

    tensor: Any = field(repr=False)
    label: str


# A "pure" call may be dropped. A "kept" one checks its arguments or keeps statistics.
Effect = Literal["pure", "kept"]


@dataclass(frozen=True, eq=False)
class Call(Op):
    """Code that runs in torch."""

    target: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    effect: Effect
    label: str

    def __str__(self) -> str:
        arguments = [*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())]
        return f"torch: {self.label}({', '.join(arguments)})"


@dataclass(frozen=True, eq=False)
class Graph(Op):
    """One relation's CSR. `src` and `dst` are tensors with a row for each node of the two ends."""

    edges: Ref
    src: Ref
    dst: Ref
    label: str
    loops: bool = False
    types: Ref | None = None  # if given, only the edges of type `relation`, one of `relations`
    relation: int = 0
    relations: int = 0


@dataclass(frozen=True, eq=False)
class EdgeData(Op):
    """A tensor that the user gave for a graph's edges, checked: `width` values for each edge.

    If it `repeats`, a single value serves every edge.
    """

    graph: Ref
    values: Ref
    width: int
    label: str
    repeats: bool = False


@dataclass(frozen=True, eq=False)
class Tie(Op):
    """`value`. Where it has a gradient, the `others` have one too, if only of zeros.

    That is what PyG gives to tensors that it concatenates, and optimizers tell it from None.
    """

    value: Ref
    others: tuple[Ref, ...]


@dataclass(frozen=True, eq=False)
class Normalize(Op):
    """GCN's symmetric edge weights. A self-loop that the graph adds weighs `fill`."""

    graph: Ref
    weights: Ref | None
    fill: float


@dataclass(frozen=True, eq=False)
class Relu(Op):
    """LeakyReLU, or for a `slope` of 0 ReLU. It runs in torch unless a `Sum` takes it in."""

    x: Ref
    slope: float = 0.0


@dataclass(frozen=True, eq=False)
class Dropout(Op):
    """Torch's dropout in training, with its random numbers."""

    x: Ref
    p: float


@dataclass(frozen=True, eq=False)
class EdgeMask(Op):
    """Dropout's factors for each edge and head, drawn from torch's generator."""

    graph: Ref
    heads: int
    p: float


def has_effect(op: Op) -> bool:
    """Whether `op` must run even if nothing reads it, and in its turn among such operations."""
    return isinstance(op, Dropout | EdgeMask) or (isinstance(op, Call) and op.effect != "pure")


@dataclass(frozen=True, eq=False)
class Inner(Op):
    """An operation whose result stays inside the kernels of one `Sum`."""


@dataclass(frozen=True, eq=False)
class Dense(Inner):
    """`x @ (sum of scale * matrix)`, from `k` features to `heads` slices of `width`.

    Each weight is (tensor, offset, scale), with the matrix at that offset in the tensor. If
    `transposed` it is stored output by input, as in `torch.nn.Linear`. Unless `bundled`, each head
    is a GEMM, and the input is read apart from other GEMMs that read it. With `blocks` the product
    is block-diagonal: each head has `k` features and a matrix of its own. A `bias` is (tensor,
    scale), and is for values that edges read.
    """

    x: Ref
    weights: tuple[tuple[Ref, int, float], ...]
    k: int
    width: int
    heads: int = 1
    transposed: bool = True
    blocks: bool = False
    bias: tuple[Ref, float] | None = None
    bundled: bool = False


@dataclass(frozen=True, eq=False)
class Score(Inner):
    """GAT's vertex function: for each head, `att` dotted with that head's slice of `x @ weight.T`.

    `att` is multiplied into the weight first, so the slices are never made.
    """

    x: Ref
    weight: Ref
    att: Ref
    k: int
    width: int
    heads: int
    bundled: bool = False


@dataclass(frozen=True, eq=False)
class OnEdges(Inner):
    """Values on the edges of the graph whose `Copy` they lead to.

    They are *narrow*, one for each head, except under a `HeadSum` or as a `Copy`'s `x`. There they
    are *wide*, a slice for each head, and never leave the registers.
    """


@dataclass(frozen=True, eq=False)
class AtSource(OnEdges):
    """The source's row of a tensor, a `Dense` or a `Score`."""

    x: Ref


@dataclass(frozen=True, eq=False)
class AtDestination(OnEdges):
    """The destination's row of a tensor, a `Dense` or a `Score`."""

    x: Ref


@dataclass(frozen=True, eq=False)
class AtEdge(OnEdges):
    """The edge's own row of a tensor that is in the order of the edge list.

    Among wide values, a `narrow` one has one value for all of a head's columns.
    """

    x: Ref
    narrow: bool = False


@dataclass(frozen=True, eq=False)
class Everywhere(OnEdges):
    """The same values on every edge: those of a tensor, from `offset` on."""

    x: Ref
    offset: int = 0


@dataclass(frozen=True, eq=False)
class EdgeDense(OnEdges):
    """The edge's own `k` features in `x`, times a `matrix` that is stored input by output."""

    x: Ref
    matrix: Ref
    k: int


@dataclass(frozen=True, eq=False)
class Elementwise(OnEdges):
    """A narrow result is stored, unless it is `fused` into the kernel that reads it."""

    fused: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, eq=False)
class EdgeAdd(Elementwise):
    """The sum of two values on edges."""

    left: Ref
    right: Ref


@dataclass(frozen=True, eq=False)
class EdgeMultiply(Elementwise):
    """The product of two values on edges."""

    left: Ref
    right: Ref


@dataclass(frozen=True, eq=False)
class LeakyRelu(Elementwise):
    """LeakyReLU of values on edges."""

    values: Ref
    slope: float


@dataclass(frozen=True, eq=False)
class EdgeFunction(Elementwise):
    """One of `formula.FUNCTIONS`, of values on edges."""

    name: str
    values: tuple[Ref, ...]


@dataclass(frozen=True, eq=False)
class HeadSum(OnEdges):
    """For each head, the sum of its `width` wide values. Of a product, it is an SDDMM."""

    values: Ref
    width: int


@dataclass(frozen=True, eq=False)
class EdgeSoftmax(OnEdges):
    """Softmax over the edges into each node; in a `group`, over those of all its relations.

    The members of a group lead to one `Sum`.
    """

    values: Ref
    group: int | None = None


@dataclass(frozen=True, eq=False)
class Copy(Inner):
    """Messages: on each edge, `x` times the edge's weight for each of `heads`.

    `x` is the sources' features or a `Dense` of them, or else wide values on edges.
    """

    graph: Ref
    x: Ref
    weights: Ref | None = None
    heads: int = 1


@dataclass(frozen=True, eq=False)
class Listed(Inner):
    """Narrow values, one for each of `heads`, in the order of the edge list.

    It is the only term of a `Sum` that has a row for each edge.
    """

    graph: Ref
    x: Ref
    heads: int
    weights: None = None


Reduction = Literal["sum", "mean", "max"]


@dataclass(frozen=True, eq=False)
class Reduce(Inner):
    """The messages into each node, reduced; with `merge`, summed over heads too."""

    messages: Ref
    how: Reduction = "sum"
    merge: bool = False


@dataclass(frozen=True, eq=False)
class Spmm(Inner):
    """`Copy` and `Reduce` as one kernel."""

    graph: Ref
    x: Ref
    weights: Ref | None = None
    heads: int = 1
    how: Reduction = "sum"
    merge: bool = False


@dataclass(frozen=True, eq=False)
class Sum(Op):
    """The sum of scaled terms and biases: a tensor of `width` columns with the rows of `like`.

    With a `bin_share` its relations are stitched, in bins of at most that share of the edges.
    With a `slope` it goes through LeakyReLU, or for 0 through ReLU.
    Sums with the same `launch` run together, at the place of the last one.
    """

    terms: tuple[tuple[Ref, float], ...]
    biases: tuple[tuple[Ref, float], ...]
    like: Ref
    width: int
    label: str
    bin_share: float | None = None
    slope: float | None = None
    launch: int | None = None


@dataclass(frozen=True, eq=False)
class Program:
    """Operations in the order in which they run, and a template of what is returned."""

    ops: dict[Ref, Op]
    result: Any

    def uses(self) -> Counter[Ref]:
        """How often each value is read."""
        counts = Counter(ref for op in self.ops.values() for ref in op.operands)
        counts.update(collect(self.result))
        return counts

    def rewrite(self, changes: dict[Ref, Op | None]) -> "Program":
        """A program with some operations replaced, or for None removed."""
        pairs = ((ref, changes.get(ref, op)) for ref, op in self.ops.items())
        return Program({ref: op for ref, op in pairs if op is not None}, self.result)

    def leaves(self, op: Op) -> Iterator[Ref]:
        """The tensors and graphs that `op` reads, itself or through inner operations."""
        for ref in op.operands:
            if isinstance(inner := self.ops[ref], Inner):
                yield from self.leaves(inner)
            else:
                yield ref

    def launches(self) -> dict[Ref, list[Ref]]:
        """The sums that run together, under the last of them."""
        groups: dict[object, list[Ref]] = {}
        for ref, op in self.ops.items():
            if isinstance(op, Sum):
                groups.setdefault(("alone", ref) if op.launch is None else op.launch, []).append(
                    ref
                )
        return {group[-1]: group for group in groups.values()}

    def verify(self) -> None:
        """Raise an AssertionError unless every value is ready before it is read."""
        ready: set[Ref] = set()
        launches = self.launches()
        for ref, op in self.ops.items():
            assert all(r in self.ops for r in op.operands), f"{ref!r} reads a removed value"
            if isinstance(op, Inner) or (isinstance(op, Sum) and ref not in launches):
                continue
            members = launches.get(ref, [ref])
            for member in members:
                reader = self.ops[member]
                reads = self.leaves(reader) if isinstance(reader, Sum) else reader.operands
                assert ready.issuperset(reads), f"{member!r} reads a value that is not ready"
            ready.update(members)
        assert ready.issuperset(collect(self.result)), "the result is not ready"

    def __str__(self) -> str:
        lines = [f"{ref!r} = {op}" for ref, op in self.ops.items()]
        return "\n".join([*lines, f"return {self.result!r}"])

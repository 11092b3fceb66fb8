"""Any layer's `message` on the kernels, through `propagate`."""

import copy
import math
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import scatter, softmax

from tests.gnn import support
from tests.gnn.frontend import test_layers
from tests.gnn.support import HIDDEN, IN, agree, close, compiled, follows, homogeneous
from tvmkern import gnn
from tvmkern.gnn import small
from tvmkern.gnn.executor import rows
from tvmkern.gnn.runtime import memory

HEADS = 2


class Own(pyg.MessagePassing):
    """`code` is its message, of the two ends, the edge's features and weight, and the index."""

    def __init__(self, code, **options):
        super().__init__(node_dim=0, **options)
        self.code, self.lin = code, torch.nn.Linear(HIDDEN, HIDDEN)
        self.wide = torch.nn.Linear(3 * HIDDEN, HIDDEN)
        self.att = torch.nn.Parameter(torch.randn(1, HEADS, 2 * HIDDEN // HEADS))

    def forward(self, x, edge_index, e, w):
        return self.propagate(edge_index, x=x, e=e, w=w)

    def message(self, x_i, x_j, e, w, index):
        return self.code(self, x_i, x_j, e, w, index)


def graph(seed=0, nodes=300, count=1000):
    torch.manual_seed(seed)
    x, e, w = (
        torch.randn(n, requires_grad=True) for n in ((nodes, HIDDEN), (count, HIDDEN), count)
    )
    return x, support.edges(nodes, nodes, count), e, w


def heads(x):
    return x.view(len(x), HEADS, x.shape[1] // HEADS)


def looked_up(m, w):
    return F.embedding((w > 0).long(), m.att.view(2, HIDDEN))


def dot_attention(m, i, j, e, w, index):
    scores = (heads(i) * heads(j + e)).sum(-1) / math.sqrt(3)
    return (heads(j) * F.dropout(softmax(scores, index), 0.3).unsqueeze(-1)).flatten(1)


def joined_attention(m, i, j, e, w, index):
    scores = F.leaky_relu((torch.cat([heads(i), heads(j)], -1) * m.att).sum(-1), 0.2)
    return heads(j) * softmax(scores, index)[..., None]


def attention_on_nodes(m, i, j, e, w, index):
    left, right = ((heads(x) * m.att[..., :3]).mean(-1, keepdim=True) for x in (i, j))
    weights = softmax((scores := left + right).tanh(), index, num_nodes=400) * scores.sigmoid()
    return (weights * heads(m.lin(j) + e)).flatten(1) * w[:, None]


def attention_in_pieces(m, i, j, e, w, index):
    """Scores that go through torch, heads of two sizes, and weights that the layer keeps."""
    m.kept = softmax((i * j * heads(j).sum(-1).repeat_interleave(3, 1)).sum(1).clamp(-2, 2), index)
    fine = (i * j).view(-1, 3, 2).sum(-1, keepdim=True)
    across = softmax((i.view(-1, 3, 2) * fine).flatten(1).sum(1), index.flip(0))
    return (heads(j) + heads(i).sum(-1, keepdim=True)).flatten(1) * (m.kept + across)[:, None]


FORMULAS = {
    "weighted": lambda m, i, j, e, w, index: w.view(-1, 1) * j,
    "edge features": lambda m, i, j, e, w, index: F.relu(j + e) * w[:, None],
    "gated": lambda m, i, j, e, w, index: torch.sigmoid(m.lin(i) - j) * j / (2 + e * e),
    "linear": lambda m, i, j, e, w, index: j @ m.lin.weight,
    "linear of a join": lambda m, i, j, e, w, index: m.wide(torch.cat([i, j - i, e], 1)),
    "table": lambda m, i, j, e, w, index: (
        m.lin(m.lin(j) + m.lin(looked_up(m, w))) * looked_up(m, w).sin()
    ),
    "dot attention": dot_attention,
    "joined attention": joined_attention,
    "attention on nodes": attention_on_nodes,
    "attention in pieces": attention_in_pieces,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_is_fused_and_agrees_on_any_graph(name):
    fast = compiled(layer := Own(FORMULAS[name]), *graph())
    for sizes in ((1, 0), (257, 40), (20, 1)):
        agree(fast, layer, *graph(1, *sizes))


@pytest.mark.parametrize(
    "options", [{"aggr": "mean"}, {"aggr": "max"}, {"flow": "target_to_source"}]
)
def test_other_aggregations_and_the_other_flow_agree(options):
    compiled(Own(FORMULAS["weighted"], **options), *graph())


def test_a_curve_over_several_vectors_and_a_remainder_agrees():
    layer, (_, edge_index, _, _) = Own(lambda m, i, j, e, *_: (j + e).sigmoid()), graph()
    x, e = (torch.randn(count, 75, requires_grad=True) for count in (300, 1000))
    compiled(layer, x, edge_index, e, None)


def test_a_maximum_over_a_longer_formula_finds_its_edges_again():
    compiled(pyg.EdgeConv(torch.nn.Linear(2 * HIDDEN, HIDDEN)), *graph()[:2])
    with pytest.warns(UserWarning, match="a maximum over sums of products"):
        compiled(Own(lambda m, i, j, e, *_: i * j + e, aggr="max"), *graph(), strict=False)


CURVES = [torch.exp, torch.sigmoid, torch.tanh, F.softplus, F.elu, F.gelu, F.silu, torch.abs]


@pytest.mark.parametrize("curve", CURVES, ids=lambda curve: curve.__name__)
def test_an_activation_and_its_slope_are_torchs_over_the_whole_range(curve):
    sizes = torch.cat([torch.logspace(-8, 1.9, 298), torch.tensor([0, 1e4])])
    x = torch.cat([sizes, -sizes])[:, None].requires_grad_()
    args = x, torch.arange(600).expand(2, -1), None, None
    layer = Own(lambda m, i, j, *_: curve(j))
    got, wanted = gnn.compile(layer, *args, strict=True)(*args), curve(x.double())
    floor = 5e-7 if curve is F.gelu else 1e-37  # torch's own 1 + erf(x) cancels too
    torch.testing.assert_close(got, wanted.float(), rtol=1e-6, atol=floor)
    slopes = (torch.autograd.grad(y.sum(), x)[0] for y in (got, wanted))
    torch.testing.assert_close(*slopes, rtol=1e-6, atol=1e-6)


def _mlp():
    return torch.nn.Linear(HIDDEN, HIDDEN)


PYGS = {
    "gine": lambda x, index, e, w: (pyg.GINEConv(_mlp()), x, index, e),
    "sg": lambda x, index, e, w: (pyg.SGConv(HIDDEN, 3, K=2), x, index),
    "appnp": lambda x, index, e, w: (pyg.APPNP(3, 0.1, dropout=0.2), x, index),
    "gcn2": lambda x, index, e, w: (pyg.GCN2Conv(HIDDEN, 0.1), x, x.detach(), index),
    "light": lambda x, index, e, w: (pyg.LGConv(), x, index, w.detach().abs()),
    "cheb": lambda x, index, e, w: (pyg.ChebConv(HIDDEN, 3, 3), x, index),
    "edge": lambda x, index, e, w: (
        pyg.EdgeConv(torch.nn.Linear(2 * HIDDEN, HIDDEN), "sum"),
        x,
        index,
    ),
    "gat that tells": lambda x, index, e, w: (
        pyg.GATConv(HIDDEN, 3, 2),
        x,
        index,
        None,
        None,
        True,
    ),
}


@pytest.mark.parametrize("name", PYGS)
def test_pygs_other_layers_need_no_code_of_their_own(name):
    compiled(*PYGS[name](*graph()))


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return -grad


with warnings.catch_warnings(action="ignore"):
    SCRIPTED = torch.jit.CompilationUnit("def f(x):\n    return x.sin()\n").f


def in_place(m, i, j, e, w, index):
    before, view = j * 2, heads(j)
    view[:, 0] += 1
    return before + j


def counted(m, i, j, e, w, index):
    m.calls = getattr(m, "calls", 0) + 1
    return F.dropout(j, 0.5) * torch.rand_like(i) * m.calls


def without_grad(m, i, j, e, w, index):
    with torch.no_grad():
        gate = j * 2
    return gate * j


def by_mask(m, i, j, e, w, index):
    out = torch.zeros(len(index), HIDDEN)
    for mask in (w > 0, w <= 0):
        out[mask] = m.lin(j[mask]) * i[mask]
    return out


def hooked(m, i, j, e, w, index):
    later = j * 2
    if j.requires_grad:
        j.register_hook(lambda grad: 3 * grad)
    return later


NO_FORMULA = {
    "linear": lambda m, i, j, e, w, index: m.lin((i * j).relu()),
    "mul": lambda m, i, j, e, w, index: (heads(j) * heads(e)[:, :1]).flatten(1),
    "getitem": by_mask,
    "rand_like": counted,
    "": lambda m, i, j, e, w, index: Reverse.apply(i * j) + j,
    "TorchScript": lambda m, i, j, e, w, index: SCRIPTED(j * 2),
    "register_hook": hooked,
    "getitem at": in_place,
    "mul at": without_grad,
    "tanh": lambda m, i, j, e, w, index: checkpoint(torch.tanh, j, use_reentrant=False),
}


@pytest.mark.parametrize("name", NO_FORMULA)
def test_what_has_no_formula_runs_once_in_torch_and_is_named(name, monkeypatch):
    monkeypatch.setattr(rows, "LEAST", 1)
    twin = copy.deepcopy(layer := Own(NO_FORMULA[name]))
    with pytest.warns(UserWarning, match=f"runs as PyG: .*Own has no formula for {name}"):
        fast = gnn.compile(layer, *graph())
    for seed in range(2):
        follows(fast, twin, *graph(seed))
    assert f"no formula for {name}" in fast.explain()
    with torch.profiler.profile() as profile:
        fast(*graph())
    assert not [each.key for each in profile.key_averages() if "scatter" in each.key]


def test_what_a_message_keeps_is_a_real_tensor_from_before_any_change():
    class Keeps(Own):
        def aggregate(self, inputs, index, x_j, x):
            return scatter(inputs * x_j, index, 0, len(x))

        def update(self, inputs, x):
            x.mul_(2)
            return inputs + x

        def forward(self, x, *rest):
            self.listed = []
            return super().forward(x * 1, *rest), self.kept, self.listed[0] + 1

    def code(m, i, j, e, w, index):
        m.kept = i + j
        m.listed.append(j)
        return m.kept

    compiled(layer := Keeps(code), *(args := graph()))
    gnn.compile(layer, *args)(*args)
    assert type(layer.kept) is torch.Tensor


def test_attention_that_a_message_collects_is_on_the_way_to_its_output():
    def code(m, i, j, e, w, index):
        m.seen = [softmax((heads(i) * heads(j)).sum(-1), index)]
        return heads(j) * m.seen[0].unsqueeze(-1)

    layer, args = Own(code), graph()
    runs = gnn.compile(layer, *args, strict=True), layer
    close(*(torch.autograd.grad(run(*args).square().sum(), layer.seen)[0] for run in runs))


def test_numbers_that_change_at_each_call_need_no_new_kernel():
    layer = Own(lambda m, i, j, e, w, index: m.factor * j)
    layer.factor = 1.0
    fast = compiled(layer, *graph())
    built = fast._session.library.built
    layer.factor = 0.37
    agree(fast, layer, *graph())
    assert fast._session.library.built == built


@pytest.mark.parametrize("name", ["gated", "dot attention"])
def test_no_tensor_of_edges_by_features_is_made(name, monkeypatch):
    x, edge_index, e, _ = graph(nodes=100, count=20_000)
    if name == "dot attention":  # its three values for each head would be as many as its features
        x, e = (each.detach().repeat(1, 3).requires_grad_() for each in (x, e))
    args, sizes, empty = (x, edge_index, e.detach()[:1], None), [], memory.empty
    fast = gnn.compile(Own(FORMULAS[name]), *args, strict=True)
    monkeypatch.setattr(memory, "empty", lambda *s: sizes.append(math.prod(s)) or empty(*s))
    with torch.profiler.profile(profile_memory=True) as profile:
        fast(*args).sum().backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert max(4 * max(sizes), largest) < 4 * 20_000 * x.shape[1]


def test_a_small_graph_is_left_to_torch_unless_strict(monkeypatch):
    monkeypatch.setattr(small, "LEAST_MESSAGES", 70_000)
    layer = Own(FORMULAS["weighted"])
    for strict, count, fused in ((False, 1000, False), (False, 2000, True), (True, 1000, True)):
        fast = compiled(layer, *(args := graph(count=count)), strict=strict)
        assert ("Sums" in fast(*args).grad_fn.name()) == fused
        assert ("torch was used" in fast.explain()) != fused


def test_a_model_with_only_small_work_is_not_watched_until_its_graph_grows(monkeypatch):
    class Watched(support.Plain):
        def forward(self, data):
            self.watched = torch.overrides._get_current_function_mode() is not None
            return super().forward(
                data.x, self.edges if self.edges is not None else data.edge_index
            )

    def on_kernels(data):
        follows(fast, twin, data)
        return "Sums" in type(fast(data).grad_fn).__name__

    monkeypatch.setattr(small, "LEAST_MESSAGES", 500_000)
    model, (few, many) = Watched(), (Data(*homogeneous(0, 300, count)) for count in (100, 3000))
    model.edges = None
    twin, fast = copy.deepcopy(model), gnn.compile(model, few)
    assert (
        not on_kernels(few)
        and not on_kernels(few)
        and not model.watched
        and "torch was used" in fast.explain()
    )
    assert on_kernels(many) and model.watched
    assert not on_kernels(few) and not on_kernels(few)
    model.edges = twin.edges = many.edge_index
    assert [on_kernels(few) for _ in range(17)][::16] == [False, True]


def test_softmax_is_fused_and_stays_pygs_own_for_everyone_else():
    def code(m, i, j, e, w, index):
        with ThreadPoolExecutor(1) as pool:
            m.elsewhere = pool.submit(softmax, w.detach(), index).result()
        return dot_attention(m, i, j, e, w, index)

    code_before, args = softmax.__code__, graph()
    fast = gnn.compile(layer := Own(code), *args, strict=True)
    assert "EdgeSoftmax(" in fast.explain() and "Listed(" not in fast.explain()
    with pytest.raises(IndexError):
        fast(args[0], args[1] - torch.tensor([[1], [0]]), *args[2:])
    fast(*args)
    assert softmax.__code__ is code_before
    assert torch.equal(layer.elsewhere, softmax(args[3], args[1][1]))


def test_a_deep_gin_with_batch_norm_is_as_near_to_float64_as_pyg_is():
    """Its activation is smooth. A ReLU whose input rounds across zero moves a gradient by 1e-3."""

    class Deep(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.convs = torch.nn.ModuleList(
                Own(lambda m, i, j, e, *_: F.silu(j + e)) for _ in range(5)
            )

        def forward(self, x, edge_index, e):
            for conv in self.convs:
                x = conv.lin(x + conv(x, edge_index, e, None))
                x = F.silu(F.batch_norm(x, None, None, training=True))
            return x

    model, (x, edge_index, e, _), weights = Deep(), graph(), torch.randn(300, HIDDEN)
    runs = gnn.compile(model, x, edge_index, e, strict=True), model, support.in_float64(model)
    ours, eager, exact = (torch.autograd.grad(run(x, edge_index, e), x, weights)[0] for run in runs)
    assert (ours - exact).norm() < 2 * (eager - exact).norm() < 1e-4 * exact.norm()


def test_a_bad_index_is_an_error():
    x, edge_index, *rest = graph()
    fast = gnn.compile(Own(FORMULAS["weighted"]), x, edge_index, *rest)
    for row, value, error in ((0, 300, IndexError), (0, -1, IndexError), (1, 300, ValueError)):
        wrong = edge_index.clone()
        wrong[row, 5] = value
        with pytest.raises(error):
            fast(x, wrong, *rest)


class Residual(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, *rest):
        x = x * 1
        for _ in range(2):
            x += self.conv(x, *rest)
        return x


def test_features_may_be_changed_in_place_after_a_layer_as_in_pyg():
    x, edge_index, e, w = graph()
    compiled(Residual(gin := pyg.GINConv(_mlp())), x, edge_index)
    compiled(Residual(pyg.SAGEConv(HIDDEN, HIDDEN, root_weight=False)), x, edge_index)
    compiled(Residual(Own(FORMULAS["edge features"])), x, edge_index, e, w)
    outside = Residual(gnn.compile(gin, x, edge_index))
    follows(outside, Residual(copy.deepcopy(gin)), x, edge_index)


class Picked(support.Plain):
    def forward(self, x, edge_index):
        z = self.first(x, edge_index)
        return z[edge_index[0]] * z[edge_index[1]]


SECOND = {
    "rows": lambda: (Picked(), homogeneous(count=3000)),
    "hgt": lambda: (
        pyg.HGTConv(IN, HIDDEN, (list(support.NODES), list(support.RELATIONS)), heads=2),
        support.heterogeneous(),
    ),
    **{
        name: lambda name=name: (Own(FORMULAS[name]), graph())
        for name in ("gated", "dot attention", "attention in pieces")
    },
    **{
        name: lambda name=name: test_layers.case(name)
        for name in (
            "sage project",
            "gcn weighted",
            "gat mean",
            "transformer edges",
            "rgat",
            "gatv2",
        )
    },
}


@pytest.mark.parametrize("name", SECOND)
def test_second_derivatives_agree(name):
    model, args = SECOND[name]()
    given = [t for t in support.tensors_in(args) if t.requires_grad]
    found = []
    for run in (gnn.compile(model, *args, strict=True), model):
        torch.manual_seed(1)
        outs = support.tensors_in(run(*args))
        energy = sum((out.square() * torch.rand(out.shape)).sum() for out in outs)
        forces = torch.autograd.grad(energy, given, create_graph=True, allow_unused=True)
        loss = sum(force.square().sum() for force in forces if force is not None)
        grads = torch.autograd.grad(loss, [*given, *model.parameters()], materialize_grads=True)
        found.append(torch.cat([grad.flatten() for grad in grads]))
    close(*found)

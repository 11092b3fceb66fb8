"""What runs beside the layers: dropout, activations, and features that are mostly zeros."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch_geometric import nn as pyg

from tests.gnn import support
from tests.gnn.frontend.test_layers import case
from tests.gnn.support import HIDDEN, IN, OUT, agree, compiled
from tvmkern import gnn
from tvmkern.gnn.executor import dropout, masks, rows
from tvmkern.gnn.frontend import functions
from tvmkern.gnn.runtime.library import library
from tvmkern.spec import isa
from tvmkern.spec.gnn.products import SkippingGemm

WORDS, NAN = 301, torch.tensor(torch.nan)
HERE = [each.name for each in isa.available()]


@pytest.mark.parametrize("name", HERE)
def test_dropout_gives_torchs_bits_and_leaves_its_state(name):
    kernels = library(isa.named(name))
    assert dropout._matches_torch(kernels)  # or else torch would be compared with itself
    # Counts that end on, before and after a refill of the generator; an odd start splits a draw.
    for drawn, count, p in [(0, 2184, 0.5), (1, 2184, 0.1), (3, 2495, 0.6), (624, 5_000_001, 0.3)]:
        x, found = torch.randn(1, count), []
        for run in (lambda x, p: dropout.dropout(x, p, kernels), F.dropout):
            torch.manual_seed(4)
            torch.rand(drawn)
            found.append((run(x, p), run(x, p), torch.get_rng_state()))
        assert all(map(torch.equal, *found))


def test_a_draw_that_ties_in_its_high_bits_is_settled_by_the_low_ones():
    first = torch.empty((), dtype=torch.float64).uniform_(generator=torch.manual_seed(7)).item()
    for keep in (first - 2**-40, first + 2**-40):
        torch.manual_seed(7)
        factors = dropout.factors((4096,), 1 - keep, library(isa.resolve()))
        assert bool(factors[0]) == (keep > first)


class Activated(support.Plain):
    def __init__(self, between):
        super().__init__(support.sage)
        self.between = between

    def forward(self, x, edge_index):
        return self.second(self.between(self.first(x, edge_index)), edge_index)


@pytest.mark.parametrize(
    "between", [torch.relu, torch.nn.ReLU(inplace=True), lambda h: F.leaky_relu(h, 0.3)]
)
def test_under_to_hetero_an_activation_joins_the_layer_before_it(between):
    model = pyg.to_hetero(Activated(between), (list(support.NODES), list(support.RELATIONS)))
    for without in ((), "vertical"):
        after = compiled(model, *support.heterogeneous(), without=without).explain().split("== ")[2]
        assert ("Relu(" in after) == ("vertical" in without)


@pytest.mark.parametrize("pool", [pyg.global_add_pool, pyg.global_mean_pool, pyg.global_max_pool])
def test_pooling_runs_on_kernels_and_agrees(pool, monkeypatch):
    class Pooled(support.Plain):
        def forward(self, x, edge_index, batch):
            return pool(self.first(x, edge_index).round(), batch, 12) + pool(
                x[:, :HIDDEN], batch, 12
            )

    monkeypatch.setattr(rows, "LEAST", 1)
    model, args = Pooled(), (*support.homogeneous(), torch.randint(11, (300,)))
    fast = compiled(model, *args)
    with torch.profiler.profile() as profile:
        fast(*args)
    scatters = [each.count for each in profile.key_averages() if "scatter" in each.key]
    assert sum(scatters) == (2 if pool is pyg.global_mean_pool else 0)  # those count the nodes
    with pytest.raises((RuntimeError, IndexError), match="12"):
        fast(*args[:2], torch.full((300,), 12))


def test_a_link_scorer_runs_on_kernels_and_agrees(monkeypatch):
    class Scored(support.Plain):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.Linear(2 * OUT, HIDDEN)

        def forward(self, x, edge_index, pairs):
            z = super().forward(x, edge_index)
            return self.head(torch.cat([z[pairs[0]], z[pairs[1]]], 1)).relu()

    monkeypatch.setattr(functions, "LEAST_PRODUCT", 1)
    monkeypatch.setattr(rows, "LEAST", 1)
    model, args = Scored(), support.homogeneous()
    fast = compiled(model, *args, torch.randint(300, (2, 700)))
    assert "a linear after" in fast.explain()
    for lowest, count in ((-300, 500), (0, 0)):
        agree(fast, model, *args, torch.randint(lowest, 300, (2, count)))
    with pytest.raises(IndexError, match="300"):
        fast(*args, torch.full((2, 9), 300))


@pytest.mark.parametrize("name", ["sage", "graph weighted", "gat mean", "transformer edges"])
def test_a_loss_on_a_few_nodes_agrees_and_so_do_rows_that_only_start_with_zeros(name, order):
    layer, (x, *rest) = case(name)
    with torch.no_grad():
        x[::2, :-1], x[::3], x[100:140] = 0, -0.0, 0
    fast, chosen = gnn.compile(layer, x, *rest, strict=True), (torch.rand(300) < 0.1)[:, None]
    for read in (lambda out: out[:7], lambda out: out[-1, -1], lambda out: out * chosen):
        eager = functools.partial(lambda read, *args: read(layer(*args)), read)
        eager.parameters = layer.parameters
        agree(lambda *args, read=read: read(fast(*args)), eager, x, *rest)


def test_a_row_with_nan_is_not_taken_for_zeros():
    layer, (x, edge_index) = case("sage")
    x = torch.zeros_like(x).index_put_((torch.tensor([0, 299]), torch.tensor([0, IN - 1])), NAN)
    outs = [run(x, edge_index) for run in (gnn.compile(layer, x, edge_index), layer)]
    grads = [torch.autograd.grad(out.sum(), layer.lin_r.weight)[0] for out in outs]
    for got, wanted in (outs, grads):
        assert wanted.isnan().any() and torch.equal(got.isnan(), wanted.isnan())


class Masking(support.Plain):
    def forward(self, x, edge_index, mask, weights):
        picked, moved = edge_index[:, mask], edge_index.clone()
        moved[:, mask], weights[~mask] = picked.flip(0), weights[~mask] * 2
        moved[0][mask] = moved[0].flip(0)[mask]
        return self.first(x, moved), picked, moved, weights.clone(), weights.double()[mask]


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_edges_are_picked_and_set_by_a_mask_as_in_torch(share, monkeypatch):
    monkeypatch.setattr(masks, "LEAST", 1)
    model, args, weights = Masking(), support.homogeneous(), torch.rand(1000)
    mask, mine = torch.rand(1000) < share, weights.clone()
    fast = gnn.compile(model, *args, mask, weights)
    with torch.profiler.profile() as profile:
        got = fast(*args, mask, mine)
    slow = [e.count for e in profile.key_averages() if e.key in ("aten::index", "aten::index_put_")]
    assert slow == [1]  # on float64
    torch.testing.assert_close(got[1:], model(*args, mask, weights)[1:], rtol=0, atol=0)
    assert mine._version == weights._version == 1
    with pytest.raises(IndexError, match="shape of the mask"):
        fast(*args, mask[1:], mine)


class Product(torch.nn.Module):
    def forward(self, x, matrix):
        return torch.sparse.mm(matrix, matrix @ x)


@pytest.mark.filterwarnings("ignore:.*[sS]parse")
def test_a_product_with_a_sparse_matrix_runs_on_kernels_outside_any_layer():
    x, edge_index = support.homogeneous()
    repeating = torch.sparse_coo_tensor(edge_index, torch.rand(1000), (300, 300))
    for matrix in (repeating, repeating.coalesce().to_sparse_csr()):
        assert "Sums" in compiled(Product(), x, matrix)(x, matrix).grad_fn.name()


class OnWords(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.sage, self.gat = pyg.SAGEConv(WORDS, HIDDEN), pyg.GATConv(WORDS, OUT, heads=2)
        self.own = torch.nn.Linear(WORDS, HIDDEN)

    def forward(self, x, edge_index):
        x = F.dropout(x, 0.5, self.training)
        return self.sage(x, edge_index) + self.gat(x, edge_index) * self.own(x)


@pytest.mark.parametrize("name", HERE)
def test_features_that_are_mostly_zeros_agree_and_so_do_full_ones(name, monkeypatch):
    monkeypatch.setattr(functions, "LEAST_PRODUCT", 1)
    model, edge_index, full = OnWords(), support.edges(300, 300, 900), torch.randn(300, WORDS)
    words = full * (torch.rand(300, WORDS) < 0.03)
    words[1], words[2], words[3, -1] = full[1], 0, 1
    fast = compiled(model, words.clamp(min=0), edge_index, isa=name)
    assert SkippingGemm(WORDS, HIDDEN) in library(isa.named(name)).built
    for x in (full, words.abs().requires_grad_()):
        agree(fast, model, x, edge_index)

"""Every layer and option against eager PyG, with each pass left out in turn."""

import functools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric import nn as pyg

from tests.gnn import support
from tests.gnn.support import HIDDEN, IN, LEFT_OUT, PASSES, agree, compiled, edges, homogeneous
from tvmkern import gnn
from tvmkern.spec import isa

EDGE = 3  # features


def gin(i, o, **options):
    # Not tanh: where a large sum saturates it, torch's own float32 gradient misses the tolerance.
    return pyg.GINConv(torch.nn.Sequential(torch.nn.Linear(i, o), torch.nn.Softplus()), **options)


def transformer(i, o):
    return pyg.TransformerConv(i, o, heads=2, concat=False)


def sage_max(i, o):
    return pyg.SAGEConv(i, o, "max")


# Each is a layer, and the arguments it takes after the edges.
LAYERS = {
    "sage": (pyg.SAGEConv, {}, None),
    "sage sum": (pyg.SAGEConv, {"aggr": "sum", "root_weight": False, "bias": False}, None),
    "sage project": (pyg.SAGEConv, {"project": True, "normalize": True}, None),
    "graph": (pyg.GraphConv, {}, None),
    "graph weighted": (pyg.GraphConv, {}, "weights"),
    "graph weighted mean": (pyg.GraphConv, {"aggr": "mean"}, "weights"),
    "gcn": (pyg.GCNConv, {"improved": True}, None),
    "gcn weighted": (pyg.GCNConv, {"improved": True}, "weights"),
    "gcn no loops": (pyg.GCNConv, {"add_self_loops": False}, "weights"),
    "gcn as given": (pyg.GCNConv, {"normalize": False}, "weights"),
    "gcn cached": (pyg.GCNConv, {"cached": True}, None),
    "gat": (pyg.GATConv, {}, None),
    "gat heads": (pyg.GATConv, {"heads": 2, "residual": True, "negative_slope": -0.3}, None),
    "gat mean": (pyg.GATConv, {"heads": 2, "concat": False, "add_self_loops": False}, None),
    "gat dropout": (pyg.GATConv, {"heads": 2, "dropout": 0.4}, None),
    "rgcn": (pyg.RGCNConv, {"num_relations": 4}, "types"),
    "rgcn bases": (pyg.RGCNConv, {"num_relations": 4, "num_bases": 2, "aggr": "sum"}, "types"),
    "sage max": (pyg.SAGEConv, {"aggr": "max"}, None),
    "graph weighted max": (pyg.GraphConv, {"aggr": "max"}, "weights"),
    "gcn max": (pyg.GCNConv, {"aggr": "max"}, None),
    "gin": (gin, {"train_eps": True, "eps": 0.3}, None),
    "gat edges": (pyg.GATConv, {"heads": 2, "edge_dim": EDGE, "aggr": "mean"}, "features"),
    "gatv2": (pyg.GATv2Conv, {"heads": 2, "residual": True, "dropout": 0.3}, None),
    "gatv2 shared": (pyg.GATv2Conv, {"heads": 2, "concat": False, "share_weights": True}, None),
    "gatv2 edges": (pyg.GATv2Conv, {"heads": 2, "edge_dim": EDGE, "bias": False}, "features"),
    "transformer": (pyg.TransformerConv, {"heads": 2, "dropout": 0.3}, None),
    "transformer beta": (pyg.TransformerConv, {"heads": 2, "beta": True, "concat": False}, None),
    "transformer edges": (
        pyg.TransformerConv,
        {"heads": 2, "edge_dim": EDGE, "concat": False, "root_weight": False},
        "features",
    ),
    "gat max": (pyg.GATConv, {"heads": 2, "concat": False, "aggr": "max"}, None),
    "gatv2 max": (pyg.GATv2Conv, {"heads": 2, "aggr": "max", "dropout": 0.3}, None),
    "transformer max": (pyg.TransformerConv, {"heads": 2, "aggr": "max"}, None),
    "rgcn max": (pyg.RGCNConv, {"num_relations": 4, "aggr": "max"}, "types"),
    "fast rgcn": (pyg.FastRGCNConv, {"num_relations": 4, "num_bases": 2}, "types"),
    "rgat": (pyg.RGATConv, {"num_relations": 4, "heads": 2, "dropout": 0.3}, "types"),
    "rgat within": (
        pyg.RGATConv,
        {"num_relations": 4, "num_bases": 2, "attention_mechanism": "within-relation"},
        "types",
    ),
    "rgat edges": (pyg.RGATConv, {"num_relations": 4, "edge_dim": EDGE}, "types, features"),
    "rgat multiplicative": (
        pyg.RGATConv,
        {
            **{"num_relations": 4, "heads": 2, "concat": False, "edge_dim": EDGE},
            "attention_mode": "multiplicative-self-attention",
        },
        "types, features",
    ),
}


def case(name, seed=0, nodes=300, count=1000):
    kind, options, third = LAYERS[name]
    x, edge_index = homogeneous(seed, nodes, count)
    more = {
        "weights": (torch.rand(count) + 0.1).requires_grad_(),
        "types": torch.randint(3, (count,)),  # the last relation has no edge
        "features": torch.randn(count, EDGE, requires_grad=True),
    }
    layer = kind(IN, HIDDEN, **options)
    if getattr(layer, "bias", None) is not None:
        torch.nn.init.normal_(layer.bias)
    return layer, (x, edge_index, *(more[key] for key in (third.split(", ") if third else ())))


@pytest.mark.parametrize("name", LAYERS)
def test_layer_agrees_in_either_order_with_any_pass_left_out(name, order):
    layer, args = case(name)
    # Of the passes alone, only these change a program of one layer.
    for without in ((), "vertical" if order == "transform first" else "bundle", PASSES):
        compiled(layer, *args, without=without)


@pytest.mark.parametrize("aggr", ["sum", pytest.param("mean", marks=pytest.mark.thorough)])
@pytest.mark.parametrize("layer", [support.sage, support.gat, transformer, sage_max])
def test_hetero_conv_agrees_with_any_pass_left_out(layer, aggr):
    args, model = support.heterogeneous(), support.Hetero(layer, aggr)
    for without in LEFT_OUT:
        assert support.whole(compiled(model, *args, without=without))


@pytest.mark.parametrize("aggr", ["sum", "mean"])
def test_to_hetero_with_lazy_layers_agrees_with_any_pass_left_out(aggr):
    plain = support.Plain(lambda i, o: support.sage(-1, o) if i == IN else support.gat(-1, o))
    model = pyg.to_hetero(plain, (list(support.NODES), list(support.RELATIONS)), aggr)
    for without in LEFT_OUT:
        assert support.whole(compiled(model, *support.heterogeneous(), without=without))


def test_hetero_conv_takes_edge_weights_and_mixed_layers():
    x, edge_index = support.heterogeneous()
    weights = {r: torch.rand(e.shape[1], requires_grad=True) for r, e in edge_index.items()}
    convs = {r: (pyg.GCNConv if r[0] == r[2] else pyg.GraphConv)(IN, HIDDEN) for r in edge_index}
    compiled(pyg.HeteroConv(convs), x, edge_index, example_kwargs={"edge_weight_dict": weights})


def test_one_layer_shared_by_all_relations_sums_its_gradients():
    shared = support.gat(IN, HIDDEN)
    compiled(pyg.HeteroConv(dict.fromkeys(support.RELATIONS, shared)), *support.heterogeneous())


@pytest.mark.parametrize("kind", [pyg.RGCNConv, pyg.FastRGCNConv])
@pytest.mark.parametrize("bases", [None, 1, 2])
@pytest.mark.parametrize("x", [None, torch.arange(40).flip(0)[:30], torch.arange(30).int()])
def test_rgcn_without_features_agrees(x, bases, kind):
    layer = kind(40, HIDDEN, 3, num_bases=bases)
    for without in ((), PASSES):
        compiled(layer, x, edges(30, 30, 200), torch.randint(3, (200,)), without=without)


@pytest.mark.parametrize("sizes", [(20, 300), (300, 20)])
def test_bipartite_layers_with_two_widths_agree(sizes):
    x = torch.randn(sizes[0], IN, requires_grad=True), torch.randn(sizes[1], HIDDEN)
    edge_index = edges(*sizes, 500)
    compiled(pyg.GATConv((IN, HIDDEN), HIDDEN, heads=2), x, edge_index)
    compiled(pyg.RGCNConv((IN, HIDDEN), HIDDEN, 2), x, edge_index, torch.randint(2, (500,)))


@pytest.mark.parametrize("width", [16, 32])
def test_widths_of_whole_vectors_agree(width, order):
    x, edge_index = torch.randn(300, width, requires_grad=True), edges(300, 300, 1000)
    compiled(pyg.SAGEConv(width, width), x, edge_index)
    compiled(pyg.RGCNConv(width, width, 2), x, edge_index, torch.randint(2, (1000,)))


def test_more_heads_than_lanes_agree():
    compiled(pyg.GATConv(IN, 2, heads=19), *homogeneous())


@pytest.mark.parametrize(
    "name", ["sage", "gat dropout", "gcn weighted", "gatv2 edges", "transformer edges", "rgat"]
)
def test_any_subset_of_gradients_agrees(name, order):
    layer, args = case(name)
    fast = gnn.compile(layer, *args, strict=True)
    leaves = [*layer.parameters(), *(arg for arg in args if arg.requires_grad)]
    # Softmax cancels a bias on the keys: alone, its gradient is rounding with nothing to scale it.
    cancelled = layer.lin_key.bias if name.startswith("transformer") else None
    for wanted in (leaf for leaf in leaves if leaf is not cancelled):
        for leaf in leaves:
            leaf.requires_grad_(leaf is wanted)
        agree(fast, layer, *args)


@pytest.mark.parametrize("name", [each.name for each in isa.ISAS.values()])
def test_each_instruction_set_agrees(name):
    if not isa.runs_here(isa.named(name)):
        pytest.skip(f"this CPU lacks {name}")
    compiled(support.Hetero(support.gat), *support.heterogeneous(), isa=name)


@functools.cache
def compiled_once(name):
    layer, args = case(name)
    return layer, gnn.compile(layer, *args, strict=True)


@settings(max_examples=80)
@given(
    name=st.sampled_from([name for name in LAYERS if name != "gcn cached"]),
    seed=st.integers(0, 1000),
    nodes=st.one_of(st.integers(1, 9), st.sampled_from([255, 256, 257, 513])),
    count=st.one_of(st.integers(0, 9), st.integers(0, 2000)),
)
def test_random_graphs_agree(name, seed, nodes, count):
    layer, fast = compiled_once(name)
    # Between a few nodes most edges are repeats, and PyG's own float32 sums miss the tolerance.
    agree(fast, support.in_float64(layer), *case(name, seed, nodes, count)[1])


@pytest.mark.parametrize("name", ["sage", "graph", "gat mean", "rgcn bases"])
@pytest.mark.parametrize("count", [127, 128, 129, 531, 2000])
def test_one_edge_repeated_many_times_keeps_the_tolerance(name, count):
    layer, fast = compiled_once(name)
    agree(fast, support.in_float64(layer), *case(name, 0, 1, count)[1])

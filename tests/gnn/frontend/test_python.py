"""The Python around the layers: it runs once at each call, and the result is always PyG's."""

import copy
import functools
import itertools
import random
import threading
import time
import types
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data, HeteroData

from tests.gnn import support
from tests.gnn.support import HIDDEN, IN, OUT, Hetero, Plain, agree, close, compiled, follows, whole
from tvmkern import gnn
from tvmkern.gnn import unread
from tvmkern.gnn.frontend import trace

SETTINGS = types.SimpleNamespace(factor=2.0)
FACTOR = 2.0


class Around(Plain):
    """Two layers with any code between them."""

    def __init__(self, code, **attributes):
        super().__init__()
        self.code = code
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x, edge_index):
        return self.second(self.code(self, self.first(x, edge_index)), edge_index)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


def masked(_, h):
    h[h < 0] = 0.5
    return h


def through_a_view(_, h):
    h[:, :2].mul_(3)
    return h


def without_grad(_, h):
    with torch.no_grad():
        scale = h.abs().max()
    return h / scale


def grown(_, h):
    while h.norm() < 100:  # for ever, on zeros
        h = h * 2
    return h


def seeded(_, h):
    torch.manual_seed(5)
    return F.dropout(h)


def halved_slice(_, h):
    y = F.leaky_relu(h)[:, :]
    y /= 2
    return y


CODE = {
    "slice of an activation": halved_slice,
    "noise": lambda m, h: h + torch.randn(HIDDEN),
    "in place": lambda m, h: F.relu(h.add_(1), inplace=True),
    "masked": masked,
    "through a view": through_a_view,
    "types and ranks": lambda m, h: h * 2 if isinstance(h, torch.Tensor) and h.dim() == 2 else h,
    "named results": lambda m, h: h - h.max(dim=1, keepdim=True).values,
    "node count and width": lambda m, h: h * h.size(0) / h.relu().shape[1],
    "rows": lambda m, h: h + h[torch.tensor([0, -1])].sum(0) + h[torch.tensor([1, 1])].sum(0),
    "branch on a value": lambda m, h: h if h[0, 0] > 0 else -h,
    "item": lambda m, h: h / h.abs().max().item(),
    "computed count": lambda m, h: h * h[1:].size(0),
    "iteration": lambda m, h: torch.stack(h.unbind()[::-1]),
    "numpy": lambda m, h: h + torch.from_numpy(h.detach().numpy().mean(0)),
    "no_grad": without_grad,
    "custom backward": lambda m, h: Reverse.apply(h),
    "seeded": seeded,
    "loop on a value": grown,
    "own generator": lambda m, h: h + torch.rand(1, generator=torch.Generator().manual_seed(1)),
}


@pytest.mark.parametrize("name", CODE)
def test_other_code_gives_pygs_result_on_other_graphs(name):
    model = Around(CODE[name])
    fast = compiled(model, *support.homogeneous())
    for seed in range(1, 3):
        agree(fast, model, *support.homogeneous(seed, nodes=20 + seed))
    assert fast.explain().startswith("2 of 2 layers compiled")


def test_an_example_with_no_nodes_gives_the_same_program():
    model = Around(lambda m, h: h + F.dropout(h))
    fast = gnn.compile(model, *support.homogeneous(nodes=0, count=0))
    agree(fast, model, *support.homogeneous())


def test_the_layers_of_a_hetero_conv_that_are_called_by_hand_compile():
    class ByHand(Hetero):
        def forward(self, x, edge_index):
            convs = [(r, conv) for r, conv in self.first.convs.items() if r[2] == "paper"]
            return sum(conv((x[r[0]], x["paper"]), edge_index[r]) for r, conv in convs) / 3

    assert compiled(ByHand(), *support.heterogeneous()).explain().startswith("3 of 3")


def test_the_rank_of_a_squeezed_tensor_is_each_calls_own():
    class Squeezed(Plain):
        def forward(self, x, edge_index, mask):
            z = super().forward(x, edge_index)
            out = z[mask.nonzero().squeeze()]
            return out.unsqueeze(0) * 2 if out.squeeze().dim() == 1 else out

    args, nodes = support.homogeneous(), torch.arange(300)
    for counts in ((8, 1), (1, 8)):
        fast = compiled(model := Squeezed(), *args, nodes < counts[0])
        agree(fast, model, *args, nodes < counts[1])


class Caching(torch.nn.Module):
    """It keeps a value from its first input, and updates tensors in place."""

    everyones = {}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.scale, self.total, self.lock = None, torch.zeros(HIDDEN), threading.Lock()
        self.large = torch.nn.Parameter(torch.ones(1 << 19))
        self.same = lambda h: self.again(h)

    def again(self, h):
        self.scale = h.detach().abs().mean() if self.scale is None else self.scale
        return h

    def forward(self, h):
        self.everyones.setdefault(id(self.lock), len(h))
        self.total += h.detach().mean(0)
        self.large.data.mul_(0.5)
        return self.same(h) / self.scale * self.large[0] + self.total


def test_compiling_leaves_no_trace_in_a_layer_that_keeps_state():
    def make():
        torch.manual_seed(0)
        return Around(lambda m, h: m.own(h), own=Caching())

    model, twin, example = make(), make(), support.homogeneous(5)
    fields = [vars(module).copy() for module in model.modules()]
    fast = gnn.compile(model, *example, strict=True)
    assert fields == [vars(module) for module in model.modules()]
    assert (model.own.total.any(), model.own.large.min(), Caching.everyones) == (False, 1, {})
    for run in (fast, model, fast):
        follows(run, twin, *support.homogeneous(1))
    Caching.everyones.clear()


def test_compiling_copies_no_large_tensor():
    seen = []
    model = Around(lambda m, h: seen.append(m.table.weight.data_ptr()) or h)
    model.table = torch.nn.Embedding(1 << 16, 8)
    gnn.compile(model, *support.homogeneous())
    assert seen == [model.table.weight.data_ptr()]


def test_methods_of_module_that_the_model_overrides_run():
    class Frozen(Plain):
        def parameters(self, recurse=True):
            return self.second.parameters()

        def eval(self):
            self.evaluated = True
            return super().eval()

    fast = gnn.compile(model := Frozen(), *support.homogeneous())
    assert list(map(id, fast.parameters())) == list(map(id, model.second.parameters()))
    assert fast.eval() is fast
    assert (model.evaluated, model.training) == (True, False)


class Changeable(Hetero):
    temperature = 1.0

    def __init__(self):
        super().__init__()
        self.act, self.name, self.calls = torch.sigmoid, "one", 0
        self.one, self.other = (types.SimpleNamespace(rate=rate) for rate in (1.0, 0.5))

    def between(self, x):
        self.calls += 1
        x = self.act(x / self.temperature) * getattr(self, self.name).rate + self.calls % 3
        return F.dropout(x * self.mask if hasattr(self, "mask") else x, 0.2, self.training)


def _scaled_message(conv, value):
    conv.message = lambda x_j: value * x_j


def _new_weight(conv, value):
    conv.lin_l.weight = torch.nn.Parameter(conv.lin_l.weight.detach() + value)


def _mean_or_sum(conv, value):
    conv.aggr_module = pyg.SumAggregation() if value > 1 else pyg.MeanAggregation()


def _new_layer(model, value):
    torch.manual_seed(int(4 * value))
    model.second.convs["paper", "written_by", "author"] = support.sage(HIDDEN, OUT)


OF_MODEL = [
    lambda m, v: setattr(m, "temperature", v),
    lambda m, v: setattr(m, "mask", torch.full((HIDDEN,), v)),
    lambda m, v: hasattr(m, "mask") and delattr(m, "mask"),
    lambda m, v: setattr(m, "act", torch.tanh if v > 1 else F.softplus),
    lambda m, v: setattr(m, "name", "other"),
    lambda m, v: setattr(getattr(m, m.name), "rate", v),
    lambda m, v: m.train(v > 1),
    lambda m, v: setattr(m.first, "aggr", "sum" if v > 1 else "mean"),
    _new_layer,
    lambda m, v: setattr(m, "read", "paper" if v > 1 else None),
]
OF_LAYER = [
    _scaled_message,
    lambda c, v: vars(c).pop("message", None),
    _new_weight,
    _mean_or_sum,
    lambda c, v: setattr(c, "aggr", "max"),
    lambda c, v: setattr(c, "normalize", v > 1),
    lambda c, v: setattr(c, "root_weight", v > 1),
    lambda c, v: c.lin_l.weight.data.mul_(v),
    lambda c, v: setattr(c.lin_l, "bias", None),
    lambda c, v: c.lin_r.requires_grad_(v > 1),
    lambda c, v: c.register_forward_hook(lambda m, a, out: out * v),
    lambda c, v: c.lin_l.register_forward_pre_hook(lambda m, a: a[0] * v),
    lambda c, v: c.register_message_forward_hook(lambda m, a, out: out * v),
    lambda c, v: setattr(c.lin_r, "forward", lambda x: v * F.linear(x, c.lin_r.weight)),
]
CHANGES = [
    *OF_MODEL,
    *(
        lambda m, v, change=change: change(m.first.convs["paper", "written_by", "author"], v)
        for change in OF_LAYER
    ),
]


def _follows_changes(changes):
    model, args = Changeable(), support.heterogeneous()
    with mock.patch.object(unread, "OUTPUT_COST", 1e9):
        twin, fast = copy.deepcopy(model), gnn.compile(model, *args)
        follows(fast, twin, *args)
        for index, value in changes:
            for each in (fast, twin):
                CHANGES[index](each, value)
            follows(fast, twin, *args)


def test_each_change_between_calls_is_followed():
    for index in range(len(CHANGES)):
        _follows_changes([(index, 0.5)])


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(st.integers(0, len(CHANGES) - 1), st.sampled_from([0.5, 2.0])),
        min_size=3,
        max_size=6,
    )
)
def test_any_changes_between_calls_are_followed(changes):
    _follows_changes(changes)


def _after_changes(m, out, x, edge_index, arrays):
    for array in arrays:
        array[:] = 0
    return out["venue"]


LATE = {
    "returned": lambda m, out, *_: out,
    "kept": lambda m, out, *_: setattr(m, "kept", [out["paper"]]),
    "through an autograd function": lambda m, out, *_: Reverse.apply(out["paper"]),
    "by a layer": lambda m, out, x, edge_index, _: m.second(out, edge_index)["paper"],
    "changed in place": lambda m, out, *_: out["paper"].mul_(2) + out["paper"],
    "after changes that torch cannot see": _after_changes,
}


@pytest.mark.parametrize("name", LATE)
def test_outputs_that_the_example_dropped_are_pruned_and_right_if_they_are_read(name, monkeypatch):
    class Drops(Hetero):
        late, kept = None, ()

        def forward(self, x, edge_index):
            x, edge_index = {k: h * 1 for k, h in x.items()}, copy.deepcopy(edge_index)
            arrays = [edges.numpy() for edges in edge_index.values()]
            out = self.first(x, edge_index)
            return out["author"], self.late and LATE[self.late](self, out, x, edge_index, arrays)

    def outputs(run):
        return (fast if run is model else run)(*args), run.kept

    monkeypatch.setattr(unread, "OUTPUT_COST", 1e9)
    model, args = Drops(), support.heterogeneous()
    twin, fast = copy.deepcopy(model), compiled(model, *args, strict=True)
    assert fast.explain().split("== ")[2].count("Sum(") == 1
    model.late = twin.late = name
    sides = [functools.partial(outputs, run) for run in (model, twin)]
    sides[0].parameters, sides[1].parameters = model.parameters, twin.parameters
    for _ in range(2):
        follows(*sides)
    assert {type(h) for h in support.tensors_in(outputs(model))} == {torch.Tensor}


def test_a_method_that_is_replaced_in_pygs_class_is_followed(monkeypatch):
    fast = compiled(model := Plain(), *(args := support.homogeneous()))
    monkeypatch.setattr(pyg.SAGEConv, "message", lambda self, x_j: 3 * x_j)
    agree(fast, model, *args)


def test_dropout_follows_the_mode_and_pygs_random_numbers():
    class Dropped(Hetero):
        def between(self, x):
            return F.dropout(x.tanh(), 0.3, training=self.training)

    model, args = Dropped(lambda i, o: support.gat(i, o, dropout=0.5)), support.heterogeneous()
    fast = compiled(model, *args)
    assert not torch.equal(fast(*args), fast(*args))
    assert fast.eval() is fast
    assert not model.training
    assert torch.equal(fast(*args), fast(*args))
    agree(fast, model, *args)
    model.second.train()
    agree(fast, model, *args)
    assert whole(fast)


def test_changes_to_python_state_are_followed(monkeypatch):
    factors, closed = [1.0], 1.0

    def code(m, h):
        return h * m.factor * m.options.factor * factors[-1] * SETTINGS.factor * FACTOR * closed

    model = Around(code, factor=1.0, options=types.SimpleNamespace(factor=1.0))
    args = support.homogeneous()
    fast = compiled(model, *args)
    for change in (
        lambda: setattr(fast, "factor", 0.5),
        lambda: setattr(model.options, "factor", 3.0),
        lambda: factors.append(0.25),
        lambda: monkeypatch.setattr(SETTINGS, "factor", 5.0),
        lambda: monkeypatch.setitem(globals(), "FACTOR", 0.125),
        lambda: setattr(model.first, "normalize", True),
        lambda: setattr(model.first.lin_l, "weight", torch.nn.Parameter(torch.randn(HIDDEN, IN))),
        lambda: setattr(model, "second", pyg.GCNConv(HIDDEN, OUT)),
    ):
        change()
        agree(fast, model, *args)
        fast(*args)
    closed = 7.0
    agree(fast, model, *args)
    assert whole(fast)


def test_side_effects_happen_once_a_call_and_not_when_compiling():
    def code(m, h):
        m.calls += 1
        m.seen.append(h)
        m.last = h
        return h * m.calls

    model, args = Around(code, calls=0, seen=[]), support.homogeneous()
    twin, fast = copy.deepcopy(model), gnn.compile(model, *args, strict=True)
    assert (model.calls, model.seen, hasattr(model, "last")) == (0, [], False)
    for _ in range(2):
        close(fast(*args), twin(*args))
    assert (model.calls, len(model.seen)) == (2, 2)
    close(model.last, twin.last)


@pytest.mark.parametrize(
    "code",
    [
        lambda m, h: h * random.random(),
        lambda m, h: h * np.random.rand(),
        lambda m, h: h * m.rng.random(),
        lambda m, h: h * next(m.count),
        lambda m, h: h * np.random.default_rng().random(),
        lambda m, h: h * (time.time_ns() % 1_000_003),
    ],
)
def test_numbers_from_python_are_not_frozen(code):
    model = Around(code, rng=np.random.default_rng(0), count=itertools.count(1))
    fast = gnn.compile(model, *(args := support.homogeneous()), strict=True)
    assert not torch.equal(fast(*args), fast(*args))


def test_attributes_passed_to_and_from_a_layer_left_to_pyg_are_not_frozen():
    class Scaled(pyg.GraphConv):
        calls, factor = 0, 1.0

        def message(self, x_j):
            self.calls += 1
            return x_j * self.factor

    def sets(m, h):
        m.second.factor = h.mean()
        return h

    for code, name in ((sets, "second"), (lambda m, h: h * m.first.calls, "first")):
        model, args = Around(code), support.homogeneous()
        setattr(model, name, Scaled(*((IN, HIDDEN) if name == "first" else (HIDDEN, OUT))))
        twin, fast = copy.deepcopy(model), gnn.compile(model, *args)
        for seed in range(3):
            close(fast(*(args := support.homogeneous(seed))), twin(*args))


def test_forward_mode_and_checkpoint_around_the_whole_model_agree():
    model, (x, edge_index) = Plain(), support.homogeneous()
    fast = gnn.compile(model, x, edge_index)
    runs = (functools.partial(run, edge_index=edge_index) for run in (fast, model))
    close(*(torch.func.jvp(run, (x,), (x.cos(),))[1] for run in runs))
    agree(functools.partial(checkpoint, fast, use_reentrant=False), model, x, edge_index)
    assert whole(fast)


def test_running_statistics_advance_even_on_a_branch_that_is_not_read():
    class Normed(Hetero):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm1d(HIDDEN)

        def between(self, x):
            return self.norm(x)

    model, args = Normed(), support.heterogeneous()
    twin, fast = copy.deepcopy(model), gnn.compile(model, *args)
    assert model.norm.num_batches_tracked == 0
    assert not model.norm.running_mean.any()
    fast(*args), twin(*args)
    assert model.norm.num_batches_tracked == 3
    close(model.norm.running_mean, twin.norm.running_mean)
    agree(fast.eval(), model, *args)
    assert whole(fast)


def test_other_arguments_are_checked_at_each_call():
    class Sliced(Plain):
        def forward(self, x, edge_index, rows, *, mode="out"):
            return {mode: super().forward(x, edge_index)[:rows] * x.size(0), "rows": rows}

    model, args = Sliced(), support.homogeneous()
    fast = compiled(model, *args, 5)
    assert fast(*args, 5, mode="other").keys() == {"other", "rows"}
    agree(fast, model, *support.homogeneous(nodes=50), 5)
    assert whole(fast)


def test_arguments_that_the_model_changes_are_changed_once():
    class Overwrites(Hetero):
        def forward(self, x, edge_index):
            x["paper"] = x["paper"] * 2
            x["venue"].add_(1)
            return super().forward(x, edge_index)

    model, (x, edge_index) = Overwrites(), support.heterogeneous()
    mine, theirs = ({kind: h.detach().clone() for kind, h in x.items()} for _ in range(2))
    close(gnn.compile(model, mine, edge_index)(mine, edge_index), model(theirs, edge_index))
    torch.testing.assert_close(mine, theirs)


def test_a_change_in_place_between_layers_is_not_reordered():
    class Between(Plain):
        def forward(self, x, edge_index):
            h = x * 1
            before = self.first(h, edge_index)
            h.mul_(2)
            return before + self.first(h, edge_index)

    with torch.no_grad():
        assert whole(compiled(Between(), *support.homogeneous()))


def test_a_dictionary_that_the_model_fills_is_filled():
    class Fills(Hetero):
        def forward(self, x, edge_index):
            x["paper"], x["new"] = x["paper"] * 2, x["venue"] + 1
            return super().forward(x, edge_index)

    model, (x, edge_index) = Fills(), support.heterogeneous()
    mine, theirs, fast = dict(x), dict(x), gnn.compile(model, x, edge_index)
    close(fast(mine, edge_index), model(theirs, edge_index))
    torch.testing.assert_close(mine, theirs)
    assert whole(fast)


def test_views_of_a_dictionary_are_arguments():
    class Links(Plain):
        def forward(self, x, graphs, named, pairs):
            z = sum(super(Links, self).forward(x, edge_index) for edge_index in graphs)
            row, col = pairs.flip(1)
            return (z[row] * z[col]).sum(1) * sum(value.sum() for _, value in named)

    def call(seed):
        x, edge_index = support.homogeneous(seed)
        graphs = {"one": edge_index, "other": edge_index.flip(0)}
        return (
            x,
            graphs.values(),
            {"a": torch.rand(3)}.items(),
            torch.randint(300, (2, 9 + seed)),
        )

    fast = compiled(model := Links(), *call(0))
    agree(fast, model, *call(1))


def test_methods_other_than_forward_compile():
    class NoForward(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = pyg.GCNConv(IN, HIDDEN)

        def encode(self, x, edge_index):
            return self.conv(x, edge_index)

    args = support.homogeneous()
    for model, method in ((pyg.GAE(Plain()), "forward"), (NoForward(), "encode")):
        fast = gnn.compile(model, *args, strict=True, method=method)
        out = fast.encode(*args)
        assert "Sums" in out.grad_fn.name()
        close(out, model.encode(*args))
        assert "runs as PyG" not in fast.explain()
        with torch.autocast("cpu"), pytest.raises(ValueError, match="autocast"):
            fast.encode(*args)
    with pytest.raises(ValueError, match="NoForward has no method 'decode'"):
        gnn.compile(model, *args, method="decode")


def test_a_data_object_is_an_argument():
    class OnData(Hetero):
        def forward(self, data):
            return super().forward(data.x_dict, data.edge_index_dict)

    def data(seed):
        x, edge_index = support.heterogeneous(seed)
        return HeteroData().set_value_dict("x", x).set_value_dict("edge_index", edge_index)

    fast = compiled(model := OnData(), data(0))
    agree(fast, model, data(1))
    assert whole(fast)


def test_a_batchs_number_of_graphs_is_not_frozen():
    class Pooled(Plain):
        def forward(self, data):
            return super().forward(data.x, data.edge_index) / data.num_graphs

    def batch(count):
        return Batch.from_data_list([Data(*support.homogeneous(i, 9, 20)) for i in range(count)])

    with torch.no_grad():
        agree(compiled(model := Pooled(), batch(3)), model, batch(2))


def test_a_parameter_dict_is_an_argument_and_a_compiled_part_stays_compiled():
    model, (x, edge_index) = Hetero(), support.heterogeneous()
    assert whole(compiled(model, torch.nn.ParameterDict(x), edge_index))
    model.first = gnn.compile(model.first, x, edge_index)
    assert whole(compiled(model, x, edge_index))


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.GraphSAGE(IN, HIDDEN, 2, OUT, dropout=0.2, norm="batch_norm", jk="cat"),
        lambda: pyg.GCN(IN, HIDDEN, 2, OUT),
        lambda: pyg.GAT(IN, HIDDEN, 2, OUT),
        lambda: pyg.Sequential("x, e", [(pyg.GCNConv(IN, HIDDEN), "x, e -> x"), torch.nn.ELU()]),
    ],
)
def test_pygs_own_models_compile(make):
    assert whole(compiled(make(), *support.homogeneous()))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_layers_give_pygs_gradients(reentrant):
    class Checkpointed(Plain):
        def forward(self, x, edge_index):
            h = checkpoint(self.first, x, edge_index, use_reentrant=reentrant)
            return self.second(h, edge_index)

    model, (x, edge_index) = Checkpointed(), support.homogeneous()
    grads = []
    for run in (gnn.compile(model, x, edge_index), model):
        x.grad = None
        run(x, edge_index).square().sum().backward()
        grads.append(x.grad)
    close(*grads)


def test_hooks_run_whenever_they_are_added():
    model, args = Hetero(), support.heterogeneous()
    fast, conv = compiled(model, *args), model.first.convs["author", "writes", "paper"]
    for register in (
        lambda: model.register_forward_hook(lambda m, a, out: out * 2),
        lambda: conv.register_forward_hook(lambda m, a, out: out * 2),
    ):
        with register():
            agree(fast, model, *args)
    for register in (
        lambda: conv.lin_l.register_forward_hook(lambda m, a, out: out * 2),
        lambda: conv.register_message_forward_hook(lambda m, a, out: out * 2),
    ):
        with register():
            agree(fast, model, *args)
            assert "first runs in Python, layer by layer: there is a hook" in fast.explain()
    agree(fast, model, *args)
    assert whole(fast)


class RGCNConv(pyg.SAGEConv):
    def message(self, x_j):
        return x_j.sin()


UNSUPPORTED = {
    "aggr='min'": lambda i, o: pyg.SAGEConv(i, o, aggr="min"),
    f"{__name__}.RGCNConv has no formula for sin at test_python.py:": RGCNConv,
}


@pytest.mark.parametrize("reason", UNSUPPORTED)
def test_layer_that_cannot_compile_runs_as_pyg_and_says_why(reason):
    model, args = Plain(), support.homogeneous()
    model.first = UNSUPPORTED[reason](IN, HIDDEN)
    with pytest.warns(UserWarning, match=f"first runs as PyG: .*{reason}"):
        told = compiled(model, *args, strict=False).explain()
    assert told.startswith("1 of 2 layers compiled.\nfirst runs as PyG: ")
    assert reason in told
    with pytest.raises(ValueError, match=f"first cannot be compiled: .*{reason}"):
        gnn.compile(model, *args, strict=True)


def test_calls_that_cannot_compile_warn_and_run_as_pyg():
    x, edge_index = support.homogeneous()
    for layer, args, reason in (
        (pyg.GCNConv(IN, OUT), (torch.stack([x, x]), edge_index), "more than two dimensions"),
        (pyg.GCNConv(IN, OUT).double(), (x.double(), edge_index), "float64"),
        (torch.nn.Linear(IN, OUT), (x,), "0 of 0 layers"),
    ):
        with pytest.warns(UserWarning, match=f"Nothing was compiled.*{reason}"):
            compiled(layer, *args, strict=False)
        with pytest.raises(ValueError, match=reason):
            gnn.compile(layer, *args, strict=True)


def test_autocast_and_a_later_change_of_dtype_run_as_pyg():
    model, (x, edge_index) = Plain(), support.homogeneous()
    fast = gnn.compile(model, x, edge_index)
    with torch.autocast("cpu"), pytest.warns(UserWarning, match="autocast is on") as told:
        for _ in range(2):
            assert torch.equal(fast(x, edge_index), model(x, edge_index))
    assert len(told) == 1
    agree(fast.double(), model, x.double(), edge_index)


@pytest.mark.parametrize("aggr", ["max", "cat", None])
def test_any_way_of_joining_relations_agrees_with_any_layers(aggr):
    convs = {relation: support.sage(IN, HIDDEN) for relation in support.RELATIONS}
    assert whole(compiled(pyg.HeteroConv(convs, aggr), *support.heterogeneous()))
    convs["paper", "cites", "paper"] = pyg.TAGConv(IN, HIDDEN)
    told = compiled(pyg.HeteroConv(convs, aggr), *support.heterogeneous()).explain()
    assert told.startswith("6 of 6")
    assert "layer by layer: its convs.<paper___cites___paper> is a torch_geometric" in told


class Unread(Plain):
    def forward(self, x, edge_index, hops=None, batch_size=None):
        return super().forward(x, edge_index)


def test_arguments_that_a_graph_never_reads_need_no_new_trace(monkeypatch):
    model = pyg.to_hetero(Unread(), (list(support.NODES), list(support.RELATIONS)))
    fast = compiled(model, *(args := support.heterogeneous()), {"paper": [1, 2]})
    monkeypatch.setattr(trace, "trace", lambda *_: pytest.fail("it was traced again"))
    for count in range(3):
        agree(fast, model, *args, {"paper": [count] * count})
    assert whole(fast)


def test_a_graph_that_calls_the_users_code_runs_it_at_each_call():
    class Marked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.act = support.sage(IN, HIDDEN), torch.nn.Tanh()

        def forward(self, x, edge_index):
            return self.act(self.conv(x, edge_index))

    model = pyg.to_hetero(Marked(), (list(support.NODES), list(support.RELATIONS)))
    fast = compiled(model, *(args := support.heterogeneous()))
    assert whole(fast)
    model.act["paper"] = own = Caching()
    fast(*args), fast(*args)
    assert own.large[0] == 0.25
    assert "its act.paper is a" in fast.explain()
    Caching.everyones.clear()

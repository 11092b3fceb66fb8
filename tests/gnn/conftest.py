import math

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def one_thread_and_poisoned_memory(monkeypatch):
    """What a kernel reads without having written it is NaN."""
    from tvmkern.gnn import small
    from tvmkern.gnn.runtime import memory

    monkeypatch.setattr(small, "LEAST_MESSAGES", 0)  # the graphs here are all small
    empty, threads = memory.empty, torch.get_num_threads()
    monkeypatch.setattr(memory, "empty", lambda *shape: empty(*shape).fill_(math.nan))
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["transform first", "aggregate first"])
def order(request, monkeypatch):
    """Weights are applied before aggregating, and then after."""
    from tvmkern.gnn.plan import terms

    monkeypatch.setattr(terms, "_choose", lambda *_: request.param)

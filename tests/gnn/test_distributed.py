"""Two processes under DistributedDataParallel, each with a graph of its own."""

import os
import socket
import subprocess
import sys

import torch
import torch.distributed as dist

from tests.gnn import support
from tvmkern import gnn


def _train(run, graphs):
    """Two steps; the second needs the first's reduction to have ended well."""
    optimizer = torch.optim.SGD(run.parameters(), lr=0.1)
    for step in range(2):
        optimizer.zero_grad()
        losses = [run(*support.heterogeneous(10 * step + rank)).square().mean() for rank in graphs]
        (sum(losses) / len(losses)).backward()
        optimizer.step()
    return [(p.detach(), p.grad is None) for p in run.parameters()]


def _model():
    torch.manual_seed(0)
    return support.Hetero()


def _worker(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    fast = gnn.compile(_model(), *support.heterogeneous(), strict=True)
    parallel = torch.nn.parallel.DistributedDataParallel(fast, find_unused_parameters=True)
    torch.save(_train(parallel, [rank]), f"{folder}/{rank}.pt")
    assert support.whole(fast)
    dist.destroy_process_group()


def test_two_processes_train_as_pyg_does_on_both_graphs(tmp_path, pytestconfig):
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    code = "import sys, tests.gnn.test_distributed as t; t._worker(int(sys.argv[1]), sys.argv[2])"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    options = {"env": environment, "cwd": pytestconfig.rootpath}
    workers = [
        subprocess.Popen([sys.executable, "-c", code, str(rank), tmp_path], **options)
        for rank in range(2)
    ]
    try:
        wanted = _train(_model(), [0, 1])
        assert [worker.wait() for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    for rank in range(2):
        for got, expected in zip(torch.load(tmp_path / f"{rank}.pt"), wanted, strict=True):
            support.close(got[0], expected[0])
            assert got[1] == expected[1]

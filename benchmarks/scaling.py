"""How the frontier integral's time, memory and traffic grow with the rows, the batches and the ranks."""

import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from benchmarks import cases
from benchmarks.measuring import fed, measure, print_machine, row, table, timed
from benchmarks.operations import count
from torchmetrics_frontier import FrontierIntegral

WIDTH = 512


def rows_against_time() -> None:
    table("rows a side", "seconds", "stored MB", "MB added by compute", "value")
    for n in (50_000, 500_000):
        sides = [torch.from_numpy(side) for side in cases.embeddings(n, WIDTH)]
        metric = fed(FrontierIntegral(compute_with_cache=False), *sides)
        memory = measure(metric.compute, 1).megabytes
        del metric
        whole = measure(lambda sides=sides: float(fed(FrontierIntegral(), *sides).compute()), 5)
        row(f"{n:,}", f"{whole.seconds:.2f}", f"{2 * n * WIDTH * 4 / 1e6:.0f}", f"{memory:.0f}", f"{whole.value:.4f}")


def batches_against_time() -> None:
    metric, batch, times = FrontierIntegral(), torch.randn(32, WIDTH), []
    for _ in range(10_000):
        start = time.perf_counter()
        metric.update(batch, real=True)
        times.append(time.perf_counter() - start)
    table("batches", "µs per update")
    for name, part in (("1 to 200", times[:200]), ("9,801 to 10,000", times[-200:])):
        row(name, f"{statistics.median(part) * 1e6:.0f}")


def operations_and_waits() -> None:
    sides = [torch.from_numpy(side) for side in cases.embeddings(5000, 384)]
    table("rows", "operations", "waits")
    row("5,000 × 384", *(f"{number:,}" for number in count(lambda: float(fed(FrontierIntegral(), *sides).compute()))))


def time_on_rank(rank: int, size: int, store: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    sides, times = [torch.from_numpy(side[rank::size].copy()) for side in cases.embeddings(30_000, 384)], []
    for _ in range(7):
        dist.barrier()
        times.append(timed(lambda: fed(FrontierIntegral(), *sides).compute())[1])
    if rank == 0:
        row(size, f"{statistics.median(times):.2f}")
    dist.destroy_process_group()


def ranks_against_time() -> None:
    table("ranks of one thread", "seconds at 30,000 × 384")
    for size in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            mp.spawn(time_on_rank, (size, f"{folder}/store"), size)


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def traffic_on_rank(rank: int, size: int, store: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    sent = []
    for n in (50_000, 200_000):
        real, fake = torch.randn(2, n // size, WIDTH, generator=torch.Generator().manual_seed(rank))
        metric = fed(FrontierIntegral(), real, fake)
        dist.barrier()
        before = loopback_bytes()
        metric.compute()
        dist.barrier()
        sent.append(f"{(loopback_bytes() - before) / 1e6:.1f}")
    if rank == 0:
        row(size, *sent)
    dist.destroy_process_group()


def ranks_against_traffic() -> None:
    table("ranks", "MB sent: 50,000 rows a side", "200,000")
    for size in (1, 2, 4):
        with tempfile.TemporaryDirectory() as folder:
            mp.spawn(traffic_on_rank, (size, f"{folder}/store"), size)


if __name__ == "__main__":
    print_machine()
    rows_against_time()
    batches_against_time()
    operations_and_waits()
    ranks_against_time()
    ranks_against_traffic()

"""The memory that each metric adds with its report, at the usual number of rows and at ten times as many."""

import multiprocessing
import resource

import torch

from benchmarks import cases
from benchmarks.measuring import BATCH_SIZE, fed, measure, print_machine, row, table
from torchmetrics_frontier import GILBO, MAUVE, PRD, PRDC, DivergenceFrontier, FrontierIntegral

SIZES, WIDTH, NUM_LATENTS = (10_000, 100_000), 384, 16
CAP_BYTES = 3 * 2**30


def megabytes(cls: type, n: int) -> float:
    """It runs in a process of its own, which fails if it needs more than the cap."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    real, fake = map(torch.from_numpy, cases.embeddings(n, WIDTH))
    latents = torch.randn(n, NUM_LATENTS, generator=torch.Generator().manual_seed(0))
    real[:, :NUM_LATENTS] += latents if cls is GILBO else 0

    def job() -> float:
        if cls is not GILBO:
            return fed(cls(), real, fake).report().num_real
        metric = GILBO("normal")
        for batch in zip(real.split(BATCH_SIZE), latents.split(BATCH_SIZE), strict=True):
            metric.update(*batch)
        return metric.report().value

    return measure(job, 1).megabytes


if __name__ == "__main__":
    print_machine()
    table("MB added, with the stored rows", *(f"{n:,} rows a side" for n in SIZES), "ratio")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for cls in (FrontierIntegral, DivergenceFrontier, MAUVE, PRD, PRDC, GILBO):
            usual, large = (pool.apply(megabytes, (cls, n)) for n in SIZES)
            row(f"`{cls.__name__}`", f"{usual:,.0f}", f"{large:,.0f}", f"{large / usual:.1f}")

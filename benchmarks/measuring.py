"""Time and peak memory of a job. Memory is read from Linux's /proc."""

import gc
import os
import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

BATCH_SIZE = 1000


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    value: float | None


def measure(job: Callable[[], float | None], repeats: int) -> Measurement:
    """The median time, the most resident memory that a run added, and the job's value."""
    times, peaks = [], []
    for _ in range(repeats):
        gc.collect()  # a torchmetrics object refers to itself, so the last run's rows outlive it
        Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
        before = _status("VmRSS")
        value, seconds = timed(job)
        times.append(seconds)
        peaks.append(_status("VmHWM") - before)
    return Measurement(statistics.median(times), max(peaks) / 1000, value)


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result and the seconds that it took."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def in_turns(*jobs: Callable[[], Any], rounds: int = 3) -> list[float]:
    """The median seconds of each job. A shared machine's speed drifts, so they take turns."""
    times = [[timed(job)[1] for job in jobs] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def fed(metric, real: torch.Tensor, fake: torch.Tensor):
    """The metric after both sides were fed in batches, as in a validation epoch."""
    for rows, is_real in ((real, True), (fake, False)):
        for batch in rows.split(BATCH_SIZE):
            metric.update(batch, real=is_real)
    return metric


def table(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_machine() -> None:
    print(f"{platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} threads, torch {torch.__version__}")


def _status(field: str) -> int:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

"""Hands an epoch's reports to the loggers and to the user."""

import hashlib
import os
import shutil
import tempfile
import time
import uuid
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from torchmetrics_frontier._runtime.exceptions import require_extra
from torchmetrics_frontier.callbacks.history import History
from torchmetrics_frontier.callbacks.working_copies import Report
from torchmetrics_frontier.metrics.copy_rate import CopyRate
from torchmetrics_frontier.metrics.frontier_integral import FrontierIntegral
from torchmetrics_frontier.metrics.naming import AnyMetric
lazy from torchmetrics_frontier.callbacks import figures


class Mailbox:
    """Brings reports back from spawned processes, since Lightning returns only the weights and the scalars.

    Copies of it in other processes post to a private folder, which lives as long as the original.
    """

    def __init__(self) -> None:
        self._folder, self._owner = Path(tempfile.gettempdir(), f"frontier-reports-{uuid.uuid4().hex}"), os.getpid()
        weakref.finalize(self, _remove, self._folder, self._owner)

    def post(self, key: str, report: Any) -> None:
        if os.getpid() != self._owner:
            self._folder.mkdir(0o700, exist_ok=True)
            draft = self._folder / f"{hashlib.sha256(key.encode()).hexdigest()}.draft"
            torch.save((key, report), draft)
            draft.replace(draft.with_suffix(".pt"))

    def collect(self) -> dict[str, Any]:
        """What was posted since the last call."""
        reports = {}
        for file in self._folder.glob("*.pt") if os.getpid() == self._owner else ():
            key, reports[key] = torch.load(file, map_location="cpu", weights_only=False)
            file.unlink()
        return reports


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked process inherits this call
        shutil.rmtree(folder, ignore_errors=True)


class Publisher:
    """`histories` and the latest `values` are those of the current run, by logged name."""

    def __init__(self, draws_figures: bool) -> None:
        if draws_figures:
            require_extra("plot", "matplotlib")  # now, and not after the first epoch
        self._draws_figures, self._mailbox = draws_figures, Mailbox()
        self._reports: dict[str, Report] = {}
        self.start_run()

    def start_run(self) -> None:
        self.histories: dict[str, History] = {}
        self.values: dict[str, float] = {}
        self._run_name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:6]}"

    @property
    def reports(self) -> dict[str, Report]:
        self._reports.update(self._mailbox.collect())
        return self._reports

    def has_figures(self, trainer: Any) -> bool:
        return self._draws_figures and bool(trainer.loggers)

    def publish(
        self, trainer: Any, key: str, step: int, report: Report, metric: AnyMetric, extremes: list[list[Any]]
    ) -> None:
        """`extremes` are the least realistic and the least covered images, if there are any."""
        history = self.histories.setdefault(key, History())
        history.add(step, report)
        self.reports[key] = report
        if trainer.local_rank == 0:
            self._mailbox.post(key, report)
        if self.has_figures(trainer) and trainer.is_global_zero:
            drawn = figures.draw(history, key, metric.higher_is_better, extremes)
            figures.send({f"{key}_{kind}": figure for kind, figure in drawn.items()}, step, trainer, self._run_name)


def logged_names(metrics: Mapping[str, AnyMetric]) -> set[str]:
    return {
        *metrics,
        *_sums(metrics),
        *(f"{name}_{part}" for name, metric in metrics.items() for part in metric.logged_parts),
    }


def scalars(reports: Mapping[str, Report], metrics: Mapping[str, AnyMetric]) -> dict[str, float]:
    """By logged name. A curve has none."""
    values = {}
    for name, report in reports.items():
        if isinstance(report.value, float):
            values[name] = report.value
        if not isinstance(report.value, tuple):
            values |= {f"{name}_{part}": getattr(report, part) for part in metrics[name].logged_parts}
    return values | {name: values[first] + values[second] for name, (first, second) in _sums(metrics).items()}


def _sums(metrics: Mapping[str, AnyMetric]) -> dict[str, tuple[str, str]]:
    """FI rewards a model that copies. Each FI plus the first copy rate does not."""
    rates = [name for name, metric in metrics.items() if isinstance(metric, CopyRate)]
    integrals = [name for name, metric in metrics.items() if isinstance(metric, FrontierIntegral)]
    return {f"{name}_and_copies": (name, rates[0]) for name in integrals} if rates else {}

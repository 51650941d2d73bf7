"""One run of one model: its rows, and its reports against the reference."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.conditions import with_conditions
from torchmetrics_frontier.data.extracted import Extracted
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.rows import Integers, Rows
from torchmetrics_frontier.data.source import Source
from torchmetrics_frontier.metrics.copy_rate import CopyRate
from torchmetrics_frontier.metrics.sided import SidedMetric
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric
from torchmetrics_frontier.neighbours.copies import find_copies
from torchmetrics_frontier.two_sample.evaluation import MIN_ROWS, Evaluation
from torchmetrics_frontier.two_sample.report import Example, TwoSampleReport
from torchmetrics_frontier.two_sample.uncertainty import Influences


@dataclass(frozen=True)
class Side:
    """A source's rows by the metric's name, and their conditions if they have any."""

    rows: Mapping[str, Rows]
    condition: Extracted | None = None

    def __len__(self) -> int:
        return len(next(iter(self.rows.values())))

    @property
    def is_scorable(self) -> bool:
        """By any of the metrics."""
        finite = (all(batch.isfinite().all() for batch in rows.batches) for rows in self.rows.values())
        return len(self) >= MIN_ROWS and any(finite)

    def subset(self, positions: Integers) -> Side:
        if len(positions) == len(self):
            return self
        index, distinct = torch.from_numpy(positions), {id(rows): rows for rows in self.rows.values()}
        parts = {key: Extracted.from_rows(rows)[index].as_rows() for key, rows in distinct.items()}
        condition = None if self.condition is None else self.condition[index]
        return Side({name: parts[id(rows)] for name, rows in self.rows.items()}, condition)

    def for_metric(self, name: str, metric: SidedMetric[Any], device: torch.device) -> Rows:
        rows = self.rows[name].to(device)
        if self.condition is None or not metric.takes_conditions:
            return rows
        return with_conditions(rows, self.condition.as_rows())


class Scores(NamedTuple):
    """By the metric's name, the reports and what there is to warn of. The influences are the first integral's."""

    reports: dict[str, Any]
    notes: dict[str, list[str]]
    influences: Influences | None


@dataclass(frozen=True)
class Scorer:
    """The metrics and their extractors, by name."""

    metrics: Mapping[str, SidedMetric[Any]]
    features: Mapping[str, Feature | None]
    batch_size: int
    class_names: Mapping[int, str] = field(default_factory=dict)

    def extract(self, source: Source) -> Side:
        """Metrics with one extractor share its rows."""
        distinct = {id(feature): feature for feature in self.features.values()}
        rows = dict(zip(distinct, source.extract(list(distinct.values()), self.batch_size), strict=True))
        return Side({name: rows[id(feature)] for name, feature in self.features.items()}, source.condition)

    def score(self, real: Side, fake: Side, positions: Integers) -> Scores:
        """On the fakes at `positions`. A copy rate takes all, since a share needs no equal sizes."""
        reports: dict[str, Any] = {}
        evaluations: dict[object, Evaluation] = {}
        notes, influences, some = {}, None, fake.subset(positions)
        for name, metric in self.metrics.items():
            world = World(metric.device_for(real.rows[name].device))
            sides = {"real": real, "fake": fake if isinstance(metric, CopyRate) else some}
            rows = {side: part.for_metric(name, metric, world.device) for side, part in sides.items()}
            if isinstance(metric, TwoSampleMetric):
                if (key := (metric.measure.preset, id(fake.rows[name]))) not in evaluations:
                    evaluations[key] = metric.measure.evaluate(rows, world)
                report, found = metric.measure.report_and_influences(evaluations[key], world)
                reports[name], notes[name] = self._in_users_terms(report, positions), evaluations[key].notes
                influences = influences or found
                continue
            if isinstance(metric, CopyRate):
                train = metric.training_set.rows(self.features[name], world, self.batch_size)
                outcome = find_copies({"train": train, **rows}, metric.seed, world)
            else:
                outcome = metric._fit(rows, world)
            reports[name], notes[name] = outcome.report, outcome.notes
        return Scores(reports, notes, influences)

    def _in_users_terms(self, report: TwoSampleReport, positions: Integers) -> TwoSampleReport:
        """With positions among all of the model's samples, and with classes by their names."""

        def moved(examples: tuple[Example, ...]) -> tuple[Example, ...]:
            return tuple(Example(rank, int(positions[position])) for rank, position in examples)

        cells = tuple(replace(cell, examples=moved(cell.examples)) for cell in report.excess_cells)
        classes = {self.class_names.get(int(label), label): found for label, found in report.classes.items()}
        return replace(report, least_realistic=moved(report.least_realistic), excess_cells=cells, classes=classes)


def chosen_positions(total: int, size: int, seed: int) -> Integers:
    """The same for all models of one size, so that shared latents stay paired."""
    return np.sort(np.random.default_rng(seed).permutation(total)[:size])

"""Scores several models against one reference."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.exceptions import warn
from torchmetrics_frontier._runtime.isolation import plain_float32, untraced
from torchmetrics_frontier.data.features import Features
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.rows import Integers, Rows
from torchmetrics_frontier.data.sources import Source, open_source
from torchmetrics_frontier.metrics.copy_rate import CopyRate
from torchmetrics_frontier.metrics.frontier_integral import FrontierIntegral
from torchmetrics_frontier.metrics.gilbo import GILBO
from torchmetrics_frontier.metrics.naming import by_name
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric
from torchmetrics_frontier.neighbours.copies import find_copies
from torchmetrics_frontier.ranking.table import Comparison, ModelReport
from torchmetrics_frontier.two_sample.evaluation import MIN_ROWS, Evaluation
from torchmetrics_frontier.two_sample.report import Example, TwoSampleReport
from torchmetrics_frontier.two_sample.uncertainty import Influences

Metric = TwoSampleMetric[Any, Any] | CopyRate


@untraced
def compare(
    reference: Any,
    models: Mapping[str, Any],
    *,
    feature: Feature | None = None,
    metrics: Metric | Sequence[Metric] | Mapping[str, Metric] | None = None,
    train: Any = None,
    field: str | int | None = None,
    batch_size: int = 256,
) -> Comparison:
    """Score each model's samples against one reference, and say which differences between them are real.

    Values compare only at equal numbers of samples. So a model that has more than another is scored on a random
    subset, and the table says so. It runs in this process alone, and reads each source once.

    Args:
        reference: The real samples, as any source that `Features.extract` takes, or as `Features`.
        models: Likewise each model's samples, by its name. Differences are sharpest if all made theirs from the same
            latents, in the same order.
        feature: The extractor of the metrics that have none of their own.
        metrics: A metric, a sequence of them, or a dict by name. By default one `FrontierIntegral`, named "fi". The
            first ranks the models. Only their options are used, and they are left as they are.
        train: The training set, as a source. It adds a `CopyRate` on the first metric's features, named "copy_rate".
            The reference must then be held out from training.
        field: The key of the samples in JSON records, in dicts, or among the arrays of a `.npz` file. For items
            such as (input, target), their index.
        batch_size: The most samples that an extractor gets at once.

    Returns:
        A `Comparison`, which prints as a table with the best model first.

    Raises:
        ValueError: If a source cannot be read, the rows are not alike, or the first metric is a curve.
        TypeError: If `models` is not a dict, or a metric does not compare two samples.

    Example:
        >>> import torch
        >>> real, latents = torch.randn(2, 1000, 4, generator=torch.Generator().manual_seed(0))
        >>> table = compare(real, {"near": latents + 0.3, "far": latents + 0.5})
        >>> table.best, table.difference("near", "far").p_value < 0.05
        ('near', True)
    """
    named = _sided(FrontierIntegral() if metrics is None else metrics)
    first = next(iter(named.values()))
    if train is not None:
        if "copy_rate" in named:
            raise ValueError("`train` adds a copy rate, but `metrics` has one already.")
        copy_rate = CopyRate(open_source(train, "train", field), first.feature, seed=first.seed)
        named["copy_rate"] = copy_rate.to(first.device)
    if not isinstance(models, Mapping) or not models:
        raise TypeError(f"`models` must be a dict of samples by the model's name, got {type(models).__name__}.")
    arguments.optional_callable("feature", feature)
    features = {name: feature if metric.feature is None else metric.feature for name, metric in named.items()}
    real_source = open_source(reference, "reference", field)
    sources = {model: open_source(samples, str(model), field) for model, samples in models.items()}
    everything = [real_source, *sources.values()]
    if any(source.features is None for source in everything):  # before any time is spent on extraction
        for source in everything:
            source.require_extractors(features.values())

    real, fakes = _extract(real_source, features, batch_size), {}
    for model, source in sources.items():
        fakes[model] = _extract(source, features, batch_size)
        for name in named:
            if real[name] and fakes[model][name]:
                real[name].layout.joined(fakes[model][name].layout, "the reference", f"`{model}`")

    sizes = {model: len(next(iter(rows.values()))) for model, rows in fakes.items()}
    # A model that cannot be scored must not take the others with it, or be saved by the choice of a subset.
    scorable = {model for model, rows in fakes.items() if any(map(_is_scorable, rows.values()))}
    size = min((sizes[model] for model in scorable), default=0)
    reports, influences, notes = {}, {}, []
    for model, rows in fakes.items():
        rng = np.random.default_rng(first.seed)
        positions = np.sort(rng.permutation(sizes[model])[: size if model in scorable else None])
        with plain_float32():
            reports[model], found, said = _score(named, features, real, rows, positions, batch_size)
        if found is not None:
            influences[model] = found.at(positions, max(sizes.values()))
        notes += [f"`{model}`: {note}" for note in said]
    warn(notes)
    return Comparison(
        reports, sizes, {name: bool(metric.higher_is_better) for name, metric in named.items()}, influences
    )


def _sided(metrics: Any) -> dict[str, Metric]:
    given = by_name(metrics)
    named = {name: metric for name, metric in given.items() if not isinstance(metric, GILBO)}
    if others := given.keys() - named.keys():
        raise TypeError(f"`compare` takes metrics that compare generated with real samples, got {sorted(others)}.")
    first, metric = next(iter(named.items()))
    if isinstance(metric, TwoSampleMetric) and not isinstance(metric.measure.score([]), float):
        raise ValueError(f"The first metric ranks the models, but {first!r} is a curve. Give it a `summary=`.")
    return named


def _extract(source: Source, features: Mapping[str, Feature | None], batch_size: int) -> dict[str, Rows]:
    """By the metric's name. Metrics with one extractor share its rows."""
    distinct = {id(feature): feature for feature in features.values()}
    rows = dict(zip(distinct, source.extract(list(distinct.values()), batch_size), strict=True))
    return {name: rows[id(feature)] for name, feature in features.items()}


def _is_scorable(rows: Rows) -> bool:
    return len(rows) >= MIN_ROWS and all(batch.isfinite().all() for batch in rows.batches)


def _score(
    metrics: Mapping[str, Metric],
    features: Mapping[str, Feature | None],
    real: Mapping[str, Rows],
    fake: Mapping[str, Rows],
    positions: Integers,
    batch_size: int,
) -> tuple[dict[str, ModelReport], Influences | None, list[str]]:
    """One model's reports, the influences on its first frontier integral, and what there is to warn of."""
    reports: dict[str, ModelReport] = {}
    evaluations: dict[object, Evaluation] = {}
    influences, notes = None, list[str]()
    for name, metric in metrics.items():
        world = World(metric.device_for(real[name].device))
        rows = {"real": real[name].to(world.device), "fake": fake[name].to(world.device)}
        if isinstance(metric, CopyRate):  # a share needs no equal sizes
            train = metric.training_set.rows(features[name], world, batch_size)
            copies = find_copies({"train": train, **rows}, metric.seed, world)
            reports[name], notes = copies.report, notes + copies.notes
            continue
        measure, key = metric.measure, (metric.measure.preset, id(fake[name]))
        if key not in evaluations:
            evaluations[key] = measure.evaluate(rows | {"fake": _subset(rows["fake"], positions)}, world)
            notes += evaluations[key].notes
        report, found = measure.report_and_influences(evaluations[key], world)
        influences = influences or found
        reports[name] = _with_examples_at(report, positions)
    return reports, influences, list(dict.fromkeys(notes))


def _subset(rows: Rows, positions: Integers) -> Rows:
    return rows if len(positions) == len(rows) else Features.from_rows(rows)[torch.from_numpy(positions)].as_rows()


def _with_examples_at(report: TwoSampleReport, positions: Integers) -> TwoSampleReport:
    """Positions among all of the model's samples, and not among those that were scored."""

    def moved(examples: tuple[Example, ...]) -> tuple[Example, ...]:
        return tuple(Example(rank, int(positions[position])) for rank, position in examples)

    cells = tuple(replace(cell, examples=moved(cell.examples)) for cell in report.excess_cells)
    return replace(report, least_realistic=moved(report.least_realistic), excess_cells=cells)

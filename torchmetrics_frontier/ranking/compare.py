"""Scores several models against one reference."""

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.exceptions import UnscorableError, warn
from torchmetrics_frontier._runtime.isolation import plain_float32, untraced
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.layout import NO_EXTRACTOR
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.source import Source
from torchmetrics_frontier.data.sources import Unreadable, open_source
from torchmetrics_frontier.explaining.explain import findings_in
from torchmetrics_frontier.extractors.tables import TableFeatures, feature_for
from torchmetrics_frontier.metrics.copy_rate import CopyRate
from torchmetrics_frontier.metrics.guests import UsersMetric
from torchmetrics_frontier.metrics.naming import Metrics, by_name
from torchmetrics_frontier.metrics.prdc import PRDC
from torchmetrics_frontier.metrics.sided import SidedMetric
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric
from torchmetrics_frontier.ranking.examples import Examples
from torchmetrics_frontier.ranking.runs import Integrals, Runs, mean_report
from torchmetrics_frontier.ranking.scoring import Scorer, Scores, Side, chosen_positions
from torchmetrics_frontier.ranking.table import Comparison
from torchmetrics_frontier.two_sample.report import FrontierIntegralReport


@untraced
def compare(
    reference: Any,
    models: Mapping[str, Any],
    *,
    feature: Feature | None = None,
    metrics: Metrics | None = None,
    train: Any = None,
    field: str | int | None = None,
    batch_size: int = 256,
) -> Comparison:
    """Score each model's samples against one reference, and say which differences between them are real.

    Values compare only at equal numbers of samples. So a model that has more than another is scored on a random
    subset, and the table says so. It runs in this process alone, and extracts each source once. A model that cannot be
    read or scored gets a row with the cause.

    Args:
        reference: The real samples, as any source that `Features.extract` takes, or as `Features`.
        models: Likewise each model's samples, or its `Runs`, by its name. Differences are sharpest if all made theirs
            from the same latents, in the same order.
        feature: The extractor of the metrics that have none of their own. Tables need none.
        metrics: A metric, a sequence of them, or a dict by name. Each is an object, any other torchmetrics metric with
            `update(x, real)`, or one of the names "fi" (the default), "fd", "kid", "prdc", "mauve", "prd" and
            "frontier". The first ranks the models. Only their options are used, and they are left as they are.
        train: The training set, as a source. It adds a `CopyRate` on the first metric's features, named "copy_rate".
            The reference must then be held out from training.
        field: The key of the samples in JSON records, in dicts, or among the arrays of a `.npz` file. For items
            such as (input, target), their index.
        batch_size: The most samples that an extractor gets at once.

    Returns:
        A `Comparison`, which prints as a table with the best model first.

    Raises:
        ValueError: If the reference or all models cannot be read, or the first metric has no single value.
        TypeError: If `models` is not a dict, or a metric does not compare two samples.

    Example:
        >>> import torch
        >>> real, latents = torch.randn(2, 1000, 4, generator=torch.Generator().manual_seed(0))
        >>> table = compare(real, {"near": latents + 0.3, "far": latents + 0.5})
        >>> table.best, table.difference("near", "far").p_value < 0.05
        ('near', True)
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError(f"`models` must be a dict of samples by the model's name, got {type(models).__name__}.")
    if len(set(map(str, models))) < len(models):
        raise ValueError(f"The names of the models must differ as text, got {list(models)}.")
    real_source = open_source(reference, "reference", field)
    sources = {model: _open(given, str(model), field) for model, given in models.items()}
    readable = [source for own in sources.values() for source in own if not isinstance(source, Unreadable)]
    if not readable:
        raise cast(Unreadable, next(iter(sources.values()))[0]).error
    feature = feature_for([real_source, *readable], feature)
    scorer = _scorer("fi" if metrics is None else metrics, feature, train, field, batch_size)
    _require_alike([real_source, *readable], scorer)

    real = _Run(real_source, scorer.extract(real_source))
    for name, metric in scorer.metrics.items():
        metric._check_streams({"real": real.side.rows[name].layout}, {})
    runs = {model: [_Run.read(source, scorer, real.side) for source in own] for model, own in sources.items()}
    errors = [run.error for own in runs.values() for run in own if run.error]
    if len(errors) == sum(map(len, runs.values())):
        raise errors[0]
    labelled = (source.condition for source in (real_source, *readable) if source.condition is not None)
    return _comparison(replace(scorer, class_names=ChainMap(*(own.label_names for own in labelled))), real, runs)


class _Run(NamedTuple):
    """One that could not be read has an `error`, and no rows."""

    source: Source
    side: Side
    error: Exception | None = None

    @classmethod
    def read(cls, source: Source, scorer: Scorer, real: Side) -> _Run:
        try:
            side = scorer.extract(source)
            for name, rows in side.rows.items():
                if rows and real.rows[name]:
                    real.rows[name].layout.joined(rows.layout, "the reference", f"`{source.name}`")
        except (ValueError, TypeError, OSError) as error:
            return cls(source, Side(dict.fromkeys(scorer.metrics, Rows())), error)
        return cls(source, side)


def _open(given: Any, model: str, field: str | int | None) -> list[Source]:
    runs = given.sources if isinstance(given, Runs) else (given,)
    named = {model if len(runs) == 1 else f"{model}, run {number}": run for number, run in enumerate(runs, 1)}
    return [Unreadable.unless(partial(open_source, run, name, field), name) for name, run in named.items()]


def _scorer(metrics: Metrics, feature: Feature | None, train: Any, field: str | int | None, batch_size: int) -> Scorer:
    arguments.optional_callable("feature", feature)
    given = by_name(metrics)
    named = {name: metric for name, metric in given.items() if isinstance(metric, SidedMetric)}
    if others := given.keys() - named.keys():
        raise TypeError(f"`compare` takes metrics that compare generated with real samples, got {sorted(others)}.")
    require_ranking(*next(iter(named.items())))

    def extractor_of(metric: SidedMetric[Any]) -> Feature | None:
        has_own = metric.feature is not None or (isinstance(metric, UsersMetric) and metric.takes_samples)
        return metric.feature if has_own else feature

    if train is not None:
        if "copy_rate" in named:
            raise ValueError("`train` adds a copy rate, but `metrics` has one already.")
        first = next(iter(named.values()))
        copy_rate = CopyRate(open_source(train, "train", field), extractor_of(first), seed=first.seed)
        named["copy_rate"] = copy_rate.to(first.device)

    features = {name: extractor_of(metric) for name, metric in named.items()}
    return Scorer(named, features, arguments.integer("batch_size", batch_size, 1, 2**31))


def require_ranking(name: str, metric: SidedMetric[Any]) -> None:
    """Raise unless the metric can put models in order."""
    if isinstance(metric, TwoSampleMetric) and not isinstance(metric.measure.score([]), float):
        problem = "is a curve. Give it a `summary=`, or put another first"
    elif isinstance(metric, PRDC) and metric.summary is None:
        problem = "has four values. Give it a `summary=`, or put another first"
    elif metric.higher_is_better is None:
        problem = "does not say whether higher is better. Put another first"
    else:
        return
    raise ValueError(f"The first metric ranks the models, but {name!r} {problem}.")


def _require_alike(sources: Sequence[Source], scorer: Scorer) -> None:
    """Before any time is spent on extraction."""
    if any(source.features is None for source in sources):
        for source in sources:
            source.require_extractors(scorer.features.values())
    having = {source.condition is not None: source.name for source in sources}
    if len(having) > 1 and any(metric.takes_conditions for metric in scorer.metrics.values()):
        raise ValueError(
            f"All samples need a condition if any has one, but `{having[True]}` has and `{having[False]}` has not. "
            "Use `with_condition` to add them or take them off, or in a shell `--classes` or `--no-classes`."
        )


def _comparison(scorer: Scorer, real: _Run, runs: Mapping[str, list[_Run]]) -> Comparison:
    sides = [run.side for own in runs.values() for run in own]
    # A model that cannot be scored must not take the others with it, or be saved by the choice of a subset.
    scorable = {model for model, own in runs.items() if all(run.side.is_scorable for run in own)}
    size = min((len(run.side) for model in scorable for run in runs[model]), default=0)
    seed, longest = next(iter(scorer.metrics.values())).seed, max(map(len, sides))
    train = next((m.training_set.source for m in scorer.metrics.values() if isinstance(m, CopyRate)), None)

    def scored(run: _Run, is_cut: bool) -> Scores:
        positions = chosen_positions(len(run.side), size if is_cut else longest, seed)
        with plain_float32():
            reports, notes, influences = scorer.score(real.side, run.side, positions)
        if run.error is not None:
            notes = {name: [str(UnscorableError(str(run.error).rstrip(".")))] for name in notes}
        return Scores(reports, notes, influences and influences.at(positions, longest))

    schema = next((f.schema for f in scorer.features.values() if isinstance(f, TableFeatures)), None)
    reports, by_run, causes, findings, integrals, examples, warnings = {}, {}, {}, {}, {}, {}, []
    for model, own in runs.items():
        scores = [scored(run, model in scorable) for run in own]
        by_run[model] = tuple(run.reports for run in scores)
        reports[model] = {name: mean_report([run.reports[name] for run in scores]) for name in scorer.metrics}
        if influences := [run.influences for run in scores if run.influences]:
            name = next(name for name, found in reports[model].items() if isinstance(found, FrontierIntegralReport))
            integrals[model] = Integrals([run.reports[name].value for run in scores], influences)
            if len(scores) > 1:
                reports[model][name] = replace(reports[model][name], stderr=integrals[model].stderr)
        if cause := _cause(scores):
            causes[model] = cause
        examples[model] = Examples.of(
            by_run[model][0].values(), real.source, own[0].source, train, schema.ignored if schema else ()
        )
        if model not in causes and (found := findings_in(real.source, own[0].source, schema)) is not None:
            findings[model] = tuple(found)
        said = (note for run in scores for notes in run.notes.values() for note in notes)
        warnings += [f"`{model}`: {note}" for note in dict.fromkeys(said)]
    warn(warnings)
    origin = next(iter(real.side.rows.values())).layout.extractor
    return Comparison(
        reports,
        by_run,
        {model: max(len(run.side) for run in own) for model, own in runs.items()},
        causes,
        findings,
        {name: metric.higher_is_better for name, metric in scorer.metrics.items()},
        integrals,
        examples,
        "The rows are taken as they were given." if origin == NO_EXTRACTOR else f"The rows are from {origin}.",
    )


def _cause(scores: Iterable[Scores]) -> str:
    """Why the first metric has no value in some run, if it has none."""
    for run in scores:
        if math.isnan(next(iter(run.reports.values())).value):
            return UnscorableError.cause_in(next(iter(run.notes.values())))
    return ""
